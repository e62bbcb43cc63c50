//! Clients that reclaim while `serve` is being replaced, and clients that miss their grace period.

use crate::serve::*;

const CLIENTS_STATD: &str = "$(pgrep -x rpc.statd --ns $(<client.pid) --nslist net)";
const HAS_THE_V3_LOCK: &str = "grep \"POSIX .*:$(stat -c %i /srv/share/lock3) \" /proc/locks";
const GRACE_HAS_ENDED: &str = "grep Y /proc/fs/lockd/nlm_end_grace";
const TELLING: &str = "telling NFSv3 clients";

/// A server whose threads outlive it, and a client with a lock of each version. SIGINT has stopped it.
fn stopped_with_locks(site: &Site, command: &str) {
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    let server = start(&site.pod("nfs"), command);
    site.hold_locks();
    stop_the_threads(&server);
}

#[track_caller]
fn stop_the_threads(server: &RunningPod) {
    server.signal("INT");
    server.wait().ok();
}

#[track_caller]
fn wait_for_missed(server: &RunningPod, of_v3: u32, of_v4: u32) {
    for (version, count) in [(3, of_v3), (4, of_v4)] {
        let series = format!("nfsprep_serve_missed_grace_total{{version=\"{version}\"}} {count}");
        server.wait_until(&format!("curl -sf 127.0.0.1:9420/metrics | grep -Fx '{series}'"));
    }
}

#[test]
fn an_nfs3_client_that_goes_on_between_two_serves_keeps_its_lock() {
    let site = Site::new(Image::Debian12Nfs);
    let (pod, command) = (site.pod("nfs"), format!("{SERVE} --grace 120 --lease 10 --linger 60s"));
    stopped_with_locks(&site, &command);

    // Its statd is paused until the gap.
    site.sh(&format!("kill -STOP {CLIENTS_STATD}")).ok();
    let server = start(&pod, &command);
    server.log().prints(TELLING);
    stop(&server).prints("nfsd's threads serve on");
    site.sh(&format!("kill -CONT {CLIENTS_STATD}; sleep 3")).ok();
    let server = start(&pod, &command);
    server.log().prints("adopted");
    site.locks_are_held();

    // It has been told, and its reclaim arrives in the gap after a kill.
    stop_the_threads(&server);
    site.sh("iptables -A INPUT -s 10.9.0.2 -p tcp --dport 4045 -j DROP").ok();
    let server = start(&pod, &command);
    server.wait_until("iptables -nvxL INPUT | grep -E '^ *[1-9].*dpt:4045'");
    server.kill();
    site.sh("pgrep -x rpc.statd --ns 1 --nslist net").exits(1);
    site.sh("iptables -F INPUT").ok();
    site.guest.wait_until("ss -Htni state established 'sport = :4045' | grep bytes_received");
    start(&pod, &command).log().prints("adopted");
    site.guest.wait_until(&format!("{HAS_THE_V3_LOCK} || dmesg | grep 'failed to reclaim'"));
    site.sh("dmesg").ok().lacks("cannot monitor").lacks("failed to reclaim");
    site.locks_are_held();
}

#[test]
fn each_cold_start_has_a_new_number_and_no_successor_makes_a_client_reclaim_again() {
    let site = Site::new(Image::Debian12Extras);
    let (pod, command) = (site.pod("nfs"), format!("{SERVE} --grace 40 --lease 10 --linger 60s"));
    site.sh(
        "modprobe loop; truncate -s 8M disk; mkfs.ext4 -qm 0 disk; mkdir -p /srv/state; mount -o loop disk /srv/state",
    )
    .ok();
    stopped_with_locks(&site, &command);
    site.sh("cp /srv/state/state counter").ok();
    let (stale, read_only) = ("cp counter /srv/state/state", "mount -o remount,ro /srv/state");
    let full = "mount -o remount,rw /srv/state; cat /dev/zero >/srv/state/filler || [ -s /srv/state/filler ]";
    for damage in ["rm /srv/state/state", "rm /srv/state/state", stale, stale, read_only, "true", full] {
        site.sh(damage).ok();
        site.sh(HAS_THE_V3_LOCK).exits(1);
        let server = start(&pod, &command);
        server.wait_until(HAS_THE_V3_LOCK);
        stop_the_threads(&server);
    }

    site.sh("rm /srv/state/filler; fsfreeze --freeze /srv/state").ok();
    let server = start(&pod, &command);
    server.wait_until(HAS_THE_V3_LOCK);
    site.sh("fsfreeze --unfreeze /srv/state").ok();
    site.wait_until_ready(&server);
    stop_the_threads(&server);

    // A second reclaim would be held up until the grace period is over, and then be refused.
    let server = start(&pod, &command);
    server.wait_until(HAS_THE_V3_LOCK);
    site.sh("iptables -A INPUT -s 10.9.0.2 -p tcp --dport 4045 -j DROP").ok();
    let server = pod.restart("TERM", &command);
    server.wait_for(SERVING).prints("adopted").prints(TELLING);
    server.wait_until(&format!("{GRACE_HAS_ENDED} && [ -z \"$(ls /srv/state/sm.bak)\" ]"));
    site.sh("pgrep -- '-recl'").exits(1);
    site.sh("iptables -F INPUT").ok();
    site.locks_are_held();
    server.log().lacks("has lost");
}

#[test]
fn a_client_that_misses_its_grace_period_is_logged_and_counted() {
    let site = Site::new(Image::Debian12Nfs);
    let (pod, command) =
        (site.pod("nfs"), format!("{SERVE} --grace 30 --lease 10 --linger 60s --listen 127.0.0.1:9420"));
    stopped_with_locks(&site, &command);
    let server = start(&pod, &command);
    site.locks_are_held();
    server.wait_until(&format!("{GRACE_HAS_ENDED} && [ -z \"$(ls /srv/state/sm.bak)\" ]"));
    site.health(&server, "").ok();
    wait_for_missed(&server, 0, 0);
    server.log().lacks("has lost");

    // The client hears the notice and cannot reach the server. The `serve` that sees the period end is another.
    site.sh("iptables -A INPUT -s 10.9.0.2 -p tcp -j DROP").ok();
    stop_the_threads(&server);
    start(&pod, &command);
    let server = pod.restart("TERM", &command);
    server.wait_for("the NFSv3 client 10.9.0.2 has lost any locks").prints("adopted").prints("did not call lockd");
    server.wait_for("the NFSv4 client 10.9.0.2 (Linux NFSv4.2 client) has lost any locks");
    wait_for_missed(&server, 1, 1);
    site.sh("iptables -F INPUT").ok();
    site.guest.wait_until("dmesg | grep 'failed to reclaim' && dmesg | grep -E 'lost [0-9]+ locks'");

    // The client has given the lock up, so no notice with a new number would mend a refused reclaim.
    stop_the_threads(&server);
    start(&pod, &command).wait_for("it was told to reclaim them, and did not call lockd");
    site.sh(HAS_THE_V3_LOCK).exits(1);
}

#[test]
fn a_client_with_nothing_to_reclaim_leaves_statds_list() {
    let site = Site::new(Image::Debian12Nfs);
    let (pod, command) = (site.pod("nfs"), format!("{SERVE} --grace 10"));
    let server = start(&pod, &command);
    site.client("mount -o vers=3 10.9.0.1:/mnt/data /mnt/3; flock /mnt/3/lock3 true").ok();
    stop(&server);
    let server = start(&pod, &command);
    server.wait_until("[ -e /srv/state/sm/client ] && [ ! -e /srv/state/sm.bak/client ]");
    site.sh("sleep 400").ok();
    server.wait_until("[ ! -e /srv/state/sm/client ]");
    site.client("flock /mnt/3/lock3 true").ok();
    site.sh("ls /srv/state/sm").is("client");
}
