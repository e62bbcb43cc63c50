//! Creates the volume for a new claim, and expands the volume of a claim that requests more space.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use serde_json::json;

use super::context::Context;
use super::events::Event;
use super::new_volume::NewVolume;
use super::objects::{Claim, Class, SIZE_LIMIT, Volume};
use super::{mountable, order, origin, quantity};
use crate::adapters::volumes::private::{CloneProgress, Store};
use crate::adapters::volumes::{ObservedVolume, Record};

pub async fn reconcile(claim: Arc<Claim>, context: Arc<Context>) -> Result<()> {
    let class = context.classes.get(&ObjectRef::new(claim.class_name()));
    if let Some(class) = class.filter(|class| claim.is_due(class, &context.shared.config.provisioner)) {
        let provided = provision(&claim, &class, &context).await;
        if let Some(progress) = provided.as_ref().err().and_then(|error| error.downcast_ref::<CloneProgress>()) {
            context.send_event(&*claim, Event::normal("Cloning", progress.to_string())).await;
            return provided;
        }
        return context.report(&*claim, "ProvisioningFailed", provided).await;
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
    if context.has_volume(&order.volume()) {
        return Ok(());
    }
    mountable::ensure_nodes_know_the_name(&config.server)?;
    let (order, clone_of) = origin::settle(claim, order, context).await?;
    let name = order.volume();
    if context.has_volume(&name) {
        return Ok(());
    }
    let (record, enforcement) = context.with_volumes(move |volumes| volumes.make(&order, clone_of)).await?;
    for event in remarks(claim, class, &record, context).await? {
        context.send_event(claim, event).await;
    }
    let size = &order::size_of(&record, &claim.spec.resources.requests.storage);
    let size_event = Event::about_the_size(&enforcement, size);
    let new = NewVolume {
        record: &record,
        claim_uid: claim.uid(),
        size,
        class: &class.name_any(),
        access_modes: &claim.spec.access_modes,
        reclaim_policy: &class.reclaim_policy,
        mount_options: &class.mount_options,
    };
    let mut volume = new.to_json(config);
    volume["metadata"]["annotations"][SIZE_LIMIT] = json!(size_event.reason);
    // Send the Event first, since the volume's annotation records that it has been sent.
    context.send_event(claim, size_event).await;
    if context.api.create_volume(&volume).await? {
        match record.private {
            Some(_) => tracing::info!("made {name}, for {}", record.label()),
            None => {
                tracing::info!("made {name}, at {}:{}", config.server, config.path_of(&record.mounted_name()).display())
            }
        }
    }
    Ok(())
}

/// What the claim is told of its new volume. Fails if no node could mount that.
async fn remarks(claim: &Claim, class: &Class, record: &Record, context: &Context) -> Result<Vec<Event>> {
    let (shared, volume, mut events) = (&context.shared, record.order.volume(), Vec::new());
    // Of a private volume, the server itself has reported.
    if record.private.is_none()
        && let Some(doubt) =
            shared.answers_of_the_server.about(&shared.config, &record.order.folder(), &class.mount_options).await?
    {
        events.push(Event::normal(
            "ServerNotChecked",
            format!("provision cannot tell whether nodes can mount it: {doubt}"),
        ));
    }
    let asked = &claim.spec.resources.requests.storage;
    if let Some(meant) = quantity::likely_meant(asked) {
        let message = format!(
            "it asks for {asked}, which is {} bytes. If {meant} was meant, raise it to that",
            quantity::bytes(asked)?
        );
        events.push(Event::warning("SizeTooSmall", message));
    }
    if record.clone_of().is_some() {
        let progress = shared.on_a_thread(move |_, disk| Store::at(&disk.path)?.clone_progress(&volume)).await?;
        let waited = progress.and_then(|progress| progress.writers_waited).unwrap_or_default().as_secs_f64();
        events.push(Event::normal(
            "Cloned",
            format!("its source is copied. That one's clients waited for {waited:.2} s"),
        ));
    } else if !record.is_brand_new() {
        events.push(Event::normal("Undeleted", format!("it has the files of the volume {volume}")));
    }
    Ok(events)
}

/// Updates the claim's capacity last, so that an interrupted expansion is retried.
async fn grow(claim: &Claim, volume: &Volume, seen: ObservedVolume, context: &Context) -> Result<()> {
    let (asked, given) = (&claim.spec.resources.requests.storage, &volume.spec.capacity.storage);
    // A volume may be larger than was asked for. Whoever may edit a PersistentVolume could also ask for more.
    let size = if quantity::bytes(given)? > quantity::bytes(asked)? { given } else { asked };
    let bytes = quantity::bytes(size)?;
    if bytes <= quantity::bytes(&claim.status.capacity.storage)? {
        return Ok(());
    }
    context.with_volumes(move |volumes| volumes.grow(&seen, bytes)).await?;
    if bytes > quantity::bytes(&volume.spec.capacity.storage)? {
        context.api.patch_volume(volume, json!({"spec": {"capacity": {"storage": size}}})).await?;
    }
    context.api.set_capacity(claim, size).await?;
    context.send_event(claim, Event::normal("VolumeResizeSuccessful", format!("the volume has grown to {size}"))).await;
    Ok(())
}
