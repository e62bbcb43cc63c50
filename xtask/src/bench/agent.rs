//! What `watch` costs, with the gate talking to a real API server and the metrics on.

use std::thread::sleep;
use std::time::Duration;

use xtask::lab::{Cluster, Guest, RunningPod};

use super::judge;
use super::samples::number;

const IDLE: Duration = Duration::from_secs(300);
const WARM_UP_PASSES: u32 = 100;
const PASSES: u32 = 1000;

struct Footprint {
    resident_mib: f64,
    threads: f64,
    descriptors: f64,
}

pub fn measure(guest: &Guest) {
    let cluster = Cluster::start();
    cluster.connect(guest);
    cluster.apply(r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1"}}"#);
    cluster
        .sh("kubectl -n kube-system create serviceaccount bench
                kubectl create clusterrolebinding bench --clusterrole cluster-admin --serviceaccount kube-system:bench")
        .ok();
    guest.put("/lab/account/token", cluster.pod_token("bench", "bench", "node1").trim());
    guest.sh("cp apiserver.crt account/ca.crt; printf kube-system >account/namespace; nfsprep apply server").ok();
    guest.nfs_server().start();
    let pod = guest
        .pod()
        .volume("/srv/state", "/var/lib/nfs")
        .volume("/lab/account", "/var/run/secrets/kubernetes.io/serviceaccount");
    let pod = pod.env("KUBERNETES_SERVICE_PORT", "6443");
    let watch = |interval: &str| {
        pod.spawn(&format!("nfsprep watch server --node-name node1 --listen 127.0.0.1:9420 --interval {interval}"))
    };

    let idle = watch("60s");
    cluster.wait_until("kubectl wait node/node1 --for condition=NFSServerReady --timeout 0");
    wait_for_passes(guest, 2);
    let microseconds =
        || number(guest, &format!("awk '/^usage_usec/ {{ print $2 }}' /sys/fs/cgroup/pods/{}/cpu.stat", idle.name));
    let before = microseconds();
    sleep(IDLE);
    println!("watch server, idle for {} s at the default interval", IDLE.as_secs());
    judge("CPU", (microseconds() - before) / IDLE.as_micros() as f64 * 1e3, " millicores", 1.0);
    judge("resident", footprint(guest, &idle).resident_mib, " MiB", 10.0);
    idle.kill();

    let busy = watch("1ms");
    wait_for_passes(guest, WARM_UP_PASSES);
    let early = footprint(guest, &busy);
    wait_for_passes(guest, WARM_UP_PASSES + PASSES);
    let late = footprint(guest, &busy);
    println!("watch server, over {PASSES} passes");
    judge("resident", late.resident_mib, " MiB", 10.0);
    judge("growth in memory", late.resident_mib - early.resident_mib, " MiB", 0.25);
    judge("growth in threads", late.threads - early.threads, "", 0.0);
    judge("growth in descriptors", late.descriptors - early.descriptors, "", 0.0);
}

fn wait_for_passes(guest: &Guest, passes: u32) {
    let done = "$(curl -s 127.0.0.1:9420/metrics | awk '/^nfsprep_passes_total/ { print $2 }')";
    guest.sh(&format!("until [ \"0{done}\" -ge {passes} ]; do sleep 5; done")).ok();
}

/// A pass opens descriptors and a thread for a moment, so each figure is the least of many looks.
fn footprint(guest: &Guest, pod: &RunningPod) -> Footprint {
    let least = |look: &str| {
        number(
            guest,
            &format!(
                "cd /proc/$(<{}/pid); for _ in {{1..40}}; do {look}; sleep .01; done | sort -n | head -1",
                pod.folder
            ),
        )
    };
    Footprint {
        resident_mib: least("awk '/^VmRSS/ { print $2 }' status") / 1024.0,
        threads: least("set -- task/*; echo $#"),
        descriptors: least("set -- fd/*; echo $#"),
    }
}
