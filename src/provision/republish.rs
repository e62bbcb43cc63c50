//! Gives a PersistentVolume another source. That cannot be edited, so the volume is deleted and made again with the same
//! name and claim, which Kubernetes then binds again.

use anyhow::{Context as _, Result, ensure};
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};

use super::context::Context;
use super::order;
use crate::adapters::volumes::{Record, Republishing};

/// Gives the volume today's address, the record's path and size, and the port of its class.
pub async fn replace(record: &Record, context: &Context) -> Result<()> {
    let (name, config) = (&record.order.volume(), &context.shared.config);
    let Some(present) = context.api.whole_volume(name).await? else { return Ok(()) };
    let mut wanted = json!({"apiVersion": "v1", "kind": "PersistentVolume", "spec": present["spec"]});
    // The UID says which volume is to go. It is not sent.
    for field in ["name", "uid", "labels", "annotations", "finalizers"] {
        wanted["metadata"][field] = present["metadata"][field].clone();
    }
    let spec = &mut wanted["spec"];
    (spec["nfs"]["server"], spec["nfs"]["path"]) =
        (json!(config.server), json!(config.path_of(&record.mounted_name())));
    spec["capacity"]["storage"] =
        json!(order::size_of(record, spec["capacity"]["storage"].as_str().unwrap_or_default()));
    if let Some(class) = context.classes.get(&ObjectRef::new(spec["storageClassName"].as_str().unwrap_or_default())) {
        let own: Vec<String> = serde_json::from_value(spec["mountOptions"].take()).unwrap_or_default();
        let is_a_port = |option: &&String| option.starts_with("port=");
        let options = own.iter().filter(|it| !is_a_port(it)).chain(class.mount_options.iter().filter(is_a_port));
        spec["mountOptions"] = json!(Vec::from_iter(options));
    }
    let (volume, saved) = (name.to_owned(), wanted.clone());
    context.shared.on_a_thread(move |host, disk| Republishing::open(host, disk)?.begin(&volume, &saved)).await?;
    carry_out(name.to_owned(), wanted, context).await
}

/// Goes on with what a `provision` that was killed has begun.
pub async fn finish_unfinished(context: &Context) -> Result<()> {
    for (name, wanted) in context.shared.on_a_thread(Republishing::unfinished).await? {
        carry_out(name.clone(), wanted, context).await.with_context(|| format!("making the volume {name} again"))?;
    }
    Ok(())
}

async fn carry_out(name: String, mut wanted: Value, context: &Context) -> Result<()> {
    let former_uid = wanted["metadata"]["uid"].take().as_str().context("it has no UID")?.to_owned();
    context.api.remove_volume_at_once(&name, &former_uid).await?;
    context.api.create_volume(&wanted).await?;
    let new_uid = context.api.volume(&name).await?.and_then(|volume| volume.metadata.uid).context("it has vanished")?;
    ensure!(new_uid != former_uid, "the former one is still there");
    context
        .shared
        .on_a_thread(move |host, disk| Republishing::open(host, disk)?.finish(&name, &former_uid, &new_uid))
        .await
}
