//! Creates the volume for a new claim, and expands the volume of a claim that requests more space.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::json;

use super::context::Context;
use super::events::Event;
use super::objects::{Claim, Class, PROVISIONED_BY, SIZE_LIMIT, Volume};
use super::order;
use crate::adapters::volumes::ObservedVolume;

pub async fn reconcile(claim: Arc<Claim>, context: Arc<Context>) -> Result<()> {
    let class = context.classes.get(&ObjectRef::new(claim.class_name()));
    if let Some(class) = class.filter(|class| claim.is_due(class, &context.shared.config.provisioner)) {
        return context.report(&*claim, "ProvisioningFailed", provision(&claim, &class, &context).await).await;
    }
    // A claim can name any volume, but is bound to it only if the volume's `claimRef` names the claim.
    let volume = context.volumes.get(&ObjectRef::new(&claim.spec.volume_name));
    if let Some(volume) = volume.filter(|volume| Some(&volume.spec.claim_ref.uid) == claim.metadata.uid.as_ref())
        && let Some(seen) = context.shared.observed_volume(&volume)
        && claim.status.phase == "Bound"
    {
        return context.report(&*claim, "VolumeResizeFailed", grow(&claim, &volume, seen, &context).await).await;
    }
    Ok(())
}

/// The PersistentVolume comes last, so that none ever lacks its folder or its file.
async fn provision(claim: &Claim, class: &Class, context: &Context) -> Result<()> {
    let config = &context.shared.config;
    let order = order::of(claim, class, config.is_private)?;
    let name = order.volume();
    if context.volumes.get(&ObjectRef::new(&name)).is_some() {
        return Ok(());
    }
    let (record, enforcement) = context.with_volumes(move |volumes| volumes.make(&order)).await?;
    let (path, size) =
        (config.path_of(&record.mounted_name()), &order::size_of(&record, &claim.spec.resources.requests.storage));
    let size_event = Event::about_the_size(&enforcement, size);
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: config.provisioner, SIZE_LIMIT: size_event.reason}},
        "spec": {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": size},
            "claimRef": {
                "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                "namespace": claim.namespace(), "name": claim.name_any(), "uid": claim.uid(),
            },
            "storageClassName": class.name_any(),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "mountOptions": class.mount_options,
            "nfs": {"server": config.server, "path": path},
        },
    });
    // Send the Event first, since the volume's annotation records that it has been sent.
    context.send_event(claim, size_event).await;
    if context.api.create_volume(&volume).await? {
        match record.private {
            Some(_) => tracing::info!("made {name}, for {}", record.order.label()),
            None => tracing::info!("made {name}, at {}:{}", config.server, path.display()),
        }
    }
    Ok(())
}

/// Updates the claim's capacity last, so that an interrupted expansion is retried.
async fn grow(claim: &Claim, volume: &Volume, seen: ObservedVolume, context: &Context) -> Result<()> {
    let (asked, given) = (&claim.spec.resources.requests.storage, &volume.spec.capacity.storage);
    // A private volume may be larger than was asked for. Whoever may edit a PersistentVolume could also ask for more.
    let size =
        if context.shared.config.is_private && order::bytes(given)? > order::bytes(asked)? { given } else { asked };
    let bytes = order::bytes(size)?;
    if bytes <= order::bytes(&claim.status.capacity.storage)? {
        return Ok(());
    }
    context.with_volumes(move |volumes| volumes.grow(&seen, bytes)).await?;
    if bytes > order::bytes(&volume.spec.capacity.storage)? {
        context.api.patch_volume(volume, json!({"spec": {"capacity": {"storage": size}}})).await?;
    }
    context.api.set_capacity(claim, size).await?;
    context.send_event(claim, Event::normal("VolumeResizeSuccessful", format!("the volume has grown to {size}"))).await;
    Ok(())
}
