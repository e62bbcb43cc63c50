//! Two nodes that re-export one NFSv4 volume, and a virtual IP that keepalived moves between them.

use std::path::Path;

use super::{Guest, Image, Lan, Writer};

const NODES: [u8; 2] = [1, 2];
const STORAGE: u8 = 3;
const VIRTUAL: u8 = 10;

const VOLUME: &str = "prepare = true\nshares = ['/srv/share']\nallow = ['10.7.0.0/24']\nnfs-versions = '4'\n";
const RE_EXPORT: &str = "prepare = true\nshares = ['/srv/volume']\nallow = ['10.7.0.0/24']\n";

#[derive(Clone, Copy, Debug)]
pub enum NodeFault {
    PowerCut,
    /// The node and its server run on, and its volume does not answer.
    BrokenExport,
}

pub struct Failover {
    /// It serves the volume, from its `/srv/share`, and is also the NFSv3 client of the virtual IP.
    storage: Guest,
    /// The first has the address.
    nodes: [Guest; 2],
    _lan: Lan,
}

impl Failover {
    #[track_caller]
    pub fn start(binary: &Path) -> Self {
        let lan = Lan::start();
        let guest = |host, configuration| {
            let mut guest = Guest::with_nfsprep(Image::Debian12Extras, binary);
            guest.join(&lan, host);
            guest.install_serve_unit(configuration);
            guest
        };
        let storage = guest(STORAGE, VOLUME);
        storage.sh("chmod 777 /srv/share; systemctl start nfsprep-serve").ok();
        let keepalived = include_str!("../../../packaging/keepalived.conf")
            .replace("eth0", "eth1")
            .replace("192.168.1.10", &Lan::address(VIRTUAL));
        let nodes = NODES.map(|host| {
            let node = guest(host, RE_EXPORT);
            node.put("/etc/keepalived/keepalived.conf", &keepalived);
            node.sh(&format!(
                "mkdir /srv/volume; mount -o vers=4.1 {}:/srv/share /srv/volume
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
        storage.sh(&format!("mount -o vers=3,nolock,timeo=10 {}:/srv/volume /mnt", Lan::address(VIRTUAL))).ok();
        Self { storage, nodes, _lan: lan }
    }

    /// Fails unless the client carries on, with no error and no acknowledged write lost. Gives the seconds from the
    /// move of the address to its next write.
    #[track_caller]
    pub fn suffer(self, fault: NodeFault) -> f64 {
        let (storage, [first, second]) = (&self.storage, self.nodes);
        let writer = Writer::start(storage, "/mnt/steady", |script| format!("bash -c {}", super::quote(script)));
        first.sh(&has_the_address()).ok();
        second.sh(&has_the_address()).exits(1);
        let announced = format!("{} .*{}", Lan::address(VIRTUAL), Lan::hardware_address(NODES[1]));
        let watch = format!("grep -qm1 '{announced}' <(ip monitor neigh); echo $EPOCHREALTIME");
        storage.sh(&format!("({watch}) >moved 2>&1 &")).ok();
        writer.carries_on();
        let survivor = match fault {
            NodeFault::PowerCut => {
                drop(first);
                None
            }
            NodeFault::BrokenExport => {
                first.sh(&format!("iptables -A OUTPUT -d {} -p tcp --dport 2049 -j DROP", Lan::address(STORAGE))).ok();
                Some(first)
            }
        };
        let moved: f64 = storage.wait_until("grep . moved").stdout.trim().parse().expect("a time");
        writer.carries_on();
        writer.is_whole_in(storage, "/srv/share");
        second.sh(&has_the_address()).ok();
        if let Some(first) = survivor {
            first.sh(&has_the_address()).exits(1);
            first.nfsprep("health --live").ok();
        }
        storage.sh("dmesg | grep -iE 'stale|fileid changed'").exits(1);
        writer.times().into_iter().find(|time| *time > moved).expect("it has carried on") - moved
    }
}

fn has_the_address() -> String {
    format!("ip address show eth1 | grep -F {}/", Lan::address(VIRTUAL))
}
