//! Keeps each volume's size true, and deletes a volume that has been released.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use kube::ResourceExt;
use serde_json::json;

use super::context::Context;
use super::events::Event;
use super::objects::{SIZE_LIMIT, Volume, annotation};
use super::{order, quantity, republish};
use crate::adapters::kubernetes::is_conflict;
use crate::adapters::volumes::private::{Store, layout};
use crate::adapters::volumes::{Deletion, HOME, ObservedVolume, Record, Sizes, TRASH};
use crate::problem::Problem;

pub async fn reconcile(volume: Arc<Volume>, context: Arc<Context>) -> Result<()> {
    let Some(seen) = context.shared.observed_volume(&volume) else { return Ok(()) };
    // A missing disk is logged once elsewhere. Returning here avoids an Event for each of its volumes.
    context.shared.status.borrow().survey.as_ref().context("the disk is missing")?;
    if is_anothers(&volume, &context).await {
        return Ok(());
    }
    if volume.is_to_be_deleted() {
        return context.report(&*volume, "VolumeFailedDelete", delete(&volume, seen, &context).await).await;
    }
    let maintained = context.report(&*volume, "VolumeBroken", maintain(&volume, seen, &context).await).await;
    // A claim's owner may not read the Events of volumes.
    if let Some(error) = maintained.as_ref().err().filter(|error| !is_conflict(error)) {
        tell_its_claim(&volume, Event::warning("VolumeBroken", Problem::of(error).to_string()), &context).await;
    }
    maintained
}

/// Whether it has no record here, and comes from another provisioner of this name. If that one is gone, as the folder
/// suggests, its volume is told once it is released that nobody deletes it.
async fn is_anothers(volume: &Volume, context: &Context) -> bool {
    let is_in_the_folder = context.shared.config.folder_at(&volume.spec.nfs.path).is_some();
    if is_in_the_folder && (volume.was_made_by_nfsprep() || volume.is_to_be_deleted()) {
        return false;
    }
    let name = volume.name_any();
    context.with_volumes(move |volumes| volumes.ledger().get(&name)).await.is_ok_and(|record| record.is_none())
}

async fn maintain(volume: &Volume, seen: ObservedVolume, context: &Context) -> Result<()> {
    let (name, mounted_name) = (seen.volume.clone(), seen.folder.clone());
    let (record, enforcement) = context.with_volumes(move |volumes| volumes.maintain(&seen)).await?;
    if mounted_name != record.mounted_name() {
        return publish_as_private(volume, &record, context).await;
    }
    let size_event = Event::about_the_size(&enforcement, &volume.spec.capacity.storage);
    if annotation(&volume.metadata, SIZE_LIMIT) != Some(size_event.reason) {
        let reason = size_event.reason;
        tell_its_claim(volume, size_event, context).await;
        context.api.patch_volume(volume, json!({"metadata": {"annotations": {SIZE_LIMIT: reason}}})).await?;
    }
    let (nfs, config) = (&volume.spec.nfs, &context.shared.config);
    ensure!(
        republish::is_up_to_date(volume, &record, context),
        Problem::new(
            format!("pods mount this volume from {}:{}, where it no longer is", nfs.server, nfs.path),
            format!(
                "Run `nfsprep volumes {} --republish` where provision runs, and restart those pods.",
                config.quoted_folder()
            )
        )
    );
    let survey = context.shared.status.borrow().survey.clone();
    let entry =
        survey.iter().flat_map(|it| &it.volumes).find(|it| it.fault.is_some() && it.record.order.volume() == name);
    entry.and_then(|entry| entry.fault.clone()).map_or(Ok(()), |fault| Err(anyhow!(fault)))
}

async fn tell_its_claim(volume: &Volume, event: Event, context: &Context) {
    if let Some(claim) = context.claim(&volume.binding().claim) {
        context.send_event(&*claim, event).await;
    }
}

/// Moves a PersistentVolume from its former folder to the private volume that has been made of that.
async fn publish_as_private(volume: &Volume, record: &Record, context: &Context) -> Result<()> {
    // Either it is being moved already, or somebody has deleted it.
    if volume.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let former = &volume.spec.capacity.storage;
    let size = order::size_of(record, former);
    let mut events = vec![Event::normal(
        "VolumeConverted",
        "the volume is private now. Restart any pod that still has it mounted".into(),
    )];
    if record.order.bytes > quantity::bytes(former)?.max(layout::LEAST_BYTES) {
        events.push(Event::warning("VolumeEnlarged", format!("its files had outgrown {former}, so it now has {size}")));
    }
    if record.order.sizes != Sizes::Enforced {
        let message = "the disk had no room to reserve for it, so it is best-effort, and waits while the disk is full";
        events.push(Event::warning("RoomNotReserved", message.into()));
    }
    for event in events {
        tell_its_claim(volume, event, context).await;
    }
    republish::replace(record, context).await
}

async fn delete(volume: &Volume, seen: ObservedVolume, context: &Context) -> Result<()> {
    let planned = seen.clone();
    let deletion = context.with_volumes(move |volumes| volumes.plan_deletion(&planned)).await?;
    if deletion == Deletion::NothingIsLeft {
        // With no record on this disk, only the address can show that the volume is not another server's.
        ensure_same_server(volume, context)?;
    }
    // The watch's cache may be stale, and somebody may just have retained or rebound the volume.
    let should_delete = match context.api.volume(&seen.volume).await? {
        Some(present) => present.uid() == volume.uid() && present.is_to_be_deleted(),
        // A volume that was deleted before its claim disappears as soon as it is released.
        None => volume.metadata.deletion_timestamp.is_some(),
    };
    if !should_delete {
        return Ok(());
    }
    let name = seen.volume.clone();
    let folder = if context.shared.config.is_private { Store::file_name(&name) } else { seen.folder.clone() };
    context.with_volumes(move |volumes| volumes.delete(&seen)).await?;
    if volume.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    context.api.delete_volume(volume).await?;
    match deletion {
        Deletion::ToTheTrash(time) => {
            let time = humantime::format_duration(time);
            tracing::info!("deleted {name}; its files stay in {HOME}/{TRASH}/{folder} for {time}");
        }
        Deletion::AtOnce => tracing::info!("deleted {name}, with its files"),
        Deletion::FilesAreGone | Deletion::NothingIsLeft => {
            tracing::info!("deleted {name}, whose files were not there")
        }
    }
    Ok(())
}

fn ensure_same_server(volume: &Volume, context: &Context) -> Result<()> {
    let (its, ours) = (&volume.spec.nfs.server, &context.shared.config.server);
    ensure!(
        its == ours,
        Problem::new(
            format!("this volume is on {its:?}, and the server at {ours} has no record of it"),
            "If that is no other server's address, delete only the PersistentVolume, which removes no file."
        )
    );
    Ok(())
}
