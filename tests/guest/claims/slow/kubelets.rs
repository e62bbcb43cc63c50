//! The shipped server and its claims on real kubelets, with Debian's CNI plugins and kube-proxy.

use xtask::container::Flavour;
use xtask::lab::{ClaimPod, Cluster, Disturbance, Guest, Image, Lan, MovingServer, released_binary, upgrade_manual};

use super::*;
use crate::serve::MAKE_A_ROOT;

const HOME: &str = "/srv/disk/volumes/.nfsprep";
const SLEEP: &str = "exec sleep 100000";

fn provide_the_disk(cluster: &Cluster) {
    cluster.provide_the_servers_disk(json!({"hostPath": {"path": "/srv/disk"}}));
}

#[test]
fn pods_share_fill_grow_and_delete_a_claim_and_reach_no_other() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node_after(&lan, "touch measure-disks");
    node.mount_a_new_disk(FileSystem::Ext4, "/srv/disk");
    provide_the_disk(cluster);
    cluster.sh(&claims_manual("--install")).ok();
    node.sh(
        "ls -I lost+found /srv/disk; ss -Hltn 'sport = :2049'; grep -l serviceaccount /proc/[0-9]*/mountinfo | wc -l",
    )
    .is("state\nvolumes\n1");
    cluster.apply(claim("shared", "nfsprep", "16Mi"));
    cluster.wait_until_bound("shared");
    let [root, user] =
        [("root", 0), ("user", 1000)].map(|(name, id)| ClaimPod::start(cluster, name, "node1", "shared", id, SLEEP));
    root.sh(node, "echo from root >/data/root").ok();
    node.sh(&format!("cat /sys/block/$(basename $(losetup -nO NAME -j {HOME}/private/*))/queue/discard_max_bytes"))
        .is("0");
    user.sh(node, "echo from a user >/data/user; cat /data/root").is("from root");
    root.sh(node, "stat -c %u /data/root /data/user").is("0\n1000");

    let fill = "dd if=/dev/zero of=/data/large bs=1M count=20 conv=fsync; rm /data/large";
    root.sh(node, fill).fails().prints("No space left");
    let capacity = "curl -fsS 127.0.0.1:10255/metrics | awk '/^kubelet_volume_stats_capacity_bytes.*shared/ { print int($2 / 2^20) }'";
    node.wait_until(&format!("{capacity} | tee /dev/stderr | grep -x '1[67]'"));
    cluster.sh(&resize("shared", "32Mi")).ok();
    cluster.wait_for_event_about("shared", "VolumeResizeSuccessful");
    root.sh(node, &format!("rm -f /data/large; {fill}")).ok();

    nobody_else_reaches_it(cluster, node);

    // With the fewest privileges, and for the node alone.
    let narrowly = "--set leastPrivilege=true,client.enabled=false,claims.allow={10.244.1.1}";
    cluster.sh(&format!("{} {narrowly}", claims_manual("--install").trim())).ok();
    user.sh(node, "echo again >>/data/user; sync").ok();

    let volume = cluster.volume_of("shared")["metadata"]["name"].take();
    let volume = volume.as_str().unwrap();
    cluster.sh("kubectl delete pod root user; kubectl delete pvc shared").ok();
    node.wait_until(&format!(
        "debugfs -R 'cat data/user' {HOME}/trash/{volume}.ext4 | xargs | grep -x 'from a user again'"
    ));
    cluster.sh(&claims_manual("example/claim.yaml")).ok();
    cluster.sh(&claims_manual("pod-with-a-claim")).ok();
    cluster.sh(&claims_manual("claims-shell")).ok();
    node.sh("ls /proc/$(pgrep -fxn 'sleep 100000')/root/volumes/.nfsprep/trash").is(&format!("{volume}.ext4"));
    cluster.sh("kubectl delete -f manifests/example/claims-shell.yaml").ok();

    cluster.sh(&claims_manual("helm uninstall")).ok();
    cluster.wait_until("pods=$(kubectl get pods -A -o name) && [ -z \"$pods\" ]");
    node.sh("pgrep -x nfsd").exits(1);
    cluster.sh("kubectl -n kube-system get {service,pvc}/nfsprep-claims").ok().prints("Bound");
    cluster.sh(&claims_manual("delete -k manifests/claims-storage")).ok();
    node.wait_until("umount /srv/disk");
}

/// Neither a pod with an inline volume, nor a machine that routes to the Service. Nor do the metrics name it.
fn nobody_else_reaches_it(cluster: &Cluster, node: &Guest) {
    let pod = cluster.sh("kubectl -n kube-system get pod nfsprep-claims-0 -o jsonpath={.status.podIP}").ok().stdout;
    node.sh(&format!("curl -fsS {pod}:12052/metrics")).ok().prints("nfsprep_provision_disk_size_bytes").lacks("shared");

    let server =
        cluster.sh("kubectl -n kube-system get service nfsprep-claims -o jsonpath={.spec.clusterIP}").ok().stdout;
    let inline =
        ClaimPod::with_volume(cluster, "inline", "node1", json!({"nfs": {"server": server, "path": "/"}}), 0, SLEEP);
    inline.sh(node, "ls /data").fails().prints("Permission denied");
    inline.sh(node, "ls /data/.nfsprep").fails().prints("No such file");
    cluster.sh("kubectl delete pod inline").ok();

    node.sh("ip netns add stranger; ip link add stranger type veth peer name uplink netns stranger
             ip address add 10.5.0.1/24 dev stranger; ip link set stranger up
             ip -n stranger -batch - <<<$'address add 10.5.0.2/24 dev uplink\\nlink set uplink up\\nroute add default via 10.5.0.1'")
        .ok();
    node.sh(&format!("ip netns exec stranger unshare -u sh -ec 'hostname stranger; mount -o vers=4.2 {server}:/ /mnt; ls /mnt || umount /mnt'"))
        .ok()
        .prints("Permission denied");
}

#[test]
fn the_last_releases_chart_is_upgraded_only_with_a_conversion_and_with_no_pod_on_a_claim() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node(&lan);
    node.mount_a_new_disk(FileSystem::Ext4, "/srv/disk");
    provide_the_disk(cluster);
    node.put_image_of(&released_binary("7c5d15a").unwrap(), Flavour::Server, "0.1.0", "/lab/released.tar");
    node.sh("ctr -n k8s.io images import released.tar").ok();
    let checkout = xtask::lab::quote(&xtask::workspace().to_string_lossy());
    cluster.sh(&format!("mkdir released; git -C {checkout} archive 7c5d15a manifests/chart | tar -x -C released")).ok();
    let install = format!("{} --set client.enabled=false", claims_manual("--install").trim());
    cluster.sh(&install.replace("manifests/chart", "released/manifests/chart")).ok();
    cluster.apply(claim("old", "nfsprep", "1Mi"));
    cluster.wait_until_bound("old");
    ClaimPod::start(cluster, "user", "node1", "old", 1000, SLEEP).sh(node, "echo kept >/data/file").ok();

    cluster.sh(&install).fails().prints("--set claims.convert=true");
    cluster.sh(&upgrade_manual("helm upgrade")).fails().prints("default/user (claim old)");
    cluster.sh("kubectl delete pod user").ok();
    cluster.sh(&upgrade_manual("helm upgrade")).ok();
    cluster.wait_until("kubectl get pv -o jsonpath={..nfs.path} | grep /private-");
    cluster.sh(&upgrade_manual("kubectl events")).ok().prints("VolumeConverted");
    cluster.wait_until_bound("old");
    ClaimPod::start(cluster, "user", "node1", "old", 1000, SLEEP)
        .sh(node, "cat /data/file; stat -c %u /data/file")
        .is("kept\n1000");
    cluster.sh(&format!("{install} --dry-run=server")).ok();
}

#[test]
fn the_netboot_deployment_boots_a_diskless_guest_from_a_claim() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node(&lan);
    node.mount_a_new_disk_of("20G", FileSystem::Ext4, "/srv/disk");
    provide_the_disk(cluster);
    cluster.sh(&claims_manual("apply -k")).ok();
    // On a disk that has no folder, the conversion does nothing.
    cluster.sh(&upgrade_manual("apply -k")).ok();
    cluster.sh("kubectl apply -k manifests/example/storage-nfsprep").ok();
    cluster.wait_until("[ $(kubectl -n ainur-netboot get pvc | grep -c 'Bound .* nfsprep ') = 6 ]");
    let volume =
        cluster.sh("kubectl -n ainur-netboot get pvc pi-netboot-os -o jsonpath={.spec.volumeName}").ok().stdout;
    // Straight into the volume's file system, and without what is large and not needed for a boot.
    let left_out = "{'usr/bin/containerd*',usr/bin/ctr,usr/sbin/runc,usr/lib/cni,usr/share,'usr/lib/python3*'}";
    node.sh(&format!(
        "mkdir /srv/os /srv/root; cd /srv/root; {MAKE_A_ROOT}; mount $(losetup -nO NAME -j {HOME}/private/{volume}.ext4) /srv/os
         tar -c --exclude={left_out} * | tar -x -C /srv/os/data"
    ))
    .ok();
    cluster.sh("kubectl apply -k manifests/pi-netboot-serve").ok();
    node.wait_until("grep 'nothing to export' /var/log/containers/nfs-*");
    cluster.name_the_export("ainur-netboot");
    cluster.wait_until("kubectl -n ainur-netboot wait pod -l component=nfs --for condition=Ready --timeout 20s");
    node.sh("grep ' /mnt/nfsshare ' /proc/$(pgrep -fx '/nfsprep serve --take-over')/mountinfo").prints("nfs4 10.96.0.");

    // The node has one emulated processor, which the kubelet's probes would otherwise take from both servers.
    node.sh("renice -n -15 -p $(pgrep -x nfsd)").ok();
    let pi = Guest::diskless(Image::Debian12Claims, &lan, 4, "10.7.0.1:/mnt/nfsshare");
    pi.sh("echo booted >/lab/word; sync; findmnt -no SOURCE /; cat /proc/1/comm").is("10.7.0.1:/mnt/nfsshare\nsystemd");
    node.wait_until("grep booted /srv/os/data/lab/word");
}

#[test]
fn a_writer_keeps_its_lock_while_the_server_crashes_is_replaced_and_moves() {
    let mut server = MovingServer::start(binary());
    for disturbance in Disturbance::ALL {
        println!("next: {disturbance:?}");
        server.inject_fault(disturbance);
    }
}
