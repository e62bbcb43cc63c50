//! One of the two nodes: its set-up before the manual's commands, and how it rejoins after a reset.

use std::path::Path;

use super::recipe::{STORAGE, TARGET, VIRTUAL, commands_under, for_the_lab};
use crate::lab::{Guest, Image, Lan, Outcome};

const SHIPPED: [(&str, &str); 3] = [
    ("corosync.conf", include_str!("../../../../packaging/pacemaker/corosync.conf")),
    ("pacemaker.conf", include_str!("../../../../packaging/pacemaker/pacemaker.conf")),
    ("resources.crm", include_str!("../../../../packaging/pacemaker/resources.crm")),
];
const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

pub struct Node {
    pub guest: Guest,
    host: u8,
    boot_id: String,
}

impl Node {
    #[track_caller]
    pub(super) fn start(binary: &Path, lan: &Lan, host: u8) -> Self {
        let mut guest = Guest::with_nfsprep(Image::Debian12Pacemaker, binary);
        guest.join(lan, host);
        for (name, text) in SHIPPED {
            guest.put(&format!("/lab/packaging/pacemaker/{name}"), for_the_lab(text));
        }
        guest.put(
            "/etc/systemd/system/nfsprep-serve.service",
            include_str!("../../../../packaging/nfsprep-serve.service"),
        );
        guest.unpack_iscsi_initiator(host);
        guest
            .sh(&format!(
                "ln /usr/local/bin/nfsprep /usr/bin/; mkdir /etc/nfsprep
                 echo node{host} >/etc/hostname
                 printf '%s\\n' '127.0.0.1 localhost' '{} node1' '{} node2' >/etc/hosts",
                Lan::address(1),
                Lan::address(2)
            ))
            .ok();
        let node = Self { boot_id: guest.sh(BOOT_ID).ok().stdout, guest, host };
        node.attach_devices();
        node
    }

    /// A watchdog, and the disks at `/dev/lun1` and `/dev/lun2`.
    #[track_caller]
    fn attach_devices(&self) {
        self.sh(&format!(
            "modprobe -a softdog iscsi_tcp sd_mod; iscsid
             iscsiadm -m node -T {TARGET} -p {} -o new; iscsiadm -m node -T {TARGET} --login",
            Lan::address(STORAGE)
        ))
        .ok();
        self.guest.wait_until(
            "for lun in 1 2; do disk=$(ls /sys/class/scsi_disk/*:$lun/device/block); ln -sf $disk /dev/lun$lun; done",
        );
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.guest.sh(script)
    }

    pub fn address(&self) -> String {
        Lan::address(self.host)
    }

    /// Whether it has the disk, the address and nfsd's threads. Fails if it has only some of them.
    #[track_caller]
    pub fn serves(&self) -> bool {
        let found = self.sh(&format!(
            "mountpoint -q /srv/nfs && echo -n disk,; ip address show eth1 | grep -qF {}/ && echo -n address,
             ! pgrep -x nfsd >/dev/null || echo -n threads",
            Lan::address(VIRTUAL)
        ));
        let found = found.ok();
        let serves = !found.stdout.is_empty();
        found.is(if serves { "disk,address,threads" } else { "" });
        serves
    }

    /// Waits until its Pacemaker knows the other node to be down, and has nothing left to do.
    #[track_caller]
    pub fn wait_for_peer_offline(&self) {
        self.guest.wait_until("crm_mon -1 | grep OFFLINE");
        self.sh("crm_resource --wait").ok();
    }

    pub(super) fn has_been_reset(&self) -> bool {
        self.sh(BOOT_ID).ok().stdout != self.boot_id
    }

    /// The end of the cluster's log, including lines from before a reset that reached the disk.
    pub(super) fn last_log_lines(&self) -> String {
        self.guest.evidence("journalctl --no-hostname -n 150 -u pacemaker -u corosync -u sbd -u nfsprep-serve")
    }

    /// Fails unless it has been reset. Then waits for the end of its boot.
    #[track_caller]
    pub fn was_reset(&mut self) {
        self.guest.reconnect();
        self.boot_id = self.sh(BOOT_ID).ok().lacks(&self.boot_id).stdout;
    }

    /// Rejoins the cluster. Call it after [`Self::was_reset`].
    #[track_caller]
    pub fn rejoin(&self) {
        self.sh(&format!("ip link set eth1 up; ip address add {}/24 dev eth1", self.address())).ok();
        self.attach_devices();
        self.sh(&commands_under("### Start the cluster")).ok();
    }
}
