mod faults;
mod kills;
mod kubelets;
mod life;
mod mishaps;
mod private;
mod recipes;
mod shutdown;
mod tenants;

use serde_json::{Value, json};
use xtask::lab::{FileSystem, Nas, Outcome, binary, claim, claims_manual, data_manual};

const METRICS: &str = "curl -fsS 127.0.0.1:12052/metrics";

fn volume_of(folder: &str) -> &str {
    &folder[folder.rfind("pvc-").unwrap()..]
}

fn in_the_trash(folder: &str) -> String {
    folder.replace("/srv/volumes/", "/srv/volumes/.nfsprep/trash/")
}

fn annotated(mut claim: Value, annotations: Value) -> Value {
    claim["metadata"]["annotations"] = annotations;
    claim
}

fn resize(claim: &str, size: &str) -> String {
    format!("kubectl patch pvc {claim} -p '{}'", json!({"spec": {"resources": {"requests": {"storage": size}}}}))
}

#[track_caller]
fn wait_until_deleted(nas: &Nas, folder: &str) {
    nas.cluster.wait_until(&format!("kubectl wait pv/{} --for delete --timeout 20s", volume_of(folder)));
    nas.site.sh(&format!("[ ! -e {folder} ]")).ok();
}

/// The size that the guest's own kernel gives the folder, in MiB.
#[track_caller]
fn size_of(nas: &Nas, folder: &str) -> Outcome {
    nas.site.sh(&format!("df -m --output=size {folder} | tail -1"))
}

#[track_caller]
fn stays_pending(nas: &Nas, name: &str, cause: &str) {
    nas.cluster.wait_for_event_about(name, "ProvisioningFailed").prints(cause);
    nas.cluster.sh(&format!("kubectl get pvc {name} -o jsonpath={{.status.phase}}")).is("Pending");
    nas.site.sh("ls /srv/volumes").ok().lacks(&format!("default-{name}-"));
}
