//! A state folder whose `exports.json` cannot be read.

use super::disks::{Disks, EXPORTS};
use super::volumes::detach;
use crate::serve::*;

const UNTOLD: &str = "/srv/disks/usb waits: it cannot be told whether a disk of /srv/disks/usb is missing";

/// A server with two disks and two plain folders, after one of the disks has gone.
fn after_a_disk_has_gone(site: &Site) -> (Disks<'_>, RunningPod<'_>) {
    let disks = Disks::new(site);
    disks.make("usb", "ext4");
    disks.make("other", "ext4");
    site.sh("mkdir /srv/disks/plain").ok();
    let paths = ["/mnt/data", "/srv/disks/usb", "/srv/disks/other", "/srv/disks/plain"];
    disks.export(&paths.map(|path| format!("{path} 10.9.0.0/24(rw)\n")).concat());
    let server = start(&disks.pod("nfs"), EXPORTS);
    detach(site, "usb");
    (disks, server)
}

#[test]
fn a_file_that_is_cut_short_is_kept_and_what_cannot_be_told_waits_to_be_forgotten() {
    let site = Site::new(Image::Debian12Extras);
    let (disks, server) = after_a_disk_has_gone(&site);
    stop(&server);
    site.sh("truncate -s 200 /srv/state/exports.json; cp /srv/state/exports.json damaged").ok();
    let server = start(&disks.pod("nfs"), EXPORTS);
    server.log().prints("exports.json is damaged");
    site.health(&server, "").exits(3).prints(UNTOLD).prints("/mnt/data waits");
    site.is_refused("vers=3", "/srv/disks/usb");
    site.round_trip("vers=3", "/srv/disks/other", "/srv/disks/other");

    site.sh("runc exec nfs nfsprep exports --forget /mnt/data").ok();
    site.both_versions_work();
    site.sh("cmp damaged /srv/state/exports.json").ok();
    disks.nothing_lies_beneath("usb");

    disks.mount("usb");
    site.health(&server, "").exits(3).prints("exports.json is damaged").lacks("usb waits");
    site.sh("runc exec nfs nfsprep exports --forget /srv/disks/plain").ok();
    site.wait_until_ready(&server);
    site.sh("cmp damaged /srv/state/exports.damaged; jq -r '.disks | keys[]' /srv/state/exports.json | xargs")
        .ok()
        .is("/mnt/data /srv/disks/other /srv/disks/plain /srv/disks/usb");
}

#[test]
fn a_read_that_times_out_is_tried_again_and_nothing_is_saved_meanwhile() {
    let site = Site::new(Image::Debian12Extras);
    let (disks, server) = after_a_disk_has_gone(&site);
    site.hold_locks();
    let writers = site.start_writers();
    site.sh("mount -t nfsd nfsd /proc/fs/nfsd").ok();
    server.kill();
    site.sh("cp /srv/state/exports.json before").ok();
    // An open waits for as long as another process keeps a lease on the file.
    site.sh("echo 100000 >/proc/sys/fs/lease-break-time
             python3 -c \"import fcntl, signal; signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open('/srv/state/exports.json'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); signal.pause()\" \
               >/dev/null 2>&1 & echo $! >lessee")
        .ok();
    site.guest.wait_until("grep LEASE /proc/locks");
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.health(&server, "").exits(3).prints("exports.json cannot be read").prints(UNTOLD).prints("plain waits");
    site.is_refused("vers=3", "/srv/disks/usb");
    // The kernel shows that clients use this folder.
    carry_on(&site, &writers);

    site.sh("kill $(<lessee)").ok();
    server.wait_for("/srv/disks/plain is served again");
    site.health(&server, "").exits(3).prints("the ext4 that /srv/disks/usb lay on is not mounted");
    site.both_versions_work();
    site.sh("cmp <(jq .disks before) <(jq .disks /srv/state/exports.json)").ok();
    disks.nothing_lies_beneath("usb");
}
