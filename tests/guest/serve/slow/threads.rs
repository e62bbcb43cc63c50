//! The number of nfsd's threads, under load and after it.

use super::disks::Disks;
use crate::serve::*;

const THREADS: &str = "pgrep -cx nfsd";
const COMMAND: &str = "nfsprep serve --exports-file /config/exports --max-threads 40";

/// Freezes a disk under 32 writers while the processor is busy, and returns a writer on another that has carried on.
fn write_beside_a_frozen_disk<'a>(
    site: &'a Site,
    pod: impl Fn(Pod<'a>) -> Pod<'a>,
    load: &str,
) -> (RunningPod<'a>, Writer<'a>) {
    let disks = Disks::new(site);
    disks.make("frozen", "ext4");
    disks.export("/mnt/data 10.9.0.2(rw)\n/srv/disks/frozen 10.9.0.2(rw)\n");
    let server = start(&pod(disks.pod("nfs")), COMMAND);
    site.client(
        "mount -o vers=3,nolock 10.9.0.1:/mnt/data /mnt/3; mount -o vers=3,nolock 10.9.0.1:/srv/disks/frozen /mnt/4
         touch /mnt/4/file{1..32}",
    )
    .ok();
    let writer = Writer::start(&site.guest, "/mnt/3/steady", on_the_client);
    site.sh(THREADS).is("8");

    site.sh(&format!("{load} >/dev/null 2>&1 & echo $! >load; fsfreeze --freeze /srv/disks/frozen")).ok();
    site.client("for n in {1..32}; do (echo text 1<>/mnt/4/file$n) >/dev/null 2>&1 & done").ok();
    server.wait_until("[ $(pgrep -cx -r D nfsd) -ge 32 ]");
    println!("the longest pause was {:.1} s", writer.longest_pause());
    site.sh(THREADS).is("40");
    site.sh("kill $(<load)").ok();
    (server, writer)
}

#[test]
fn a_busy_node_replaces_the_threads_of_a_frozen_disk_without_the_hosts_pid_namespace() {
    let site = Site::new(Image::Debian12Extras);
    let (_server, writer) = write_beside_a_frozen_disk(&site, Pod::no_host_pid, "cat /dev/urandom");
    writer.assert_complete_in(&site.guest, "/srv/share");
}

#[test]
fn threads_that_are_short_of_processor_time_do_not_grow_to_the_maximum() {
    let site = Site::new(Image::Debian12Nfs);
    start(&site.pod("nfs"), &format!("{SERVE} --max-threads 64"));
    site.sh("head -c 32M /dev/zero >/srv/share/file; sync").ok();
    site.client(
        "mount -o vers=3,nolock,rsize=65536,nconnect=8 10.9.0.1:/mnt/data /mnt/3
         for n in {1..16}; do
           timeout 30 sh -c 'while dd if=/mnt/3/file of=/dev/null bs=2M iflag=direct status=none; do :; done' &
         done; wait",
    )
    .ok();
    // Most requests found no idle thread.
    site.sh("unshare -m sh -c 'mount -t nfsd nfsd /mnt; cat /mnt/pool_stats' >pool; cat pool
             awk '$1 == 0 { is_short = $3 > 1000 && $3 > 2 * $4 } END { exit !is_short }' pool")
        .ok();
    site.sh(&format!("cat pods/nfs/stderr; [ $({THREADS}) -le 32 ]")).ok();
    println!("{} threads", site.sh(THREADS).stdout.trim());
}

#[test]
fn threads_are_added_while_a_disk_is_frozen_and_given_back_only_after_it() {
    let site = Site::new(Image::Debian12Extras);
    let (server, writer) = write_beside_a_frozen_disk(&site, |pod| pod, "nice -n 19 yes");
    // Longer than it waits before it gives threads back. It would hang on the first that it tried to stop.
    site.sh("sleep 70").ok();
    writer.wait_for_progress();
    site.sh(THREADS).is("40");
    site.health(&server, "").exits(3).prints("/srv/disks/frozen");

    site.sh("fsfreeze --unfreeze /srv/disks/frozen").ok();
    server.wait_until("[ $(pgrep -cx nfsd) = 8 ]");
    writer.wait_for_progress();
    writer.assert_complete_in(&site.guest, "/srv/share");
    site.sh("cat /srv/disks/frozen/file* | grep -c text").is("32");
}
