//! The memory of `serve` and all its daemons.

use std::thread::sleep;
use std::time::Duration;

use xtask::lab::{RunningPod, Site};

use super::{SERVE, pod, serving, stop};
use crate::bench::agent::cpu_microseconds;
use crate::bench::samples::number;
use crate::bench::targets::Targets;

const CHECKS: u32 = 1000;
const HAND_OVERS: u32 = 100;
const IDLE: Duration = Duration::from_secs(60);
const FLAT_MIB: f64 = 0.25;

pub fn measure(site: &Site, targets: &mut Targets) {
    let mut server = serving(pod(site, "pod0").spawn(SERVE));
    site.both_versions_work();
    let check = |times| {
        let health = "nsenter -m -t $(<pods/pod0/pid) /nfsprep health >/dev/null";
        site.sh(&format!("for _ in {{1..{times}}}; do {health}; done")).ok();
    };
    check(20);
    let idle = proportional_mib(site, &server);
    println!("serve and its daemons");
    targets.judge("idle", idle, " MiB", 20.0);
    println!("  idle CPU: {:.0} millicores", idle_millicores(site, &server));
    (0..10).for_each(|_| check(CHECKS / 10));
    targets.judge(
        &format!("growth over {CHECKS} health checks"),
        proportional_mib(site, &server) - idle,
        " MiB",
        FLAT_MIB,
    );

    site.hold_locks();
    let mut after_the_first = None;
    for number in 1..=HAND_OVERS + 1 {
        let successor = serving(pod(site, &format!("pod{number}")).spawn(SERVE));
        stop(&std::mem::replace(&mut server, successor));
        after_the_first.get_or_insert_with(|| (proportional_mib(site, &server), things(site)));
    }
    let (memory, count) = after_the_first.expect("there was one");
    targets.judge(
        &format!("growth over {HAND_OVERS} hand-overs"),
        proportional_mib(site, &server) - memory,
        " MiB",
        FLAT_MIB,
    );
    targets.judge("growth in daemons, threads of nfsd and listeners", things(site) - count, "", 0.0);
    site.locks_are_held();
    site.cold_starts().is("1");
}

/// What its own checks cost.
fn idle_millicores(site: &Site, server: &RunningPod) -> f64 {
    let before = cpu_microseconds(&site.guest, server);
    sleep(IDLE);
    (cpu_microseconds(&site.guest, server) - before) / IDLE.as_micros() as f64 * 1e3
}

/// A check has threads of its own for a moment, so this is the least of several looks.
fn proportional_mib(site: &Site, server: &RunningPod) -> f64 {
    let tables = format!("$(sed 's,.*,/proc/&/smaps_rollup,' /sys/fs/cgroup/pods/{}/cgroup.procs)", server.name);
    let look = format!("awk '/^Pss:/ {{ sum += $2 }} END {{ print sum }}' {tables}");
    number(&site.guest, &format!("for _ in {{1..10}}; do {look}; sleep .4; done | sort -n | head -1")) / 1024.0
}

fn things(site: &Site) -> f64 {
    number(&site.guest, "{ pgrep '^(nfsd|nfsprep|rpc[.b])'; ss -Hlntux; } | wc -l")
}
