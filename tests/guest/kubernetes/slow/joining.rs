//! The chart with the gate on a real kubelet, from a new node to the clean-up, client first.

use serde_json::json;
use xtask::lab::{Cluster, Guest, Image, NfsServer};

use super::{BREAK_INOTIFY, MEND_INOTIFY, VERSION, assert_serves};
use super::{wait_for_condition, wait_for_daemonset, wait_for_event};

const VALUES: &str = "-n kube-system --set gate.enabled=true,metrics.enabled=true \
    --set 'client.env[0].name=NFSPREP_INTERVAL,client.env[0].value=20s' \
    --set 'server.env[0].name=NFSPREP_INTERVAL,server.env[0].value=20s'";
const CLIENT_PORT: u16 = 12049;
const SERVER_PORT: u16 = 12050;
const LOWER_A_LIMIT: &str = "sysctl -w fs.inotify.max_user_watches=9000";
const LIMIT_IS_BACK: &str = "[ $(sysctl -n fs.inotify.max_user_watches) = 524288 ]";

#[test]
fn a_new_node_is_gated_kept_ready_and_given_back() {
    let guest = Guest::without_nfsprep(Image::Debian12);
    let limits = || guest.sh("sysctl fs.inotify").ok().stdout;
    let limits_at_first = limits();
    let mut cluster = Cluster::start();
    cluster.join(&guest, VERSION, "--register-with-taints nfsprep/not-ready:NoSchedule");

    a_workload_waits_for_the_client(&cluster, &guest);
    the_token_is_refused_on_another_node(&cluster, &guest);
    assert_repair(&cluster, &guest, ("ensure-nfs", CLIENT_PORT), "dpkg --remove nfs-common", "mount.nfs -V");
    the_server_is_added(&cluster, &guest);
    assert_repair(&cluster, &guest, ("tune-inotify", SERVER_PORT), LOWER_A_LIMIT, LIMIT_IS_BACK);
    // The start itself fails, since the server has the port.
    let unmask = "systemctl unmask rpcbind.socket rpcbind.service; systemctl start rpcbind.socket || true";
    let masked = "[ $(systemctl is-enabled rpcbind.socket) = masked ]";
    assert_repair(&cluster, &guest, ("disable-host-rpcbind", SERVER_PORT), unmask, masked);
    repairs_go_on_without_the_api_server(&mut cluster, &guest);

    cluster.sh("helm uninstall nfsprep -n kube-system").ok();
    cluster.wait_until("pods=$(kubectl -n kube-system get pods -o name) && [ -z \"$pods\" ]");
    cluster.sh("kubectl get clusterroles,validatingadmissionpolicies -o name").ok().lacks("nfsprep");
    cluster.sh("kubectl apply -k manifests/cleanup").ok();
    wait_for_daemonset(&cluster, "kube-system", "nfsprep-cleanup");
    cluster.sh("kubectl get node node1 -o jsonpath={.status.conditions[*].type}").prints("Ready").lacks("NFS");
    assert_eq!(limits(), limits_at_first);
    guest.sh("systemctl is-enabled rpcbind.socket; systemctl is-active rpcbind.socket").is("enabled\nactive");
    cluster.sh("kubectl -n kube-system get pods -o jsonpath={..containerStatuses[0].restartCount}").is("0");
}

fn a_workload_waits_for_the_client(cluster: &Cluster, guest: &Guest) {
    // NFSv4 alone needs no port 111, and so stands for a server elsewhere.
    let elsewhere = guest.nfs_server().daemons(NfsServer::V4_ONLY).start();
    guest.sh("echo from the volume >/srv/share/greeting; ! command -v mount.nfs").ok();
    let container = json!({
        "name": "reader", "image": "lab/shell:1", "command": ["cp", "/data/greeting", "/dev/termination-log"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    cluster.wait_until("kubectl get serviceaccount default");
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "reader"},
        "spec": {
            "hostNetwork": true, "restartPolicy": "Never", "containers": [container],
            "volumes": [{"name": "data", "nfs": {"server": "127.0.0.1", "path": "/"}}],
        },
    }));
    cluster.wait_until("kubectl get events --field-selector reason=FailedScheduling | grep 'untolerated taint'");
    cluster.sh("kubectl get pod reader -o jsonpath={.status.phase}").is("Pending");

    cluster.sh(&format!("helm install nfsprep manifests/chart {VALUES}")).ok().prints("kubectl wait node");
    cluster.wait_until("kubectl wait pod/reader --for jsonpath={.status.phase}=Succeeded --timeout 0");
    cluster.sh("kubectl get pod reader -o jsonpath={..terminated.message}").prints("from the volume");
    cluster.sh("kubectl get events --field-selector involvedObject.name=reader").prints("Started").lacks("FailedMount");
    cluster.sh("kubectl get node node1 -o jsonpath={.spec.taints}").ok().is("");
    wait_for_condition(cluster, "NFSClientReady");
    wait_for_daemonset(cluster, "kube-system", "node-nfs-client");
    guest.wait_until("! grep ' nfs4 ' /proc/mounts");
    elsewhere.kill();
}

fn the_server_is_added(cluster: &Cluster, guest: &Guest) {
    guest.sh("systemctl is-active rpcbind.socket").ok();
    for (claim, path) in [("pi-netboot-os", "/srv/share"), ("pi-netboot-nfs-state", "/srv/state")] {
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim, "namespace": "kube-system"},
            "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}},
        }));
        cluster.provide_volume("kube-system", claim, path);
    }
    cluster
        .sh(&format!(
            "helm upgrade nfsprep manifests/chart {VALUES} --set server.enabled=true --set-literal 'server.export={}'",
            xtask::lab::NfsServer::EXPORTS
        ))
        .ok();
    wait_for_daemonset(cluster, "kube-system", "nfs");
    wait_for_condition(cluster, "NFSServerReady");
    assert_serves(guest);
    guest.sh("grep serviceaccount /proc/$(pidof rpc.mountd)/mountinfo").exits(1);
}

/// After `damage`, the job's agent on `port` makes `repaired` true, and tells of it in an Event and a metric.
#[track_caller]
fn assert_repair(cluster: &Cluster, guest: &Guest, (job, port): (&str, u16), damage: &str, repaired: &str) {
    let repairs =
        format!(r#"curl -sf 127.0.0.1:{port}/metrics | sed -n 's/^nfsprep_job_repairs_total{{job_name="{job}"}} //p'"#);
    let before: u64 = guest.sh(&repairs).ok().stdout.trim().parse().unwrap();
    cluster.sh("kubectl delete events --field-selector source=nfsprep").ok();
    guest.sh(damage).ok();
    wait_for_event(cluster, "Repaired", job);
    guest.wait_until(repaired);
    guest.wait_until(&format!("[ $({repairs}) -gt {before} ]"));
}

fn the_token_is_refused_on_another_node(cluster: &Cluster, guest: &Guest) {
    // No DaemonSet selects it.
    cluster.apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node2"}}));
    let patch = |node: &str| {
        guest.sh(&format!(
            r#"token=$(cat /proc/$(pgrep -f '^/nfsprep watch client')/root/var/run/secrets/kubernetes.io/serviceaccount/token)
               curl -sS --fail-with-body --cacert apiserver.crt --oauth2-bearer $token -X PATCH \
                 'https://10.96.0.1/api/v1/nodes/{node}/status?dryRun=All' -H 'Content-Type: application/strategic-merge-patch+json' \
                 -d '{{"status": {{"conditions": [{{"type": "NFSClientReady", "status": "False"}}]}}}}'"#
        ))
    };
    patch("node1").ok();
    patch("node2").fails().prints("only on the node that its pod runs on");
    cluster.sh("kubectl delete node node2").ok();
}

fn repairs_go_on_without_the_api_server(cluster: &mut Cluster, guest: &Guest) {
    wait_for_condition(cluster, "NFSServerReady");
    cluster.sh("kubectl delete events --field-selector source=nfsprep").ok();
    cluster.stop_api_server();
    guest.sh(LOWER_A_LIMIT).ok();
    guest.wait_until(LIMIT_IS_BACK);
    guest.sh(BREAK_INOTIFY).ok();
    guest.wait_until(&format!("curl -s 127.0.0.1:{SERVER_PORT}/readyz | grep 'not ready: tune-inotify'"));
    guest.wait_until(&format!("curl -s 127.0.0.1:{SERVER_PORT}/metrics | grep '^nfsprep_api_failures_total [1-9]'"));

    cluster.start_api_server();
    wait_for_condition(cluster, "NFSServerReady=False");
    wait_for_event(cluster, "Repaired", "max_user_watches");
    wait_for_event(cluster, "RepairFailed", "tune-inotify");
    guest.sh(MEND_INOTIFY).ok();
    wait_for_condition(cluster, "NFSServerReady");
}
