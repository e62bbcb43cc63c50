//! Two nodes that re-export one NFSv4 volume, and a virtual IP that keepalived moves between them.

use std::path::Path;

use super::{Guest, Image, Lan, Writer, quote};

const NODES: [u8; 2] = [1, 2];
const STORAGE: u8 = 3;
const DISKLESS: u8 = 4;
const VIRTUAL: u8 = 10;

const VOLUME: &str = "prepare = true\nshares = ['/srv/share']\nallow = ['10.7.0.0/24']\nnfs-versions = '4'
options = 'no_root_squash'\n";
const RE_EXPORT: &str = "prepare = true\nshares = ['/srv/volume']\nallow = ['10.7.0.0/24']\nstate-dir = '/srv/state'
options = 'no_root_squash'\n";

#[derive(Clone, Copy, Debug)]
pub enum NodeFault {
    PowerCut,
    /// The node and its server run on, and its volume does not answer.
    BrokenExport,
}

/// In seconds.
pub struct Move {
    /// From the fault until the other node announced the address.
    pub until_the_address_moved: f64,
    /// From then until the client's next write.
    pub until_the_next_write: f64,
    /// Whether the client got a tickle ACK from the other node.
    pub was_woken: bool,
}

pub struct Failover {
    /// It serves the volume from its `/srv/share/data`, and the nodes' state beside that. It is also the NFSv3 client of
    /// the virtual IP, at `/mnt`.
    pub storage: Guest,
    /// The first node starts with the virtual IP.
    pub nodes: Vec<Guest>,
    lan: Lan,
}

impl Failover {
    #[track_caller]
    pub fn start(binary: &Path) -> Self {
        let lan = Lan::start();
        let guest = |image, host, configuration| {
            let mut guest = Guest::with_nfsprep(image, binary);
            guest.join(&lan, host);
            guest.install_serve_unit(configuration);
            guest
        };
        let storage = guest(Image::Debian12Nfs, STORAGE, VOLUME);
        storage.sh("mkdir /srv/share/{data,state}; systemctl start nfsprep-serve").ok();
        let keepalived = include_str!("../../../packaging/keepalived.conf")
            .replace("eth0", "eth1")
            .replace("192.168.1.10", &Self::address());
        let nodes = NODES.map(|host| {
            let node = guest(Image::Debian12Extras, host, RE_EXPORT);
            node.put("/etc/keepalived/keepalived.conf", &keepalived);
            // A long `actimeo`, so that the test cannot pass just because a node's cached view of the state expired.
            node.sh(&format!(
                "mkdir -p /srv/{{volume,state}}; mount -o vers=4.1 {0}:/srv/share/data /srv/volume
                 mount -o vers=4.1,actimeo=600 {0}:/srv/share/state /srv/state
                 systemctl start nfsprep-serve; systemctl start keepalived",
                Lan::address(STORAGE)
            ))
            .ok();
            node.wait_until("journalctl -u keepalived | grep -E 'Entering (BACKUP|MASTER) STATE'");
            if host == NODES[0] {
                node.wait_until(&has_the_address());
            }
            node
        });
        storage.sh(&format!("mount -o vers=3,nolock {}:/srv/volume /mnt", Self::address())).ok();
        Self { storage, nodes: nodes.into(), lan }
    }

    pub fn address() -> String {
        Lan::address(VIRTUAL)
    }

    /// Each node rewrites the virtual IP to its own, as kube-proxy does for a LoadBalancer Service.
    #[track_caller]
    pub fn behind_kube_proxy(self) -> Self {
        for (node, host) in self.nodes.iter().zip(NODES) {
            let (from, to) = (Self::address(), Lan::address(host));
            node.sh(&format!(
                "iptables -t nat -A PREROUTING -d {from} -p tcp --dport 2049 -j DNAT --to-destination {to}"
            ))
            .ok();
        }
        self.storage.sh("umount /mnt").ok();
        self.nodes[0].wait_until(&format!(
            "jq -e '.addresses[\"{}\"] == null' /srv/state/nodes/node1/clients/connections.json",
            Self::address()
        ));
        self.storage.sh(&format!("mount -o vers=3,nolock {}:/srv/volume /mnt", Self::address())).ok();
        self
    }

    /// For a comparison: the second node's server loses the capability that it needs to wake clients.
    #[track_caller]
    pub fn without_waking(self) -> Self {
        let drop_in = "/etc/systemd/system/nfsprep-serve.service.d/no-waking.conf";
        self.nodes[1].put(drop_in, "[Service]\nCapabilityBoundingSet=~CAP_NET_RAW\n");
        self.nodes[1].sh("systemctl daemon-reload; systemctl restart nfsprep-serve; nfsprep health").ok();
        self
    }

    /// Boots from the folder `pi` of the volume, which must be a copy of the storage guest.
    #[track_caller]
    pub fn boot_diskless(&self) -> Guest {
        Guest::diskless(Image::Debian12Nfs, &self.lan, DISKLESS, &format!("{}:/srv/volume/pi", Self::address()))
    }

    /// The fault hits the first node while it has a request of the client's that it has not answered. Fails unless the
    /// client carries on, with no error and no acknowledged write lost.
    #[track_caller]
    pub fn inject_fault(&mut self, fault: NodeFault) -> Move {
        let (storage, address) = (&self.storage, Self::address());
        let writer = Writer::start(storage, "/mnt/steady", |script| format!("bash -c {}", quote(script)));
        self.nodes[0].sh(&has_the_address()).ok();
        self.nodes[1].sh(&has_the_address()).exits(1);
        storage.wait_until(&format!("grep -F {}: /srv/share/state/nodes/node1/clients/*", Lan::address(STORAGE)));
        let announced = format!("{address} .*{}", Lan::hardware_address(NODES[1]));
        let watch = format!("grep -qm1 '{announced}' <(ip monitor neigh); echo $EPOCHREALTIME");
        storage.sh(&format!("({watch}) >moved 2>&1 &")).ok();
        // Unlike the packets of a real connection, a tickle has no TCP options.
        let tickles = format!("-m mac --mac-source {} -p tcp --sport 2049", Lan::hardware_address(NODES[1]));
        storage.sh(&format!("iptables -I INPUT {tickles} --tcp-flags ALL ACK -m length --length 40")).ok();
        writer.wait_for_progress();
        let now = || storage.sh("echo $EPOCHREALTIME").ok().stdout.trim().parse::<f64>().expect("a time");
        let fault_time = match fault {
            NodeFault::PowerCut => {
                storage.sh(&format!("iptables {}", drop_answers_from(&Lan::hardware_address(NODES[0])))).ok();
                storage.wait_until(&format!("sleep 1; ss -Htn dst {address} dport = :2049 | grep -E '^ESTAB +0 +0 '"));
                let before_the_cut = now();
                self.nodes.remove(0);
                before_the_cut
            }
            NodeFault::BrokenExport => {
                let storage_address = Lan::address(STORAGE);
                self.nodes[0].sh(&format!("iptables -A OUTPUT -d {storage_address} -p tcp --dport 2049 -j DROP")).ok();
                now()
            }
        };
        let moved: f64 = storage.wait_until("grep . moved").stdout.trim().parse().expect("a time");
        writer.wait_for_progress();
        writer.assert_complete_in(storage, "/srv/share/data");
        if let [first, _] = &self.nodes[..] {
            first.sh(&has_the_address()).exits(1);
            first.nfsprep("health --live").ok();
        }
        self.nodes[self.nodes.len() - 1].sh(&has_the_address()).ok();
        storage.sh("dmesg | grep -iE 'nfs.*(stale|fileid changed)'").exits(1);
        let next_write = writer.times().into_iter().find(|time| *time > moved).expect("it has carried on");
        writer.stop();
        let was_woken = storage.sh("iptables -nvxL INPUT 1 | awk '{ print $1 }'").ok().stdout.trim() != "0";
        Move { until_the_address_moved: moved - fault_time, until_the_next_write: next_write - moved, was_woken }
    }
}

/// An iptables rule for a client that drops the server's replies and lets only bare TCP ACKs through. That is the worst
/// case: the client has nothing left to send, and only waits. Dropping them on the server might stop the ACKs too.
pub fn drop_answers_from(hardware_address: &str) -> String {
    format!(
        "-A INPUT -m mac --mac-source {hardware_address} -p tcp -m multiport --sports 2049,4045 -m length --length 100: -j DROP"
    )
}

fn has_the_address() -> String {
    format!("ip address show eth1 | grep -F {}/", Failover::address())
}
