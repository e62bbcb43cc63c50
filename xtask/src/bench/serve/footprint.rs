//! The memory and the idle CPU of `serve` and all its daemons.

use std::thread::sleep;
use std::time::Duration;

use xtask::lab::{RunningPod, Site};

use super::{HOLD, SERVE, pod, serving, stop};
use crate::bench::agent::cpu_microseconds;
use crate::bench::samples::number;
use crate::bench::targets::Targets;

const CHECKS: u32 = 1000;
const HAND_OVERS: u32 = 100;
const IDLE: Duration = Duration::from_secs(60);
/// For half a minute after its start, `serve` also looks for the kernel's questions about groups.
const START_IS_OVER: Duration = Duration::from_secs(35);
const WARM_UP: u32 = 5;
const MOST_IDLE_MILLICORES: f64 = 15.0;
const MOST_GROWTH_MIB: f64 = 0.25;
/// One mount namespace that was left behind by each would be several times either of these.
const MOST_SLAB_GROWTH_MIB: f64 = 1.0;
const MOST_NEW_MOUNTS: f64 = 50.0;
const MOUNTS: &str = "awk '$1 == \"mnt_cache\" { print $2 }' /proc/slabinfo";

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
    (0..10).for_each(|_| check(CHECKS / 10));
    targets.judge(
        &format!("growth over {CHECKS} health checks"),
        proportional_mib(site, &server) - idle,
        " MiB",
        MOST_GROWTH_MIB,
    );

    site.hold_locks();
    let sidecar = site.guest.pod().name("sidecar").spawn(&format!("{HOLD} --interval 2s"));
    sidecar.wait_for("not held -> held");
    let mut hand_over = |pods: std::ops::Range<u32>| {
        for number in pods {
            let successor = serving(pod(site, &format!("pod{number}")).spawn(SERVE));
            stop(&std::mem::replace(&mut server, successor));
        }
        [proportional_mib(site, &sidecar), slab_mib(site), number(&site.guest, MOUNTS), things(site)]
    };
    // Each `serve` is a fresh process, so only what outlives them can grow. The first few fill the kernel's caches.
    let before = hand_over(1..1 + WARM_UP);
    let after = hand_over(1 + WARM_UP..1 + WARM_UP + HAND_OVERS);
    println!("growth over {HAND_OVERS} hand-overs");
    let measures = [
        ("the sidecar", " MiB", MOST_GROWTH_MIB),
        ("the kernel's slabs", " MiB", MOST_SLAB_GROWTH_MIB),
        ("mounts, in all namespaces and none", "", MOST_NEW_MOUNTS),
        ("daemons, threads of nfsd and listeners", "", 0.0),
    ];
    for (index, (name, unit, at_most)) in measures.into_iter().enumerate() {
        targets.judge(name, after[index] - before[index], unit, at_most);
    }
    site.locks_are_held();
    site.cold_starts().is("1");
}

pub fn idle_cpu(site: &Site, targets: &mut Targets) {
    let server = serving(pod(site, "pod0").spawn(SERVE));
    site.both_versions_work();
    sleep(START_IS_OVER);
    println!("serve and its daemons");
    targets.judge("idle CPU", idle_millicores(site, &server), " millicores", MOST_IDLE_MILLICORES);
}

/// What the kernel cannot give back.
fn slab_mib(site: &Site) -> f64 {
    let shrink = "sync; echo 3 >/proc/sys/vm/drop_caches; sleep 5; echo 1 | tee /sys/kernel/slab/*/shrink >/dev/null";
    number(&site.guest, &format!("{shrink}; awk '/^SUnreclaim:/ {{ print $2 }}' /proc/meminfo")) / 1024.0
}

/// What its own checks cost.
pub fn idle_millicores(site: &Site, server: &RunningPod) -> f64 {
    let before = cpu_microseconds(&site.guest, server);
    sleep(IDLE);
    (cpu_microseconds(&site.guest, server) - before) / IDLE.as_micros() as f64 * 1e3
}

/// The median of several looks: a check has threads of its own for a moment, and on Linux 6.1 a look can be too low.
fn proportional_mib(site: &Site, server: &RunningPod) -> f64 {
    let tables = format!("$(sed 's,.*,/proc/&/smaps_rollup,' /sys/fs/cgroup/pods/{}/cgroup.procs)", server.name);
    let look = format!("awk '/^Pss:/ {{ sum += $2 }} END {{ print sum }}' {tables}");
    number(&site.guest, &format!("for _ in {{1..11}}; do {look}; sleep .4; done | sort -n | sed -n 6p")) / 1024.0
}

fn things(site: &Site) -> f64 {
    number(&site.guest, "{ pgrep '^(nfsd|nfsprep|rpc[.b])'; ss -Hlntux; } | wc -l")
}
