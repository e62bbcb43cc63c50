//! The server image's three containers for private volumes, under runc at 10.9.0.1, with their disk at `/srv/disk`. The
//! cluster has no node, so volumes are mounted by the site's client.

use super::{FileSystem, claim, nas_manual};
use crate::lab::{Cluster, Guest, Outcome, Pod, RunningPod, Site};

pub struct PrivateNas {
    pub site: Site,
    pub cluster: Cluster,
}

impl PrivateNas {
    pub const SERVE: &str = "nfsprep serve --volumes /volumes --lease 10 --grace 45 --listen 127.0.0.1:12051";
    pub const PROVISION: &str = "nfsprep provision /volumes --private --server 10.9.0.1 --listen 127.0.0.1:12052";
    /// The guest's path of what `provision` keeps.
    pub const HOME: &str = "/srv/disk/volumes/.nfsprep";

    /// No container runs yet.
    #[track_caller]
    pub fn prepare(guest: Guest, file_system: FileSystem) -> Self {
        let cluster = Cluster::start();
        cluster.start_controllers_for_claims();
        let site = Site::on(guest);
        site.unpack_the_server_image();
        site.guest.mount_a_new_disk(file_system, "/srv/disk");
        cluster.sh(&nas_manual("claims-token")).ok();
        cluster.sh("kubectl apply -f manifests/claims/class.yaml").ok();
        site.guest.put("/lab/shipped/kubeconfig", cluster.sh("cat nas.kubeconfig").ok().stdout);
        cluster.connect_at_its_own_address(&site.guest);
        Self { site, cluster }
    }

    #[track_caller]
    pub fn start(guest: Guest, file_system: FileSystem) -> Self {
        let nas = Self::prepare(guest, file_system);
        nas.start_all();
        nas
    }

    #[track_caller]
    pub fn start_all(&self) {
        self.pod("hold").spawn("nfsprep hold");
        self.provisioner().spawn(Self::PROVISION);
        self.serve();
    }

    /// A privileged container that has the disk.
    pub fn pod(&self, name: &str) -> Pod<'_> {
        let pod = self.site.guest.pod().name(name).image("/lab/shipped").no_host_pid();
        pod.volume("/srv/disk/volumes", "/volumes").volume("/srv/disk/state", "/var/lib/nfs")
    }

    /// The container of `provision`, which has no capability.
    pub fn provisioner(&self) -> Pod<'_> {
        let pod = self.pod("provision").unprivileged().env("KUBECONFIG", "/kubeconfig");
        pod.edit(|config| config["process"]["capabilities"] = serde_json::json!({}))
    }

    #[track_caller]
    pub fn serve(&self) -> RunningPod<'_> {
        let server = self.pod("nfs").spawn(Self::SERVE);
        server.wait_for("serving NFS");
        server
    }

    pub fn server(&self) -> RunningPod<'_> {
        self.site.guest.running_pod("nfs")
    }

    /// Ends these containers with SIGTERM, in this order.
    #[track_caller]
    pub fn stop(&self, containers: &[&str]) {
        for container in containers.iter().map(|name| self.site.guest.running_pod(name)) {
            container.signal("TERM");
            container.wait().ok();
        }
    }

    /// Runs `nfsprep ARGUMENTS` in the server's container.
    #[track_caller]
    pub fn nfsprep(&self, arguments: &str) -> Outcome {
        self.site.sh(&format!("runc exec nfs nfsprep {arguments}"))
    }

    /// Waits until it is bound, and mounts it at the client's `/mnt/NAME`. Gives the guest's path of its file.
    #[track_caller]
    pub fn claim_and_mount(&self, name: &str, class: &str, size: &str) -> String {
        self.cluster.apply(claim(name, class, size));
        self.mount(name)
    }

    /// The same, for a claim that has been made.
    #[track_caller]
    pub fn mount(&self, claim: &str) -> String {
        self.cluster.wait_until_bound(claim);
        self.site.client(&self.cluster.mount_command(claim)).ok();
        self.file_of(claim)
    }

    #[track_caller]
    pub fn file_of(&self, claim: &str) -> String {
        let volume = self.cluster.sh(&format!("kubectl get pvc {claim} -o jsonpath={{.spec.volumeName}}")).ok().stdout;
        format!("{}/private/{volume}.ext4", Self::HOME)
    }
}

impl Drop for PrivateNas {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let evidence = "tail -vn 40 pods/{nfs,provision}/stderr; losetup; dmesg | tail -n 30";
            eprintln!("{}", self.site.guest.evidence(evidence));
        }
    }
}
