//! A start that is cut short, a stop that fails, and what cannot be read meanwhile.

use super::failures::stalling;
use crate::serve::*;

const IS_STALLED: &str = "[ -e /srv/share/stalled ]";
/// `serve` refuses to read a file of this size in its state folder.
const TOO_LARGE: &str = "truncate -s 40M";

/// Makes nfsd's `threads` read-only in the mount namespace of the server's thread, so that it cannot stop them.
#[track_caller]
fn forbid_stopping(site: &Site, server: &RunningPod) {
    site.sh(&format!(
        "pid=$(<{}/pid); task=$(grep -l ' /proc/fs/nfsd .* - nfsd ' /proc/$pid/task/*/mountinfo | sed -n '$p')
         nsenter --mount=${{task%mountinfo}}ns/mnt mount -n --bind -o ro /proc/fs/nfsd/threads /proc/fs/nfsd/threads",
        server.folder
    ))
    .ok();
}

#[test]
fn a_stop_request_ends_a_start_that_waits_for_a_daemon() {
    let site = Site::new(Image::Debian12Nfs);
    let server = stalling(&site, site.pod("cold")).spawn(SERVE);
    server.wait_until(IS_STALLED);
    stop(&server).prints("stopped").lacks("did not start");
    site.nothing_is_left();

    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();
    let successor = stalling(&site, site.pod("new")).spawn(TAKE_OVER);
    successor.wait_until(IS_STALLED);
    stop(&successor).lacks("did not start");
    old.wait_for("the successor did not start");
    site.wait_until_ready(&old);
    site.locks_are_held();
    site.cold_starts().is("1");
}

#[test]
fn a_start_that_passes_its_deadline_is_abandoned() {
    let site = Site::new(Image::Debian12Nfs);
    let server = stalling(&site, site.pod("nfs")).spawn(SERVE);
    server.wait_until(IS_STALLED);
    server.signal("STOP");
    (0..2).for_each(|_| drop(site.sh("sleep 91").ok()));
    server.signal("CONT");
    server.wait().exits(1).prints("the start took too long");
    site.nothing_is_left();
}

#[test]
fn nothing_that_depends_on_a_stop_is_done_if_that_fails() {
    let site = Site::new(Image::Debian13Nfs);
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    let old = start(&site.pod("old"), TAKE_OVER);
    site.hold_locks();

    old.signal("STOP");
    let new = site.pod("new").spawn(&format!("{TAKE_OVER} --nfs-versions 3,4.2"));
    new.wait_for("asking the serve that runs here");
    forbid_stopping(&site, &new);
    old.signal("CONT");
    new.wait().exits(1).prints("given back").prints("Read-only file system").lacks("their start has failed");
    old.wait_for("the successor did not start");
    site.wait_until_ready(&old);
    site.locks_are_held();
    site.cold_starts().is("1");

    forbid_stopping(&site, &old);
    old.signal("INT");
    old.wait().exits(1).prints("Read-only file system");
    site.sh("pgrep -x 'rpcbind|nfsdcld' --ns 1 --nslist net").exits(1);
    site.sh("pgrep -cx nfsd; jq .ports.nfs /srv/state/serve.json").is("8\n2049");
}

#[test]
fn a_change_of_the_number_of_threads_ends_before_the_server_is_given_up() {
    let site = Site::new(Image::Debian12Nfs);
    let old = start(&site.pod("old"), TAKE_OVER);
    // The pool gives these back after a minute. It names the server just before it writes the number.
    site.sh("unshare -m sh -c 'mount -t nfsd nfsd /mnt; echo 12 >/mnt/threads'
             strace -f -o slow -e trace=sethostname -e inject=sethostname:delay_enter=25s -p $(<pods/old/pid) >/dev/null 2>&1 &")
        .ok();
    old.wait_until("grep sethostname /lab/slow");
    stop(&start(&site.pod("new"), TAKE_OVER));
    old.wait_for("no longer needed");
    site.cold_starts().is("1");
    site.sh("pgrep -x nfsd").exits(1);
}

#[test]
fn clients_are_told_to_reclaim_and_pods_stay_retired_once_the_state_can_be_read() {
    let site = Site::new(Image::Debian12Nfs);
    let command = format!("{TAKE_OVER} --grace 90");
    let first = start(&site.pod("first"), &command);
    site.hold_locks();
    stop(&first);

    // No notice reaches a client whose rpcbind is stopped.
    let rpcbind = "$(pgrep -x rpcbind --ns $(<client.pid) --nslist net)";
    site.sh(&format!("kill -STOP {rpcbind}")).ok();
    let second = start(&site.pod("second"), &command);
    site.sh(&format!("stat -c %s /srv/state/serve.json >size; {TOO_LARGE} /srv/state/{{serve.json,sm.bak/large}}"))
        .ok();
    let third = start(&site.pod("third"), &command);
    third.log().prints("cannot tell NFSv3 clients to reclaim").lacks("telling NFSv3 clients");
    stop(&second);
    site.sh("grep \"POSIX .*:$(stat -c %i /srv/share/lock3) \" /proc/locks").exits(1);

    site.sh(&format!("kill -CONT {rpcbind}; rm /srv/state/sm.bak/large; truncate -s $(<size) /srv/state/serve.json"))
        .ok();
    third.wait_until("[ $(jq '.retired | length' /srv/state/serve.json) = 1 ]");
    third.wait_until("grep \"POSIX .*:$(stat -c %i /srv/share/lock3) \" /proc/locks");
}
