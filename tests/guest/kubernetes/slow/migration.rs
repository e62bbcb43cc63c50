//! The patches of `docs/migration.md`, on DaemonSets that their owners have changed.

use serde_json::{Value, json};
use xtask::lab::{Cluster, Guest, Image, quote};

use super::{NAMESPACE, SHELL_DAEMONSET, VERSION, assert_client_carries_on, assert_serves};
use super::{mount_from_the_shell_version, netboot_cluster, wait_for_daemonset};
use crate::manual::blocks;

const OWNERS_CHOICES: &str = "      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      priorityClassName: system-cluster-critical
      nodeSelector: {node-role.kubernetes.io/control-plane: 'true'}";

/// The page's commands, with the lab's names.
fn commands() -> [String; 5] {
    blocks("docs/migration.md")
        .map(|block| block.replace("NAMESPACE", NAMESPACE).replace("LABELS", "app=netboot,component=nfs"))
}

#[test]
fn the_patches_keep_what_the_owner_chose() {
    let cluster = Cluster::start();
    cluster.sh("kubectl apply -k manifests/pi-netboot-storage").ok();
    let spec = || cluster.sh("kubectl -n ainur-netboot get daemonset nfs -o json").ok().json()["spec"].take();
    let own = SHELL_DAEMONSET.replace("*(rw,", "*(ro,").replace("      hostPID: true", OWNERS_CHOICES);
    cluster.apply(&own);
    let before = spec();
    let [_, patch, _, let_updates_roll, _] = commands();
    cluster.apply(shell_client());
    cluster.sh(&patch).ok();
    let after = spec();

    let (old, new) = (&before["template"]["spec"], &after["template"]["spec"]);
    for kept in "dnsPolicy priorityClassName nodeSelector tolerations volumes containers/0/volumeMounts".split(' ') {
        assert_eq!(new.pointer(&format!("/{kept}")).expect(kept), old.pointer(&format!("/{kept}")).expect(kept));
    }
    let variables = |pod: &Value| pod["containers"][0]["env"].as_array().unwrap().clone();
    assert!(variables(old).iter().all(|variable| variables(new).contains(variable)), "{new}");
    assert_eq!(new["containers"][0]["image"], format!("nfsprep-server:{VERSION}"));
    assert!(old.to_string().contains("/bin/sh") && !new.to_string().contains("sh\""), "{new}");
    assert_eq!(after["updateStrategy"]["type"], "OnDelete");
    assert!(!new.to_string().contains("Port\""), "{new}");
    cluster.sh(&let_updates_roll).ok();
    let rolling = spec();
    assert_eq!(rolling["updateStrategy"]["rollingUpdate"], json!({"maxSurge": 1, "maxUnavailable": 0}));
    assert_eq!(rolling["template"], after["template"]);

    // Argo CD and Flux apply what the source renders, so there the component makes the same change.
    cluster.sh("kubectl -n ainur-netboot delete daemonset nfs").ok();
    cluster.apply(&own);
    cluster
        .sh(&format!(
            "mkdir source; cp -rL manifests source/; printf %s {} >source/nfs.yaml
             echo '{{resources: [nfs.yaml], components: [manifests/serve]}}' >source/kustomization.yaml
             kubectl apply -k source",
            quote(&own)
        ))
        .ok();
    assert_eq!(spec(), rolling);

    the_client_keeps_its_limits_and_loses_the_hosts_root(&cluster);
}

fn shell_client() -> Value {
    let labels = json!({"app": "mine"});
    let container = json!({
        "name": "ensure-nfs", "image": "lab/shell:1", "command": ["sh", "-c", "chroot /host apt-get install nfs-common"],
        "volumeMounts": [{"name": "host", "mountPath": "/host"}], "resources": {"limits": {"memory": "256Mi"}},
    });
    let volumes = json!([{"name": "host", "hostPath": {"path": "/"}}]);
    let pod = json!({"hostNetwork": true, "containers": [container], "volumes": volumes});
    json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "node-nfs-client", "namespace": "kube-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn the_client_keeps_its_limits_and_loses_the_hosts_root(cluster: &Cluster) {
    let client = cluster.sh("kubectl -n kube-system get daemonset node-nfs-client -o json").ok().json();
    let patched = &client["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        [&patched["command"], &patched["args"]],
        [&json!(["/nfsprep"]), &json!(["watch", "client", "unmount-at-shutdown"])]
    );
    assert_eq!(
        [&patched["resources"]["limits"], &patched["volumeMounts"]],
        [&json!({"memory": "256Mi"}), &Value::Null]
    );
}

#[test]
fn a_client_of_the_third_party_image_carries_on_with_ours_and_back() {
    let guest = Guest::without_nfsprep(Image::Debian12Nfs);
    let cluster = netboot_cluster(&guest);
    guest.import_server_image();
    mount_from_the_shell_version(&cluster, &guest);
    let [dry_run, patch, replace, let_updates_roll, go_back] = commands();
    let replace_the_pod = || {
        cluster.wait_until(
            "kubectl -n ainur-netboot get daemonset nfs -o jsonpath='{..generation} {..observedGeneration}' | grep -Ex '([0-9]+) \\1'",
        );
        cluster.sh(&replace).ok();
        wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    };

    cluster.apply(shell_client());
    cluster.sh(&dry_run).ok();
    guest.wait_until("grep 'node1: ' /var/log/containers/node-debugger-*").lacks("failed");
    cluster.sh(&patch).ok();
    replace_the_pod();
    cluster.sh(&let_updates_roll).ok();
    guest.sh("uname -r; cat /var/log/containers/nfs-*_nfs-*").ok().prints("6.1.").prints("serving NFS");
    assert_client_carries_on(&guest, "serve");
    assert_serves(&guest);
    // NFS_VERSION=3 means what it meant.
    guest.sh("rpcinfo -p 127.0.0.1 | awk '$5 == \"nfs\" { print $2 }' | uniq").ok().is("3");

    cluster.sh(&go_back.replace("REVISION", "1")).ok();
    replace_the_pod();
    assert_client_carries_on(&guest, "back");
    guest.sh("pgrep -f '[s]tand-in-server'; cat /srv/share/diary").ok().prints("shell\nserve\nback");
}
