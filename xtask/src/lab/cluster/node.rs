//! Makes a guest the cluster's node.

use std::fs;

use serde_json::json;

use super::{Cluster, kubeconfig};
use crate::container::Flavour;
use crate::lab::guest::must;
use crate::lab::{Guest, quote};

/// Where a guest finds the API server.
const GUEST_PORT: u16 = 6443;
/// Stands for the node among the cluster's programs: it ends with the kubelet, or with the guest.
const OUTLAST_KUBELET: &str = "kubelet=$(systemctl show --value -p MainPID kubelet)
    [ $kubelet = 0 ] || tail --follow --sleep-interval 5 --pid $kubelet /dev/null
    journalctl --unit kubelet --unit containerd --lines 15 >&2";

impl Cluster {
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
        self.connect(guest);
        guest.put_image(Flavour::Bare, version, "/lab/nfsprep.tar");
        guest.put_file(self.programs.bin.join("kubelet"), "/lab/kubelet");
        guest.put("/lab/kubeconfig", kubeconfig(GUEST_PORT, &self.admin_token));
        guest.put("/lab/stand-in-server", include_str!("../../../guest/stand-in-server"));
        guest.put("/lab/start-kubelet", include_str!("../../../guest/start-kubelet"));
        guest.sh(&format!("./start-kubelet {kubelet_flags}")).ok();
        must(self.programs.keep("kubelet", &guest.command(OUTLAST_KUBELET)));

        let common = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0";
        // Without the node lifecycle controller, a guest that is starved of CPU keeps its pods.
        let controllers = "daemonset,serviceaccount,garbagecollector,persistentvolume-binder,root-ca-cert-publisher";
        let manager =
            format!("{common} --root-ca-file apiserver.crt --controllers {controllers} --pvclaimbinder-sync-period 2s");
        must(self.programs.start("kube-controller-manager", &manager));
        must(self.programs.start("kube-scheduler", common));
        self.wait_until("kubectl wait node/node1 --for condition=Ready --timeout 0");
        // That controller would do this.
        self.sh("kubectl taint node node1 node.kubernetes.io/not-ready-").ok();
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
