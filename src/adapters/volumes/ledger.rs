//! The records of one kind of volume, the lock for changing them, and which PersistentVolume each belongs to.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::binding::{Binding, ClaimName, VolumeState};
use super::disk::{Disk, HOME, RECORDS};
use super::folder::Folder;
use super::observed::ObservedVolume;
use super::record::{self, Order, Record, Stage};
use super::records::Records;
use super::reserve;
use super::trash_clock::Uptime;
use crate::host::Host;
use crate::problem::Problem;

pub struct Ledger<'a> {
    pub top: Folder,
    pub home: Folder,
    pub records: Records<'a>,
    /// When the task began.
    pub uptime: Uptime,
    is_private: bool,
}

impl<'a> Ledger<'a> {
    pub fn open(host: &Host, disk: &'a Disk, is_private: bool) -> Result<Self> {
        let (top, home, records) = disk.open_for_changes(host)?;
        Ok(Self { top, home, records, uptime: Uptime::now(host)?, is_private })
    }

    /// Runs `work` under a `flock`, which excludes both other threads and other processes. `provision` does nothing slow
    /// under it.
    pub fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.home.0.lock().context("locking the volumes' folder")?;
        let result = work();
        self.home.0.unlock()?;
        result
    }

    /// Fails on a record of the other kind.
    pub fn get(&self, volume: &str) -> Result<Option<Record>> {
        let record = self.records.get(volume)?;
        record.iter().try_for_each(|record| self.ensure_own_kind(record))?;
        Ok(record)
    }

    /// A server of folders would hand out the private volumes' files, and one of private volumes serves no folder.
    pub fn ensure_one_kind(&self) -> Result<()> {
        self.records.all()?.by_volume.values().try_for_each(|record| self.ensure_own_kind(record))
    }

    fn ensure_own_kind(&self, record: &Record) -> Result<()> {
        if self.is_private {
            ensure!(!record.awaits_conversion(), must_be_converted());
        } else {
            let problem = || Problem::new("this disk has private volumes", "Give provision the flag --private.");
            ensure!(record.private.is_none(), problem());
        }
        Ok(())
    }

    /// On a full disk, this takes its room from the reserve. The caller has the lock.
    pub fn save(&self, record: &Record) -> Result<()> {
        with_the_reserve(&self.home, || self.records.save(record))
    }

    /// Changes a record, if it is there and `change` says that it has.
    pub fn change(&self, volume: &str, change: impl FnOnce(&mut Record) -> bool) -> Result<()> {
        self.locked(|| {
            let Some(mut record) = self.get(volume)? else { return Ok(()) };
            if change(&mut record) { self.save(&record) } else { Ok(()) }
        })
    }

    /// The records of the claims that have had that name in that namespace, and of the one with that UID.
    pub fn records_of(&self, claim: &ClaimName) -> Result<Vec<Arc<Record>>> {
        let matches = |namespace: &str, name: &str, uid: &str| {
            namespace == claim.namespace && (name == claim.name || uid == claim.uid)
        };
        let is_wanted = |record: &&Arc<Record>| match &record.binding {
            Some(Binding { claim, .. }) => matches(&claim.namespace, &claim.name, &claim.uid),
            None => matches(&record.order.namespace, &record.order.claim, &record.order.claim_uid),
        };
        Ok(self.records.all()?.by_volume.values().filter(is_wanted).cloned().collect())
    }

    /// The record of a deleted or an orphaned volume, as it is for the claim of `order`. The caller has the lock, and saves it.
    pub fn revived(&self, volume: &str, order: &Order) -> Result<Record> {
        let is_there = |it: &Record| it.is_published() || (it.is_trashed() && !it.has_expired(&self.uptime));
        let mut record = self.get(volume)?.filter(is_there).context("its time in the trash has just run out")?;
        let claim =
            ClaimName { namespace: order.namespace.clone(), name: order.claim.clone(), uid: order.claim_uid.clone() };
        (record.stage, record.trash_clock) = (Stage::New { since: record::now() }, None);
        record.binding = Some(Binding { claim, ..Binding::default() });
        record.order.bytes = record.order.bytes.max(order.bytes);
        (record.order.sizes, record.order.keep_deleted_seconds) = (order.sizes, order.keep_deleted_seconds);
        Ok(record)
    }

    pub fn note_an_orphan(&self, volume: &str) -> Result<()> {
        self.change(volume, |record| {
            let claim = record.claim();
            let binding = record.binding.get_or_insert(Binding { claim, ..Binding::default() });
            binding.was_released |= binding.state == VolumeState::Released;
            binding.state = VolumeState::Missing;
            record.is_published()
        })
    }

    /// Writes down how long it has been in the trash, which a reboot would otherwise forget.
    pub fn count_the_time(&self, volume: &str) -> Result<()> {
        self.change(volume, |record| {
            record.trash_clock = Some(record.trash_clock.take().unwrap_or_default().advanced(&self.uptime));
            record.is_trashed()
        })
    }

    /// The record, if its time in the trash is up. From then on, nothing can undelete it.
    pub fn take_expired(&self, volume: &str) -> Result<Option<Record>> {
        self.locked(|| {
            let Some(mut record) = self.get(volume)?.filter(|it| it.has_expired(&self.uptime)) else { return Ok(None) };
            if std::mem::take(&mut record.order.keep_deleted_seconds) > 0 {
                self.save_if_there_is_room(&record)?;
            }
            Ok(Some(record))
        })
    }

    /// A full disk must not keep a volume from being deleted.
    fn save_if_there_is_room(&self, record: &Record) -> Result<()> {
        self.save(record).or_else(|error| if is_out_of_room(&error) { Ok(()) } else { Err(error) })
    }

    /// For a record that has waited in vain for its PersistentVolume, and whose files are kept. The caller has the lock.
    pub fn save_as_an_orphan(&self, mut record: Record) -> Result<()> {
        record.stage = Stage::Published { volume_uid: String::new() };
        self.save(&record)
    }

    /// Has it be in the trash, with no time left.
    pub fn condemn(&self, volume: &str) -> Result<()> {
        self.change(volume, |record| {
            record.put_in_the_trash(&self.uptime);
            record.order.keep_deleted_seconds = 0;
            true
        })
    }

    /// The record that has both the volume's name and its path. If a volume is bound again after its deletion has begun,
    /// `revive` takes its files back, and says whether it could. The caller has the lock.
    pub fn match_record(
        &self,
        seen: &ObservedVolume,
        revive: impl FnOnce(&Record) -> Result<bool>,
    ) -> Result<Option<Record>> {
        let record = self.get(&seen.volume)?;
        let Some(mut record) = record.filter(|record| record.has_had_the_name(&seen.folder)) else { return Ok(None) };
        let is_its_volume_now = match &record.stage {
            Stage::New { .. } => seen.is_bound || seen.binding.claim.uid == record.claim().uid,
            Stage::Published { volume_uid } => seen.is_bound && *volume_uid != seen.volume_uid,
            Stage::Trashed { .. } => seen.is_bound && revive(&record)?,
        };
        if is_its_volume_now {
            (record.stage, record.trash_clock) = (Stage::Published { volume_uid: seen.volume_uid.clone() }, None);
            record.binding = Some(seen.binding_for(&record));
            self.save(&record)?;
        } else if seen.is_that_of(&record) && record.binding != Some(seen.binding_for(&record)) {
            record.binding = Some(seen.binding_for(&record));
            self.save_if_there_is_room(&record)?;
        }
        Ok(Some(record))
    }
}

/// Repeats `work` for as long as the disk is full and the reserve has room to give.
pub fn with_the_reserve<T>(home: &Folder, work: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match work() {
            Err(error) if is_out_of_room(&error) && reserve::give_some(home)? => {}
            done => return done,
        }
    }
}

pub fn is_out_of_room(error: &anyhow::Error) -> bool {
    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

pub fn must_be_converted() -> Problem {
    Problem::new(
        "this disk has volumes that are folders, and they must first be made private",
        "Stop the pods that use them. Then upgrade the chart with `--set claims.convert=true`, apply \
         manifests/claims-convert, or run `nfsprep volumes DIR --convert`. Until then, the former release can serve them.",
    )
}

/// For a PersistentVolume that matches no record.
pub fn has_no_record(volume: &str) -> Problem {
    Problem::new(
        format!("provision has no record of {volume} with that path, and leaves it alone"),
        format!(
            "If provision made it, restore {HOME}/{RECORDS} from a backup: without that it is neither grown nor deleted. \
             Otherwise delete only the PersistentVolume once it is released, which removes no file."
        ),
    )
}
