//! A PersistentVolume as the API server has it.

use anyhow::{Result, ensure};

use super::binding::Binding;
use super::record::{Record, Stage};
use crate::problem::Problem;

/// Whoever may create one chooses all of this but the UID.
#[derive(Clone)]
pub struct ObservedVolume {
    pub volume: String,
    pub volume_uid: String,
    /// The last part of its path.
    pub folder: String,
    /// Its claim is the one that it names, which counts only if it `is_bound`.
    pub binding: Binding,
    pub is_bound: bool,
}

impl ObservedVolume {
    /// The one that `record` had, which has been released and has vanished.
    pub fn departed(record: &Record) -> Self {
        let volume_uid =
            if let Stage::Published { volume_uid } = &record.stage { volume_uid.clone() } else { String::new() };
        let binding = record.binding.clone().unwrap_or_default();
        Self { volume: record.order.volume(), volume_uid, folder: record.mounted_name(), binding, is_bound: false }
    }

    pub(super) fn is_that_of(&self, record: &Record) -> bool {
        matches!(&record.stage, Stage::Published { volume_uid } if *volume_uid == self.volume_uid)
    }

    pub(super) fn binding_for(&self, record: &Record) -> Binding {
        let claim = if self.is_bound { self.binding.claim.clone() } else { record.claim() };
        let earlier = record.binding.as_ref().filter(|earlier| earlier.claim == claim && !earlier.since.is_empty());
        Binding { claim, since: earlier.unwrap_or(&self.binding).since.clone(), ..self.binding.clone() }
    }

    pub(super) fn ensure_it_may_delete(&self, record: &Record) -> Result<()> {
        ensure!(
            record.is_trashed() || self.is_that_of(record),
            Problem::new(
                format!(
                    "the files of {} are kept, since this volume was made anew, and has never been bound",
                    record.label()
                ),
                format!(
                    "To use them, remove the volume's claimRef and bind a claim to it. Otherwise delete the volume, and run \
                     `nfsprep volumes DIR --purge {}`.",
                    self.volume
                )
            )
        );
        Ok(())
    }
}
