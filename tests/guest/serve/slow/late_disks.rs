//! A cold start while clients hold locks, at which a disk is missing or the Service leads nowhere yet.

use super::disks::{Disks, EXPORTS};
use super::volumes::detach;
use crate::serve::*;

const GRACE_IS_OVER: &str = "unshare -m sh -c 'mount -t nfsd nfsd /mnt; cat /mnt/v4_end_grace /proc/fs/lockd/nlm_end_grace' | tr -d '\\0\\n' | grep YY";

/// The client takes its locks on the disk both before and after the others, whichever way round it reclaims them.
fn start_cold_without_the_disk(site: &Site) -> (Disks<'_>, RunningPod<'_>) {
    site.add_another_client();
    let disks = Disks::new(site);
    disks.make("usb", "ext4");
    disks.export("/mnt/data 10.9.0.0/16(rw)\n/srv/disks/usb 10.9.0.0/16(rw)\n");
    let server = start(&disks.pod("nfs"), EXPORTS);
    let lock_the_disk = |name: &str| {
        site.client(&format!(
            "for v in 3 4; do flock /mnt/usb$v/{name}$v sh -c \"touch /lab/{name}$v; exec sleep infinity\" >/dev/null 2>&1 & done"
        ))
        .ok();
        site.guest.wait_until(&format!("[ -e {name}3 ] && [ -e {name}4 ]"));
    };
    site.client("for v in 3 4; do mkdir /mnt/usb$v; mount -o vers=$v 10.9.0.1:/srv/disks/usb /mnt/usb$v; done").ok();
    lock_the_disk("first");
    site.hold_locks();
    lock_the_disk("last");
    stop(&server);
    detach(site, "usb");
    let server = start(&disks.pod("nfs"), EXPORTS);
    server.log().prints("the grace period waits up to 90 s for /srv/disks/usb");
    (disks, server)
}

/// Which of these files of an export another client can lock.
#[track_caller]
fn taken_by_a_rival(site: &Site, export: &str, files: &str) -> Outcome {
    site.other_client(&format!(
        "mount -o vers=4.2 10.9.1.1:{export} /mnt/once; cd /mnt/once
         for file in {files}; do exec 3<>$file; if flock -n 3; then echo $file; fi; done | xargs; cd /; umount /mnt/once"
    ))
    .ok()
}

#[test]
fn a_disk_that_is_late_costs_no_lock_even_over_a_restart_of_serve() {
    let site = Site::new(Image::Debian12Extras);
    let (disks, server) = start_cold_without_the_disk(&site);
    // The other export is served meanwhile, and the time passes in which the grace period would have ended.
    site.client("echo text | dd of=/mnt/3/meanwhile conv=fsync").ok();
    site.sh("sleep 35; mount -t nfsd nfsd /proc/fs/nfsd").ok();
    server.kill();
    let server = start(&disks.pod("nfs"), EXPORTS);
    disks.mount("usb");

    server.wait_until(GRACE_IS_OVER);
    site.locks_are_held();
    taken_by_a_rival(&site, "/mnt/data", "lock3 lock4 free").is("free");
    taken_by_a_rival(&site, "/srv/disks/usb", "first3 first4 last3 last4 free").is("free");
    site.cold_starts().is("2");
    server.log().lacks("did not come");
}

#[test]
fn a_disk_that_stays_away_costs_only_its_own_locks_and_is_not_waited_for_again() {
    let site = Site::new(Image::Debian12Extras);
    let (disks, server) = start_cold_without_the_disk(&site);
    server.wait_for("/srv/disks/usb did not come within 90 s");
    server.wait_until(GRACE_IS_OVER);
    taken_by_a_rival(&site, "/mnt/data", "lock3 lock4 free").is("free");
    site.client("for v in 3 4; do echo text | dd of=/mnt/$v/afterwards conv=fsync; done").ok();

    // Its clients wait again.
    server.wait_until("grep is_unheld /srv/state/exports.json");
    site.client("(echo text >/mnt/usb3/new; echo $? >/lab/done) >/dev/null 2>&1 &").ok();
    stop(&server);
    let server = start(&disks.pod("nfs"), EXPORTS);
    server.log().lacks("the grace period waits");
    server.wait_until(GRACE_IS_OVER);
    taken_by_a_rival(&site, "/mnt/data", "lock3 lock4 free").is("free");
    disks.mount("usb");
    site.guest.wait_until("[ -s done ]");
    site.sh("cat done /srv/disks/usb/new").is("0\ntext");
    taken_by_a_rival(&site, "/srv/disks/usb", "first3 first4").is("first3 first4");
}

#[test]
fn a_service_that_leads_nowhere_for_longer_than_the_grace_period_costs_no_lock() {
    let site = Site::new(Image::Debian12Nfs);
    let arguments = "/mnt/data --allow 10.8.0.0/24 --nfs-versions 4.2 --grace 15 --lease 10";
    let server = site.serve_in_own_network(|pod| pod, arguments);
    site.sh("mount -o vers=4.2 10.8.0.1:/mnt/data /mnt/4
             flock /mnt/4/lock sh -c 'touch locked; exec sleep infinity' >/dev/null 2>&1 &")
        .ok();
    site.guest.wait_until("[ -e locked ]");
    site.sh("iptables -A OUTPUT -d 10.8.0.1 -j DROP").ok();
    stop(&server);
    site.sh("ip link delete front || true").ok();
    let server = site.serve_in_own_network(|pod| pod, arguments);
    site.sh("sleep 30; iptables -F OUTPUT; echo text | dd of=/mnt/4/new conv=fsync; : >>/srv/share/lock").ok();
    site.guest.wait_until("grep -E \"POSIX .*:$(stat -c %i /srv/share/lock) \" /proc/locks");
    site.sh("dmesg | grep -E 'lost [0-9]+ locks|failed to reclaim'").exits(1);
    server.log().lacks("has lost");
}
