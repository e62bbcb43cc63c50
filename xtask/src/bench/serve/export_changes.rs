//! What a change to one export, or a mount that has nothing to do with any, costs the others.

use std::thread::sleep;
use std::time::Duration;

use xtask::lab::{RunningPod, Site, Writer, on_the_client};

use super::footprint::idle_millicores;
use super::stalls::{Stalls, UNDISTURBED_FOR, leave};
use super::{pod, serving, stop};
use crate::bench::samples::{Samples, number};
use crate::bench::targets::Targets;

const TURNS: usize = 5;
const SERVE: &str = "nfsprep serve --exports-file /config/exports";
const DATA: &str = "/mnt/data 10.9.0.0/24(rw)\n";
const USB: &str = "/srv/disks/usb 10.9.0.0/24(rw)\n";
const MOUNT_USB: &str = "mount -o loop usb /srv/disks/usb";
/// Longer than the kernel has a thread wait for mountd, so that it has put the request aside.
const AWAY_FOR: Duration = Duration::from_secs(12);
const MANY_EXPORTS: u32 = 1000;

pub fn measure(site: &Site, targets: &mut Targets) {
    site.sh(&format!(
        "mkdir /srv/disks /srv/config; mount --bind --make-shared /srv/disks /srv/disks; modprobe loop
         truncate -s 32M usb; mkfs.ext4 -q usb; mkdir /srv/disks/usb; {MOUNT_USB}; chmod 777 /srv/disks/usb"
    ))
    .ok();
    let start = |exports: &str| {
        site.guest.put("/srv/config/exports", exports);
        serving(pod(site, "nfs").following("/srv/disks").volume("/srv/config", "/config").spawn(SERVE))
    };
    let server = start(DATA);
    pauses(site, &server, targets);
    stop(&server);

    site.sh(&format!("rm -r /srv/state/*; cd /srv/share; seq -f e%g {MANY_EXPORTS} | xargs mkdir")).ok();
    let millicores = |count: u32| {
        let server = start(&(1..=count).map(|n| format!("/mnt/data/e{n} 10.9.0.0/24(rw)\n")).collect::<String>());
        site.wait_until_ready(&server);
        let millicores = idle_millicores(site, &server);
        stop(&server);
        millicores
    };
    let idle = millicores(10);
    site.sh("while sleep 2; do mount -t tmpfs unrelated /mnt/once; sleep 2; umount /mnt/once; done >/dev/null 2>&1 &")
        .ok();
    let beside_mounts = millicores(MANY_EXPORTS);
    println!(
        "CPU: {idle:.1} millicores with 10 exports, and {beside_mounts:.1} with 1,000 beside a mount or unmount every 2 s"
    );
    targets.judge("the second, of the first", beside_mounts / idle, "x", 2.0);
}

fn pauses(site: &Site, server: &RunningPod, targets: &mut Targets) {
    site.hold_locks();
    let writers = site.start_writers();
    // One command, so that the guest does the same work for the benchmark in every row.
    let reload = |text: &str| {
        let log = format!("{}/stderr", server.folder);
        site.sh(&format!(
            "printf '{text}' >/srv/config/exports; before=$(grep -c reloaded {log} || :); kill -HUP $(<{}/pid); sleep 3
             until [ $(grep -c reloaded {log}) -gt $before ]; do sleep 1; done",
            server.folder
        ))
        .ok();
    };
    let [mut undisturbed, mut added, mut removed, mut lost, mut back] = <[Stalls; 5]>::default();
    let mut resumed = Samples::default();
    for turn in 0..TURNS {
        undisturbed.take(&writers, || drop(site.sh(&format!("sleep {}", UNDISTURBED_FOR.as_secs()))));
        added.take(&writers, || reload(&format!("{DATA}{USB}")));

        site.client("mount -o vers=3 10.9.0.1:/srv/disks/usb /mnt/once").ok();
        let waiting = Writer::start(&site.guest, &format!("/mnt/once/waiting{turn}"), on_the_client);
        lost.take(&writers, || {
            site.sh("umount /srv/disks/usb").ok();
            sleep(AWAY_FOR);
        });
        back.take(&writers, || {
            let mounted = number(&site.guest, &format!("{MOUNT_USB}; echo $EPOCHREALTIME; sleep 5"));
            waiting.wait_for_progress();
            resumed.add_seconds(waiting.times().into_iter().find(|time| *time > mounted).expect("a write") - mounted);
        });
        waiting.stop();
        site.guest.wait_until(&on_the_client("umount /mnt/once"));
        removed.take(&writers, || reload(DATA));
    }
    site.locks_are_held();
    site.cold_starts().is("1");
    leave(site, writers);

    let usual = undisturbed.show("undisturbed");
    for (stalls, event) in
        [(added, "is added"), (removed, "is removed"), (lost, "loses its disk"), (back, "gets its disk back")]
    {
        let [v3, v4] = stalls.show(&format!("when another export {event}"));
        targets.judge("NFSv3, above undisturbed", v3 - usual[0], " s", 0.3);
        targets.judge("NFSv4, above undisturbed", v4 - usual[1], " s", 0.3);
    }
    println!("from the mount of a disk to the next write of an NFSv3 client that waited for it: {resumed}");
    targets.judge("the longest", resumed.most() / 1000.0, " s", 5.0);
}
