//! Cleans up folders and files that have no PersistentVolume: empties the trash, removes what a killed process left half created,
//! and reports the rest as orphans. No watch event covers these, so they come from the disk survey.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use kube::runtime::reflector::ObjectRef;

use super::context::Context;
use super::republish;
use crate::adapters::volumes::private::Store;
use crate::adapters::volumes::{Entry, Record, Stage, Survey};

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
        let has_volume = |name: &str| context.volumes.get(&ObjectRef::new(name)).is_some();
        let mut orphans = survey.unrecorded.clone();
        orphans.retain(|folder| {
            !folder.rfind("pvc-").is_some_and(|start| has_volume(folder[start..].trim_end_matches(".ext4")))
        });
        let mut warnings = BTreeSet::from_iter(survey.unreadable.iter().cloned());
        if context.shared.config.is_private {
            warnings.extend(republish::finish_unfinished(context).await.err().map(|error| format!("{error:#}")));
        }
        for entry in survey.volumes.iter().filter(|entry| !has_volume(&entry.record.order.volume())) {
            let folder = name_on_the_disk(&entry.record);
            match tidy_one(entry, context).await {
                Ok(is_an_orphan) => orphans.extend(is_an_orphan.then_some(folder)),
                Err(error) => drop(warnings.insert(format!("cannot tidy up after {folder}: {error:#}"))),
            }
        }
        let earlier = std::mem::replace(&mut self.orphan_candidates, orphans.iter().cloned().collect());
        orphans.retain(|folder| earlier.contains(folder));
        context.shared.status.send_modify(|status| status.orphans = orphans.len());
        warnings.extend(
            orphans
                .iter()
                .map(|folder| format!("{folder:?} has no volume, and is kept. Restore its volume, or remove it.")),
        );
        warnings.difference(&self.reported).for_each(|warning| tracing::warn!("{warning}"));
        self.reported = warnings;
    }
}

/// Returns whether the folder is an orphan.
async fn tidy_one(Entry { record, is_in_place, .. }: &Entry, context: &Context) -> Result<bool> {
    let name = record.order.volume();
    match record.stage {
        Stage::Published { .. } if *is_in_place => return Ok(true),
        // A private volume's file stays in place until `serve` has let it go.
        Stage::Trashed { .. } if *is_in_place && record.private.is_none() => return Ok(true),
        Stage::Published { .. } => context.with_volumes(move |volumes| volumes.forget(&name)).await?,
        Stage::Trashed { .. } if record.has_expired() => {
            if context.with_volumes(move |volumes| volumes.remove_from_the_trash(&name)).await? {
                tracing::info!("removed {} from the trash", name_on_the_disk(record));
            }
        }
        Stage::New { .. } if record.is_older_than(ABANDONED_AFTER) && !claim_still_waits(record, context) => {
            if context.api.volume(&name).await?.is_none() {
                context.with_volumes(move |volumes| volumes.abandon(&name, ABANDONED_AFTER)).await?;
            }
        }
        Stage::New { .. } | Stage::Trashed { .. } => {}
    }
    Ok(false)
}

fn name_on_the_disk(record: &Record) -> String {
    if record.private.is_some() { Store::file_name(&record.order.volume()) } else { record.order.folder() }
}

fn claim_still_waits(Record { order, .. }: &Record, context: &Context) -> bool {
    let claim = context.claims.get(&ObjectRef::new(&order.claim).within(&order.namespace));
    claim.is_some_and(|claim| claim.metadata.uid.as_ref() == Some(&order.claim_uid) && claim.waits_for_a_volume())
}
