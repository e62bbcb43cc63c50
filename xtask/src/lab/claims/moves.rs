//! Two nodes, and the chart's server for claims on an iSCSI disk. The second node is the disk's target, and has a pod that
//! holds a lock and writes.

use std::path::Path;
use std::thread;

use serde_json::json;

use super::{ClaimPod, claim, claims_manual};
use crate::lab::{Cluster, Guest, Image, Lan};

const TARGET: &str = "iqn.2026-01.invalid.lab:claims";
const PORTAL: &str = "10.7.0.2:3260";
const SERVER: &str = "kubectl -n kube-system get pod nfsprep-claims-0";
const WRITER: &str = "exec /lab/lock-user busy /data/locked >/lab/writer.times 2>/lab/writer.errors";
/// The kernel's messages, and the logs of the server's present and former containers that the kubelet has kept.
const EVIDENCE: &str = "date -u; dmesg --time-format iso; tail -vn 300 /var/log/pods/*_nfsprep-claims-0_*/nfs/*.log";
/// A command that gives the path of the writer's file on the server's node.
const LOCKED_FILE: &str =
    "ls /proc/$(pgrep -f '^/nfsprep serve')/task/*/root/run/nfsprep-serve/volumes/*/data/locked | head -1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disturbance {
    None,
    Crash,
    Update,
    Reinstall,
    Drain,
    /// Followed by the taint `out-of-service`. It must come last, since the node stays off.
    PowerCut,
}

impl Disturbance {
    pub const ALL: [Self; 6] = [Self::None, Self::Crash, Self::Update, Self::Reinstall, Self::Drain, Self::PowerCut];
}

/// In seconds.
pub struct Stall {
    /// The writer's longest pause.
    pub whole: f64,
    /// From the start of the server's container until that pause ended.
    pub after_the_start: f64,
}

pub struct MovingServer {
    cluster: Cluster,
    nodes: [Guest; 2],
    writer: ClaimPod,
    _lan: Lan,
}

impl MovingServer {
    /// The server is on the first node.
    #[track_caller]
    pub fn start(binary: &Path) -> Self {
        let (lan, cluster) = (Lan::start(), Cluster::start());
        cluster.start_controllers_for_claims();
        let nodes = thread::scope(|scope| {
            let (lan, cluster) = (&lan, &cluster);
            let starting = [1, 2].map(|number| scope.spawn(move || start_node(binary, lan, cluster, number)));
            starting.map(|node| node.join().expect("a node starts"))
        });
        nodes[1]
            .sh(&format!(
                "systemctl start tgt; truncate -s 1G /dev/shm/lun; tgtadm --mode target --op new --tid 1 --targetname {TARGET}
                 tgtadm --mode logicalunit --op new --tid 1 --lun 1 --backing-store /dev/shm/lun
                 tgtadm --mode target --op bind --tid 1 --initiator-address ALL"
            ))
            .ok();
        let iscsi = json!({"targetPortal": PORTAL, "iqn": TARGET, "lun": 1, "fsType": "ext4"});
        cluster.provide_the_servers_disk(json!({"iscsi": iscsi}));
        cluster.sh("kubectl cordon node2").ok();
        install(&cluster, "");
        cluster.apply(claim("shared", "nfsprep", "64Mi"));
        cluster.wait_for_event_about("shared", "SizeEnforced");
        nodes[1].put("/lab/lock-user", include_str!("../../../guest/lock-user"));
        let writer = ClaimPod::start(&cluster, "writer", "node2", "shared", 0, WRITER);
        nodes[1].wait_until("grep . writer.times || grep . writer.errors");
        Self { cluster, nodes, writer, _lan: lan }
    }

    /// Fails unless the writer carries on in the same container, with its lock and with every acknowledged write.
    #[track_caller]
    pub fn inject_fault(&mut self, disturbance: Disturbance) -> Stall {
        if disturbance == Disturbance::PowerCut {
            let back =
                "kubectl uncordon node1; kubectl cordon node2; kubectl -n kube-system delete pod nfsprep-claims-0";
            self.cluster.sh(back).ok();
            self.wait_for_the_server("node1", "");
            self.cluster.sh("kubectl uncordon node2").ok();
        }
        let (writes_before, container) =
            (self.wait_for_more_writes().len(), self.server("{.status.containerStatuses[1].containerID}"));
        let cluster = &self.cluster;
        match disturbance {
            Disturbance::None => drop(self.nodes[1].sh("sleep 20")),
            Disturbance::Crash => drop(self.nodes[0].sh("kill -KILL $(pgrep -f '^/nfsprep serve')").ok()),
            Disturbance::Update => install(cluster, "--set claims.resources.requests.memory=96Mi"),
            Disturbance::Reinstall => {
                cluster.sh(&format!("{} --no-hooks", claims_manual("helm uninstall").trim())).ok();
                cluster.wait_until(&format!("pod=$({SERVER} --ignore-not-found) && [ -z \"$pod\" ]"));
                self.nodes[0].sh("pgrep -x nfsd").exits(1);
                install(cluster, "");
            }
            Disturbance::Drain => {
                drop(cluster.sh("kubectl uncordon node2; kubectl drain node1 --ignore-daemonsets").ok())
            }
            Disturbance::PowerCut => {
                cluster.forget_node(1);
                self.nodes[0].power_off();
                cluster.sh(&claims_manual("kubectl taint")).ok();
            }
        }
        let has_moved = matches!(disturbance, Disturbance::Drain | Disturbance::PowerCut);
        let former = if disturbance == Disturbance::None { "" } else { &container };
        self.wait_for_the_server(if has_moved { "node2" } else { "node1" }, former);
        let times = self.wait_for_more_writes();
        self.assert_nothing_lost(&self.nodes[usize::from(has_moved)], times.len());

        let started = self.server("{.status.containerStatuses[1].state.running.startedAt}");
        let started: f64 = cluster.sh(&format!("date -d {started} +%s")).ok().stdout.trim().parse().expect("a time");
        let pauses = times[writes_before - 1..].windows(2).map(|pair| (pair[1] - pair[0], pair[1]));
        let (whole, end) = pauses.max_by(|a, b| a.0.total_cmp(&b.0)).expect("it has carried on");
        Stall { whole, after_the_start: end - started }
    }

    /// Reads JSONPath `fields` of the server's pod. Container statuses are sorted by name, so `nfs` is the second.
    #[track_caller]
    fn server(&self, fields: &str) -> String {
        self.cluster.sh(&format!("{SERVER} -o jsonpath='{fields}'")).ok().stdout
    }

    #[track_caller]
    fn wait_for_the_server(&self, node: &str, former_container: &str) {
        let fields = "{.spec.nodeName} {..containerStatuses[*].ready} {..containerStatuses[1].containerID}";
        let is_new = format!("grep -vxF '{node} true true true {former_container}'");
        self.cluster
            .wait_until(&format!("{SERVER} -o jsonpath='{fields}' | grep '^{node} true true true ' | {is_new}"));
    }

    /// Waits for more writes, fails if the writer has had an error, and returns the time of each acknowledged write.
    #[track_caller]
    fn wait_for_more_writes(&self) -> Vec<f64> {
        let node = &self.nodes[1];
        node.sh("wc -l <writer.times >before").ok();
        node.wait_until("[ -s writer.errors ] || [ $(wc -l <writer.times) -gt $(($(<before) + 3)) ]");
        node.sh("cat writer.errors").ok().is("");
        node.sh("cut -d' ' -f1 writer.times").ok().stdout.lines().map(|time| time.parse().expect("a time")).collect()
    }

    #[track_caller]
    fn assert_nothing_lost(&self, servers_node: &Guest, writes: usize) {
        servers_node
            .sh(&format!(
                "file=$({LOCKED_FILE}); head -n {writes} $file | cmp - <(seq -f %07.0f {writes})
                 device=$(stat -c '%Hd %Ld' $file); grep -E \"POSIX .* $(printf %02x:%02x $device):$(stat -c %i $file) \" /proc/locks"
            ))
            .ok();
        self.nodes[1].sh("dmesg | grep -E 'lost [0-9]+ locks|failed to reclaim'").exits(1);
        self.writer.sh(&self.nodes[1], "ls /data").is("locked");
    }
}

impl Drop for MovingServer {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for (node, number) in self.nodes.iter().zip(1..) {
            eprintln!("--- node{number}\n{}", node.evidence(EVIDENCE));
        }
    }
}

/// Installs the chart without the client DaemonSet, to save CPU: the nodes already have the NFS client.
#[track_caller]
fn install(cluster: &Cluster, flags: &str) {
    cluster.sh(&format!("{} --set client.enabled=false {flags}", claims_manual("--install").trim())).ok();
}

#[track_caller]
fn start_node(binary: &Path, lan: &Lan, cluster: &Cluster, number: u8) -> Guest {
    let mut node = Guest::without_nfsprep(Image::Debian12Claims);
    node.join(lan, number);
    node.unpack_iscsi_initiator(number);
    node.sh("modprobe -a iscsi_tcp sd_mod; iscsid").ok();
    // There is no udev, so this loop maintains the by-path link that the kubelet waits for.
    node.sh(&format!(
        "mkdir -p /dev/disk/by-path; link=/dev/disk/by-path/ip-{PORTAL}-iscsi-{TARGET}-lun-1
         while sleep 1; do
           set -- /sys/class/scsi_disk/*:1/device/block/*
           if [ -e $1 ]; then [ -e $link ] || ln -sf /dev/${{1##*/}} $link; elif [ -L $link ]; then rm $link; fi
         done >/dev/null 2>&1 &"
    ))
    .ok();
    cluster.join_with_a_pod_network(&node, number, binary);
    node
}
