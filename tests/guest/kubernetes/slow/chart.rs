//! What the chart renders, and what it refuses. No pod runs.

use serde_json::{Value, json};
use xtask::lab::Cluster;

use super::{GATED, VERSION};

const TEMPLATE: &str = "helm template nfsprep manifests/chart -n kube-system --kube-version 1.34 --no-hooks --set 'server.export=/mnt/nfsshare a'";
const SHARE: &str = "client.enabled=false,share.enabled=true,share.claim=media,share.allow[0]=192.168.1.0/24";

#[test]
fn the_chart_keeps_in_step_with_kustomize_and_refuses_bad_values() {
    let cluster = Cluster::start();
    cluster.sh(GATED).ok();
    cluster.sh("cp -r gated served; sed -i 's|components: .|&manifests/serve, |' served/kustomization.yaml").ok();
    cluster.sh("cp -r served least; sed -i 's|]}$|, manifests/longhorn, manifests/least-privilege]}|' least/kustomization.yaml").ok();
    cluster
        .sh("mkdir claims; cp -rL manifests claims/
             echo '{resources: [manifests/claims, manifests/claims-storage]}' >claims/kustomization.yaml
             cp -r claims least-claims; sed -i 's|}$|, components: [manifests/least-privilege]}|' least-claims/kustomization.yaml")
        .ok();
    cluster
        .sh("mkdir share; cp -rL manifests share/
             echo '{namespace: kube-system, resources: [manifests/example/share]}' >share/kustomization.yaml
             cp -r share least-share; sed -i 's|}$|, components: [manifests/least-privilege]}|' least-share/kustomization.yaml")
        .ok();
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
        ("client.enabled=false,claims.enabled=true", "claims"),
        ("client.enabled=false,claims.enabled=true,leastPrivilege=true", "least-claims"),
        (SHARE, "share"),
        (&format!("{SHARE},leastPrivilege=true"), "least-share"),
        ("server.enabled=true,gate.enabled=true,server.serve.enabled=true", "served"),
        (
            "server.enabled=true,gate.enabled=true,server.serve.enabled=true,client.longhorn=true,leastPrivilege=true",
            "least",
        ),
    ] {
        let (chart, kustomize) = (
            sorted(&format!("{TEMPLATE} --set {values} | grep -v NFS_EXPORT_0")),
            sorted(&format!("kubectl kustomize {folder}")),
        );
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

    let serve = "--set server.serve.enabled=true,server.serve.env[0].name=NFSPREP_GRACE,server.serve.env[0].value=45s";
    cluster.sh(&format!("{TEMPLATE} {everything} {serve} | {strict}")).ok();
    cluster
        .sh(&format!("{TEMPLATE} {serve} --set server.enabled=true,image.repository=copy,image.tag=v7"))
        .prints("copy-server:v7")
        .prints("NFSPREP_GRACE");
    // A declared port would keep the new pod of an update off its node.
    let served = "--set client.enabled=false,server.enabled=true,metrics.enabled=true,metrics.podMonitor.enabled=true";
    cluster
        .sh(&format!("{TEMPLATE} {serve} {served}"))
        .ok()
        .lacks("containerPort")
        .prints("${1}:12050")
        .prints("${1}:12051")
        .prints("0.0.0.0:12051")
        .prints("maxSurge: 1");
    nfs_v4_is_set_for_the_server_and_for_nfsprep(&cluster);
    claims_take_their_values(&cluster, strict);
    a_share_takes_its_values(&cluster, strict);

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
        ("--set claims.allow=null", "allow"),
        ("--set claims.parameters.size=enforced", "size"),
        ("--set claims.disk.storageClassName=nfsprep", "cannot be nfsprep"),
        ("--set share.enabled=true,share.claim=media", "set share.allow"),
        ("--set share.enabled=true,share.allow[0]=10.0.0.1", "set share.claim"),
        ("--set server.enabled=true,server.export=", "name its network"),
        ("--set client.enabled=false", "nothing to install"),
        ("--set leastPrivilege=true,server.enabled=true", "needs privileged"),
        ("--set metrics.podMonitor.enabled=true", "set metrics.enabled"),
        ("--set metrics.enabled=true,metrics.clientPort=12050", "must differ"),
        ("--set metrics.enabled=true,server.serve.enabled=true,metrics.servePort=12050", "servePort must differ"),
        ("--set gate.enabled=true --kube-version 1.29", "needs Kubernetes 1.30"),
    ] {
        cluster.sh(&format!("{TEMPLATE} {flags}")).fails().prints(complaint);
    }
}

fn nfs_v4_is_set_for_the_server_and_for_nfsprep(cluster: &Cluster) {
    let objects =
        cluster.objects(&format!("{TEMPLATE} --set client.enabled=false,server.enabled=true,server.nfsV4=true"));
    let pod = &objects[0]["spec"]["template"]["spec"];
    for (container, name, value) in [
        (&pod["containers"][0], "NFS_VERSION", "4.2"),
        (&pod["containers"][1], "NFSPREP_NFS_VERSIONS", "3,4"),
        (&pod["initContainers"][2], "NFSPREP_NFS_VERSIONS", "3,4"),
    ] {
        assert!(container["env"].as_array().unwrap().contains(&json!({"name": name, "value": value})), "{container}");
    }
}

fn claims_take_their_values(cluster: &Cluster, strict: &str) {
    let claims = format!("{TEMPLATE} --set client.enabled=false,claims.enabled=true");
    let values = "--set claims.clusterIP=10.96.0.9,claims.disk.storageClassName=xfs,claims.disk.size=1Ti \
        --set 'claims.allow={10.0.0.0/24,10.1.0.1},claims.parameters.keepDeleted=0,metrics.enabled=true' \
        --set-json claims.parameters.uid=2000000";
    cluster.sh(&format!("{claims} {values} | {strict}")).ok();
    let rendered = cluster.sh(&format!("{claims} {values}")).ok();
    for line in
        ["clusterIP: \"10.96.0.9", "\"xfs\"", "1Ti", "10.0.0.0/24,10.1.0.1", "keepDeleted: \"0\"", "\"2000000\""]
    {
        rendered.clone().prints(line);
    }
    cluster.sh(&format!("{claims} --set claims.disk.existingClaim=mine")).prints("\"mine\"").lacks("ReadWriteOnce");
}

fn a_share_takes_its_values(cluster: &Cluster, strict: &str) {
    let share = format!("{TEMPLATE} --set {SHARE}");
    let values = "--set share.options=ro,share.service.type=NodePort,share.service.annotations.address=fixed \
        --set share.stateStorageClassName=small,share.image=copy:v7,metrics.enabled=true";
    cluster.sh(&format!("{share} {values} | {strict}")).ok();
    let rendered = cluster.sh(&format!("{share} {values}")).ok();
    for line in ["\"ro\"", "type: NodePort", "\"address\":\"fixed\"", "\"small\"", "copy:v7", "serve-metrics"] {
        rendered.clone().prints(line);
    }
}
