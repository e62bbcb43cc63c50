//! A clone is its source at one instant, and costs that one's clients no error.

use super::*;

/// Each number goes to `a` and then to `b`, so at any instant `a` is equal to `b`, or one ahead.
const COUNT: &str = "python3 -c 'import itertools, os
files = [os.open(\"/mnt/uploads/\" + name, os.O_WRONLY | os.O_CREAT | os.O_SYNC) for name in \"ab\"]
for file in files: os.posix_fallocate(file, 0, 1 << 20)
for number in itertools.count(1):
    for file in files: os.pwrite(file, b\"%9d\" % number, 0)' >/lab/count.errors 2>&1 &";
const FILL: &str = "cd /mnt/uploads; head -c 40M /dev/urandom >large; mkdir small; for name in {1..30}; do echo $name >small/$name; done
    sync; cksum large small/* >sums";

fn clone_of(source: &str, name: &str, class: &str, size: &str) -> Value {
    let mut clone = claim(name, class, size);
    clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": source});
    clone
}

fn with_a_source_in_use(nas: &PrivateNas) -> String {
    nas.cluster.sh(&claims_manual("example/claim.yaml")).ok();
    let file = nas.mount("uploads");
    nas.site.client(FILL).ok();
    nas.site.client(COUNT).ok();
    nas.site.guest.wait_until(&on_the_client("head -c 9 /mnt/uploads/b | grep -a '[1-9]'"));
    file
}

#[track_caller]
fn is_of_one_instant(nas: &PrivateNas, clone: &str) -> String {
    let file = nas.mount(clone);
    nas.site
        .client(&format!(
            "cd /mnt/{clone}; cksum large small/* | cmp - sums; a=$(head -c 9 a) b=$(head -c 9 b); echo $a $b
             ((b > 0 && (a == b || a == b + 1)))"
        ))
        .ok();
    let source_is_ahead = format!("(($(head -c 9 /mnt/uploads/b) > $(head -c 9 /mnt/{clone}/a)))");
    nas.site.guest.wait_until(&on_the_client(&source_is_ahead));
    nas.site.sh("cat count.errors").ok().is("");
    file
}

fn clones_are_whole_and_have_their_own_room(file_system: FileSystem) {
    let nas = &start(Image::Debian12Claims, file_system);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let neighbour = Neighbour::start(nas);
    let source = with_a_source_in_use(nas);
    cluster.sh(&data_manual("dataSource")).ok();
    let clone = is_of_one_instant(nas, "uploads-clone");
    cluster.wait_for_event_about("uploads-clone", "Cloned").prints("clients waited for");
    for file in [&source, &clone] {
        site.sh(&is_reserved(file)).ok();
        site.sh(&format!("filefrag -v {file}")).ok().lacks("shared");
    }

    cluster.add_class("sparse", json!({"parameters": {"sizes": "best-effort"}}));
    cluster.apply(annotated(clone_of("uploads", "larger", "sparse", "2Gi"), json!({"nfsprep/uid": "999"})));
    let larger = is_of_one_instant(nas, "larger");
    site.client("stat -c '%u %g %a' /mnt/larger; [ $(df -m --output=size /mnt/larger | tail -1) -gt 2000 ]")
        .ok()
        .is("999 0 777");
    site.sh(&format!("[ $(du -m {larger} | cut -f1) -lt 200 ]")).ok();

    cluster.sh("kubectl create namespace other").ok();
    let mut stranger = clone_of("uploads", "stranger", "nfsprep", "1Gi");
    stranger["metadata"]["namespace"] = "other".into();
    cluster.apply(stranger);
    cluster.wait_until("kubectl -n other events --for pvc/stranger | grep 'no bound claim of this namespace'");
    for (name, size, cause) in [("smaller", "16Mi", "cannot be smaller"), ("huge", "1Ti", "left to reserve")] {
        cluster.apply(clone_of("uploads", name, "nfsprep", size));
        cluster.wait_for_event_about(name, "ProvisioningFailed").prints(cause);
    }
    neighbour.carries_on();
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

#[test]
fn on_a_disk_with_reflinks() {
    clones_are_whole_and_have_their_own_room(FileSystem::Xfs);
}

#[test]
fn on_a_disk_without_reflinks() {
    clones_are_whole_and_have_their_own_room(FileSystem::Ext4);
}

#[test]
fn a_kill_leaves_no_half_of_a_clone_and_no_client_waiting() {
    let nas = &start(Image::Debian12Claims, FileSystem::Ext4);
    let (site, cluster) = (&nas.site, &nas.cluster);
    with_a_source_in_use(nas);
    nas.stop(&["nfs"]);
    cluster.apply(clone_of("uploads", "clone", "nfsprep", "1Gi"));
    cluster.wait_for_event_about("clone", "Cloning").prints("0%");
    let has_its_file = format!("[ $(ls {HOME}/private/*.ext4 | wc -l) = 2 ]");
    let mut kills = 0;
    while site.sh(&has_its_file).code != 0 {
        kills += 1;
        able_to_kill_itself(nas.pod("nfs"))
            .env("NFSPREP_CRASH_IN_THE_WORKER_AT", &kills.to_string())
            .spawn(PrivateNas::SERVE);
        site.guest.wait_until(&format!("[ -s pods/nfs/exit ] || {has_its_file}"));
    }
    assert!(kills > 5, "only {kills} kills");
    site.sh("runc kill nfs KILL || true").ok();
    site.guest.wait_until("[ -s pods/nfs/exit ]");
    nas.serve();
    is_of_one_instant(nas, "clone");
    site.sh(&format!("ls {HOME}/private")).ok().lacks(".new");
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}
