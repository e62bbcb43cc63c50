//! A failure never makes the server worse.

use crate::serve::*;

/// What any root process of the network can do: ask for the server, say that it serves, and give a command.
const IMPOSTOR: &str = "import socket, time
names = {line.split('@')[1].strip() for line in open('/proc/net/unix') if '@nfsprep/serve/' in line}
for name in names:
    for first, second in [(b'h', b's'), (b'f', b'/mnt/data\\n')]:
        peer = socket.socket(socket.AF_UNIX)
        peer.connect('\\0' + name)
        peer.send(first)
        time.sleep(1)
        peer.send(second)
        print(peer.recv(999))";

/// A mountd that never starts, so that its `serve` can be frozen while it has the lock.
pub fn stalling<'a>(site: &'a Site, pod: Pod<'a>) -> Pod<'a> {
    site.guest.put("/lab/stall", "#!/bin/sh\ntouch /mnt/data/stalled; exec sleep infinity\n");
    site.sh("rm -f /srv/share/stalled").ok();
    pod.volume("/lab/stall", "/usr/sbin/rpc.mountd")
}

#[test]
fn a_peer_that_could_not_serve_changes_nothing() {
    let site = Site::new(Image::Debian12Nfs);
    let server = start(&site.pod("nfs"), SERVE);
    let daemons = "pgrep -P $(</lab/pods/nfs/pid)";
    let before = site.sh(daemons).ok().stdout;
    site.guest.put("/lab/impostor.py", IMPOSTOR);
    for namespaces in ["--mount", "--mount-proc --pid --fork"] {
        site.sh(&format!("unshare {namespaces} setpriv --bounding-set -all --inh-caps -all python3 impostor.py"))
            .ok()
            .prints("b''\n")
            .prints("serve takes commands only from its own container");
    }
    server.log().prints("a peer asked for the server, and is refused").lacks("handing over");
    site.sh(daemons).is(&before);
    site.health(&server, "").ok();
    site.both_versions_work();
}

#[test]
fn a_frozen_successor_is_killed_or_named_and_the_first_stays_ready_meanwhile() {
    let site = Site::new(Image::Debian12Nfs);
    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();
    let writers = site.start_writers();
    let freeze = |pod| {
        let successor = stalling(&site, pod).spawn(TAKE_OVER);
        successor.wait_until("[ -e /srv/share/stalled ]");
        successor.signal("STOP");
        successor
    };

    let frozen = freeze(site.pod("frozen"));
    site.health(&old, "").ok();
    old.wait_for("the successor has the server and does not serve, so it is killed");
    frozen.wait().exits(137);
    old.wait_until("[ $(grep -c 'serving NFS' /lab/pods/old/stderr) = 2 ]");
    site.both_versions_work();
    carry_on(&site, &writers);

    // This one cannot see its successor.
    let blind = start(&site.pod("blind").no_host_pid(), TAKE_OVER);
    stop(&old);
    let frozen = freeze(site.pod("unreachable").no_host_pid());
    blind.wait_for("cannot be ended from here");
    site.health(&blind, "").exits(3).prints("its successor has the server and does not serve");
    site.sh("pgrep -x rpc.mountd").exits(1);
    // However long no mountd runs, a client that asks something new waits, and gets no error.
    site.sh("echo 1 | tee /proc/net/rpc/{auth.unix.ip,nfsd.fh,nfsd.export}/flush; sleep 6").ok();
    frozen.kill();
    site.wait_until_ready(&blind);
    site.both_versions_work();
    carry_on(&site, &writers);
    site.cold_starts().is("1");
}

#[test]
fn a_successor_that_is_slow_at_each_step_is_left_to_finish() {
    let site = Site::new(Image::Debian12Nfs);
    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();
    site.guest.put("/lab/slow", "#!/bin/sh\nsleep 23; exec /mnt/data/rpc.mountd \"$@\"\n");
    // With that rule, the successor stays in its last step for some seconds.
    site.sh("cp root/usr/sbin/rpc.mountd /srv/share/; iptables -A INPUT -i lo -p udp --dport 2049 -j DROP").ok();
    let slow = site.pod("slow").volume("/lab/slow", "/usr/sbin/rpc.mountd").spawn(TAKE_OVER);
    slow.wait_for("adopted nfsd's running threads");
    slow.signal("STOP");
    site.sh("iptables -F INPUT; sleep 19").ok();
    slow.signal("CONT");
    old.wait_for("handed over").lacks("killed");
    site.wait_until_ready(&slow);
    site.locks_are_held();
}

#[test]
fn it_serves_on_and_hands_over_while_its_state_folder_is_full_read_only_or_frozen() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("truncate -s 8M state; mke2fs -qt ext4 -m0 state; mkdir -p /srv/state; mount -o loop state /srv/state")
        .ok();
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    let mut owner = start(&site.pod("first"), &format!("{TAKE_OVER} --grace 10"));
    let fill = "cat /dev/zero >/srv/state/filler || true; sync; for n in {1..50}; do echo x >/srv/state/filler$n || true; done";
    let faults = [
        (fill, "it is full", "rm /srv/state/filler*; sync"),
        ("fsfreeze -f /srv/state", "it does not answer", "fsfreeze -u /srv/state"),
        (READ_ONLY, "it is read-only", "true"),
    ];
    for (turn, (cause, reason, cure)) in faults.into_iter().enumerate() {
        site.sh(cause).ok();
        owner.wait_for(reason);
        site.health(&owner, "").exits(3).prints(reason).prints("after a cold start");
        site.health(&owner, "--live").ok();
        if turn == 0 {
            // The client's very first locks, of which the daemons must make a note.
            site.hold_locks();
        }
        let next = start(&site.pod(&format!("next{turn}")), TAKE_OVER);
        owner.wait_for("handed over");
        owner.signal("TERM");
        // It has not been able to write who it is, and is found all the same.
        let last = start(&site.pod(&format!("last{turn}")), TAKE_OVER);
        next.wait_for("handed over");
        next.signal("TERM");
        site.both_versions_work();
        site.locks_are_held();
        site.sh(cure).ok();
        owner = last;
        if cause != READ_ONLY {
            site.wait_until_ready(&owner);
        }
    }
    site.cold_starts().is("1");
}

/// As ext4 does after an error.
const READ_ONLY: &str = "mount -o remount,errors=remount-ro /srv/state; echo test >/sys/fs/ext4/loop0/trigger_fs_error";

#[test]
fn a_cold_start_needs_to_read_and_lock_its_state_and_not_to_write_it() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -p /srv/state; mount -t tmpfs -o size=2M state /srv/state").ok();
    let (pod, command) = (site.pod("nfs"), format!("{SERVE} --grace 15"));
    let server = start(&pod, &command);

    // Locks that are taken while the folder is full reach it once there is room.
    site.sh("cat /dev/zero >/srv/state/filler").fails();
    server.wait_for("it is full");
    site.hold_locks();
    site.sh("ls /srv/state/sm; rm /srv/state/filler").ok().is("");
    site.wait_until_ready(&server);
    site.sh("ls /srv/state/sm").is("client");
    stop(&server);

    site.sh("cat /dev/zero >/srv/state/filler").fails();
    let server = start(&pod, &command);
    server.log().prints("cannot be written");
    site.locks_are_held();
    site.sh("rm /srv/state/filler").ok();
    site.wait_until_ready(&server);
    stop(&server);

    site.sh("mv /srv/state/serve.lock /srv/state/aside; mount -o remount,ro /srv/state").ok();
    pod.run(&command).exits(1).prints("cannot be read and locked").prints("would grant locks that clients still hold");
    site.nothing_is_left();
    site.sh("mount -o remount,rw /srv/state").ok();
    start(&pod, &command);
    site.locks_are_held();
    site.cold_starts().is("3");
}

#[test]
fn what_a_cold_start_changed_in_the_kernel_is_undone_by_whoever_stops_it() {
    let site = Site::new(Image::Debian12Nfs);
    let settings = "unshare -m bash -c 'mount -t nfsd nfsd /mnt; cat /mnt/{nfsv4{grace,lease}time,versions}'";
    let usual = site.sh(settings).ok().stdout;
    let command = format!("{TAKE_OVER} --grace 15 --nfs-versions 3,4.2");
    let first = start(&site.pod("first"), &command);
    let second = start(&site.pod("second"), &command);
    stop(&first);
    site.sh(settings).ok().prints("15\n15\n");
    stop(&second);
    site.sh(settings).is(&usual);

    start(&site.pod("killed"), &command).kill();
    site.guest.wait_until("! pgrep -x nfsd");
    stop(&start(&site.pod("last"), SERVE));
    site.sh(settings).is(&usual);
}

#[test]
fn the_exit_status_of_modprobe_reaches_serve() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("sysctl kernel.modprobe=/bin/false").ok();
    site.guest.put("/lab/root/usr/sbin/modprobe", "#!/bin/sh\necho no luck; exit 7\n");
    for _ in 0..5 {
        site.pod("nfs").volume("/lib/modules", "/lib/modules").run(SERVE).exits(1).prints("no luck (exit status: 7)");
    }
}
