//! `serve`, `provision` and the node are killed between two steps.

use super::*;

#[track_caller]
fn no_file_is_attached_twice(nas: &PrivateNas) {
    nas.site.sh(&format!("{DEVICES} | sort | uniq -d")).ok().is("");
}

fn has(claim: &str, field: &str) -> String {
    format!("kubectl wait pvc/{claim} --for jsonpath={field} --timeout 1s")
}

/// Makes, writes, grows and deletes a claim that the client still holds. `wait` repeats a script until it succeeds.
fn whole_life(nas: &PrivateNas, name: &str, wait: &dyn Fn(&dyn Fn() -> Outcome)) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    cluster.apply(claim(name, "nfsprep", "16Mi"));
    wait(&|| cluster.sh(&has(name, "{.status.phase}=Bound")));
    let file = nas.mount(name);
    site.client(&format!("echo {name} >/mnt/{name}/file; sleep infinity >/mnt/{name}/held 2>&1 &")).ok();
    cluster.sh(&resize(name, "200Mi")).ok();
    wait(&|| cluster.sh(&has(name, "{.status.capacity.storage}=200Mi")));
    site.client(&format!("[ $(df -m --output=size /mnt/{name} | tail -1) -ge 200 ]; cat /mnt/{name}/file"))
        .ok()
        .is(name);
    cluster.sh(&format!("kubectl delete pvc {name}")).ok();
    let trashed = in_the_trash(&file);
    wait(&|| site.sh(&format!("sleep 0.5; [ -e {trashed} ]")));
    wait(&|| cluster.sh(&format!("kubectl wait pv/$(basename {file} .ext4) --for delete --timeout 1s")));
    site.sh(&format!("debugfs -R 'cat data/file' {trashed} 2>/dev/null")).is(name);
}

/// For each crash point in turn, lives a whole life. `start` starts the container with that point, or with 0 for none.
fn kill_at_each_step(nas: &PrivateNas, container: &str, least_steps: u32, start: impl Fn(u32)) {
    let has_ended = || nas.site.sh(&format!("[ -s pods/{container}/exit ]")).code == 0;
    for step in 1.. {
        if !has_ended() {
            nas.site.guest.running_pod(container).kill();
        }
        start(step);
        let was_killed = std::cell::Cell::new(false);
        let wait = |is_done: &dyn Fn() -> Outcome| {
            let started = std::time::Instant::now();
            loop {
                let outcome = is_done();
                if has_ended() {
                    nas.site.guest.running_pod(container).log().exits(137);
                    was_killed.set(true);
                    start(0);
                } else if outcome.code == 0 {
                    return no_file_is_attached_twice(nas);
                }
                assert!(started.elapsed().as_secs() < 240, "at step {step}: {outcome}");
            }
        };
        whole_life(nas, &format!("{container}{step}"), &wait);
        if !was_killed.get() {
            return assert!(step > least_steps, "only {step} steps");
        }
    }
}

#[test]
fn serve_is_killed_at_each_step() {
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext4);
    let neighbour = Neighbour::start(nas);
    kill_at_each_step(nas, "nfs", 12, |step| {
        let pod = able_to_kill_itself(nas.pod("nfs"));
        pod.env("NFSPREP_CRASH_IN_THE_WORKER_AT", &step.to_string()).spawn(PrivateNas::SERVE);
    });
    neighbour.carries_on();
    nas.site.cold_starts().is("1");

    nas.server().kill();
    nas.site.guest.running_pod("hold").kill();
    nas.site.guest.wait_until("losetup >devices; ! grep pvc- devices");
    nas.pod("hold").spawn("nfsprep hold");
    nas.serve();
    neighbour.carries_on();
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

#[test]
fn provision_is_killed_at_each_step() {
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext4);
    kill_at_each_step(nas, "provision", 14, |step| {
        let pod = able_to_kill_itself(nas.provisioner());
        pod.env("NFSPREP_CRASH_AT", &step.to_string()).spawn(PrivateNas::PROVISION);
    });
    nas.site
        .sh(&format!("cd {HOME}; ls -A private; diff <(ls records | cut -d. -f1) <(ls trash | cut -d. -f1)"))
        .ok()
        .is("");
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

#[test]
fn the_node_loses_power_while_a_volume_is_made_grown_and_deleted() {
    let nas = &mut PrivateNas::prepare(Guest::start(Image::Debian12Nfs), FileSystem::Ext4);
    nas.site.sh("sync").ok();
    nas.pod("hold").spawn("nfsprep hold");
    let has = |field: &str| format!("kubectl wait pvc/cut --for jsonpath={field} --timeout 20s");
    let make = format!("echo '{}' | kubectl apply -f -", claim("cut", "nfsprep", "16Mi"));
    // Attaching a volume that has been served before passes four points.
    for (request, steps, is_done) in [
        (make, [3, 4], has("{.status.phase}=Bound")),
        (resize("cut", "900Mi"), [5, 6], has("{.status.capacity.storage}=900Mi")),
        ("kubectl delete pvc cut".to_owned(), [1, 3], "[ -z \"$(kubectl get pv -o name)\" ]".to_owned()),
    ] {
        nas.cluster.sh(&request).ok();
        for step in steps {
            nas.provisioner().spawn(PrivateNas::PROVISION);
            if request.contains("delete") {
                nas.cluster.wait_until(&is_done);
            }
            able_to_kill_itself(nas.pod("nfs"))
                .env("NFSPREP_CRASH_IN_THE_WORKER_AT", &step.to_string())
                .run(PrivateNas::SERVE)
                .exits(137);
            boot_again(nas);
        }
        nas.provisioner().spawn(PrivateNas::PROVISION);
        nas.serve();
        nas.cluster.wait_until(&is_done);
        if request.contains("apply") {
            let mount = nas.cluster.mount_command("cut").replace("10.9.0.1", "127.0.0.1");
            nas.site.sh(&format!("{mount}; echo text >/mnt/cut/file; umount /mnt/cut")).ok();
        }
        if !request.contains("delete") {
            nas.stop(&["provision", "nfs"]);
        }
    }
    nas.site.guest.wait_until(&format!("debugfs -R 'cat data/file' {HOME}/trash/*.ext4 | grep -x text"));
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}
