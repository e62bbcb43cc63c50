//! Real guests on a private network.

use xtask::lab::{Failover, Guest, Lan, NodeFault, binary};

use crate::serve::*;

/// Hard links spare the emulator a copy of all the programs.
const MAKE_A_ROOT: &str = "mkdir /srv/pi; cd /srv/pi; cp -al /bin /sbin /lib /lib64 /usr .; cp -a /etc /root .
    mkdir -p dev lab proc run sys tmp var/{lib,log,tmp}; ln -s /run var/run; : >etc/fstab; echo pi >etc/hostname";
/// With its caches dropped, each round reads its programs from the server.
const RUN_PROGRAMS: &str = "while :; do sync; echo 3 >/proc/sys/vm/drop_caches; sha256sum /usr/bin/ls; done";

#[test]
fn a_diskless_guest_boots_and_runs_on_through_a_crash_and_an_update() {
    let (lan, mut site) = (Lan::start(), Site::new(Image::Debian12Nfs));
    site.guest.join(&lan, 1);
    site.sh(MAKE_A_ROOT).ok();
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    let pod = |name| site.pod(name).volume("/srv/pi", "/mnt/os");
    let command = "nfsprep serve / --export-root /mnt/os --allow 10.7.0.0/24 --options no_root_squash --take-over";
    let old = start(&pod("old"), command);

    let diagnosis = crate::doctor::doctor(&site.guest, "--server 10.7.0.1 --export / --netboot").finds("");
    assert_eq!(diagnosis.boot_line(), "root=/dev/nfs nfsroot=10.7.0.1:/,vers=3,tcp rw ip=dhcp");
    let pi = Guest::diskless(Image::Debian12Nfs, &lan, 2, "10.7.0.1:/");
    pi.sh("findmnt -no SOURCE,FSTYPE / | xargs; cat /proc/1/comm; ls /sys/block | grep -v loop")
        .is("10.7.0.1:/ nfs\nsystemd");
    pi.sh(&format!("({RUN_PROGRAMS}) >/run/rounds 2>/run/errors &")).ok();
    let sum = site.sh("sha256sum /usr/bin/ls").ok().stdout;
    let runs_on = |word: &str| {
        pi.sh(&format!("echo {word} >/lab/word; sync; wc -l </run/rounds >/run/before")).ok();
        pi.wait_until("[ -s /run/errors ] || [ $(wc -l </run/rounds) -gt $(($(</run/before) + 1)) ]");
        pi.sh("cat /run/errors; uniq /run/rounds").is(&sum);
        site.sh("cat /srv/pi/lab/word").is(word);
    };
    runs_on("booted");

    old.kill();
    runs_on("crashed");
    let old = start(&pod("old"), command);
    runs_on("adopted");
    start(&pod("new"), command);
    stop(&old);
    runs_on("updated");
    site.cold_starts().is("1");

    drop(pi);
    Guest::diskless(Image::Debian12Nfs, &lan, 2, "10.7.0.1:/,vers=3,tcp").sh("cat /lab/word").is("updated");
}

#[test]
fn a_client_of_the_virtual_ip_outlives_a_power_cut() {
    Failover::start(binary()).suffer(NodeFault::PowerCut);
}

#[test]
fn a_client_of_the_virtual_ip_outlives_a_broken_export() {
    Failover::start(binary()).suffer(NodeFault::BrokenExport);
}
