//! Carries out what `nfsprep volumes` has asked for.

use std::collections::HashSet;

use anyhow::{Context as _, Result, ensure};
use kube::runtime::reflector::ObjectRef;

use super::context::Context;
use super::republish;
use crate::adapters::volumes::requests::{self, Change, Request};
use crate::adapters::volumes::{Record, Survey};
use crate::problem::Problem;

pub async fn answer_all(context: &Context) -> Result<()> {
    for (id, request) in context.shared.on_a_thread(requests::take).await? {
        let answer = match request {
            Request::Republish { dry_run } => republish_all(dry_run, context).await,
            Request::PurgeOrphan { volume, dry_run } => purge_orphan(volume, dry_run, context).await,
        };
        let answer = answer.map_err(|error| Problem::of(&error).to_string());
        context.shared.on_a_thread(move |host, disk| requests::answer(host, disk, &id, &answer)).await?;
    }
    Ok(())
}

fn change(record: &Record, change: &str) -> Change {
    Change { claim: record.label(), volume: record.order.volume(), change: change.to_owned() }
}

async fn purge_orphan(volume: String, dry_run: bool, context: &Context) -> Result<Vec<Change>> {
    let name = volume.clone();
    let record = context.with_volumes(move |volumes| volumes.ledger().get(&name)).await?.context("it has no record")?;
    ensure!(
        record.is_published() && context.api.volume(&volume).await?.is_none(),
        Problem::new(
            format!("{volume} is neither in the trash nor an orphan"),
            "Delete its claim first, and its PersistentVolume too if that is retained."
        )
    );
    if !dry_run {
        context.with_volumes(move |volumes| volumes.purge(&volume)).await?;
        tracing::info!("removed the orphan {}, as was asked", record.order.volume());
    }
    Ok(vec![change(&record, "removed for good")])
}

async fn republish_all(dry_run: bool, context: &Context) -> Result<Vec<Change>> {
    let mut entries = context.shared.on_a_thread(Survey::take).await?.volumes;
    entries.retain(|entry| entry.record.is_published() && entry.is_in_place());
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.record.age_rank()));
    let (mut promised, mut changes) = (HashSet::new(), Vec::new());
    for record in entries.iter().map(|entry| &*entry.record) {
        let (volume, claim) = (context.api.volume(&record.order.volume()).await?, record.claim());
        let is_released = record.was_released();
        // Two volumes that name one claim would race for it.
        let is_the_newest = is_released || promised.insert(record.label());
        let namesake = context.claims.get(&ObjectRef::new(&claim.name).within(&claim.namespace));
        let has_another =
            namesake.is_some_and(|it| ![String::new(), record.order.volume()].contains(&it.spec.volume_name));
        match volume {
            Some(volume) if republish::is_up_to_date(&volume, record, context) => {}
            Some(volume) if volume.metadata.deletion_timestamp.is_some() || volume.is_to_be_deleted() => {}
            Some(_) => {
                changes.push(change(record, "moved to today's address and path. Restart its pods"));
                if !dry_run {
                    republish::replace(record, context).await?;
                }
            }
            None if !is_the_newest || (has_another && !is_released) => {
                changes.push(change(record, "left as an orphan, since its claim has a newer volume"));
            }
            None => {
                changes.push(change(record, "made again"));
                if !dry_run {
                    republish::create(record, context).await?;
                }
            }
        }
    }
    Ok(changes)
}
