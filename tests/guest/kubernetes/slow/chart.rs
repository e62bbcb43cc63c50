//! What the chart renders, and what it refuses. No pod runs.

use serde_json::Value;
use xtask::lab::Cluster;

use super::{GATED, VERSION};

const TEMPLATE: &str = "helm template nfsprep manifests/chart -n kube-system --kube-version 1.34";

#[test]
fn the_chart_keeps_in_step_with_kustomize_and_refuses_bad_values() {
    let cluster = Cluster::start();
    cluster.sh(GATED).ok();
    let sorted = |script: &str| {
        let mut objects: Vec<Value> = cluster.objects(script);
        objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        assert!(!objects.is_empty());
        objects
    };
    for (values, folder) in [
        ("client.enabled=true", "manifests/client"),
        ("client.enabled=false,server.enabled=true", "manifests/server"),
        ("server.enabled=true,gate.enabled=true", "gated"),
    ] {
        let (chart, kustomize) =
            (sorted(&format!("{TEMPLATE} --set {values}")), sorted(&format!("kubectl kustomize {folder}")));
        assert_eq!(chart.len(), kustomize.len(), "with {values}");
        for (chart, kustomize) in chart.iter().zip(&kustomize) {
            assert!(chart == kustomize, "with {values}, the chart has\n{chart}\nand {folder} has\n{kustomize}");
        }
    }
    cluster
        .sh("helm lint --strict manifests/chart/; helm show chart manifests/chart")
        .ok()
        .prints(&format!("\nversion: {VERSION}"));

    let everything = "--set server.enabled=true,gate.enabled=true,gate.apiServer.host=api,metrics.enabled=true \
        --set server.updateStrategy.type=OnDelete,client.updateStrategy.type=OnDelete,image.pullPolicy=Never \
        --set 'imagePullSecrets[0].name=key,server.tolerations[0].operator=Exists,server.serverResources.limits.cpu=1' \
        --set 'client.env[0].name=A,client.env[0].value=b,server.env[0].name=A,server.env[0].value=b'";
    let strict = "kubectl create --dry-run=server --validate=strict --warnings-as-errors -f -";
    cluster.sh(&format!("{TEMPLATE} {everything} | {strict}")).ok();

    let monitoring = "--set metrics.enabled=true,metrics.podMonitor.enabled=true,metrics.alerts.enabled=true";
    let objects = sorted(&format!("{TEMPLATE} {monitoring}"));
    let [daemonset, monitor, rules] = objects.as_slice() else { panic!("{objects:?}") };
    let pod = &daemonset["spec"]["template"];
    assert_eq!(monitor["spec"]["podMetricsEndpoints"][0]["port"], pod["spec"]["containers"][0]["ports"][0]["name"]);
    let label = "app.kubernetes.io/name";
    assert_eq!(monitor["spec"]["selector"]["matchLabels"][label], pod["metadata"]["labels"][label]);
    assert_eq!(rules["spec"]["groups"][0]["rules"][0]["alert"], "NfsprepNodeNotReady");

    for (flags, complaint) in [
        ("--set gate.enable=true", "enable"),
        ("--set metrics.clientPort=70000", "clientPort"),
        ("--set \"gate.startupTaint=a' || 'b\"", "startupTaint"),
        ("--set client.enabled=false", "nothing to install"),
        ("--set metrics.podMonitor.enabled=true", "set metrics.enabled"),
        ("--set metrics.enabled=true,metrics.clientPort=12050", "must differ"),
        ("--set gate.enabled=true --kube-version 1.29", "needs Kubernetes 1.30"),
    ] {
        cluster.sh(&format!("{TEMPLATE} {flags}")).fails().prints(complaint);
    }
}
