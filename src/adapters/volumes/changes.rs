//! What `provision` asks of either kind of volume. Each change can be repeated, so one that was cut off is simply made
//! again.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::ledger::Ledger;
use super::observed::ObservedVolume;
use super::quotas::Enforcement;
use super::record::{CloneOf, Order, Record};

pub trait Volumes {
    fn ledger(&self) -> &Ledger<'_>;

    /// If the volume has a record already, that counts, and not `order`.
    fn make(&self, order: &Order, clone_of: Option<CloneOf>) -> Result<(Record, Enforcement)>;

    /// Gives a deleted or an orphaned volume to the claim of `order`. Returns what `make` then takes.
    fn undelete(&self, volume: &str, order: &Order) -> Result<Order>;

    /// Notes that the volume exists, and makes its size hold again, as after a restore of the disk.
    fn maintain(&self, seen: &ObservedVolume) -> Result<(Record, Enforcement)>;

    fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()>;

    /// What deleting a released volume would do. Fails if its files are to be kept.
    fn plan_deletion(&self, seen: &ObservedVolume) -> Result<Deletion>;

    fn delete(&self, seen: &ObservedVolume) -> Result<()>;

    /// Returns whether it has. It does nothing before the volume's time is up.
    fn remove_from_the_trash(&self, volume: &str) -> Result<bool>;

    /// Removes a deleted or an orphaned volume for good. The caller knows that it is one.
    fn purge(&self, volume: &str) -> Result<()>;

    fn purge_from_the_trash(&self, volume: &str) -> Result<()> {
        ensure!(self.ledger().get(volume)?.is_some_and(|record| record.is_trashed()), "it has just left the trash");
        self.purge(volume)
    }

    /// Removes what has had no PersistentVolume for `age`. No file that a client has written is lost by that.
    fn abandon(&self, volume: &str, age: Duration) -> Result<()>;

    /// Drops the record of an orphan whose files somebody has removed.
    fn forget(&self, volume: &str) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    ToTheTrash(Duration),
    AtOnce,
    /// Somebody has moved or removed them.
    FilesAreGone,
    /// There are neither files nor a record.
    NothingIsLeft,
}

impl Deletion {
    pub(super) fn of(record: Option<&Record>, has_files: bool) -> Self {
        match record.map(|record| record.order.keep_deleted_seconds) {
            None => Self::NothingIsLeft,
            Some(_) if !has_files => Self::FilesAreGone,
            Some(0) => Self::AtOnce,
            Some(seconds) => Self::ToTheTrash(Duration::from_secs(seconds)),
        }
    }
}
