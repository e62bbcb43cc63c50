//! A cluster of one node, with the chart's client and its server for claims, which is shut down and booted again.

use std::path::Path;
use std::time::Instant;

use serde_json::json;

use super::{ClaimPod, FileSystem, claim, claims_manual};
use crate::lab::{Cluster, Guest, Image, Lan};

/// It never syncs or closes its file, and notes each write that has returned on the node's own disk.
const WRITER: &str = "exec /usr/bin/python3 -c 'import itertools, os, time
data, notes = (os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) for name in (\"/data/numbers\", \"/lab/written\"))
for number in itertools.count(1):
    os.write(data, b\"%d\\n\" % number); os.write(notes, b\"%d\\n\" % number); time.sleep(0.05)'";
const ONCE: &str = "[ ! -e /data/numbers ] || exec sleep 100000";

pub struct SingleNode<'a> {
    pub cluster: Cluster,
    pub node: Guest,
    pub lan: Lan,
    binary: &'a Path,
}

impl<'a> SingleNode<'a> {
    /// It has no NFS yet. `driver` is the kubelet's for cgroups.
    #[track_caller]
    pub fn start(binary: &'a Path, driver: &str) -> Self {
        let (lan, cluster, mut node) = (Lan::start(), Cluster::start(), Guest::without_nfsprep(Image::Debian12Claims));
        cluster.start_controllers_for_claims();
        node.join(&lan, 1);
        node.sh(&format!(
            "echo {driver} >cgroup-driver
             printf '[Journal]\nForwardToConsole=yes\n' >/etc/systemd/journald.conf; systemctl restart systemd-journald"
        ))
        .ok();
        node.mount_a_new_disk(FileSystem::Ext4, "/srv/disk");
        cluster.join_with_a_pod_network(&node, 1, binary);
        Self { cluster, node, lan, binary }
    }

    /// Installs the chart, and starts the pod `writer` on a claim.
    #[track_caller]
    pub fn write_to_a_claim(&self) {
        self.cluster.provide_the_servers_disk(json!({"hostPath": {"path": "/srv/disk"}}));
        self.cluster.sh(&claims_manual("--install")).ok();
        self.cluster.apply(claim("shared", "nfsprep", "64Mi"));
        self.cluster.wait_until_bound("shared");
        ClaimPod::start(&self.cluster, "writer", "node1", "shared", 0, &format!("{ONCE}; {WRITER}"));
        self.node.wait_until("systemctl is-active nfsprep-unmount; grep -x 20 written");
    }

    /// Returns how many seconds that took, and what the console has shown.
    #[track_caller]
    pub fn shut_down(&self) -> (f64, String) {
        self.cluster.forget_node(1);
        let started = Instant::now();
        let console = self.node.shut_down_to_reboot();
        (started.elapsed().as_secs_f64(), console)
    }

    /// Does for the node what its own start-up would.
    #[track_caller]
    pub fn boot(&mut self) {
        self.node.reconnect();
        self.node.take_its_address(1);
        self.node.sh("mount -o loop disk.img /srv/disk").ok();
        self.cluster.join_with_a_pod_network(&self.node, 1, self.binary);
    }
}
