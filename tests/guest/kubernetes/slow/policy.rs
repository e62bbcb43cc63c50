//! What each account's token may do, asked of the API server with dry runs.

use serde_json::{Value, json};
use xtask::lab::{Cluster, quote};

use super::GATED;

#[test]
fn a_pod_is_held_to_its_own_node_conditions_and_taint() {
    let cluster = Cluster::start();
    cluster.sh(&format!("{GATED}\nkubectl apply -k gated; kubectl apply -k manifests/cleanup")).ok();
    let (ours, theirs) = (taint("nfsprep/not-ready"), taint("theirs"));
    for name in ["node1", "node2"] {
        let conditions =
            ["Ready", "NFSClientReady", "NFSServerReady", "Other"].map(|kind| json!({"type": kind, "status": "False"}));
        cluster.apply(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
            "spec": {"taints": [ours, theirs]}, "status": {"conditions": conditions},
        }));
    }
    let [client, server, cleanup] =
        ["client", "server", "cleanup"].map(|role| cluster.pod_token(role, &format!("nfsprep-{role}"), "node1"));
    let unbound = cluster.sh("kubectl -n kube-system create token nfsprep-client").ok().stdout;

    let url = cluster.url();
    let curl = |token: &str| format!("curl -sS --fail-with-body --cacert apiserver.crt --oauth2-bearer {token}");
    let request = |method: &str, path: &str, kind: &str, body: Value| {
        let body = quote(&body.to_string());
        format!("-X {method} {url}/api/v1/{path}?dryRun=All -H 'Content-Type: application/{kind}' -d {body}")
    };
    let patch =
        |node: &str, body: Value| request("PATCH", &format!("nodes/{node}"), "strategic-merge-patch+json", body);
    let status = |node: &str, body: Value| patch(&format!("{node}/status"), body);
    let set =
        |node: &str, kind: &str| status(node, json!({"status": {"conditions": [{"type": kind, "status": "True"}]}}));
    let delete = |kind: &str| status("node1", json!({"status": {"conditions": [{"type": kind, "$patch": "delete"}]}}));
    let taints = |node: &str, taints: &[&Value]| patch(node, json!({"spec": {"taints": taints}}));
    let event = |node: &str| {
        let event = json!({"metadata": {"name": "a"}, "involvedObject": {"kind": "Node", "name": node}});
        request("POST", "namespaces/default/events", "json", event)
    };
    // The API server gives every new Node this one.
    let not_ready = taint("node.kubernetes.io/not-ready");
    let (own_node, own_conditions, own_taint) =
        ("only on the node", "only its own conditions", "only remove its own taint");
    let cases = [
        (&client, set("node2", "NFSClientReady"), Some(own_node)),
        (&server, set("node2", "NFSServerReady"), Some(own_node)),
        (&cleanup, set("node2", "NFSServerReady"), Some(own_node)),
        (&unbound, set("node1", "NFSClientReady"), Some(own_node)),
        (&client, taints("node2", &[&theirs, &not_ready]), Some(own_node)),
        (&client, event("node2"), Some(own_node)),
        (&client, set("node1", "NFSClientReady"), None),
        (&server, set("node1", "NFSServerReady"), None),
        (&client, taints("node1", &[&theirs, &not_ready]), None),
        (&client, event("node1"), None),
        (&server, event("node1"), None),
        (&cleanup, delete("NFSClientReady"), None),
        (&cleanup, delete("NFSServerReady"), None),
        (&cleanup, delete("Ready"), Some(own_conditions)),
        (&client, set("node1", "NFSServerReady"), Some(own_conditions)),
        (&client, set("node1", "New"), Some(own_conditions)),
        (&server, set("node1", "Ready"), Some(own_conditions)),
        (&client, taints("node1", &[]), Some(own_taint)),
        (&client, taints("node1", &[&ours, &theirs, &not_ready, &taint("new")]), Some(own_taint)),
        (&server, taints("node1", &[&theirs, &not_ready]), Some("cannot patch")),
        (&client, patch("node1", json!({"spec": {"unschedulable": true}})), Some("but its taints and conditions")),
        (
            &client,
            status("node1", json!({"status": {"capacity": {"cpu": "9"}}})),
            Some("but its taints and conditions"),
        ),
        (&client, patch("node1", json!({"metadata": {"labels": {"a": "b"}}})), Some("metadata")),
        (&server, status("node1", json!({"metadata": {"annotations": {"a": "b"}}})), Some("metadata")),
        (&client, format!("{url}/api/v1/nodes"), Some("cannot list")),
    ];
    // A new policy takes a moment to come into force.
    cluster.wait_until(&format!("! {} {}", curl(&cleanup), set("node2", "NFSClientReady")));
    for (token, request, refusal) in cases {
        let outcome = cluster.sh(&format!("{} {request}", curl(token)));
        match refusal {
            Some(reason) => outcome.fails().prints(reason),
            None => outcome.ok(),
        };
    }
    // Nobody else is held to anything.
    cluster.sh("kubectl taint node node2 theirs-").ok();
}

fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule"})
}
