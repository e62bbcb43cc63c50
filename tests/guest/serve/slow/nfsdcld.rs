//! The kernel's questions to nfsdcld, when that is slow, killed or late.

use crate::serve::*;

/// Lists the kernel's threads that wait for an answer.
pub const WAITING: &str = "for pid in $(pgrep -x nfsd); do echo /proc/$pid/stack; done | xargs -r grep -l cld_";
const IS_RECORDED_AGAIN: &str = "so the clients are recorded again";

/// Begins a mount at `/mnt/4` by a client that is new to the server. The file `mounted` tells of its end.
pub fn mount_as(site: &Site, name: &str) {
    site.client(&format!(
        "rm -f /lab/mounted; echo client-{name} >/sys/module/nfs/parameters/nfs4_unique_id
         (mount -o vers=4.2 10.9.0.1:/mnt/data /mnt/4 && touch /lab/mounted) >/dev/null 2>&1 &"
    ))
    .ok();
}

#[track_caller]
pub fn is_mounted_and_recorded(site: &Site, name: &str) {
    site.guest.wait_until("[ -e mounted ]");
    site.sh(WAITING).is("");
    site.sh(&format!("grep -c client-{name} $(find /srv/state /var/lib/nfs -name main.sqlite)")).ok();
}

fn delay_each_sync(site: &Site, seconds: u32) {
    site.sh(&format!(
        "rm -f trace; pid=$(pgrep -nx nfsdcld); echo $pid >nfsdcld.pid
         strace -p $pid -o trace -e trace=fdatasync -e inject=fdatasync:delay_enter={seconds}s >/dev/null 2>&1 &
         echo $! >strace.pid"
    ))
    .ok();
    site.guest.wait_until("grep -E '^TracerPid:.[1-9]' /proc/$(<nfsdcld.pid)/status");
}

/// Returns once nfsdcld is in the middle of the question about a new client.
fn ask_a_slow_nfsdcld(site: &Site, name: &str, seconds: u32) {
    delay_each_sync(site, seconds);
    mount_as(site, name);
    site.guest.wait_until("grep fdatasync trace");
    site.sh(WAITING).ok();
}

/// A traced process ends only once its tracer lets it.
const NFSDCLD: &str = "$(<nfsdcld.pid) $(<strace.pid)";
/// The newest kernels free a thread by themselves, but only once nobody has the pipe open.
const KEEP_THE_PIPE_OPEN: &str = "mkdir -p pipes; mountpoint -q pipes || mount -t rpc_pipefs pipes pipes
    sleep infinity 3>pipes/nfsd/cld >/dev/null 2>&1 &";

#[test]
fn a_restart_lets_it_answer_and_a_crash_is_made_up_for() {
    let site = Site::new(Image::Debian12Nfs);
    site.start_the_unit();
    let is_done = |name| {
        is_mounted_and_recorded(&site, name);
        site.client("umount /mnt/4").ok();
    };
    let times_recorded_again = || site.sh(&format!("journalctl -u nfsprep-serve | grep -c '{IS_RECORDED_AGAIN}'"));

    ask_a_slow_nfsdcld(&site, "restart", 4);
    site.sh("systemctl restart nfsprep-serve; cat trace").ok().prints("exited with 0");
    is_done("restart");
    times_recorded_again().is("0");

    ask_a_slow_nfsdcld(&site, "killed", 600);
    site.sh(&format!("kill -KILL {NFSDCLD}")).ok();
    is_done("killed");
    times_recorded_again().is("1");

    site.sh(KEEP_THE_PIPE_OPEN).ok();
    ask_a_slow_nfsdcld(&site, "crash", 600);
    site.guest.wait_until("nfsprep health 2>&1 | grep 'waits for an answer from nfsdcld'");
    site.guest.nfsprep("health").exits(3);
    site.sh(&format!("kill -KILL $(systemctl show --value -p MainPID nfsprep-serve) {NFSDCLD}")).ok();
    is_mounted_and_recorded(&site, "crash");
    site.guest.wait_until("nfsprep health");
    site.cold_starts().is("1");

    // The record is one that the kernel takes.
    site.client("mount -o vers=3 10.9.0.1:/mnt/data /mnt/3").ok();
    site.lock_both_mounts();
    site.sh("systemctl stop nfsprep-serve; systemctl start nfsprep-serve").ok();
    site.locks_are_held();
    site.sh("dmesg | grep -E 'NFSD: (starting|no clients)' | tail -1").prints("starting");
}

#[test]
fn a_lost_question_holds_up_no_stop_and_no_cold_start() {
    let site = Site::new(Image::Debian13Nfs);
    let command = format!("{SERVE} --grace 10");
    let lose_a_question = |server: &RunningPod, name| {
        site.sh(KEEP_THE_PIPE_OPEN).ok();
        ask_a_slow_nfsdcld(&site, name, 600);
        site.sh(&format!("echo 1 >/sys/fs/cgroup/pods/{}/cgroup.kill; kill -KILL $(<strace.pid) || true", server.name))
            .ok();
        site.sh(WAITING).ok();
    };
    let unmount = || {
        site.guest.wait_until("[ -e mounted ]");
        site.client("umount /mnt/4").ok();
    };

    // Nothing else has nfsd mounted, so the killed server's last process hangs as it stops the threads.
    lose_a_question(&start(&site.pod("first"), &command), "first");
    let second = start(&site.pod("second"), &command);
    site.cold_starts().is("2");
    unmount();

    // Other settings need a cold start.
    site.sh("mount -t nfsd nfsd /proc/fs/nfsd").ok();
    lose_a_question(&second, "second");
    let third = start(&site.pod("third"), &format!("{command} --nfs-versions 4"));
    site.cold_starts().is("3");
    unmount();

    // An nfsdcld that never answers is killed at last.
    site.sh(KEEP_THE_PIPE_OPEN).ok();
    ask_a_slow_nfsdcld(&site, "third", 600);
    third.signal("TERM");
    third.wait_for("nfsdcld has not ended");
    site.guest.wait_until("! pgrep -x nfsd");
    site.sh("kill -KILL $(<strace.pid) || true").ok();
    third.wait().ok();
}

#[test]
fn a_hand_over_and_a_frozen_state_folder_lose_no_client() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -p /srv/state; truncate -s 32M state; mkfs.ext4 -q state; mount -o loop state /srv/state").ok();
    let old = start(&site.pod("old"), TAKE_OVER);
    ask_a_slow_nfsdcld(&site, "hand-over", 4);
    let new = start(&site.pod("new"), TAKE_OVER);
    old.wait_for("handed over").lacks("did not start");
    site.sh("cat trace").prints("exited with 0");
    is_mounted_and_recorded(&site, "hand-over");
    site.client("umount /mnt/4").ok();

    // serve is paused, so that the question comes before the move to the stand-in.
    new.signal("STOP");
    site.sh("fsfreeze -f /srv/state").ok();
    mount_as(&site, "frozen");
    site.guest.wait_until(&format!("{WAITING} && pgrep -x -r D nfsdcld"));
    new.signal("CONT");
    new.wait_until("[ -e mounted ]");
    site.sh("fsfreeze -u /srv/state").ok();
    site.wait_until_ready(&new);
    is_mounted_and_recorded(&site, "frozen");
}

#[test]
fn a_crash_at_the_end_of_the_grace_period_costs_no_later_client_its_locks() {
    let site = Site::new(Image::Debian12Nfs);
    // The client on record never comes back, so the grace period lasts until the test ends it.
    super::frozen_state::put_frozen(&site, &["nfsdcld/main.sqlite"]);
    let server = start(&site.pod("nfs"), &format!("{SERVE} --grace 240"));
    delay_each_sync(&site, 600);
    let end_grace = "nsenter -m -t $(pgrep -nx rpc.mountd) -r sh -c 'echo Y >/proc/fs/nfsd/v4_end_grace'";
    site.sh(&format!("{end_grace} >/dev/null 2>&1 &")).ok();
    site.guest.wait_until("grep fdatasync trace");
    site.sh(&format!("kill -KILL {NFSDCLD}")).ok();
    server.wait_for(IS_RECORDED_AGAIN);

    mount_as(&site, "later");
    is_mounted_and_recorded(&site, "later");
    site.client("mount -o vers=3 10.9.0.1:/mnt/data /mnt/3").ok();
    site.lock_both_mounts();
    stop(&server);
    start(&site.pod("nfs"), &format!("{SERVE} --grace 30"));
    site.locks_are_held();
    site.sh("dmesg").prints("all clients done reclaiming");
}

#[test]
fn a_cold_start_that_misses_it_starts_again_and_costs_no_lock() {
    let site = Site::new(Image::Debian12Nfs);
    let command = format!("{SERVE} --grace 30");
    let server = start(&site.pod("nfs"), &command);
    site.hold_locks();
    stop(&server);
    // The next one waits for its pipe where none will come.
    site.guest.put(
        "/lab/once",
        "#!/bin/sh\n[ -e /var/lib/nfs/missed ] || set -- -p /nowhere \"$@\"\n: >/var/lib/nfs/missed\n\
         exec /usr/sbin/real/nfsdcld \"$@\"\n",
    );
    site.sh("cd /lab/root/usr/sbin; mkdir -p real ../../nowhere/nfsd; mv nfsdcld real/; cp /lab/once nfsdcld").ok();
    // This client already knocks when the threads start.
    site.client("(echo text >/mnt/4/waiting) >/dev/null 2>&1 &").ok();

    let server = start(&site.pod("nfs"), &command);
    server.log().prints("they did not reach nfsdcld in time").lacks("tracking did not start");
    site.cold_starts().is("3");
    site.sh("dmesg | grep 'NFSD: Using' | tail -1").prints("Using nfsdcld");
    site.locks_are_held();
    site.health(&server, "").ok();
}
