//! What happens to one export costs the others nothing.

use super::disks::{Disks, EXPORTS};
use super::volumes::detach;
use crate::serve::*;

const DATA: &str = "/mnt/data 10.9.0.0/16(rw)\n";
const USB: &str = "/srv/disks/usb 10.9.0.0/24(rw)\n";

#[test]
fn an_export_comes_and_goes_under_the_same_mountd_and_a_disk_that_is_held_stays_busy() {
    let site = Site::new(Image::Debian12Extras);
    site.add_another_client();
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    disks.export(DATA);
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.hold_locks();
    let others = site.start_writers();
    let mountd = format!("echo {}", daemon(&server, "rpc.mountd"));
    let first_mountd = site.sh(&mountd).ok().stdout;

    disks.reload(&server, &format!("{DATA}{USB}"));
    site.round_trip("vers=3", "/srv/disks/usb", "/srv/disks/usb");
    site.sh("fsfreeze -f /srv/disks/usb").ok();
    server.wait_for("is frozen");
    carry_on(&site, &others);
    site.sh("fsfreeze -u /srv/disks/usb").ok();
    detach(&site, "usb");
    site.health(&server, "").exits(3).prints("/srv/disks/usb waits");
    disks.mount("usb");
    site.wait_until_ready(&server);

    disks.reload(&server, &format!("{DATA}/srv/disks/usb 10.9.1.2(rw)\n"));
    site.other_client(
        "mount -o vers=4.2 10.9.1.1:/srv/disks/usb /mnt/once; exec 3>/mnt/once/open; sleep infinity >/dev/null 2>&1 &",
    )
    .ok();
    disks.reload(&server, DATA);
    let busy = "the disk of /srv/disks/usb is no longer served, and stays busy for the open files, locks or \
                delegations of 10.9.1.2";
    server.wait_for(busy);
    site.sh("runc exec nfs nfsprep exports").ok().prints(busy);
    site.health(&server, "").ok();
    site.other_client("echo text >/mnt/once/new").fails().prints("Stale file handle");
    site.sh("umount /srv/disks/usb; losetup -j usb").ok().prints("/lab/usb");
    site.sh("runc exec nfs nfsprep clients --evict 10.9.1.2").ok();
    site.guest.wait_until("[ -z \"$(losetup -j usb)\" ]");
    server.wait_for("no client holds files on the disk of /srv/disks/usb any more");

    carry_on(&site, &others);
    site.sh(&mountd).is(&first_mountd);
    site.cold_starts().is("1");
}

#[test]
fn an_nfs3_writer_goes_on_when_its_disk_is_back_and_not_at_its_own_timeout() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    disks.export(&format!("{DATA}{USB}"));
    let server = start(&disks.pod("nfs"), EXPORTS);
    // By itself, this client sends a request again only after ten minutes, which is longer than any wait here.
    site.client("mount -o vers=3,timeo=6000 10.9.0.1:/srv/disks/usb /mnt/3").ok();
    let writer = Writer::start(&site.guest, "/mnt/3/steady", on_the_client);

    site.sh("echo 1 >/sys/kernel/tracing/events/sunrpc/svc_defer/enable").ok();
    detach(&site, "usb");
    site.guest.wait_until("grep svc_defer /sys/kernel/tracing/trace");
    disks.mount("usb");
    disks.carry_on("usb", &[writer]);
    site.wait_until_ready(&server);
}

#[test]
fn an_export_inside_another_serves_on_while_that_comes_and_goes() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    site.sh("mkdir -m777 /srv/disks/plain").ok();
    let inner = format!("{USB}/srv/disks/plain 10.9.0.0/24(rw)\n");
    disks.export(&inner);
    let server = start(&disks.pod("nfs"), EXPORTS);
    let writers = ["usb", "plain"].map(|name| (name, disks.start_writers(name)));
    for text in [format!("/srv/disks 10.9.0.0/24(ro)\n{inner}"), inner] {
        disks.reload(&server, &text);
        writers.iter().for_each(|(name, writers)| disks.carry_on(name, writers));
    }
    disks.nothing_lies_beneath("usb");
}

#[test]
fn a_link_that_is_swapped_in_during_a_mount_leads_nowhere() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    site.sh("mkdir -p /srv/disks/a/inner /srv/share/inner").ok();
    disks.export(&format!("{DATA}/srv/disks 10.9.0.0/24(rw,crossmnt)\n"));
    let server = start(&disks.pod("nfs"), EXPORTS);
    let worker = daemon(&server, "nfsprep-disks");
    site.sh(&format!(
        "strace -f -p {worker} -o worker.trace -e trace=setns,move_mount -e inject=setns:delay_enter=5s >worker.log 2>&1 &
         strace -f -p $(<pods/nfs/pid) -o server.trace -e trace=mount,move_mount,umount2 >server.log 2>&1 &"
    ))
    .ok();
    site.guest.wait_until("grep attached worker.log && grep attached server.log");

    // The worker has checked the place, and is about to mount there.
    site.sh("mount -t tmpfs memory /srv/disks/a/inner; until grep -q setns worker.trace; do sleep .1; done
             mv /srv/disks/a /srv/disks/b; ln -s ../../mnt/data /srv/disks/a")
        .ok();
    let tree = format!("cat /proc/{}/mountinfo", daemon(&server, "rpc.mountd"));
    server.wait_until(&format!("{tree} | grep 'memory' | grep exports/srv/disks/b/inner"));
    site.sh(&tree).ok().lacks("exports/mnt/data/inner");
    site.sh("cat worker.trace").prints("move_mount(");
    site.sh("cat server.trace").ok().lacks("mount");
    site.both_versions_work();
}

#[test]
fn an_unmounted_disk_stays_served_where_nfs3_locks_cannot_be_seen() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    disks.export(USB);
    let server = start(&disks.pod("nfs").no_host_pid(), EXPORTS);
    site.client("mount -o vers=3 10.9.0.1:/srv/disks/usb /mnt/3; flock /mnt/3/lock sleep infinity >/dev/null 2>&1 &")
        .ok();
    site.guest.wait_until("grep ' 07:0' /proc/locks");

    site.sh("umount /srv/disks/usb").ok();
    site.health(&server, "").exits(3).prints("it cannot be told whether clients hold files there");
    site.client("echo text | dd of=/mnt/3/file conv=fsync").ok();
    disks.mount("usb");
    site.wait_until_ready(&server);
    site.sh("cat /srv/disks/usb/file").is("text");
}
