//! The shipped server and its claims on real kubelets, with Debian's CNI plugins and kube-proxy.

use xtask::lab::{ClaimPod, Cluster, Disturbance, Guest, Image, Lan, MovingServer};

use super::*;
use crate::serve::MAKE_A_ROOT;

fn provide_the_disk(cluster: &Cluster) {
    cluster.provide_the_servers_disk(json!({"hostPath": {"path": "/srv/disk"}}));
}

#[test]
fn pods_share_fill_grow_and_delete_a_claim_on_each_kind_of_disk() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node(&lan);
    let with_kustomize = (claims_manual("apply -k"), claims_manual("delete -k manifests/claims\n"));
    let with_helm = (claims_manual("helm upgrade"), claims_manual("helm uninstall"));
    let narrowly =
        "--set leastPrivilege=true,client.enabled=false,claims.clusterIP=10.96.0.9,claims.allow={10.244.1.1}";
    let with_the_least = (format!("{} {narrowly}", with_helm.0.trim()), with_helm.1.clone());
    for (file_system, (install, remove), event, error) in [
        (FileSystem::Xfs, with_helm, "SizeEnforced", Some("No space left")),
        (FileSystem::Ext4WithQuotas, with_the_least, "SizeEnforcedExceptForRoot", Some("quota exceeded")),
        (FileSystem::Ext4, with_kustomize, "SizeNotEnforced", None),
    ] {
        node.mount_a_new_disk(file_system, "/srv/disk");
        provide_the_disk(cluster);
        cluster.sh(&install).ok();
        node.sh("ls -I lost+found /srv/disk; ss -Hltn 'sport = :2049'; grep -l serviceaccount /proc/[0-9]*/mountinfo | wc -l")
            .is("state\nvolumes\n1");
        cluster.apply(claim("shared", "nfsprep", "4Mi"));
        cluster.wait_for_event_about("shared", event);
        let folder = cluster.wait_until_bound("shared");
        let [root, user] = [("root", 0), ("user", 1000)]
            .map(|(name, id)| ClaimPod::start(cluster, name, "node1", "shared", id, "exec sleep 100000"));
        root.sh(node, "echo from root >/data/root").ok();
        user.sh(node, "echo from a user >/data/user; cat /data/root").is("from root");
        root.sh(node, "stat -c %u /data/root /data/user").is("0\n1000");

        let fill = "dd if=/dev/zero of=/data/large bs=1M count=6 conv=fsync; rm /data/large";
        let size = "df -m /data | awk 'END { print $(NF - 4) }'";
        match error {
            Some(error) => drop((user.sh(node, size).is("4"), user.sh(node, fill).fails().prints(error))),
            None => drop(user.sh(node, fill).ok()),
        }
        assert_eq!(root.sh(node, fill).code == 0, file_system != FileSystem::Xfs);
        cluster.sh(&resize("shared", "16Mi")).ok();
        cluster.wait_for_event_about("shared", "VolumeResizeSuccessful");
        assert_eq!(user.sh(node, &format!("rm -f /data/large; {fill}; {size}")).ok().stdout == "16\n", error.is_some());

        cluster.sh("kubectl delete pod root user; kubectl delete pvc shared").ok();
        cluster.wait_until(&format!("kubectl wait pv/{} --for delete --timeout 20s", volume_of(&folder)));
        node.sh(&format!("ls /srv/disk/volumes; cat /srv/disk/volumes/.nfsprep/trash/{folder}/user")).is("from a user");
        if file_system == FileSystem::Xfs {
            cluster.sh(&claims_manual("example/claim.yaml")).ok();
            cluster.sh(&claims_manual("undelete").replace("default-uploads-pvc-OLD-UID", &folder)).ok();
            node.sh("cd /srv/disk/volumes/default-uploads-*; cat user; stat -c '%u %a' . user")
                .is("from a user\n0 777\n1000 644");
            cluster.sh(&claims_manual("claims-shell")).ok();
            node.sh("ls /proc/$(pgrep -fxn 'sleep 100000')/root/volumes/.nfsprep/trash").is(&folder);
            cluster.sh("kubectl delete -f manifests/example/claims-shell.yaml; kubectl delete pvc uploads").ok();
            cluster.wait_until("[ $(kubectl get pv -o name) = persistentvolume/disk ]");
        }

        cluster.sh(&remove).ok();
        cluster.wait_until("pods=$(kubectl get pods -A -o name) && [ -z \"$pods\" ]");
        node.sh("pgrep -x nfsd").exits(1);
        cluster.sh("kubectl -n kube-system get {service,pvc}/nfsprep-claims").ok().prints("Bound");
        cluster.sh(&claims_manual("delete -k manifests/claims-storage")).ok();
        cluster.sh("kubectl delete pv disk; kubectl delete events --all").ok();
        node.wait_until("umount /srv/disk");
    }
}

#[test]
fn the_netboot_deployment_boots_a_diskless_guest_from_a_claim() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node(&lan);
    // On the root disk, so that the diskless guest's files can be hard links.
    node.sh("mkdir /srv/disk").ok();
    provide_the_disk(cluster);
    cluster.sh(&claims_manual("apply -k")).ok();
    cluster.sh("kubectl apply -k manifests/example/storage-nfsprep").ok();
    cluster.wait_until("[ $(kubectl -n ainur-netboot get pvc | grep -c 'Bound .* nfsprep ') = 6 ]");
    let root = "/srv/disk/volumes/ainur-netboot-pi-netboot-os-*";
    node.sh(&format!("cd {root}; {MAKE_A_ROOT}")).ok();
    cluster.sh("kubectl apply -k manifests/pi-netboot-serve").ok();
    cluster.wait_until("kubectl -n ainur-netboot wait pod -l component=nfs --for condition=Ready --timeout 20s");
    node.sh("grep ' /mnt/nfsshare ' /proc/$(pgrep -fx '/nfsprep serve --take-over')/mountinfo").prints("nfs4 10.96.0.");

    // The node has one emulated processor, which the kubelet's probes would otherwise take from both servers.
    node.sh("renice -n -15 -p $(pgrep -x nfsd)").ok();
    let pi = Guest::diskless(Image::Debian12Claims, &lan, 4, "10.7.0.1:/mnt/nfsshare");
    pi.sh("echo booted >/lab/word; sync; findmnt -no SOURCE /; cat /proc/1/comm").is("10.7.0.1:/mnt/nfsshare\nsystemd");
    node.wait_until(&format!("grep booted {root}/lab/word"));
}

#[test]
fn a_writer_keeps_its_lock_while_the_server_crashes_is_replaced_and_moves() {
    let mut server = MovingServer::start(binary());
    for disturbance in Disturbance::ALL {
        println!("next: {disturbance:?}");
        server.inject_fault(disturbance);
    }
}
