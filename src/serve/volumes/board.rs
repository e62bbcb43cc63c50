//! All that is known of the volumes. It changes only by what the disk worker has found or done, and touches nothing itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::adapters::nfsd::open_files::Holders;
use crate::adapters::volumes::private::Store;
use crate::adapters::volumes::private::listing::{Listed, Listing, Stamp, Stamps};
use crate::adapters::volumes::{Record, Report, Sizes, Stage, Usage};

/// The clients of a failed volume get this long to meet its errors and close their files.
const TIME_TO_LET_GO: Duration = Duration::from_secs(60);
/// So a volume that fails again and again does not keep pausing the others.
const BETWEEN_RESTARTS: Duration = Duration::from_secs(3600);
/// An attach that takes longer is in a full check, or waits for the disk.
const SLOW_ATTACH: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Board {
    /// By the name of the PersistentVolume.
    pub volumes: BTreeMap<String, Volume>,
    /// Why each record that cannot be read is so. A volume whose record was read before goes on by that.
    pub unreadable: BTreeMap<String, String>,
    pub stamps: Stamps,
    pub has_records: bool,
    pub disk_fault: Option<String>,
    pub is_full: bool,
    pub refuses_waiting_clients: bool,
    pub last_restart: Option<Instant>,
}

pub struct Volume {
    pub record: Record,
    pub stamp: Stamp,
    /// Its record has been removed.
    pub is_forgotten: bool,
    /// The inode of its file, unless that is missing or in the trash.
    pub file: Option<u64>,
    pub mount: Option<Mount>,
    /// Why its last step has failed.
    pub setback: Option<Setback>,
    /// The step that is under way, and since when.
    pub work: Option<(Step, Instant)>,
    /// A client waits for it.
    pub is_asked_for: bool,
    /// How many copies of it are being made, and how many of those have its clients wait.
    pub copies: usize,
    pub copies_that_hold_it_still: usize,
    pub reported: Option<(Report, Instant)>,
    pub report_failed_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Makes its file, as a copy of another volume's.
    Clone,
    Attach,
    Grow,
    /// Writes out what a sparse volume has in memory, once its clients wait.
    Pause,
    /// Unmounts it, and parts it from its device.
    Release,
    /// The same for a deleted one, whose file then goes to the trash.
    Retire,
    Report,
}

pub struct Mount {
    /// As `MAJOR:MINOR`.
    pub device: String,
    /// The inode of the file that it was mounted from.
    pub file: u64,
    /// The claim's size for which it is large enough.
    pub bytes: u64,
    pub usage: Option<Usage>,
    pub is_paused: bool,
    pub failure: Option<Failure>,
}

/// The file system has met an error, and takes no more writes. It must be unmounted to be checked.
pub struct Failure {
    /// Since when it could be checked, if it were not held.
    pub since: Instant,
    /// The clients that hold files there. `None` until that is known.
    pub holders: Option<BTreeSet<String>>,
}

pub struct Setback {
    pub step: Step,
    pub reason: String,
    pub time: Instant,
    /// The modification time of a damaged file, which is not checked again until that changes.
    pub damaged_at: Option<SystemTime>,
}

/// What a client gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Served,
    Waits,
    Refused,
}

impl Volume {
    pub fn new(record: Record) -> Self {
        Self {
            record,
            stamp: Stamp::default(),
            is_forgotten: false,
            file: None,
            mount: None,
            setback: None,
            work: None,
            is_asked_for: false,
            copies: 0,
            copies_that_hold_it_still: 0,
            reported: None,
            report_failed_at: None,
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.is_forgotten || self.record.is_trashed()
    }

    /// `provision` is still making its file.
    pub fn is_being_made(&self) -> bool {
        self.file.is_none() && self.mount.is_none() && matches!(self.record.stage, Stage::New { .. })
    }

    pub fn is_held_still(&self) -> bool {
        self.copies_that_hold_it_still > 0
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.mount.as_ref()?.failure.as_ref()
    }

    pub fn lacks_room(&self, is_full: bool) -> bool {
        is_full && self.record.order.sizes != Sizes::Enforced
    }

    /// A client that holds a file may have writes that are not committed yet. If the file system were replaced under it,
    /// their commit would succeed, and they would be lost in silence. So it is served on, and tells the client of its errors.
    pub fn has_failed_and_is_free(&self) -> bool {
        self.failure().is_some_and(|failure| failure.holders.as_ref().is_some_and(BTreeSet::is_empty))
    }

    pub fn access(&self, is_full: bool) -> Access {
        let is_being_let_go = matches!(self.work, Some((Step::Release | Step::Retire, _)));
        match &self.mount {
            _ if self.is_deleted() => Access::Refused,
            None => Access::Waits,
            Some(_) if self.is_held_still() => Access::Waits,
            Some(_) if is_being_let_go || self.has_failed_and_is_free() => Access::Waits,
            Some(Mount { failure: None, .. }) if self.lacks_room(is_full) => Access::Waits,
            Some(_) => Access::Served,
        }
    }

    /// Why it waits, or what is wrong with it. To be in the queue for an attach is no fault: a client's request puts it first.
    pub fn fault(&self, is_full: bool, now: Instant) -> Option<String> {
        if self.is_deleted() || self.is_being_made() {
            return None;
        }
        let place = || Store::place_of(&self.record.order.volume());
        if let Some(Failure { holders, .. }) = self.failure() {
            let holders = Vec::from_iter(holders.iter().flatten().map(String::as_str)).join(", ");
            let until =
                if holders.is_empty() { String::new() } else { format!(" once {holders} has closed its files") };
            return Some(format!(
                "its file system has met an error, which `dmesg` shows. It is checked and served again{until}"
            ));
        }
        if self.lacks_room(is_full) {
            let cure = "Enlarge the disk, or delete claims and empty the trash";
            return Some(format!("the disk is full, and no room is reserved for this volume. {cure}"));
        }
        match (&self.mount, self.work) {
            (Some(mount), _) if self.file != Some(mount.file) => Some(format!(
                "its file {} was removed or replaced, and what clients write is lost at the next restart. Copy their files now",
                place()
            )),
            (None, _) if self.file.is_none() => {
                Some(format!("its file {} is gone. Restore it from a backup, or delete the claim", place()))
            }
            (None, Some((_, since))) if now - since > SLOW_ATTACH => Some("it is being checked".to_owned()),
            _ => self.setback.as_ref().map(|setback| setback.reason.clone()),
        }
    }

    pub fn report(&self, is_full: bool, now: Instant) -> Report {
        let (served_bytes, usage) = self.mount.as_ref().map_or((0, None), |mount| (mount.bytes, mount.usage));
        // A copy that fails is no fault of the server's, but its claim is to be told.
        let of_its_copy = self.setback.as_ref().filter(|it| it.step == Step::Clone).map(|it| it.reason.clone());
        Report { served_bytes, usage, fault: self.fault(is_full, now).or(of_its_copy) }
    }
}

impl Board {
    pub fn take_listing(&mut self, listing: Listing) {
        (self.stamps, self.has_records) = (listing.stamps, self.has_records || listing.has_records);
        // What is missing with the whole folder of records was not deleted.
        if !listing.has_records {
            return;
        }
        self.unreadable.clear();
        self.volumes.iter_mut().for_each(|(name, volume)| volume.is_forgotten = !listing.volumes.contains_key(name));
        for (name, Listed { stamp, record, file }) in listing.volumes {
            match record {
                Some(Ok(record)) => self.take_record(&name, record, stamp),
                Some(Err(error)) => _ = self.unreadable.insert(name.clone(), error),
                None => {}
            }
            self.volumes.get_mut(&name).into_iter().for_each(|volume| volume.file = file);
        }
    }

    fn take_record(&mut self, name: &str, record: Record, stamp: Stamp) {
        let volume = self.volumes.entry(name.to_owned()).or_insert_with(|| Volume::new(record.clone()));
        // It is mounted at its former name, so it is first let go. Its record is then read as a new one.
        if volume.record.mounted_name() != record.mounted_name() {
            volume.is_forgotten = true;
        } else {
            (volume.record, volume.stamp) = (record, stamp);
        }
    }

    /// Drops the volumes that have neither a record nor a mount any more, and returns their records.
    pub fn drop_forgotten(&mut self) -> Vec<Record> {
        let is_gone = |_: &String, it: &mut Volume| it.is_forgotten && it.mount.is_none() && it.work.is_none();
        let gone = Vec::from_iter(self.volumes.extract_if(.., is_gone).map(|(_, volume)| volume.record));
        if !gone.is_empty() {
            self.stamps = Stamps::default();
        }
        gone
    }

    /// The volume that `copy` is to be made from, if that can begin now.
    pub fn source_of(&mut self, copy: &Record) -> Result<&mut Volume> {
        let (wanted, is_full) = (copy.clone_of().context("it has no source")?, self.is_full);
        let is_the_one = |it: &&mut Volume| !it.is_deleted() && it.record.claim().uid == wanted.claim_uid;
        let source = self.volumes.get_mut(&wanted.volume).filter(is_the_one);
        let source = source.context("its source has been deleted. Delete this claim")?;
        ensure!(
            source.record.order.bytes <= copy.order.bytes,
            "its source has grown. Make this claim again, at that size"
        );
        ensure!(!is_full, "the disk is full. Enlarge it, or delete claims and empty the trash");
        let is_settled = source.work.is_none_or(|(step, _)| step == Step::Report);
        ensure!(is_settled && source.mount.is_some() && source.failure().is_none(), "its source is not being served");
        Ok(source)
    }

    /// Whether a file handle that matches no volume is surely of none.
    pub fn knows_every_volume(&self) -> bool {
        self.has_records && self.disk_fault.is_none() && self.unreadable.keys().all(|it| self.volumes.contains_key(it))
    }

    pub fn note_room(&mut self, has_room: bool, now: Instant) {
        if has_room && self.is_full {
            for mount in self.volumes.values_mut().flat_map(|volume| &mut volume.mount) {
                mount.is_paused = false;
                mount.failure.iter_mut().for_each(|failure| failure.since = now);
            }
        }
        self.is_full = !has_room;
    }

    pub fn note_holders(&mut self, holders: &Holders) {
        for volume in self.volumes.values_mut().filter(|volume| !volume.has_failed_and_is_free()) {
            if let Some(Mount { device, failure: Some(failure), .. }) = &mut volume.mount {
                failure.holders = Some(holders.get(device).cloned().unwrap_or_default());
            }
        }
    }

    /// Only a cold start takes open files from clients at no loss: they reclaim them, and send again what was not committed.
    pub fn take_reason_to_restart(&mut self, now: Instant) -> Option<String> {
        let is_stuck = |volume: &&Volume| {
            let has_waited =
                volume.failure().is_some_and(|it| it.holders.is_some() && now - it.since >= TIME_TO_LET_GO);
            has_waited && !volume.has_failed_and_is_free() && !volume.is_deleted() && !volume.lacks_room(self.is_full)
        };
        let may_restart =
            self.disk_fault.is_none() && self.last_restart.is_none_or(|last| now - last >= BETWEEN_RESTARTS);
        let label = self.volumes.values().find(is_stuck).filter(|_| may_restart)?.record.label();
        self.last_restart = Some(now);
        Some(label)
    }
}
