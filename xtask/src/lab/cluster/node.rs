//! Makes a guest the cluster's node.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{Cluster, kubeconfig};
use crate::container::Flavour;
use crate::dist::product_version;
use crate::lab::outcome::must;
use crate::lab::{Guest, Lan, quote};

/// Where a guest finds the API server.
const GUEST_PORT: u16 = 6443;
/// Stands for the node among the cluster's programs: it ends with the kubelet, or with the guest.
const OUTLAST_KUBELET: &str = "kubelet=$(systemctl show --value -p MainPID kubelet)
    [ $kubelet = 0 ] || tail --follow --sleep-interval 5 --pid $kubelet /dev/null
    journalctl --unit kubelet --unit containerd --lines 15 >&2";

/// What claims, a Service and a StatefulSet that leaves a dead node need.
const CONTROLLERS_FOR_CLAIMS: &str = "statefulset,endpointslice,serviceaccount-token,persistentvolume-expander,\
    attachdetach,pv-protection,pvc-protection,nodelifecycle,taint-eviction-controller,podgc,disruption";

impl Cluster {
    /// Lets `guest` reach the API server at [`Self::url`].
    #[track_caller]
    pub fn connect_at_its_own_address(&self, guest: &Guest) {
        guest.tunnel_from_guest(self.api_port, self.api_port);
    }

    /// Lets `guest` reach the API server: as `kubernetes:6443`, and at the Service's address 10.96.0.1:443. Its CA
    /// is in `/lab/apiserver.crt`.
    #[track_caller]
    pub fn connect(&self, guest: &Guest) {
        guest.tunnel_from_guest(GUEST_PORT, self.api_port);
        guest.put("/lab/apiserver.crt", must(fs::read(self.programs.path("apiserver.crt"))));
        guest
            .sh(&format!(
                "echo '127.0.0.1 kubernetes' >>/etc/hosts; ip address add 10.96.0.1/32 dev lo
                 iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp --dport 443 -j REDIRECT --to-ports {GUEST_PORT}"
            ))
            .ok();
    }

    /// Starts the controllers, and a kubelet in `guest` that registers as `node1` with `kubelet_flags`.
    ///
    /// The node runs hostNetwork pods only. It has this checkout's image as `nfsprep:VERSION`, BusyBox as
    /// `lab/shell:1`, and a stand-in under the third-party image's name. Pods' logs are in its `/var/log/containers`.
    #[track_caller]
    pub fn join(&mut self, guest: &Guest, version: &str, kubelet_flags: &str) {
        guest.put_image(Flavour::Bare, version, "/lab/nfsprep.tar");
        self.start_kubelet(guest, 1, kubelet_flags);
        // Without the node lifecycle controller, a guest that is starved of CPU keeps its pods.
        self.start_controllers("--pvclaimbinder-sync-period 2s");
        self.wait_until("kubectl wait node/node1 --for condition=Ready --timeout 0");
        // That controller would do this.
        self.sh("kubectl taint node node1 node.kubernetes.io/not-ready-").ok();
    }

    #[track_caller]
    pub fn start_controllers_for_claims(&self) {
        let speed = "--kube-api-qps 500 --kube-api-burst 500";
        self.start_controllers(&format!(
            "--controllers {CONTROLLERS_FOR_CLAIMS} --service-account-private-key-file accounts.key {speed}"
        ));
    }

    #[track_caller]
    fn start_controllers(&self, flags: &str) {
        let common = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0";
        let controllers = "daemonset,serviceaccount,garbagecollector,persistentvolume-binder,root-ca-cert-publisher";
        let manager = format!("{common} --root-ca-file apiserver.crt --controllers {controllers} {flags}");
        must(self.programs.start("kube-controller-manager", &manager));
        must(self.programs.start("kube-scheduler", common));
    }

    #[track_caller]
    fn start_kubelet(&self, guest: &Guest, number: u8, flags: &str) {
        self.connect(guest);
        guest.put_file(self.programs.bin.join("kubelet"), "/lab/kubelet");
        guest.put("/lab/kubeconfig", kubeconfig(GUEST_PORT, &self.admin_token));
        guest.put("/lab/stand-in-server", include_str!("../../../guest/stand-in-server"));
        guest.put("/lab/start-kubelet", include_str!("../../../guest/start-kubelet"));
        guest.sh(&format!("./start-kubelet {flags}")).ok();
        must(self.programs.keep(&format!("kubelet{number}"), &guest.command(OUTLAST_KUBELET)));
    }

    /// Makes `guest`, which is that `number` of a [`Lan`], a node with Debian's CNI plugins and kube-proxy. It has the
    /// images of [`Self::join`] and the server's, around `binary`. The controllers for claims must run.
    #[track_caller]
    pub fn join_with_a_pod_network(&self, guest: &Guest, number: u8, binary: &Path) {
        let version = must(product_version());
        guest.put_image_of(binary, Flavour::Bare, &version, "/lab/nfsprep.tar");
        guest.put_image_of(binary, Flavour::Server, &version, "/lab/nfsprep-server.tar");
        guest.put_file(self.programs.bin.join("kube-proxy"), "/lab/kube-proxy");
        guest.put("/lab/start-pod-network", include_str!("../../../guest/start-pod-network"));
        self.start_kubelet(guest, number, &format!("--node-ip {}", Lan::address(number)));
        guest
            .sh(&format!(
                "./start-pod-network {number}; touch /etc/resolv.conf; ctr -n k8s.io images import nfsprep-server.tar
                 ctr -n k8s.io images tag --force docker.io/lab/shell:1 docker.io/library/busybox:1"
            ))
            .ok();
        self.wait_until(&format!("kubectl wait node/node{number} --for condition=Ready --timeout 0"));
    }

    /// Gives the shipped server in `namespace` the netboot deployment's own export.
    #[track_caller]
    pub fn name_the_export(&self, namespace: &str) {
        let line = "/mnt/nfsshare *(rw,fsid=0,async,no_subtree_check,no_auth_nlm,insecure,no_root_squash)";
        self.sh(&format!("kubectl -n {namespace} create configmap nfs-exports --from-literal 'NFS_EXPORT_0={line}'"))
            .ok();
    }

    /// Waits no longer fail when that node's kubelet ends.
    pub fn forget_node(&self, number: u8) {
        self.programs.stop(&format!("kubelet{number}"));
    }

    /// A volume that binds to `claim` in `namespace`, and is the folder `path` of the node.
    #[track_caller]
    pub fn provide_volume(&self, namespace: &str, claim: &str, path: &str) {
        let spec =
            self.sh(&format!("kubectl -n {namespace} get pvc {} -o json", quote(claim))).ok().json()["spec"].take();
        self.apply(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim},
            "spec": {
                "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"],
                "storageClassName": spec["storageClassName"], "claimRef": {"namespace": namespace, "name": claim},
                "hostPath": {"path": path},
            },
        }));
    }
}
