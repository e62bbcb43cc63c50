//! The `serve` of the last release, built from its commit, hands over to this one.

use xtask::lab::released_binary;

use super::disks::{Disks, with_block_devices};
use crate::serve::*;

const COMMIT: &str = "7c5d15a";

fn of_the_last_release<'a>(site: &Site, pod: Pod<'a>) -> Pod<'a> {
    site.guest.put_file(released_binary(COMMIT).unwrap(), "/lab/last-release");
    pod.volume("/lab/last-release", "/nfsprep")
}

#[test]
fn it_hands_over_and_file_handles_stay_valid() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("ext4", "ext4");
    disks.make("xfs", "xfs");
    site.sh("mkdir /srv/disks/added").ok();
    let pod = |name| disks.pod(name).no_host_pid();
    let command = format!("{TAKE_OVER} /srv/disks/ext4 /srv/disks/xfs");
    let old = start(&with_block_devices(of_the_last_release(&site, pod("old"))), &command);
    site.hold_locks();
    let writers = site.start_writers();
    site.client(
        "mkdir /mnt/{ext4,xfs,root}; for fs in ext4 xfs; do mount -o vers=3,noac 10.9.0.1:/srv/disks/$fs /mnt/$fs; done
         mount -o vers=4.2,noac,nosharecache 10.9.0.1:/srv/disks /mnt/root",
    )
    .ok();
    let handles_work = || {
        site.client("for fs in ext4 xfs; do echo $RANDOM >/mnt/$fs/file; done; ls /mnt/root").ok().prints("xfs");
        site.sh("dmesg | grep -i 'fileid changed'").exits(1);
        carry_on(&site, &writers);
    };
    handles_work();

    site.pod("bad").nfsprep("serve /mnt/data --allow nosuch.invalid --take-over").exits(1).prints("goes on");
    // With one more export, which sorts first, and without the block devices.
    let new = start(&pod("new").volume("/srv/disks/added", "/a/b"), &format!("{command} /a/b"));
    old.wait_for("handed over");
    stop(&old);
    handles_work();
    site.health(&new, "").ok();
    site.both_versions_work();
    site.cold_starts().is("1");

    stop(&new);
    start(&with_block_devices(pod("last")), &command);
    handles_work();
}
