//! One volume is damaged, or the disk is full.

use super::*;

const FILL: &str =
    "for size in 1G 64M 4M 256K 16K 4K; do while fallocate -l $size /srv/disk/fill$((++n)); do :; done; done";

#[track_caller]
fn wait_until_not_ready(nas: &PrivateNas, cause: &str) -> Outcome {
    nas.server().wait_until(&format!("runc exec nfs nfsprep health | grep -F '{cause}'"))
}

#[test]
fn a_damaged_volume_waits_with_a_cure_that_works_and_the_others_are_served() {
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext4);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let neighbour = Neighbour::start(nas);
    let [damaged, unread, taken] =
        ["damaged", "unread", "taken"].map(|name| nas.claim_and_mount(name, "nfsprep", "16Mi"));
    site.client("mkdir /mnt/damaged/folder; for claim in damaged unread taken; do echo $claim >/mnt/$claim/file; done")
        .ok();
    nas.stop(&["nfs"]);
    site.guest.wait_until("losetup >devices; ! grep pvc- devices");
    let record = unread.replace("/private/", "/records/").replace(".ext4", ".json");
    site.sh(&format!(
        "debugfs -w -R 'zap_block -f data/folder -p 85 0' {damaged}; debugfs -w -R 'ssv state 2' {damaged}
         cp {record} record; truncate -s 20 {record}
         sleep infinity >>{taken} 2>/dev/null & echo $! >writer"
    ))
    .ok();
    nas.serve();
    neighbour.carries_on();
    let health =
        wait_until_not_ready(nas, "default/damaged waits: its file system is damaged").prints("reading the record");
    wait_until_not_ready(nas, "default/taken waits: another program has its file open");
    cluster
        .wait_for_event_about(damaged.rsplit('/').next().unwrap().trim_end_matches(".ext4"), "VolumeBroken")
        .prints("e2fsck");
    nas.nfsprep("doctor --claims /volumes").exits(3).prints("default/damaged");
    site.client("for claim in damaged unread taken; do cat /mnt/$claim/file >/lab/$claim.read 2>&1 & done").ok();
    nas.claim_and_mount("meanwhile", "nfsprep", "16Mi");
    neighbour.carries_on();
    site.sh("cat *.read").ok().is("");

    let cure = health.stdout.split('`').find(|part| part.starts_with("e2fsck -fy")).unwrap();
    site.sh(&format!("runc exec nfs {cure}")).exits(1);
    site.sh(&format!("kill $(<writer); cp record {record}.new; mv {record}.new {record}")).ok();
    site.wait_until_ready(&nas.server());
    site.guest.wait_until("[ \"$(cat *.read | xargs)\" = 'damaged taken unread' ]");

    a_volume_that_fails_is_checked_even_if_a_client_holds_it(nas, &damaged);
    neighbour.carries_on();
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

fn a_volume_that_fails_is_checked_even_if_a_client_holds_it(nas: &PrivateNas, file: &str) {
    let site = &nas.site;
    let fail = format!("echo test >/sys/fs/ext4/$(basename $(losetup -nO NAME -j {file}))/trigger_fs_error");
    site.client("/lab/lock-user idle /mnt/damaged/held >/lab/held.times 2>/lab/held.errors & echo $! >/lab/holder")
        .ok();
    site.guest.wait_until("[ -s held.times ]");
    site.sh(&fail).ok();
    wait_until_not_ready(nas, "once 10.9.0.2 has closed its files");
    site.client("touch /mnt/damaged/new").fails().prints("Read-only");
    // The next `serve` finds it so.
    nas.pod("nfs").restart("KILL", PrivateNas::SERVE).wait_for("default/damaged must be checked");
    site.wait_until_ready(&nas.server());
    site.sh("kill -USR1 $(<holder)").ok();
    site.guest.wait_until("[ $(wc -l <held.times) = 2 ] || [ -s held.errors ]");
    site.sh("cat held.errors; kill $(<holder)").ok().is("");
}

#[test]
fn a_full_disk_costs_only_sparse_volumes_and_stops_no_restart_and_no_deletion() {
    let nas = &start(Image::Debian12Claims, FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let neighbour = Neighbour::start(nas);
    cluster.add_class("thin", json!({"parameters": {"sizes": "best-effort"}}));
    nas.claim_and_mount("thin", "thin", "1Ti");
    nas.claim_and_mount("idle", "thin", "1Gi");
    cluster.wait_for_event_about("thin", "SizeEnforced").prints("No room is reserved");
    let doomed = nas.claim_and_mount("doomed", "nfsprep", "300Mi");
    site.sh("head -c 1M /dev/urandom >chunk").ok();
    site.client(
        "for n in $(seq 10000); do
           mkdir /mnt/thin/$n && dd if=/lab/chunk of=/mnt/thin/$n/file bs=1M conv=fsync status=none && echo $n || sleep 1
         done >/lab/acknowledged 2>/lab/refused & echo $! >/lab/filler",
    )
    .ok();
    site.guest.wait_until("[ $(wc -l <acknowledged) -ge 3 ]");
    site.sh(FILL).ok();
    wait_until_not_ready(nas, "default/idle waits: the disk is full");
    neighbour.carries_on();
    site.client("dd if=/dev/zero of=/mnt/doomed/file bs=1M count=20 conv=fsync").ok();
    site.cold_starts().is("1");

    // Something takes again all that was given.
    site.sh(&format!("n=1000; {FILL}")).ok();
    nas.stop(&["nfs"]);
    nas.serve();
    neighbour.carries_on();
    site.sh(&format!("n=2000; {FILL}")).ok();
    cluster.apply(claim("waiting", "thin", "1Gi"));
    cluster.wait_for_event_about("waiting", "ProvisioningFailed").prints("the disk is full");
    cluster.sh("kubectl delete pvc doomed").ok();
    site.guest.wait_until(&format!("[ -e {} ]", in_the_trash(&doomed)));

    site.sh("wc -l <acknowledged >count").ok();
    site.guest.wait_until("[ $(wc -l <acknowledged) -gt $(($(<count) + 2)) ]");
    site.sh("kill $(<filler); rm /srv/disk/fill*").ok();
    cluster.wait_until_bound("waiting");
    site.wait_until_ready(&nas.server());
    site.client("for n in $(</lab/acknowledged); do dd if=/mnt/thin/$n/file iflag=direct bs=1M status=none | cmp - /lab/chunk; done")
        .ok();
    site.client("touch /mnt/idle/file").ok();
    site.sh(&format!("stat -c %s {HOME}/reserve")).is("16777216");
    neighbour.carries_on();
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}
