//! Two nodes under Pacemaker, set up by the commands of `docs/pacemaker.md`. A third guest is their iSCSI target, and
//! holds their clients. Fencing is SBD's, so a fenced node really resets.

mod agents;
mod client;
mod node;
mod recipe;

use std::path::Path;
use std::thread;

pub use self::agents::Agents;
pub use self::client::{Client, LockUser};
pub use self::node::Node;
use self::recipe::{STORAGE, TARGET, VIRTUAL, commands_under};
use super::{Guest, Image, Lan};

pub struct Pacemaker {
    pub nodes: [Node; 2],
    pub storage: Guest,
    _lan: Lan,
}

impl Pacemaker {
    /// The export, as a node sees it and as a client mounts it.
    pub const SHARE: &str = "/srv/nfs/share";

    /// The first node serves.
    #[track_caller]
    pub fn start(binary: &Path) -> Self {
        let cluster = Self::without_resources(binary, &commands_under("### Configure `serve`"));
        cluster.load_resources();
        cluster
    }

    /// Both nodes are online. Each has run `configure` in the place of the manual's commands for `serve`.
    #[track_caller]
    fn without_resources(binary: &Path, configure: &str) -> Self {
        let lan = Lan::start();
        let storage = start_storage(&lan);
        let nodes = [1, 2].map(|host| Node::start(binary, &lan, host));
        let cluster = Self { nodes, storage, _lan: lan };
        let [first, second] = &cluster.nodes;
        cluster.on_both_nodes(&commands_under("### Install"));
        first.sh(&commands_under("### Format the disks")).ok();
        let key = first.sh("base64 -w0 /etc/corosync/authkey").ok().stdout;
        second.sh(&format!("umask 77; base64 -d <<<{key} >/etc/corosync/authkey")).ok();
        cluster.on_both_nodes(configure);
        cluster.on_both_nodes(&commands_under("### Start the cluster"));
        cluster.settles();
        cluster
    }

    /// Loads the first node's `packaging/pacemaker/resources.crm`, whose group starts there.
    #[track_caller]
    fn load_resources(&self) {
        let [first, second] = &self.nodes;
        second.sh("crm_standby --update on").ok();
        first.sh(&commands_under("### Load the resources")).ok();
        second.sh("crm_standby --delete").ok();
        self.settles();
    }

    /// Waits until both nodes are online, and Pacemaker has nothing left to do.
    #[track_caller]
    pub fn settles(&self) {
        self.nodes[0].guest.wait_until("crm_mon -1 | grep -F 'Online: [ node1 node2 ]'");
        self.nodes[0].sh("crm_resource --wait").ok();
    }

    #[track_caller]
    pub fn no_node_was_reset(&self) {
        let were_reset = self.nodes.each_ref().map(Node::has_been_reset);
        assert_eq!(were_reset, [false, false], "a node was reset");
    }

    #[track_caller]
    fn on_both_nodes(&self, script: &str) {
        thread::scope(|scope| {
            for node in &self.nodes {
                scope.spawn(|| node.sh(script).ok());
            }
        });
    }

    pub fn address() -> String {
        Lan::address(VIRTUAL)
    }
}

impl Drop for Pacemaker {
    fn drop(&mut self) {
        if thread::panicking() {
            self.nodes.iter().for_each(|node| eprintln!("--- {}\n{}", node.address(), node.last_log_lines()));
        }
    }
}

#[track_caller]
fn start_storage(lan: &Lan) -> Guest {
    let mut storage = Guest::without_nfsprep(Image::Debian12Pacemaker);
    storage.join(lan, STORAGE);
    storage.put("/lab/add-lan-client", include_str!("../../../guest/add-lan-client"));
    storage.put("/lab/lock-user", include_str!("../../../guest/lock-user"));
    // The disks are in memory. The iSCSI target gets a higher priority than the clients, which share its one CPU.
    storage
        .sh(&format!(
            "systemctl stop nfs-server; systemctl start tgt; renice -n -15 -p $(pgrep -w tgtd); modprobe -a nfsv3 nfsv4 macvlan
             tgtadm --mode target --op new --tid 1 --targetname {TARGET}
             truncate -s 256M /dev/shm/lun1; truncate -s 10M /dev/shm/lun2
             for lun in 1 2; do tgtadm --mode logicalunit --op new --tid 1 --lun $lun --backing-store /dev/shm/lun$lun; done
             tgtadm --mode target --op bind --tid 1 --initiator-address ALL
             echo '{} server' >>/etc/hosts",
            Pacemaker::address()
        ))
        .ok();
    storage
}
