//! What the API server makes of the kustomize manifests. No pod runs.

use serde_json::{Value, json};
use xtask::lab::Cluster;

use super::{GATED, SHELL_DAEMONSET, VERSION};

#[test]
fn every_manifest_passes_strict_validation_and_updates_in_place() {
    let cluster = Cluster::start();
    cluster.sh("kubectl apply -k manifests/pi-netboot-storage").ok();
    cluster.sh(GATED).ok();
    let folders = cluster.sh("grep -rlx 'kind: Kustomization' manifests/ | grep -v access/base | xargs dirname").ok();
    assert!(folders.stdout.lines().count() >= 10, "{folders}");
    for folder in folders.stdout.lines().chain(["gated"]) {
        // Under other names, since some of these exist by now.
        let renamed = format!("kubectl kustomize {folder} | sed '/^metadata:/,/^[a-z]/s/^  name: .*/&-new/'");
        cluster
            .sh(&format!("{renamed} | kubectl create --dry-run=server --validate=strict --warnings-as-errors -f -"))
            .ok();
    }
    cluster
        .sh("grep -rhoE 'image: nfsprep(-server)?:.*' manifests/ | LC_ALL=C sort -u")
        .is(&format!("image: nfsprep-server:{VERSION}\nimage: nfsprep:{VERSION}"));
    workloads_hold_no_data_and_no_token(&cluster);
    the_example_overlay_changes_what_it_says(&cluster);
    the_shell_daemonset_is_updated_in_place(&cluster);
}

fn workloads_hold_no_data_and_no_token(cluster: &Cluster) {
    let workload = cluster.objects("kubectl kustomize manifests/pi-netboot");
    let summary = |object: &Value| {
        let token = &object["spec"]["template"]["spec"]["automountServiceAccountToken"];
        json!([object["kind"], object["metadata"]["namespace"], object["metadata"]["name"], token])
    };
    let expected =
        json!([["DaemonSet", "ainur-netboot", "nfs", false], ["DaemonSet", "kube-system", "node-nfs-client", false]]);
    assert_eq!(workload.iter().map(summary).collect::<Value>(), expected);

    let storage = cluster.objects("kubectl kustomize manifests/pi-netboot-storage");
    assert_eq!(storage.len(), 7);
    for object in storage {
        assert_eq!(object["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"], "disabled", "{object}");
    }
}

fn the_example_overlay_changes_what_it_says(cluster: &Cluster) {
    let workload = cluster.sh("kubectl kustomize manifests/example/workload").ok();
    workload
        .prints("192.0.2.0/24(ro")
        .lacks("*(rw")
        .lacks("image: nfsprep")
        .prints("example.com/netboot-server")
        .prints("registry.example.com/nfsprep-server:");
    cluster.sh("kubectl kustomize manifests/example/storage | grep -c 'storageClassName: shared'").is("6");

    // The server's account follows its DaemonSet into another namespace.
    cluster.sh("kubectl apply -k manifests/example/workload").ok();
    cluster.sh("kubectl -n ainur-netboot get serviceaccount nfsprep-server").ok();
    let may = "kubectl auth can-i --as system:serviceaccount:ainur-netboot:nfsprep-server patch nodes";
    cluster.wait_until(&format!("{may} --subresource status"));
    cluster.sh(may).is("no");
    cluster.sh("kubectl delete -k manifests/example/workload --cascade=background").ok();
}

fn the_shell_daemonset_is_updated_in_place(cluster: &Cluster) {
    let daemonset = || cluster.sh("kubectl -n ainur-netboot get daemonset nfs -o json").ok().json();
    cluster.sh("kubectl apply -k manifests/pi-netboot").ok();
    let fresh = daemonset();
    cluster.sh("kubectl delete -k manifests/pi-netboot").ok();

    cluster.apply(SHELL_DAEMONSET);
    let before = daemonset();
    let swap = "patch daemonset nfs --patch-file manifests/example/init-containers.yaml --dry-run=server -o json";
    let swapped = cluster.sh(&format!("kubectl -n ainur-netboot {swap}")).ok().lacks(r#""image": "lab/shell"#).json();
    for kept in ["/spec/template/spec/containers", "/spec/template/spec/initContainers/2/volumeMounts"] {
        assert_eq!(swapped.pointer(kept).unwrap(), before.pointer(kept).unwrap());
    }

    cluster.sh("kubectl apply -k manifests/pi-netboot").ok();
    let after = daemonset();
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["spec"]["updateStrategy"]["type"], "OnDelete");
    // `kubectl apply` merges ports by their number alone, and so leaves some of the old names.
    let pod = |mut daemonset: Value| {
        let mut pod = daemonset["spec"]["template"].take();
        for port in pod["spec"]["containers"][0]["ports"].as_array_mut().unwrap() {
            port["name"].take();
        }
        pod
    };
    assert_eq!(pod(after), pod(fresh));
}
