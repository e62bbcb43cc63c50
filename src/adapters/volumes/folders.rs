//! Makes, grows and deletes volumes. Each change can be repeated, so one that was cut off is simply made again.

use std::fs::Permissions;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;

use super::disk::{Disk, HOME, TRASH};
use super::folder::Folder;
use super::quotas::{Enforcement, Quotas};
use super::record::{self, Order, Record, Sizes, Stage};
use super::records::Records;
use super::survey::{space, unused_quota_bytes, usage};
use crate::crash;
use crate::host::Host;
use crate::host::project_quota::{Amount, Quota};
use crate::problem::Problem;

const NEW: &str = "new";
/// The range of project ids, above those that administrators and the kubelet assign. Ids are drawn at random, so that
/// two volumes' folders on one disk, which share no lock, do not pick the same one.
const PROJECTS: Range<u32> = 1 << 24..1 << 31;

/// A PersistentVolume as the API server has it. Whoever may create one chooses all of this but the UID.
#[derive(Clone)]
pub struct ObservedVolume {
    pub volume: String,
    pub volume_uid: String,
    pub folder: String,
    pub claim_uid: String,
    pub is_bound: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    ToTheTrash(Duration),
    AtOnce,
    /// There is neither a folder nor a record.
    NothingIsLeft,
}

/// The disk, open for one task.
pub struct Volumes<'a> {
    top: Folder,
    home: Folder,
    records: Records<'a>,
    quotas: Quotas,
}

impl<'a> Volumes<'a> {
    pub fn open(host: &Host, disk: &'a Disk) -> Result<Self> {
        let (top, home, records) = disk.open_for_changes(host)?;
        Ok(Self { quotas: Quotas::of(&top).context("reading the disk's quotas")?, top, home, records })
    }

    /// Runs `work` under a `flock`, which excludes both other threads and other processes. Nothing slow is done under
    /// it.
    fn locked<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.home.0.lock().context("locking the volumes' folder")?;
        let result = work();
        self.home.0.unlock()?;
        result
    }

    pub fn make(&self, order: &Order) -> Result<Enforcement> {
        order.ensure_valid_names_and_size()?;
        let name = order.folder();
        self.locked(|| {
            let record = match self.records.get(&order.volume())? {
                Some(record) if !matches!(record.stage, Stage::New { .. }) => return self.enforce(&record),
                Some(record) => Record::new(record.order, record.project),
                None if self.top.has(&name)? => bail!(not_ours(&name)),
                None => {
                    self.ensure_space_can_be_reserved(order, order.limit().bytes, &self.quotas.enforcement)?;
                    Record::new(order.clone(), self.unused_project()?)
                }
            };
            self.records.save(&record)?;
            if !self.top.has(&name)? {
                self.make_folder(&record).with_context(|| format!("making {name}"))?;
            }
            self.enforce(&record)
        })
    }

    fn make_folder(&self, Record { order, project, .. }: &Record) -> Result<()> {
        self.home.remove_tree(NEW)?;
        let new = self.home.ensure_child(NEW)?;
        crash::point();
        self.quotas.assign(&new, *project).context("giving it a project")?;
        self.quotas.set_limit(*project, order.limit()).context("setting its quota")?;
        set_owner_and_mode(&new, order.uid, order.gid, order.mode)?;
        new.0.sync_all()?;
        crash::point();
        self.home.rename(NEW, &self.top, &order.folder())?;
        crash::point();
        Ok(())
    }

    /// A project id that no record has, and for which the kernel has no file and no limit.
    fn unused_project(&self) -> Result<u32> {
        let all = self.records.all()?;
        loop {
            let project = fastrand::u32(PROJECTS);
            let is_unused = self.quotas.read(project)?.is_none_or(|quota| quota == Quota::default());
            if is_unused && all.by_volume.values().all(|record| record.project != project) {
                return Ok(project);
            }
        }
    }

    fn ensure_space_can_be_reserved(&self, order: &Order, more_bytes: u64, enforcement: &Enforcement) -> Result<()> {
        if order.sizes != Sizes::Enforced {
            return Ok(());
        }
        if let Some(shortfall) = enforcement.shortfall() {
            return Err(shortfall).context("its class has `sizes: enforced`");
        }
        let (all, (_, available)) = (self.records.all()?, space(&self.top)?);
        // If the limits fit even when counted in full, no project's usage needs to be read.
        for reads_usage in [false, true] {
            let mut needed = more_bytes;
            for record in all.by_volume.values() {
                let used = if reads_usage { usage(&self.quotas, record)? } else { None };
                needed = needed.saturating_add(unused_quota_bytes(record, used));
            }
            if needed <= available {
                return Ok(());
            }
        }
        bail!(Problem::new(
            format!("the disk has no room left to promise {} more", HumanBytes(more_bytes)),
            "Enlarge the disk, or delete other claims and empty the trash. `nfsprep doctor --claims DIR` has the figures."
        ))
    }

    /// Notes that the volume exists, and sets its limit again, as after a restore of the disk.
    pub fn maintain(&self, seen: &ObservedVolume) -> Result<Enforcement> {
        self.locked(|| self.enforce(&self.match_record(seen)?.with_context(|| not_ours(&seen.folder))?))
    }

    pub fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()> {
        self.locked(|| {
            let mut record = self.match_record(seen)?.with_context(|| not_ours(&seen.folder))?;
            let (enforcement, before) = (self.enforce(&record)?, record.order.limit().bytes);
            if bytes > record.order.bytes {
                record.order.bytes = bytes;
                self.ensure_space_can_be_reserved(&record.order, record.order.limit().bytes - before, &enforcement)?;
                self.records.save(&record)?;
            }
            self.enforce(&record).map(drop)
        })
    }

    fn enforce(&self, record: &Record) -> Result<Enforcement> {
        let name = record.order.folder();
        let folder = self.folder_of(record)?.filter(|_| !record.is_trashed()).with_context(|| {
            let cure = format!("Look in {HOME}/{TRASH}, or restore it from a backup. Otherwise delete the claim.");
            Problem::new(format!("its folder {name} is gone"), cure)
        })?;
        self.quotas.set_limit(record.project, record.order.limit()).context("setting its quota")?;
        Ok(self.quotas.enforcement_in(&folder, record)?)
    }

    fn folder_of(&self, record: &Record) -> Result<Option<Folder>> {
        let name = record.order.folder();
        let folder = self.top.child(&name).with_context(|| not_ours(&name))?;
        if let Some(folder) = &folder {
            ensure!(!self.quotas.is_foreign(folder, record)?, not_ours(&name));
        }
        Ok(folder)
    }

    /// The record that has both the volume's name and its folder. The caller has the lock.
    fn match_record(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        let record = self.records.get(&seen.volume)?;
        let Some(mut record) = record.filter(|record| record.order.folder() == seen.folder) else { return Ok(None) };
        let is_its_volume_now = match &record.stage {
            Stage::New { .. } => seen.is_bound || seen.claim_uid == record.order.claim_uid,
            Stage::Published { volume_uid } => seen.is_bound && *volume_uid != seen.volume_uid,
            // Its deletion was cut off, or undone by hand.
            Stage::Trashed { .. } => seen.is_bound && self.top.has(&seen.folder)?,
        };
        if is_its_volume_now {
            if record.is_trashed() {
                self.take_from_the_trash(&record)?;
            }
            record.stage = Stage::Published { volume_uid: seen.volume_uid.clone() };
            self.records.save(&record)?;
        }
        Ok(Some(record))
    }

    /// What deleting a released volume would do. Fails if the folder is to be kept.
    pub fn plan_deletion(&self, seen: &ObservedVolume) -> Result<Deletion> {
        Ok(match self.locked(|| self.deletable(seen))? {
            None => Deletion::NothingIsLeft,
            Some(record) if record.order.keep_deleted_seconds == 0 => Deletion::AtOnce,
            Some(record) => Deletion::ToTheTrash(Duration::from_secs(record.order.keep_deleted_seconds)),
        })
    }

    fn deletable(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        let Some(record) = self.match_record(seen)? else {
            ensure!(!self.top.has(&seen.folder)?, not_ours(&seen.folder));
            return Ok(None);
        };
        ensure!(
            record.is_trashed() || record.stage == Stage::Published { volume_uid: seen.volume_uid.clone() },
            Problem::new(
                format!("{} is kept, since this volume was made anew, and has never been bound", seen.folder),
                "To use its files, remove the volume's claimRef and bind a claim to it. Otherwise delete the volume, \
                 and remove the folder."
            )
        );
        self.folder_of(&record)?;
        Ok(Some(record))
    }

    pub fn delete(&self, seen: &ObservedVolume) -> Result<()> {
        let record = self.locked(|| {
            let Some(mut record) = self.deletable(seen)? else { return Ok(None) };
            // With no retention time, nothing is written, so that a full disk can be freed.
            if record.order.keep_deleted_seconds > 0 && (!record.is_trashed() || self.top.has(&seen.folder)?) {
                record.stage = Stage::Trashed { since: record::now() };
                self.records.save(&record)?;
            }
            Ok(Some(record))
        })?;
        match record {
            Some(record) if record.is_trashed() => self.move_to_the_trash(&record),
            Some(record) => {
                self.top.remove_tree(&seen.folder).with_context(|| format!("removing {}", seen.folder))?;
                self.locked(|| self.drop_record(&record))
            }
            None => Ok(()),
        }
    }

    /// Only the contents are moved, and not the volume's folder: a file handle survives a rename, so old mounts would
    /// go on working.
    fn move_to_the_trash(&self, record: &Record) -> Result<()> {
        let (name, Some(folder)) = (record.order.folder(), self.folder_of(record)?) else { return Ok(()) };
        let work = || {
            let (in_the_trash, found) = (self.home.ensure_child(TRASH)?.ensure_child(&name)?, folder.0.metadata()?);
            set_owner_and_mode(&in_the_trash, found.uid(), found.gid(), found.mode())?;
            crash::point();
            anyhow::Ok(self.top.move_tree(&name, &in_the_trash)?)
        };
        work().with_context(|| format!("moving {name} to the trash"))
    }

    fn take_from_the_trash(&self, record: &Record) -> Result<()> {
        let (Some(trash), Some(folder)) = (self.home.child(TRASH)?, self.folder_of(record)?) else { return Ok(()) };
        trash.move_tree(&record.order.folder(), &folder).context("taking its files back from the trash")
    }

    pub fn remove_from_the_trash(&self, volume: &str) -> Result<()> {
        let Some(record) = self.records.get(volume)?.filter(Record::has_expired) else { return Ok(()) };
        self.home.child(TRASH)?.map(|trash| trash.remove_tree(&record.order.folder())).transpose()?;
        self.locked(|| self.drop_record(&record))
    }

    /// Removes a folder that has had no PersistentVolume for `age`. One that has files is kept, as an orphan.
    pub fn abandon(&self, volume: &str, age: Duration) -> Result<()> {
        self.locked(|| {
            let is_abandoned = |record: &Record| !record.is_trashed() && record.is_older_than(age);
            let Some(mut record) = self.records.get(volume)?.filter(is_abandoned) else { return Ok(()) };
            self.home.remove_tree(NEW)?;
            if self.folder_of(&record)?.is_none() || self.top.remove(&record.order.folder())? {
                return self.drop_record(&record);
            }
            record.stage = Stage::Published { volume_uid: String::new() };
            self.records.save(&record)
        })
    }

    /// Drops the record of an orphan whose folder somebody has removed.
    pub fn forget(&self, volume: &str) -> Result<()> {
        self.locked(|| match self.records.get(volume)? {
            Some(record) if !record.is_trashed() && !self.top.has(record.order.folder())? => self.drop_record(&record),
            _ => Ok(()),
        })
    }

    fn drop_record(&self, record: &Record) -> Result<()> {
        crash::point();
        self.quotas.set_limit(record.project, Amount::default()).context("removing its quota")?;
        self.records.remove(record)
    }
}

/// In this order, since a change of owner may clear the set-group-ID bit.
fn set_owner_and_mode(folder: &Folder, uid: u32, gid: u32, mode: u32) -> Result<()> {
    fchown(&folder.0, Some(uid), Some(gid)).context("setting its owner")?;
    folder.0.set_permissions(Permissions::from_mode(mode & 0o7777)).context("setting its mode")
}

fn not_ours(folder: &str) -> Problem {
    Problem::new(
        format!("provision did not make {folder:?} for this volume, and leaves it alone"),
        "If something else has taken the place of the volume's folder, move that away. If the volume names another's \
         folder, delete only the volume.",
    )
}
