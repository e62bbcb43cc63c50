//! `watch`: it repairs drift, is silent otherwise, backs off, and goes when told to.

use xtask::lab::{Guest, Image, RunningPod};

use crate::node::{PORT_111, RPCBIND, assert_server_role_is_in_force, hold, init_container};

const LIMIT_IS_RAISED: &str = "[ $(sysctl -n fs.inotify.max_user_instances) = 512 ]";

fn wait_for_count(guest: &Guest, watch: &RunningPod, text: &str, count: usize) {
    guest.wait_until(&format!("cat {0}/stderr; [ $(grep -cF '{text}' {0}/stderr) -ge {count} ]", watch.folder));
}

/// Of `watch server client`, on a node that has the client and is not yet a server.
fn wait_for_the_first_pass(watch: &RunningPod) {
    for line in ["tune-inotify changed", "rpcbind changed", "load-nfsd changed", "node1: nfs client already present"] {
        watch.wait_for(line);
    }
}

#[test]
fn signals_bring_repairs_long_before_the_interval_even_without_inotify_and_across_restarts() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.sh("sysctl fs.inotify.max_user_instances=512").ok();
    hold(&guest, "import ctypes; libc = ctypes.CDLL(None)\nwhile libc.inotify_init() >= 0: pass", 999);
    let watch = init_container(&guest).spawn("nfsprep watch server client --interval 1d");
    wait_for_the_first_pass(&watch);
    assert_server_role_is_in_force(&guest);

    let masked_again =
        format!("[ $(systemctl show --value -p LoadState rpcbind.socket) = masked ] && [ -z \"$({PORT_111})\" ]");
    guest.sh("umount /proc/fs/nfsd").ok();
    guest.wait_until("mountpoint /proc/fs/nfsd");
    for (repairs, restart) in [(2, "kill $(<holder)"), (3, "systemctl restart dbus"), (4, "systemctl daemon-reexec")] {
        guest.sh(&format!("systemctl unmask {RPCBIND}")).ok();
        wait_for_count(&guest, &watch, "disable-host-rpcbind changed", repairs);
        guest.wait_until(&masked_again);
        guest.sh(restart).ok();
    }
    guest.nfsprep("revert load-nfsd").prints("will apply this job again");
    guest.wait_until("mountpoint /proc/fs/nfsd");
    watch.signal("TERM");
    assert_eq!(watch.wait().ok().stderr.matches("already present").count(), 1);
    guest.nfsprep("revert tune-inotify").ok().lacks("apply this job again");
}

#[test]
fn it_is_silent_while_all_is_well_and_backs_off_from_failures_and_fights() {
    let guest = Guest::start(Image::Debian12Nfs);
    let watch = guest.pod().spawn("nfsprep watch tune-inotify --interval 200ms --log-format json");
    let first = watch.wait_for("128 -> 512").stderr;
    let line: serde_json::Value = serde_json::from_str(&first).unwrap();
    assert_eq!(
        (&line["level"], &line["event"], &line["job"]),
        (&"INFO".into(), &"repair".into(), &"tune-inotify".into())
    );
    guest.sh("sleep 3").ok();
    assert_eq!(watch.log().is("").stderr, first);

    guest.sh(&format!("for round in 1 2 3 4; do sysctl fs.inotify.max_user_instances=64; until {LIMIT_IS_RAISED}; do sleep .2; done; done")).ok();
    watch.wait_for("something keeps undoing tune-inotify");
    guest.sh("sysctl fs.inotify.max_user_instances=64").ok();
    wait_for_count(&guest, &watch, "no longer ready", 5);
    guest.sh(LIMIT_IS_RAISED).fails();
    guest.wait_until(LIMIT_IS_RAISED);
    watch.signal("TERM");
    watch.wait().ok();

    guest.sh("sysctl fs.inotify.max_user_instances=64; mount --bind -o ro /proc/sys /proc/sys").ok();
    let watch = guest.pod().spawn("nfsprep watch tune-inotify --interval 200ms");
    let log = watch.wait_for("tried again in 10s").prints("tried again in 5s").stderr;
    assert_eq!(log.lines().count(), 2, "{log}");
    guest.sh("umount /proc/sys").ok();
    guest.wait_until(LIMIT_IS_RAISED);
    watch.kill();

    // SIGTERM ends it in the middle of a wait, too.
    guest.sh("flock /run/nfsprep/tune-inotify.lock -c 'echo holder >/run/nfsprep/tune-inotify.lock; sleep 999' >/dev/null 2>&1 &").ok();
    guest.wait_until("grep holder /run/nfsprep/tune-inotify.lock");
    let watch = guest.pod().spawn("nfsprep watch tune-inotify");
    watch.wait_for("waiting for the lock");
    watch.signal("TERM");
    watch.wait().ok().lacks("error");
}

#[test]
fn a_quiet_pass_starts_no_program_and_opens_no_connection_yet_misses_nothing() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.nfsprep("apply server").ok();
    let watch = init_container(&guest).spawn("nfsprep watch server client --interval 200ms --listen 127.0.0.1:9420");
    let passes = "$(curl -s 127.0.0.1:9420/metrics | sed -n 's/^nfsprep_passes_total //p')";
    let three_passes = format!("from={passes}; until [ 0{passes} -ge $((from + 3)) ]; do sleep .5; done");
    watch.wait_for("already present");
    guest.sh(&format!("until [ 0{passes} -gt 0 ]; do sleep .5; done")).ok();
    let quiet = watch.log().stderr;
    guest
        .sh(&format!(
            "{three_passes}; strace -f -p $(<{}/pid) -e trace=execve,connect,openat -o trace & sleep 2
             {three_passes}; kill $!; cat trace",
            watch.folder
        ))
        .prints("max_user_watches")
        .lacks("execve")
        .lacks("system_bus_socket")
        .lacks("dpkg/status");

    // The connection that it keeps has lost its bus by the next pass.
    watch.signal("STOP");
    guest.sh("systemctl restart dbus").ok();
    guest.wait_until("busctl status org.freedesktop.systemd1");
    watch.signal("CONT");
    guest.sh(&three_passes).ok();
    assert_eq!(watch.log().stderr, quiet);

    // Neither the helper, the library's folder nor dpkg's records change here.
    guest.sh("truncate -s 0 /usr/lib/x86_64-linux-gnu/libtirpc.so.3").ok();
    watch.wait_for("mount.nfs does not run");
    watch.kill();
}

#[test]
fn a_host_server_that_appears_later_is_reported_and_keeps_its_rpcbind() {
    let guest = Guest::start(Image::Debian12Nfs);
    let watch = init_container(&guest).spawn("nfsprep watch server client --interval 1s");
    wait_for_the_first_pass(&watch);
    guest.sh("systemd-run -u nfs-ganesha sleep 999").ok();
    watch.wait_for("disable-host-rpcbind failed").prints("Use the role host-server").lacks("tune-inotify failed");
    guest.sh(&format!("systemctl unmask {RPCBIND}; systemctl start rpcbind.socket")).ok();
    wait_for_count(&guest, &watch, "disable-host-rpcbind failed", 3);
    guest.sh(PORT_111).ok().prints(":111");

    // Any other job is still looked after.
    guest
        .sh("sysctl fs.inotify.max_user_instances=64; sed -i '/^Package: nfs-common$/,/^$/d' /var/lib/dpkg/status")
        .ok();
    watch.wait_for("nfs-common: not on record");
    guest.wait_until(LIMIT_IS_RAISED);
}

#[test]
fn a_host_server_that_is_there_from_the_start_holds_back_every_job() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.sh("systemd-run -u nfs-ganesha sleep 999").ok();
    let watch = init_container(&guest).spawn("nfsprep watch server --interval 1s");
    wait_for_count(&guest, &watch, "Use the role host-server", 3);
    guest.sh(&format!("[ ! -e /sys/module/nfsd ] && ! {LIMIT_IS_RAISED}")).ok();
    guest.sh("systemctl stop nfs-ganesha").ok();
    guest.wait_until(&format!("{LIMIT_IS_RAISED} && mountpoint /proc/fs/nfsd && [ -z \"$({PORT_111})\" ]"));
}

mod slow {
    use super::*;

    const WATCH: &str = "systemd-run -q --unit agent -p NotifyAccess=main -p WatchdogSec=20 -p WatchdogSignal=SIGKILL \
                         nfsprep watch server client --nfsd-mount transient --interval 1s --listen 127.0.0.1:9420";

    fn page(name: &str) -> String {
        format!("curl -s -w %{{http_code}} 127.0.0.1:9420/{name}")
    }

    fn assert_drift_is_repaired(guest: &Guest) {
        guest.sh("sysctl fs.inotify.max_user_instances=64").ok();
        guest.wait_until(LIMIT_IS_RAISED);
    }

    #[test]
    fn a_long_install_holds_up_no_other_job_and_is_not_stuck() {
        let guest = Guest::start(Image::Debian12);
        guest.put(
            "/etc/apt/apt.conf.d/hold",
            "DPkg::Pre-Invoke { \"touch /lab/held; until [ -e /lab/go ]; do sleep 1; done\"; };\n",
        );
        guest.sh(WATCH).ok();
        guest.wait_until(&format!("[ -e held ] && {} | grep -x 'not ready: ensure-nfs'", page("readyz")));
        assert_drift_is_repaired(&guest);
        guest.wait_until("[ $(ps -o etimes= -p $(systemctl show --value -p MainPID agent)) -gt 45 ]");
        guest.sh(&page("healthz")).is("ok\n200");
        guest.sh("touch go; tail -f /dev/null --pid $(pgrep -ox apt-get); systemctl is-active agent").ok();
        guest.wait_until(&format!("{} | grep -x ok", page("readyz")));
        guest.sh("journalctl --sync; journalctl -o cat -u rpcbind.socket").ok().lacks("Listening on");
    }

    #[test]
    fn a_stuck_job_holds_up_no_other_and_fails_the_liveness_probes() {
        let guest = Guest::start(Image::Debian12Nfs);
        guest.sh(&format!("nfsprep apply server --nfsd-mount transient; {WATCH} --timeout 20s")).ok();
        guest.wait_until(&format!("{} | grep -x ok", page("readyz")));
        guest.sh("mkfifo fifo; mount --bind fifo /usr/lib/os-release").ok();
        guest.wait_until(&format!("{} | grep -x 'not ready: ensure-nfs'", page("readyz")));
        assert_drift_is_repaired(&guest);
        guest.wait_until(&format!("{} | grep -x 'stuck: ensure-nfs'", page("healthz"))).prints("stuck");
        guest.wait_until("journalctl -u agent | grep 'Watchdog timeout'");
    }
}
