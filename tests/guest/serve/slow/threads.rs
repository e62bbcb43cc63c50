//! The number of nfsd's threads, under load and after it.

use super::disks::Disks;
use crate::serve::*;

#[test]
fn threads_are_added_while_a_disk_is_frozen_and_given_back_only_after_it() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("frozen", "ext4");
    disks.export("/mnt/data 10.9.0.2(rw)\n/srv/disks/frozen 10.9.0.2(rw)\n");
    let server = start(&disks.pod("nfs"), "nfsprep serve --exports-file /config/exports --max-threads 40");
    site.client(
        "mount -o vers=3,nolock 10.9.0.1:/mnt/data /mnt/3; mount -o vers=3,nolock 10.9.0.1:/srv/disks/frozen /mnt/4
         touch /mnt/4/file{1..32}",
    )
    .ok();
    let writer = Writer::start(&site.guest, "/mnt/3/steady", on_the_client);
    let threads = || site.sh("pgrep -cx nfsd");
    threads().is("8");

    // No thread is added while the processor is busy. By the time it is free, every connection waits in the kernel's queue.
    site.sh("yes >/dev/null 2>&1 & fsfreeze --freeze /srv/disks/frozen").ok();
    site.client("for n in {1..32}; do (echo text 1<>/mnt/4/file$n) >/dev/null 2>&1 & done").ok();
    server.wait_for("nfsd does not answer");
    threads().is("8");
    site.sh("pkill -x yes").ok();
    server.wait_until("[ $(pgrep -cx -r D nfsd) -ge 32 ]");
    writer.wait_for_progress();
    threads().is("40");
    // Longer than it waits before it gives threads back. It would hang on the first that it tried to stop.
    site.sh("sleep 70").ok();
    writer.wait_for_progress();
    threads().is("40");
    site.health(&server, "").exits(3).prints("/srv/disks/frozen");

    site.sh("fsfreeze --unfreeze /srv/disks/frozen").ok();
    server.wait_until("[ $(pgrep -cx nfsd) = 8 ]");
    writer.wait_for_progress();
    writer.assert_complete_in(&site.guest, "/srv/share");
    site.sh("cat /srv/disks/frozen/file* | grep -c text").is("32");
}
