//! The commands that the manual shows for a cluster, on the real kubelet.

use xtask::lab::{Guest, Image};

use super::{NAMESPACE, assert_serves, netboot_cluster, wait_for_daemonset};
use crate::manual::blocks;

#[test]
fn a_node_gets_the_client_and_the_server_and_is_given_back() {
    let [client, helm, wait_for_the_gate] = blocks("docs/kubernetes.md");
    let [_on_a_host, doctor] = blocks("docs/troubleshooting.md");
    let [_serve, _doctor, netboot] = blocks("docs/netboot.md");
    let [_on_a_host, clean_up] = blocks("docs/undo.md");
    let guest = Guest::without_nfsprep(Image::Debian12Nfs);
    let cluster = netboot_cluster(&guest);
    guest.import_server_image();
    let remove = |how: &str| {
        cluster.sh(how).ok();
        cluster.wait_until("pods=$(kubectl get pods -A -l app.kubernetes.io/name=nfsprep -o name) && [ -z \"$pods\" ]");
    };

    cluster.sh(&client).ok().prints("successfully rolled out");
    cluster.sh(&doctor).ok();
    guest.wait_until("grep 'node1: ' /var/log/containers/node-debugger-*").prints("no problem");
    cluster.sh(&format!("kubectl -n {NAMESPACE} delete configmap nfs-exports")).ok();
    cluster.sh(&netboot.replace("192.168.1.0/24", "*")).ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    assert_serves(&guest);
    remove("kubectl delete -k manifests/pi-netboot-serve");

    cluster.sh(&helm).ok();
    cluster.sh(&wait_for_the_gate).ok().prints("condition met");
    remove("helm uninstall nfsprep -n kube-system");
    cluster.sh(&clean_up).ok();
    guest.sh("systemctl is-active rpcbind.socket; sysctl -n fs.inotify.max_user_instances").is("active\n128");
}
