//! The manual's share of a volume, on a real kubelet, with a client outside the cluster.

use serde_json::json;
use xtask::lab::{Cluster, Guest, Image, Lan, claim};

use crate::manual::blocks;

const LOAD_BALANCER: &str = "10.7.0.240";
const AS_A_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

#[test]
fn a_volume_is_shared_with_its_network_and_with_nobody_else() {
    let [with_helm, with_kustomize] = blocks("docs/share-volume.md");
    let lan = Lan::start();
    let (cluster, node) = Cluster::with_one_node(&lan);
    let mut client = Guest::without_nfsprep(Image::Debian12Nfs);
    client.join(&lan, 4);
    node.sh("install -d -m 777 /srv/media; mkdir /srv/disk; echo film >/srv/media/old").ok();
    cluster.apply(claim("media", "by-hand", "1Gi"));
    cluster.provide_volume("default", "media", "/srv/media");
    cluster.provide_the_servers_disk(json!({"hostPath": {"path": "/srv/disk"}}));
    let logs =
        |text: &str| node.wait_until(&format!("grep '{text}' /var/log/containers/nfsprep-share-0_default_nfs-*"));

    // The example's network is not the lab's.
    cluster.sh(&with_kustomize).ok();
    let port = cluster.sh("kubectl get service nfsprep-share -o jsonpath={..nodePort}").ok().stdout;
    client.wait_until(&format!("rpcinfo -T tcp -a 10.7.0.1.{} 100003 4", as_bytes(&port)));
    client.sh(&format!("mount -t nfs -o vers=4,port={port},retry=0 10.7.0.1:/ /mnt")).fails();
    logs("Add 10.7.0.4 to the clients");
    // As in the base.
    cluster.sh("kubectl set env statefulset/nfsprep-share -c nfs NFSPREP_ALLOW=").ok();
    logs("nobody is allowed");
    cluster.sh("kubectl delete -k manifests/example/share; kubectl delete pod --all").ok();

    cluster.sh(&with_helm.replace("192.168.1.", "10.7.0.")).ok();
    act_as_the_load_balancer(&cluster, &node);
    client.wait_until(&format!("mount -t nfs -o retry=0 {LOAD_BALANCER}:/ /mnt"));
    client.sh(&format!("touch /mnt/by-root; {AS_A_USER} touch /mnt/by-user; cat /mnt/old")).is("film");
    node.sh("cd /srv/media; stat -c %u by-root by-user; ls -A | wc -l").is("65534\n1000\n3");

    client.sh("flock /mnt/lock sh -c 'touch /lab/locked; exec sleep infinity' >/dev/null 2>&1 &").ok();
    client.wait_until("test -e /lab/locked");
    cluster.sh("kubectl delete pod nfsprep-share-0").ok();
    cluster.wait_until("kubectl wait pod/nfsprep-share-0 --for condition=Ready --timeout 20s");
    client.sh("echo later >/mnt/new; sync").ok();
    node.sh("cat /srv/media/new").is("later");
    node.sh("grep \"POSIX .*:$(stat -c %i /srv/media/lock) \" /proc/locks").ok();
    client.sh("dmesg | grep -i 'lost.*lock'").exits(1);
}

/// A port as it ends a universal address of RPC.
fn as_bytes(port: &str) -> String {
    let [high, low] = port.trim().parse::<u16>().unwrap().to_be_bytes();
    format!("{high}.{low}")
}

/// Gives the Service an address and has the node answer for it, as MetalLB does.
fn act_as_the_load_balancer(cluster: &Cluster, node: &Guest) {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": LOAD_BALANCER}]}}});
    cluster.sh(&format!("kubectl patch service nfsprep-share --subresource status -p '{status}'")).ok();
    node.sh(&format!("ip address add {LOAD_BALANCER}/24 dev eth1")).ok();
}
