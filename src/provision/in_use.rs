//! `nfsprep ensure-unused`, which the chart runs before it is uninstalled. A pod whose server has gone hangs, and so does its
//! node when it unmounts.

use anyhow::{Result, ensure};
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use serde_json::Value;

use crate::adapters::kubernetes;
use crate::problem::Problem;

const PAGE_SIZE: u32 = 100;

/// Fails, with their names, if pods use claims of the NFS server at `address`.
pub async fn ensure_unused(address: &str) -> Result<()> {
    let client = kubernetes::connect(kube::Config::infer().await?, 0)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let claim_of = |volume: &Value| {
        let claim = &volume["spec"]["claimRef"];
        Vec::from_iter(
            (volume["spec"]["nfs"]["server"] == address).then(|| (text(&claim["namespace"]), text(&claim["name"]))),
        )
    };
    let claims = list(&client, "persistentvolumes", claim_of).await?;
    let users_in = |pod: &Value| {
        let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
        let runs =
            pod["spec"]["nodeName"].is_string() && !["Succeeded", "Failed"].contains(&&*text(&pod["status"]["phase"]));
        let claim_of = |volume: &Value| match volume["ephemeral"].is_object() {
            true => format!("{name}-{}", text(&volume["name"])),
            false => text(&volume["persistentVolumeClaim"]["claimName"]),
        };
        let used = pod["spec"]["volumes"].as_array().into_iter().flatten().map(claim_of);
        let ours = used.filter(|claim| runs && claims.contains(&(namespace.clone(), claim.clone())));
        Vec::from_iter(ours.map(|claim| format!("{namespace}/{claim} (pod {name})")))
    };
    let users = list(&client, "pods", users_in).await?;
    ensure!(
        users.is_empty(),
        Problem::new(
            format!("these claims are in use, and their pods would hang without the server: {}", users.join(", ")),
            "Delete those pods, and uninstall again. To keep the release instead, run `helm rollback` with its last revision."
        )
    );
    Ok(())
}

/// What `pick` takes from each object of the cluster.
async fn list<T>(client: &Client, plural: &str, pick: impl Fn(&Value) -> Vec<T>) -> Result<Vec<T>> {
    let (mut parameters, mut picked) = (ListParams::default().limit(PAGE_SIZE), Vec::new());
    loop {
        let request = Request::new(format!("/api/v1/{plural}")).list(&parameters)?;
        let page: Value = serde_json::from_str(&kubernetes::send(client, request).await?)?;
        picked.extend(page["items"].as_array().into_iter().flatten().flat_map(&pick));
        match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
            Some(token) => parameters = parameters.continue_token(token),
            None => return Ok(picked),
        }
    }
}
