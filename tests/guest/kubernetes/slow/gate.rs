//! The gate's dealings with the API server. There is no kubelet: the test puts the token where a pod has it.

use serde_json::{Value, json};
use xtask::lab::{Cluster, Guest, Image};

use super::{BREAK_INOTIFY, GATED, MEND_INOTIFY, wait_for_condition, wait_for_event};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// By name, which the binary must resolve without the C library.
const API: &str = "KUBERNETES_SERVICE_HOST=kubernetes KUBERNETES_SERVICE_PORT=6443";

#[test]
fn the_gate_lifts_only_its_taint_and_only_when_ready_and_then_keeps_quiet() {
    let cluster = Cluster::start();
    let guest = Guest::start(Image::Debian12Nfs);
    cluster.connect(&guest);
    cluster.name_the_export("kube-system");
    cluster.sh(&format!("{GATED}\nkubectl apply -k gated")).ok();
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1"},
        "spec": {"taints": [{"key": "nfsprep/not-ready", "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "Theirs", "status": "True"}]},
    }));
    let node = || cluster.sh("kubectl get node node1 -o json").ok().json();
    let watch = format!(
        "systemd-run -q --unit agent env {API} nfsprep watch tune-inotify disable-host-rpcbind client --interval 1s \
         --node-name node1 --startup-taint nfsprep/not-ready --listen 127.0.0.1:9000"
    );
    guest
        .sh("timeout 60 nfsprep watch tune-inotify --node-name node1")
        .exits(2)
        .prints("client, server or host-server");

    // So that mending needs no repair, which would have to wait for the back-off.
    guest.nfsprep("tune-inotify").ok();

    // With no token, the node is prepared all the same.
    guest.sh(&format!("{BREAK_INOTIFY}\n{watch}")).ok();
    guest.wait_until("journalctl -u agent | grep \"needs a pod's service account\"");
    guest.wait_until("[ $(systemctl is-enabled rpcbind.socket) = masked ]");

    guest.sh(&format!("install -D apiserver.crt {ACCOUNT}/ca.crt; echo kube-system >{ACCOUNT}/namespace")).ok();
    guest.put(&format!("{ACCOUNT}/token"), cluster.pod_token("first", "nfsprep-client", "node1"));
    wait_for_condition(&cluster, "NFSClientReady=False");
    wait_for_event(&cluster, "RepairFailed", "tune-inotify");
    cluster.sh("kubectl describe node node1").ok().prints("nfsprep/not-ready").prints("RepairFailed");

    // Others edit the taints and the conditions all the while.
    let edits = std::thread::scope(|scope| {
        let editor = scope.spawn(|| {
            cluster.sh(r#"n=0
                while :; do
                  kubectl patch node node1 --type json -p '[{"op": "add", "path": "/spec/taints/-",
                    "value": {"key": "theirs-'$n'", "effect": "NoSchedule"}}]' >/dev/null
                  now=$(kubectl patch node node1 --subresource status -o jsonpath='{.spec.taints}' \
                    -p '{"status": {"conditions": [{"type": "Theirs'$n'", "status": "True"}]}}')
                  n=$((n + 1))
                  [[ $now = *nfsprep/not-ready* ]] || break
                done
                echo $n"#)
        });
        guest.sh(MEND_INOTIFY).ok();
        editor.join().unwrap().ok().stdout.trim().parse::<usize>().unwrap()
    });
    wait_for_condition(&cluster, "NFSClientReady=True");
    wait_for_condition(&cluster, "NFSMountsHealthy=True");
    let lifted = node();
    // With the API server's own taint for a new Node, and the three conditions that were there.
    assert_eq!(lifted["spec"]["taints"].as_array().unwrap().len(), edits + 1, "{lifted}");
    assert_eq!(lifted["status"]["conditions"].as_array().unwrap().len(), edits + 3, "{lifted}");

    // Passes that find nothing new make no request.
    let requests = || {
        cluster.sh(r#"kubectl get --raw /metrics | grep -E '^apiserver_request_total.*"(nodes|events)"'"#).ok().stdout
    };
    let ten_passes = "passes() { curl -s 127.0.0.1:9000/metrics | sed -n 's/^nfsprep_passes_total //p'; }
        end=$(($(passes) + 10)); while [ $(passes) -lt $end ]; do sleep 1; done";
    guest.sh(ten_passes).ok();
    let before = requests();
    guest.sh(ten_passes).ok();
    assert_eq!(requests(), before);

    // The first token dies with its pod.
    guest.put(&format!("{ACCOUNT}/token"), cluster.pod_token("second", "nfsprep-client", "node1"));
    cluster.sh("kubectl -n kube-system delete pod first --force; kubectl delete events --all; sleep 11").ok();
    guest
        .sh("systemctl kill -s STOP agent; systemctl unmask rpcbind.socket rpcbind.service
              systemctl start rpcbind.service; rpcinfo -p; systemctl kill -s CONT agent")
        .ok();
    wait_for_event(&cluster, "Repaired", "disable-host-rpcbind");
    guest.sh("ss -Hlntu 'sport = :111'").ok().is("");

    // A restart on a ready node is a heartbeat, and no transition.
    wait_for_condition(&cluster, "NFSClientReady=True");
    let earlier = ours(&node());
    guest.sh("sleep 2; systemctl restart agent").ok();
    cluster.wait_until(&format!(
        r#"[ $(kubectl get node node1 -o jsonpath='{{.status.conditions[?(@.type=="NFSClientReady")].lastHeartbeatTime}}') != {} ]"#,
        earlier["lastHeartbeatTime"]
    ));
    assert_eq!(ours(&node())["lastTransitionTime"], earlier["lastTransitionTime"]);

    guest.sh(&format!("systemctl stop agent; {API} nfsprep revert --dry-run --node-name node1")).ok();
    assert_eq!(ours(&node())["status"], "True");
    guest.sh(&format!("{API} nfsprep revert --node-name node1")).ok();
    assert_eq!(ours(&node()), Value::Null);
    assert_eq!(node()["status"]["conditions"].as_array().unwrap().len(), edits + 1);
}

fn ours(node: &Value) -> Value {
    let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
    conditions.find(|condition| condition["type"] == "NFSClientReady").cloned().unwrap_or_default()
}
