//! Cleans up folders and files that have no PersistentVolume: empties the trash, removes what a killed process left half created,
//! and reports the rest as orphans. No watch event covers these, so they come from the disk survey.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::context::Context;
use super::republish;
use crate::adapters::volumes::private::Store;
use crate::adapters::volumes::{Entry, ObservedVolume, Record, Stage, Survey, VolumeState, reserve};

/// Longer than an API request may take, so that no other `provision` is still about to create the volume.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Tidier {
    /// The warnings of the last round, which are not logged again.
    reported: BTreeSet<String>,
    /// The folders that had no volume in the last round. A survey may date from just before a volume's deletion, so a
    /// folder counts as an orphan only in the second round in a row.
    orphan_candidates: BTreeSet<String>,
}

impl Tidier {
    /// Call this once for each survey.
    pub async fn tidy(&mut self, survey: &Survey, context: &Context) {
        let mut warnings = BTreeSet::from_iter(survey.unreadable.iter().cloned());
        warnings.extend(republish::finish_unfinished(context).await.err().map(|error| format!("{error:#}")));
        if survey.lacks_its_reserve {
            context.with_volumes(|volumes| Ok(reserve::refill(&volumes.ledger().home)?)).await.ok();
        }
        let mut orphans = BTreeMap::new();
        for name in &survey.unrecorded {
            let is_in_use =
                name.rfind("pvc-").is_some_and(|start| context.has_volume(name[start..].trim_end_matches(".ext4")));
            let remark = if is_in_use {
                "has no record, and is left alone."
            } else {
                "has no volume, and is kept. It has no record either."
            };
            orphans.insert(name.clone(), (remark.to_owned(), !is_in_use));
        }
        for entry in survey.volumes.iter().filter(|entry| !context.has_volume(&entry.record.order.volume())) {
            let (name, volume) = (name_on_the_disk(&entry.record), entry.record.order.volume());
            match tidy_one(entry, self.orphan_candidates.contains(&name), survey, context).await {
                Ok(true) => {
                    let command = format!("nfsprep volumes {}", context.shared.config.quoted_folder());
                    let remark = format!(
                        "has no volume, and is kept. Run `{command} --republish`, or `{command} --purge {volume}`."
                    );
                    orphans.insert(name, (remark, true));
                }
                Ok(false) => {}
                Err(error) => drop(warnings.insert(format!("cannot tidy up after {name}: {error:#}"))),
            }
        }
        // One that has left since the survey was taken has its record in it.
        let is_due = |name: &String| {
            survey.volumes.iter().any(|it| it.record.order.volume() == *name && !it.record.is_trashed())
        };
        context.shared.departed().retain(|name, _| is_due(name));
        let earlier = std::mem::replace(&mut self.orphan_candidates, orphans.keys().cloned().collect());
        orphans.retain(|name, _| earlier.contains(name));
        let count = orphans.values().filter(|(_, is_an_orphan)| *is_an_orphan).count();
        context.shared.status.send_modify(|status| status.orphans = count);
        warnings.extend(orphans.iter().map(|(name, (remark, _))| format!("{name:?} {remark}")));
        warnings.difference(&self.reported).for_each(|warning| tracing::warn!("{warning}"));
        self.reported = warnings;
    }
}

/// For a record that has no PersistentVolume. Returns whether it is an orphan.
async fn tidy_one(entry: &Entry, was_an_orphan: bool, survey: &Survey, context: &Context) -> Result<bool> {
    let (record, name) = (&entry.record, entry.record.order.volume());
    // A private volume's file stays in place until `serve` has let it go.
    let is_left_in_place =
        entry.is_in_place() && (record.is_published() || (record.is_trashed() && record.private.is_none()));
    if let Some(seen) = as_it_departed(record, context).filter(|_| is_left_in_place) {
        context.shared.departed().remove(&name);
        context.with_volumes(move |volumes| volumes.delete(&seen)).await?;
        tracing::info!("deleted {name}, whose PersistentVolume went before its claim");
        return Ok(false);
    }
    match record.stage {
        Stage::Published { .. } if is_left_in_place => {
            if was_an_orphan && record.state() != VolumeState::Missing {
                context.with_volumes(move |volumes| volumes.ledger().note_an_orphan(&name)).await?;
            }
            return Ok(true);
        }
        Stage::Trashed { .. } if is_left_in_place && record.order.keep_deleted_seconds > 0 => return Ok(true),
        Stage::Published { .. } => context.with_volumes(move |volumes| volumes.forget(&name)).await?,
        Stage::Trashed { .. } if record.has_expired(&survey.uptime) => {
            if context.with_volumes(move |volumes| volumes.remove_from_the_trash(&name)).await? {
                tracing::info!("removed {} from the trash", name_on_the_disk(record));
            }
        }
        Stage::Trashed { .. } if record.trash_clock.as_ref().is_none_or(|it| it.is_due_to_be_saved(&survey.uptime)) => {
            context.with_volumes(move |volumes| volumes.ledger().count_the_time(&name)).await?;
        }
        Stage::New { .. } if record.has_been_new_for(ABANDONED_AFTER) && !claim_still_waits(record, context) => {
            if context.api.volume(&name).await?.is_none() {
                context.with_volumes(move |volumes| volumes.abandon(&name, ABANDONED_AFTER)).await?;
            }
        }
        Stage::New { .. } | Stage::Trashed { .. } => {}
    }
    Ok(false)
}

/// Its PersistentVolume, if that had the policy `Delete`, and has vanished with its claim.
fn as_it_departed(record: &Record, context: &Context) -> Option<ObservedVolume> {
    let watched = context.shared.departed().get(&record.order.volume()).cloned();
    let is_doomed = record.state() == VolumeState::Doomed && !context.has_claim(&record.claim());
    watched.or_else(|| is_doomed.then(|| ObservedVolume::departed(record)))
}

fn name_on_the_disk(record: &Record) -> String {
    if record.private.is_some() { Store::file_name(&record.order.volume()) } else { record.order.folder() }
}

fn claim_still_waits(record: &Record, context: &Context) -> bool {
    context.claim(&record.claim()).is_some_and(|claim| claim.waits_for_a_volume())
}
