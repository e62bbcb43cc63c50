//! A NAS at 10.9.0.1 that exports `/srv/volumes`, set up by `docs/claims-nas.md`. Its cluster has no node, so volumes are
//! mounted by the site's client.

use std::path::Path;

use serde_json::Value;

use super::{FileSystem, claim, nas_manual};
use crate::lab::{Cluster, Guest, Image, Site};

const EXPORT: &str = "/srv/volumes 10.9.0.0/24(rw,no_root_squash,no_subtree_check)";

pub struct Nas {
    pub site: Site,
    pub cluster: Cluster,
}

impl Nas {
    pub const UNIT: &str = "nfsprep-provision@srv-volumes";

    /// The server is Debian's own.
    #[track_caller]
    pub fn start(binary: &Path, file_system: FileSystem) -> Self {
        let cluster = Cluster::start();
        cluster.start_controllers_for_claims();
        let site = Site::on(Guest::with_nfsprep(Image::Debian12Claims, binary));
        let guest = &site.guest;
        guest.mount_a_new_disk(file_system, "/srv/volumes");
        guest.unpack("nfs-kernel-server");
        guest.put("/etc/exports", format!("{EXPORT}\n"));
        guest.put(
            "/etc/systemd/system/nfsprep-provision@.service",
            include_str!("../../../../packaging/nfsprep-provision@.service"),
        );
        guest.put("/etc/nfsprep/config.toml", "listen = '127.0.0.1:12052'\n");
        guest.sh("ln /usr/local/bin/nfsprep /usr/bin/; systemctl daemon-reload").ok();

        cluster.sh(&nas_manual("claims-token")).ok();
        cluster.sh(&nas_manual("claims/class.yaml")).ok();
        guest.put("/lab/nas.kubeconfig", cluster.sh("cat nas.kubeconfig").ok().stdout);
        cluster.connect_at_its_own_address(guest);
        guest.sh(&nas_manual("systemctl enable")).ok().prints("claims-disk");
        Self { site, cluster }
    }

    /// Starts Debian's NFS server, which keeps the disk busy.
    #[track_caller]
    pub fn serve(&self) {
        self.site.sh("systemctl start nfs-server; echo Y >/proc/fs/nfsd/v4_end_grace || true").ok();
    }

    #[track_caller]
    pub fn add_class(&self, name: &str, fields: Value) {
        self.cluster.add_class(name, fields);
    }

    /// Waits until it is bound, and gives the path of its folder.
    #[track_caller]
    pub fn claim(&self, name: &str, class: &str, size: &str) -> String {
        self.cluster.apply(claim(name, class, size));
        format!("/srv/volumes/{}", self.cluster.wait_until_bound(name))
    }

    /// Mounts the claim's volume at the client's `/mnt/CLAIM`, with what the volume says.
    #[track_caller]
    pub fn mount(&self, claim: &str) {
        self.site.client(&self.cluster.mount_command(claim)).ok();
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.site.guest.wait_until(&format!(
            "journalctl -o cat -u {} | grep -F {}",
            Self::UNIT,
            crate::lab::quote(text)
        ));
    }
}
