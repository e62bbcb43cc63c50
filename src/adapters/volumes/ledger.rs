//! The records of one kind of volume, the lock for changing them, and which PersistentVolume each belongs to.

use std::io::{self, ErrorKind};

use anyhow::{Context, Result, ensure};

use super::changes::ObservedVolume;
use super::disk::Disk;
use super::folder::Folder;
use super::record::{Record, Stage};
use super::records::Records;
use super::reserve;
use crate::host::Host;
use crate::problem::Problem;

pub struct Ledger<'a> {
    pub top: Folder,
    pub home: Folder,
    pub records: Records<'a>,
    is_private: bool,
}

impl<'a> Ledger<'a> {
    pub fn open(host: &Host, disk: &'a Disk, is_private: bool) -> Result<Self> {
        let (top, home, records) = disk.open_for_changes(host)?;
        Ok(Self { top, home, records, is_private })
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
        loop {
            match self.records.save(record) {
                Err(error) if is_out_of_room(&error) && reserve::give_some(&self.home)? => {}
                saved => return saved,
            }
        }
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
            Stage::New { .. } => seen.is_bound || seen.claim_uid == record.order.claim_uid,
            Stage::Published { volume_uid } => seen.is_bound && *volume_uid != seen.volume_uid,
            Stage::Trashed { .. } => seen.is_bound && revive(&record)?,
        };
        if is_its_volume_now {
            record.stage = Stage::Published { volume_uid: seen.volume_uid.clone() };
            self.save(&record)?;
        }
        Ok(Some(record))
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

pub fn not_ours(folder: &str) -> Problem {
    Problem::new(
        format!("provision did not make {folder:?} for this volume, and leaves it alone"),
        "If something else has taken the place of the volume's folder, move that away. If the volume names another's \
         folder, delete only the volume.",
    )
}
