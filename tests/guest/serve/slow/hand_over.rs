use super::volumes::{detach, make_disks, with_the_disks};
use crate::serve::*;

/// Prints what the owner's socket answers to a request for the server.
const ASK_FOR_THE_SERVER: &str = "import socket, sys
line = socket.socket(socket.AF_UNIX)
line.connect('\\0' + sys.argv[1])
try:
    line.send(b'h')
    print(line.recv(1))
except ConnectionError:
    print(b'')";

#[test]
fn the_first_serves_on_beside_a_successor_that_is_bad_or_waits() {
    let site = Site::new(Image::Debian12Nfs);
    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();
    let writers = site.start_writers();
    let daemons = "pgrep -P $(</lab/pods/old/pid)";
    let before = site.sh(daemons).ok().stdout;

    let new = site.pod("new");
    let goes_on = "the serve that runs here goes on, since /mnt/data works under it";
    new.nfsprep("serve /mnt/data --allow nosuch.invalid --take-over").exits(1).prints(goes_on).prints("nosuch.invalid");
    new.run(&format!("{TAKE_OVER} --export-root /mnt/data")).exits(1).prints(goes_on).prints("does not exist");
    new.run(&format!("{TAKE_OVER} --options mountpoint")).exits(1).prints(goes_on).prints("nothing is mounted");
    new.run(&format!("{TAKE_OVER} --options rw,nonsense")).exits(2).prints("nonsense");
    new.run(&format!("{TAKE_OVER} --mountd-port 22")).exits(1).prints("held by sshd");
    new.run(&format!("{TAKE_OVER} --state-dir /tmp/other")).exits(1).prints("with another state folder");
    new.run(SERVE).exits(1).prints("add --take-over");
    let as_a_user = "setpriv --reuid 1000 --regid 1000 --clear-groups";
    site.sh(&format!("{as_a_user} python3 -c {} $(jq -r .socket /srv/state/serve.json)", quote(ASK_FOR_THE_SERVER)))
        .is("b''");
    site.sh(&format!("unshare -m sh -c 'mount -t nfsd nfsd /mnt; {as_a_user} flock -sn /mnt/threads true'"))
        .prints("Permission denied");
    site.sh(daemons).is(&before);

    // This one fails only once it has the server.
    let broken = new.clone().volume("/srv/server/usr/bin/false", "/usr/sbin/rpc.mountd");
    broken.run(TAKE_OVER).exits(1).prints("given back").prints("mountd exited with 1");
    old.wait_for("the successor did not start");
    site.wait_until_ready(&old);
    site.both_versions_work();

    old.signal("STOP");
    let new = new.spawn(TAKE_OVER);
    new.wait_for("asking the serve that runs here");
    site.health(&new, "").exits(3).prints("waiting for its predecessor");
    site.health(&new, "--live").ok();
    old.signal("CONT");
    new.wait_for(SERVING);
    stop(&old);
    site.both_versions_work();
    carry_on(&site, &writers);
    site.cold_starts().is("1");
}

#[test]
fn a_successor_restarts_the_threads_only_for_what_they_cannot_change() {
    let site = Site::new(Image::Debian13Nfs);
    make_disks(&site, "a b");
    let pod = |name| with_the_disks(site.pod(name));
    let mut owner = start(&pod("first"), &format!("{TAKE_OVER} /srv/disks/a /srv/disks/b"));
    let mut succeed = |name, flags: &str, cold_starts| {
        let successor = start(&pod(name), &format!("{TAKE_OVER} {flags}"));
        owner.wait_for("handed over");
        stop(&std::mem::replace(&mut owner, successor));
        site.cold_starts().is(cold_starts);
        site.locks_are_held();
        owner.log()
    };
    site.hold_locks();
    site.client(
        "mkdir /mnt/{a,b}; mount -o vers=3,noac 10.9.0.1:/srv/disks/a /mnt/a; echo text >/mnt/a/file
         mount -o vers=4.2 10.9.0.1:/srv/disks/b /mnt/b; exec 3>/mnt/b/file; sleep infinity >/dev/null 2>&1 &",
    )
    .ok();

    succeed("without-a", "/srv/disks/b --threads 3 --mountd-port 892", "1").lacks("restarting");
    site.sh("pgrep -cx nfsd").is("3");
    site.client("rpcinfo -p 10.9.0.1 | awk '$5 == \"mountd\" { print $4 }' | uniq").is("892");
    site.client("cat /mnt/a/file").fails().prints("Stale file handle");
    detach(&site, "a");

    succeed("without-b", "", "1").prints("the disk of /srv/disks/b is no longer served, and stays busy");
    site.sh("umount /srv/disks/b; losetup -j b").ok().prints("/lab/b");
    succeed("without-4.0", "--nfs-versions 3,4.1,4.2", "2").prints("since they serve the versions");
    site.guest.wait_until("[ -z \"$(losetup -j b)\" ]");
    site.is_refused("vers=4.0", "/mnt/data");

    site.release_locks_and_unmount();
    let moved = start(&pod("moved"), &format!("{TAKE_OVER} --nfs-versions 3,4.1,4.2 --nfs-port 2050 --grace 10"));
    moved.log().prints("since they listen on tcp 2049");
    site.round_trip("vers=4.2,port=2050", "/mnt/data", "/srv/share");
}

/// Each pod passes the kill points of a successor, and then those of a predecessor. Nothing else holds nfsd mounted.
#[test]
fn whichever_side_is_killed_at_whichever_step_one_owner_remains() {
    let site = Site::new(Image::Debian13Nfs);
    let mut owner = start(&site.pod("first"), TAKE_OVER);
    site.hold_locks();
    let writers = site.start_writers();
    let (mut killed, mut ended_the_threads) = (Vec::new(), Vec::new());
    for point in 1.. {
        let pod = site.pod(&format!("doomed{point}"));
        let doomed = pod.clone().env("NFSPREP_CRASH_AT", &point.to_string()).spawn(TAKE_OVER);
        if doomed.survives_to(SERVING) {
            let next = start(&site.pod(&format!("next{point}")), TAKE_OVER);
            stop(&std::mem::replace(&mut owner, next));
            if doomed.survives_to("handed over") {
                break;
            }
            killed.push("predecessor");
        } else {
            let health = format!("runc exec {} nfsprep health", owner.name);
            if owner.wait_until(&format!("{health} 2>&1 | grep -E '^ready|handed over'")).contains("handed over") {
                site.guest.wait_until("! pgrep -x nfsd");
                stop(&std::mem::replace(&mut owner, start(&pod, TAKE_OVER)));
                ended_the_threads.push(killed.len());
            }
            killed.push("successor");
        }
        is_the_only_server(&site, &owner);
        site.cold_starts().is(&(1 + ended_the_threads.len()).to_string());
        carry_on(&site, &writers);
    }
    for side in ["successor", "predecessor"] {
        assert!(killed.iter().filter(|killed| **killed == side).count() >= 4, "{killed:?}");
    }
    // After its last step the successor has said that it serves. The predecessor retires only if it reads that while the
    // successor still has the lock, so either outcome is right there.
    let last_step = killed.iter().rposition(|killed| *killed == "successor").unwrap();
    assert!(ended_the_threads.iter().all(|step| *step == last_step), "{ended_the_threads:?} of {killed:?}");
}

/// The test above reaches this order only by chance.
#[test]
fn a_successor_that_dies_after_its_predecessor_has_retired_starts_cold_and_keeps_the_locks() {
    let site = Site::new(Image::Debian13Nfs);
    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();
    let writers = site.start_writers();
    let pod = site.pod("new");
    let new = start(&pod, TAKE_OVER);
    old.wait_for("handed over");

    new.kill();
    site.guest.wait_until("! pgrep -x nfsd");
    let new = start(&pod, TAKE_OVER);
    site.health(&old, "").exits(3).prints("it has handed over");
    stop(&old);
    is_the_only_server(&site, &new);
    site.cold_starts().is("2");
    carry_on(&site, &writers);
}

#[track_caller]
fn is_the_only_server(site: &Site, owner: &RunningPod) {
    site.wait_until_ready(owner);
    site.sh("pgrep -cx nfsprep; pgrep -cx rpc.mountd").is("1\n1");
    site.client("mount -o retry=0,nosharecache,vers=3 10.9.0.1:/mnt/data /mnt/once; umount /mnt/once").ok();
}

#[test]
fn a_server_of_nfs4_alone_serves_on_if_a_port_that_its_successor_adds_is_taken() {
    let site = Site::new(Image::Debian12Nfs);
    let old = start(&site.pod("old"), &format!("{TAKE_OVER} --nfs-versions 4 --mountd-port 22"));
    site.pod("new").run(&format!("{TAKE_OVER} --mountd-port 22")).exits(1).prints("held by sshd");
    old.log().lacks("handing over");
    site.round_trip("vers=4.2", "/mnt/data", "/srv/share");
}
