//! The recipes of `docs/claims-data.md`, and the chart's guards, on a real kubelet.

use xtask::lab::{ClaimPod, Cluster, Guest, Lan};

use super::*;

const SLEEP: &str = "exec sleep 100000";
const DESCRIBE: &str = "cat inner/file; stat -c '%u %g %a %h' inner/file; readlink link";
const DESCRIBED: &str = "text\n7 8 640 2\ninner/file";
/// The node has no registry, so its own `cp` stands in for that of the image.
const DEBIAN: &str = r#"mkdir debian; cd debian; tar -chf layer.tar /usr/bin/cp $(ldd /usr/bin/cp | grep -o '/lib[^ ]*')
    jq --arg layer sha256:$(sha256sum layer.tar | cut -c-64) '.rootfs.diff_ids = [$layer]' /lab/shell.json >config.json
    echo '[{"Config": "config.json", "RepoTags": ["debian:stable-slim"], "Layers": ["layer.tar"]}]' >manifest.json
    tar -c manifest.json config.json layer.tar | ctr -n k8s.io images import -"#;

/// A claim of another class, which is the folder `/srv/NAME` of the node.
fn claim_elsewhere(cluster: &Cluster, namespace: &str, name: &str) {
    let spec = json!({
        "accessModes": ["ReadWriteMany"], "capacity": {"storage": "20Gi"}, "storageClassName": name,
        "hostPath": {"path": format!("/srv/{name}")},
    });
    cluster.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}));
    let mut claim = claim(name, name, "1Gi");
    claim["metadata"]["namespace"] = namespace.into();
    cluster.apply(claim);
}

#[test]
fn a_claim_is_brought_in_backed_up_restored_and_moved_and_the_chart_guards_it() {
    let lan = Lan::start();
    let (cluster, node) = &Cluster::with_one_node(&lan);
    node.mount_a_new_disk(FileSystem::Ext4, "/srv/disk");
    cluster.provide_the_servers_disk(json!({"hostPath": {"path": "/srv/disk"}}));
    node.sh(DEBIAN).ok();
    node.sh("mkdir -p /srv/{uploads/inner,backup,new-disk}; cd /srv/uploads; echo text >inner/file; ln inner/file same
             ln -s inner/file link; chown 7:8 same; chmod 640 same")
        .ok();
    let install = claims_manual("--install");
    cluster.sh(&format!("{} --set client.enabled=false,claims.allow={{10.244.1.1}}", install.trim())).ok();

    claim_elsewhere(cluster, "default", "uploads");
    cluster.sh(&data_manual("name: incoming")).ok();
    cluster.sh("kubectl get pvc -o jsonpath={..storageClassName}").is("nfsprep");
    let pod = ClaimPod::start(cluster, "user", "node1", "uploads", 0, SLEEP);
    pod.sh(node, &format!("cd /data; {DESCRIBE}")).is(DESCRIBED);

    claim_elsewhere(cluster, "default", "backup");
    cluster.sh(&data_manual("dataSource")).ok();
    cluster.sh(&data_manual("TO/backup")).ok();
    node.sh(&format!("cd /srv/backup; {DESCRIBE}")).is(DESCRIBED);
    cluster.sh("kubectl delete pod/user pvc/uploads").ok();
    cluster.sh(&claims_manual("example/claim.yaml")).ok();
    cluster.sh(&data_manual("FROM/backup")).ok();
    let pod = ClaimPod::start(cluster, "user", "node1", "uploads", 0, SLEEP);
    pod.sh(node, &format!("cd /data; {DESCRIBE}")).is(DESCRIBED);

    the_chart_refuses_what_is_not_meant(cluster, node, &install);

    claim_elsewhere(cluster, "kube-system", "new-disk");
    cluster.sh(&data_manual("TO/new-disk")).ok();
    node.wait_until("umount /srv/disk");
    pod.sh(node, &format!("cd /data; echo more >new; sync; {DESCRIBE}")).is(DESCRIBED);
}

fn the_chart_refuses_what_is_not_meant(cluster: &Cluster, node: &Guest, install: &str) {
    let server = "kubectl -n kube-system get pod nfsprep-claims-0 -o jsonpath={.metadata.uid}";
    let before = cluster.sh(server).ok().stdout;
    let (forgetful, keeping) = ("helm upgrade nfsprep manifests/chart -n kube-system", install.trim());
    for (command, flags, complaint) in [
        (forgetful, "gate.enabled=true", "would remove the server for claims"),
        (forgetful, "claims.remove=true", "default/user (claim uploads)"),
        (forgetful, "claims.enabled=true", "in place of claims.allow={10.244.1.1}"),
        (keeping, "claims.parameters.uid=5", "kubectl delete storageclass nfsprep"),
        (keeping, "claims.disk.size=1Ti", "does not let it grow"),
        (keeping, "claims.disk.storageClassName=other", "cannot be changed"),
        (keeping, "claims.clusterIP=10.96.0.222", "cannot be changed"),
    ] {
        cluster.sh(&format!("{command} --set {flags}")).fails().prints(complaint);
    }
    cluster.sh("helm history nfsprep -n kube-system -o json").ok().lacks("failed");

    cluster.sh(&claims_manual("helm uninstall")).fails();
    node.sh("cat /var/log/containers/nfsprep-claims-in-use_*").prints("default/uploads (pod user)");
    cluster.sh("helm rollback nfsprep 1 -n kube-system").ok();

    // The disk is larger than its value, as after an edit of its claim.
    cluster.sh("kubectl delete storageclass nfsprep").ok();
    cluster.sh(&format!("{keeping} --set claims.parameters.uid=5,claims.disk.size=10Gi")).ok();
    cluster.sh(&claims_manual("get values")).ok();
    cluster.sh("kubectl get storageclass nfsprep -o jsonpath={.parameters.uid}").is("5");
    cluster.sh(server).is(&before);
}
