//! Real guests on a private network.

use xtask::lab::{Failover, Guest, Lan, NodeFault, binary};

use crate::serve::*;

/// With its caches dropped, each round reads its programs from the server.
const RUN_PROGRAMS: &str = "while :; do sync; echo 3 >/proc/sys/vm/drop_caches; sha256sum /usr/bin/ls; done";

#[track_caller]
fn keep_busy(pi: &Guest) {
    pi.sh(&format!("({RUN_PROGRAMS}) >/run/rounds 2>/run/errors &")).ok();
}

/// It still runs its programs, and what it writes reaches `root` on `server`.
#[track_caller]
fn runs_on(pi: &Guest, server: &Guest, root: &str, word: &str) {
    pi.sh(&format!("echo {word} >/lab/word; sync; wc -l </run/rounds >/run/before")).ok();
    pi.wait_until("[ -s /run/errors ] || [ $(wc -l </run/rounds) -gt $(($(</run/before) + 1)) ]");
    pi.sh("cat /run/errors; uniq /run/rounds").is(&server.sh("sha256sum /usr/bin/ls").ok().stdout);
    server.sh(&format!("cat {root}/lab/word")).is(word);
}

#[test]
fn a_diskless_guest_boots_and_runs_on_through_a_crash_and_an_update() {
    let (lan, mut site) = (Lan::start(), Site::new(Image::Debian12Nfs));
    site.guest.join(&lan, 1);
    site.sh(&format!("mkdir /srv/pi; cd $_; {MAKE_A_ROOT}")).ok();
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    let pod = |name| site.pod(name).volume("/srv/pi", "/mnt/os");
    let command = "nfsprep serve / --export-root /mnt/os --allow 10.7.0.0/24 --options no_root_squash --take-over";
    let old = start(&pod("old"), command);

    let diagnosis = crate::doctor::doctor(&site.guest, "--server 10.7.0.1 --export / --netboot").finds("");
    assert_eq!(diagnosis.boot_line(), "root=/dev/nfs nfsroot=10.7.0.1:/,vers=3,tcp rw ip=dhcp");
    let pi = Guest::diskless(Image::Debian12Nfs, &lan, 2, "10.7.0.1:/");
    pi.sh("findmnt -no SOURCE,FSTYPE / | xargs; cat /proc/1/comm; ls /sys/block | grep -v loop")
        .is("10.7.0.1:/ nfs\nsystemd");
    keep_busy(&pi);
    let runs_on = |word| runs_on(&pi, &site.guest, "/srv/pi", word);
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
fn a_client_and_a_diskless_guest_outlive_a_power_cut_of_their_node() {
    let mut failover = Failover::start(binary());
    failover.storage.sh(&format!("mkdir /srv/share/data/pi; cd $_; {MAKE_A_ROOT}")).ok();
    let pi = failover.boot_diskless();
    keep_busy(&pi);
    runs_on(&pi, &failover.storage, "/srv/share/data/pi", "booted");
    failover.inject_fault(NodeFault::PowerCut);
    runs_on(&pi, &failover.storage, "/srv/share/data/pi", "moved");
    let diagnosis = failover.nodes[0].nfsprep("doctor server --nfsd-mount transient");
    diagnosis.prints("keepalived runs here, so the server may move").prints("/srv/volume is a re-export");
}

#[test]
fn a_client_of_a_dead_node_is_woken_by_the_other() {
    assert!(Failover::start(binary()).inject_fault(NodeFault::PowerCut).was_woken);
}

#[test]
fn a_client_is_woken_although_kube_proxy_has_rewritten_its_address() {
    assert!(Failover::start(binary()).behind_kube_proxy().inject_fault(NodeFault::PowerCut).was_woken);
}

#[test]
fn the_address_prefers_a_node_that_has_every_export_and_stays_on_one_that_has_some() {
    let failover = Failover::start(binary());
    let (storage, [first, second]) = (&failover.storage, &failover.nodes[..]) else { panic!("a node is gone") };
    let writer = Writer::start(storage, "/mnt/steady", |script| format!("bash -c {}", quote(script)));
    let has_the_address = format!("ip address show eth1 | grep -F {}/", Failover::address());
    let lose_an_export = |node: &Guest| {
        node.sh(
            "sed -i \"s|'/srv/volume'|&, '/srv/missing'|\" /etc/nfsprep/config.toml; systemctl restart nfsprep-serve",
        )
        .ok();
        node.nfsprep("health").exits(3);
        node.nfsprep("health --any").ok();
        node.wait_until("journalctl -u keepalived | grep 'priority from 100 to 50'");
    };
    lose_an_export(first);
    second.wait_until(&has_the_address);
    lose_an_export(second);
    writer.wait_for_progress();
    // The restart may have moved it.
    let other = if second.sh(&has_the_address).code == 0 { first } else { second };
    other.sh("mkdir /srv/missing").ok();
    other.wait_until(&has_the_address);
    writer.wait_for_progress();
    writer.assert_complete_in(storage, "/srv/share/data");
}

#[test]
fn a_client_outlives_a_broken_export_and_waits_on_a_node_that_is_not_ready() {
    let mut failover = Failover::start(binary());
    failover.inject_fault(NodeFault::BrokenExport);
    let (storage, [first, second]) = (&failover.storage, &failover.nodes[..]) else { panic!("a node is gone") };
    let writer = Writer::start(storage, "/mnt/later", |script| format!("bash -c {}", quote(script)));
    // As kube-vip does, which knows nothing of a node's health.
    let address = Failover::address();
    let take = format!("ip address add {address}/24 dev eth1; busybox arping -qUc1 -I eth1 {address} || true");
    let move_it = |from: &Guest, to: &Guest| {
        from.sh(&format!("ip address del {address}/24 dev eth1")).ok();
        to.sh(&take).ok();
    };
    first.sh("systemctl stop keepalived").ok();
    second.sh(&format!("systemctl stop keepalived; {take}")).ok();
    writer.wait_for_progress();

    let waits_there_and_goes_on_afterwards = || {
        move_it(second, first);
        storage.sh("sleep 3; wc -l <later.times >before; sleep 10; wc -l <later.times | cmp - before").ok();
        move_it(first, second);
        writer.wait_for_progress();
    };
    // Its volume hangs; then that is not mounted; and then no server runs.
    waits_there_and_goes_on_afterwards();
    first.sh("iptables -F OUTPUT").ok();
    first.wait_until("nfsprep health");
    first.sh("umount /srv/volume").ok();
    first.wait_until("nfsprep exports | grep waiting");
    waits_there_and_goes_on_afterwards();
    first.sh("systemctl stop nfsprep-serve").ok();
    waits_there_and_goes_on_afterwards();
    writer.assert_complete_in(storage, "/srv/share/data");
    first.sh("ls -A /srv/volume").ok().is("");
    storage.sh("dmesg | grep -iE 'nfs.*(stale|fileid changed)'").exits(1);
}
