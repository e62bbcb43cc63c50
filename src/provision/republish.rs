//! Makes a PersistentVolume again. Its source cannot be edited, so one that is there is first deleted. The new one has the same
//! name and claim, which Kubernetes then binds again.

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::{Value, json};

use super::context::Context;
use super::new_volume::NewVolume;
use super::objects::{Class, Volume};
use super::{order, quantity};
use crate::adapters::volumes::{Record, Republishing, Stage};

pub fn is_up_to_date(volume: &Volume, record: &Record, context: &Context) -> bool {
    let (nfs, config) = (&volume.spec.nfs, &context.shared.config);
    nfs.server == config.server && config.path_of(&record.mounted_name()) == std::path::Path::new(&nfs.path)
}

/// For a volume whose PersistentVolume has vanished. It waits for a claim of the name that it had.
pub async fn create(record: &Record, context: &Context) -> Result<()> {
    let (name, config, claim) = (record.order.volume(), &context.shared.config, record.claim());
    let namesake = context.claims.get(&ObjectRef::new(&claim.name).within(&claim.namespace));
    let mut binding = record.binding.clone().unwrap_or_default();
    // A record of the first format knows nothing of its PersistentVolume.
    if binding.class.is_empty() {
        let own_classes = context.classes.state_filter(|class: &Class| class.provisioner == config.provisioner);
        let class = namesake.as_ref().map(|claim| claim.class_name().to_owned());
        binding.class = class
            .or(own_classes.iter().map(|class| class.name_any()).min())
            .context("there is no StorageClass for it")?;
        binding.access_modes = ["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"].map(String::from).into();
        binding.reclaim_policy = "Retain".to_owned();
    }
    let class = context.classes.get(&ObjectRef::new(&binding.class));
    let claim_uid = match namesake {
        _ if record.was_released() => Some(claim.uid),
        namesake => namesake.filter(|it| it.spec.volume_name == name).and_then(|it| it.uid()),
    };
    let volume = NewVolume {
        record,
        claim_uid,
        size: &quantity::written(record.order.bytes),
        class: &binding.class,
        access_modes: &binding.access_modes,
        reclaim_policy: &binding.reclaim_policy,
        mount_options: class.as_ref().map_or(&binding.mount_options, |class| &class.mount_options),
    };
    context.api.create_volume(&volume.to_json(config)).await?;
    let Stage::Published { volume_uid } = record.stage.clone() else { return Ok(()) };
    hand_over_the_record(name, volume_uid, context).await
}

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
    let (volume, saved, is_private) = (name.to_owned(), wanted.clone(), config.is_private);
    context
        .shared
        .on_a_thread(move |host, disk| Republishing::open(host, disk, is_private)?.begin(&volume, &saved))
        .await?;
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
    hand_over_the_record(name, former_uid, context).await
}

async fn hand_over_the_record(name: String, former_uid: String, context: &Context) -> Result<()> {
    let is_private = context.shared.config.is_private;
    let new_uid = context.api.volume(&name).await?.and_then(|volume| volume.metadata.uid).context("it has vanished")?;
    ensure!(new_uid != former_uid, "the former one is still there");
    context
        .shared
        .on_a_thread(move |host, disk| Republishing::open(host, disk, is_private)?.finish(&name, &former_uid, &new_uid))
        .await
}
