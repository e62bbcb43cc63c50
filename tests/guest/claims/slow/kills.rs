//! `provision` is killed between any two steps, loses its API server, and runs twice.

use super::*;

const PROVISION: &str = "KUBECONFIG=nas.kubeconfig NFSPREP_LISTEN=127.0.0.1:0 nfsprep provision /srv/volumes";

/// Each claim has one folder, one record, one project and one volume, and there is nothing else.
#[track_caller]
fn nothing_is_left_over(nas: &Nas) {
    let folders = "{range .items[*]}{.metadata.namespace}-{.metadata.name}-{.spec.volumeName}{\"\\n\"}{end}";
    let expected = nas.cluster.sh(&format!("kubectl get pvc -o jsonpath='{folders}' | sort")).ok().stdout;
    nas.cluster.sh("kubectl get pv -o jsonpath={..nfs.path} | xargs -rn1 basename | sort").is(&expected);
    nas.site.sh("ls /srv/volumes | sort").is(&expected);
    let count = expected.lines().count();
    nas.site
        .sh("cd /srv/volumes; ls .nfsprep | grep -vx trash; find . -mindepth 1 -maxdepth 1 ! -name .nfsprep ! -perm 777
             jq -r .stage .nfsprep/records/* | grep -vc trashed
             lsattr -p | awk '$1 != 0 { print $1 }' | sort -u | wc -l")
        .is(&format!("records\nreserve\n{count}\n{count}"));
}

/// For each crash point in turn: `prepare` gives `provision` work, and a script that says when that is done.
fn kill_at_each_step(nas: &Nas, least_steps: u32, prepare: impl Fn(u32) -> String, check: impl Fn(u32)) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    let is_running = || site.sh("kill -0 $(<pid)").code == 0;
    let settled = "[ -z \"$(jq -r .stage /srv/volumes/.nfsprep/records/* | grep new)\" ]";
    for step in 1.. {
        let is_done = prepare(step);
        site.sh(&format!("NFSPREP_CRASH_AT={step} {PROVISION} >>log 2>&1 & echo $! >pid")).ok();
        let started = std::time::Instant::now();
        while is_running() && !(cluster.sh(&is_done).code == 0 && site.sh(settled).code == 0) {
            assert!(started.elapsed().as_secs() < 240, "{}", site.sh("cat log"));
        }
        let was_killed = site.sh("sleep 1; kill -0 $(<pid)").code != 0;
        if was_killed {
            site.sh(&format!("{PROVISION} >>log 2>&1 & echo $! >pid")).ok();
            cluster.wait_until(&is_done);
            site.guest.wait_until(settled);
        }
        site.sh("kill $(<pid)").ok();
        check(step);
        nothing_is_left_over(nas);
        if !was_killed {
            return assert!(step > least_steps, "only {step} steps");
        }
    }
}

#[test]
fn a_kill_at_any_step_leaves_one_folder_and_one_volume() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.add_class("at-once", json!({"parameters": {"keepDeleted": "0"}}));
    let grown = nas.claim("grown", "nfsprep", "1Mi");
    let doomed = |class: &str| Vec::from_iter((0..10).map(|n| nas.claim(&format!("{class}-{n}"), class, "1Mi")));
    let (trashed, removed) = (doomed("nfsprep"), doomed("at-once"));
    site.sh("for folder in /srv/volumes/*; do mkdir $folder/a; echo $folder | tee $folder/{b,a/c}; done").ok();
    site.guest.wait_until("! grep '\"new\"' /srv/volumes/.nfsprep/records/*");
    site.sh(&format!("systemctl stop {}", Nas::UNIT)).ok();
    let holds = |object: &str, field: &str| format!("kubectl wait {object} --for jsonpath={field} --timeout 1s");

    let make = |step| {
        cluster.apply(claim(&format!("made-{step}"), "nfsprep", "3Mi"));
        holds(&format!("pvc/made-{step}"), "{.status.phase}=Bound")
    };
    kill_at_each_step(nas, 8, make, |step| drop(size_of(nas, &format!("/srv/volumes/default-made-{step}-*")).is("3")));

    let grow = |step| {
        cluster.sh(&resize("grown", &format!("{}Mi", step + 1))).ok();
        holds("pvc/grown", &format!("{{.status.capacity.storage}}={}Mi", step + 1))
    };
    kill_at_each_step(nas, 5, grow, |step| {
        size_of(nas, &grown).is(&(step + 1).to_string());
        cluster
            .sh(&holds(&format!("pv/{}", volume_of(&grown)), &format!("{{.spec.capacity.storage}}={}Mi", step + 1)))
            .ok();
    });

    let delete = |class: &str, folders: &[String], step: u32| {
        cluster.sh(&format!("kubectl delete pvc {class}-{}", step - 1)).ok();
        format!("kubectl wait pv/{} --for delete --timeout 1s", volume_of(&folders[step as usize - 1]))
    };
    kill_at_each_step(
        nas,
        5,
        |step| delete("nfsprep", &trashed, step),
        |step| {
            let folder = &trashed[step as usize - 1];
            site.sh(&format!("cat {}/{{b,a/c}}", in_the_trash(folder))).is(&format!("{folder}\n{folder}"));
        },
    );
    kill_at_each_step(
        nas,
        4,
        |step| delete("at-once", &removed, step),
        |_| drop(site.sh("ls /srv/volumes/.nfsprep/trash").ok().lacks("at-once")),
    );

    // The claim goes while its folder has no volume yet, or is half made.
    for (name, step) in [("gone-late", 5), ("gone-early", 4)] {
        cluster.apply(claim(name, "nfsprep", "1Mi"));
        site.sh(&format!("NFSPREP_CRASH_AT={step} {PROVISION}")).exits(137);
        cluster.sh(&format!("kubectl delete pvc {name}")).ok();
    }
    site.sh(&format!("ls /srv/volumes /srv/volumes/.nfsprep; systemctl start {}", Nas::UNIT))
        .prints("gone-late")
        .prints("new");
    site.guest.wait_until("! grep gone- /srv/volumes/.nfsprep/records/*");
    nothing_is_left_over(nas);
}

#[test]
fn two_on_one_folder_do_no_harm_while_the_api_server_comes_and_goes() {
    let mut nas = Nas::start(binary(), FileSystem::Xfs);
    nas.site.sh(&format!("{PROVISION} >log 2>&1 &")).ok();
    nas.site.guest.wait_until("grep providing log");
    let claims = |range: std::ops::Range<u32>| json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(range.map(|n| claim(&format!("c{n}"), "nfsprep", "1Mi")))});
    let all_are_bound = "all=$(kubectl get pvc,pv --no-headers) && ! echo \"$all\" | grep . | grep -v Bound";
    nas.cluster.apply(claims(0..30));
    nas.cluster.wait_until(all_are_bound);
    nas.site.sh("for folder in /srv/volumes/*; do echo $folder >$folder/name; done").ok();

    nas.cluster.apply(claims(30..60));
    nas.cluster.sh("kubectl delete --wait=false pvc c{0..9}").ok();
    nas.cluster.stop_api_server();
    nas.site.guest.wait_until("curl -sS 127.0.0.1:12052/readyz | grep 'not ready: the API server'");
    nas.site.sh("curl -fsS 127.0.0.1:12052/healthz").ok();
    nas.cluster.start_api_server();
    nas.cluster.wait_until(&format!("[ $(kubectl get pv -o name | wc -l) = 50 ]; {all_are_bound}"));
    nothing_is_left_over(&nas);
    nas.site
        .sh("cd /srv/volumes; grep -r . --include name | sed 's|^.nfsprep/trash/||; s|/name:/srv/volumes/| |' | awk '$1 == $2' | wc -l
             ls .nfsprep/trash | wc -l; jq .project .nfsprep/records/* | sort -u | wc -l; pgrep -cf 'nfsprep provision /srv/volumes$'")
        .is("30\n10\n60\n2");
}
