//! What `provision` asks of either kind of volume. Each change can be repeated, so one that was cut off is simply made
//! again.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::quotas::Enforcement;
use super::record::{Order, Record, Stage};
use crate::problem::Problem;

pub trait Volumes {
    fn make(&self, order: &Order) -> Result<(Record, Enforcement)>;

    /// Notes that the volume exists, and makes its size hold again, as after a restore of the disk.
    fn maintain(&self, seen: &ObservedVolume) -> Result<(Record, Enforcement)>;

    fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()>;

    /// What deleting a released volume would do. Fails if its files are to be kept.
    fn plan_deletion(&self, seen: &ObservedVolume) -> Result<Deletion>;

    fn delete(&self, seen: &ObservedVolume) -> Result<()>;

    /// Returns whether it has. It does nothing before the volume's time is up.
    fn remove_from_the_trash(&self, volume: &str) -> Result<bool>;

    /// Removes what has had no PersistentVolume for `age`. No file that a client has written is lost by that.
    fn abandon(&self, volume: &str, age: Duration) -> Result<()>;

    /// Drops the record of an orphan whose files somebody has removed.
    fn forget(&self, volume: &str) -> Result<()>;
}

/// A PersistentVolume as the API server has it. Whoever may create one chooses all of this but the UID.
#[derive(Clone)]
pub struct ObservedVolume {
    pub volume: String,
    pub volume_uid: String,
    /// The last part of its path.
    pub folder: String,
    pub claim_uid: String,
    pub is_bound: bool,
}

impl ObservedVolume {
    pub(super) fn ensure_it_may_delete(&self, record: &Record) -> Result<()> {
        ensure!(
            record.is_trashed() || record.stage == Stage::Published { volume_uid: self.volume_uid.clone() },
            Problem::new(
                format!(
                    "the files of {} are kept, since this volume was made anew, and has never been bound",
                    record.order.label()
                ),
                "To use them, remove the volume's claimRef and bind a claim to it. Otherwise delete the volume, and \
                 remove the files."
            )
        );
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    ToTheTrash(Duration),
    AtOnce,
    /// There are neither files nor a record.
    NothingIsLeft,
}

impl Deletion {
    pub(super) fn of(record: Option<&Record>) -> Self {
        match record.map(|record| record.order.keep_deleted_seconds) {
            None => Self::NothingIsLeft,
            Some(0) => Self::AtOnce,
            Some(seconds) => Self::ToTheTrash(Duration::from_secs(seconds)),
        }
    }
}
