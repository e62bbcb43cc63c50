//! What `watch` costs in each role, with the gate talking to a real API server and the metrics on.

use std::thread::sleep;
use std::time::Duration;

use xtask::lab::{Cluster, Guest, RunningPod};

use super::samples::{RANDOMISATION, number};
use super::targets::Targets;

/// Each role, with its condition on the Node and the port of its metrics.
const ROLES: [(&str, &str, u16); 2] = [("client", "NFSClientReady", 9420), ("server", "NFSServerReady", 9421)];
/// The longest wait between two of the gate's heartbeats, so that one is in the figure.
const IDLE: Duration = Duration::from_secs(720);
const WARM_UP_PASSES: u32 = 100;
const PASSES: u32 = 1000;
const LOOKS: u32 = 40;
/// The binary's own pages do not count: they are clean, and shared by every nfsprep on the node.
const MOST_ANONYMOUS_MIB: f64 = 2.0;

pub struct Footprint {
    pub resident_mib: f64,
    pub threads: f64,
    descriptors: f64,
}

pub fn measure(guest: &Guest, targets: &mut Targets) {
    let cluster = Cluster::start();
    join(guest, &cluster);
    guest.nfsprep("apply server").ok();
    guest.nfs_server().start();
    guest.sh(&format!("echo 2 >{RANDOMISATION}")).ok();

    let idle = ROLES.map(|(role, condition, port)| {
        let pod = watch(guest, role, port, "60s");
        cluster.wait_until(&format!("kubectl wait node/node1 --for condition={condition} --timeout 0"));
        wait_for_passes(guest, &pod, port, 2);
        (role, pod)
    });
    let microseconds = || idle.each_ref().map(|(_, pod)| cpu_microseconds(guest, pod));
    let before = microseconds();
    sleep(IDLE);
    for (((role, pod), before), after) in idle.iter().zip(before).zip(microseconds()) {
        println!("watch {role}, idle for {} s at the default interval", IDLE.as_secs());
        targets.judge("CPU", (after - before) / IDLE.as_micros() as f64 * 1e3, " millicores", 1.0);
        println!("  resident: {:.1} MiB", footprint(guest, pod).resident_mib);
        targets.judge("of which not the binary's", anonymous_mib(guest, pod), " MiB", MOST_ANONYMOUS_MIB);
        pod.kill();
    }

    for (role, _, port) in ROLES {
        let pod = watch(guest, role, port, "20ms");
        let [early, late] = [WARM_UP_PASSES, WARM_UP_PASSES + PASSES].map(|passes| {
            wait_for_passes(guest, &pod, port, passes);
            footprint(guest, &pod)
        });
        println!("watch {role}, over {PASSES} passes: {} threads, {} descriptors", late.threads, late.descriptors);
        targets.judge("memory that is not the binary's", anonymous_mib(guest, &pod), " MiB", MOST_ANONYMOUS_MIB);
        targets.judge("growth in memory", late.resident_mib - early.resident_mib, " MiB", 0.25);
        targets.judge("growth in threads", late.threads - early.threads, "", 0.0);
        targets.judge("growth in descriptors", late.descriptors - early.descriptors, "", 0.0);
        pod.kill();
    }
}

/// Makes the Node, and a service account's folder in `/lab/account`.
fn join(guest: &Guest, cluster: &Cluster) {
    cluster.connect(guest);
    cluster.apply(r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1"}}"#);
    cluster
        .sh("kubectl -n kube-system create serviceaccount bench
                kubectl create clusterrolebinding bench --clusterrole cluster-admin --serviceaccount kube-system:bench")
        .ok();
    guest.put("/lab/account/token", cluster.pod_token("bench", "bench", "node1").trim());
    guest.sh("cp apiserver.crt account/ca.crt; printf kube-system >account/namespace").ok();
}

fn watch<'a>(guest: &'a Guest, role: &str, port: u16, interval: &str) -> RunningPod<'a> {
    guest
        .pod()
        .volume("/srv/state", "/var/lib/nfs")
        .volume("/lab/account", "/var/run/secrets/kubernetes.io/serviceaccount")
        .env("KUBERNETES_SERVICE_PORT", "6443")
        .spawn(&format!("nfsprep watch {role} --node-name node1 --listen 127.0.0.1:{port} --interval {interval}"))
}

/// A pass that fails early is cheap, so every job must be ready too.
fn wait_for_passes(guest: &Guest, pod: &RunningPod, port: u16, passes: u32) {
    let done = format!("$(busybox wget -qO- 127.0.0.1:{port}/metrics | sed -n 's/^nfsprep_passes_total //p')");
    let running = format!("[ ! -e {}/exit ]", pod.folder);
    guest.sh(&format!("until [ \"0{done}\" -ge {passes} ]; do {running}; sleep 3; done")).ok();
    guest.sh(&format!("busybox wget -qO- 127.0.0.1:{port}/readyz")).is("ok");
}

/// Of its whole cgroup, so the programs that it starts count.
pub fn cpu_microseconds(guest: &Guest, pod: &RunningPod) -> f64 {
    number(guest, &format!("sed -n 's/^usage_usec //p' /sys/fs/cgroup/pods/{}/cpu.stat", pod.name))
}

fn anonymous_mib(guest: &Guest, pod: &RunningPod) -> f64 {
    memory_mib(guest, pod, "Anonymous")
}

/// A pass opens descriptors and a thread for a moment, so each of those counts is the least of many looks.
pub fn footprint(guest: &Guest, pod: &RunningPod) -> Footprint {
    let least = |look: &str| ranked_look(guest, pod, look, 1);
    Footprint {
        resident_mib: memory_mib(guest, pod, "Rss"),
        threads: least("set -- task/*; echo $#"),
        descriptors: least("set -- fd/*; echo $#"),
    }
}

/// From `smaps_rollup`, since before Linux 6.2 `VmRSS` lags behind the page tables by up to megabytes for each thread.
/// It is the median of many looks: on Linux 6.1, a look at a busy process is now and then megabytes too low.
fn memory_mib(guest: &Guest, pod: &RunningPod, field: &str) -> f64 {
    let look = format!("[[ $(<smaps_rollup) =~ {field}:[^0-9]*([0-9]+) ]]; echo ${{BASH_REMATCH[1]}}");
    ranked_look(guest, pod, &look, LOOKS / 2) / 1024.0
}

/// Runs `look` many times in the pod's folder of `/proc`. A `rank` of 1 gives the least number that it printed.
fn ranked_look(guest: &Guest, pod: &RunningPod, look: &str, rank: u32) -> f64 {
    let looks = format!("for _ in {{1..{LOOKS}}}; do {look}; sleep .01; done");
    number(guest, &format!("cd /proc/$(<{}/pid); {looks} | sort -n | sed -n {rank}p", pod.folder))
}
