//! Volumes as folders, each with a project quota.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;

use super::changes::{Deletion, ObservedVolume, Volumes};
use super::disk::{Disk, HOME, TRASH};
use super::folder::Folder;
use super::ledger::{Ledger, not_ours};
use super::quotas::{Enforcement, Quotas};
use super::record::{self, Order, Record, Sizes, Stage};
use super::survey::{unused_quota_bytes, usage};
use crate::crash;
use crate::host::Host;
use crate::host::project_quota::{Amount, Quota};
use crate::problem::Problem;

const NEW: &str = "new";
/// The range of project ids, above those that administrators and the kubelet assign. Ids are drawn at random, so that
/// two volumes' folders on one disk, which share no lock, do not pick the same one.
const PROJECTS: Range<u32> = 1 << 24..1 << 31;

/// The disk, open for one task.
pub struct Folders<'a> {
    pub(super) ledger: Ledger<'a>,
    quotas: Quotas,
}

impl<'a> Folders<'a> {
    pub fn open(host: &Host, disk: &'a Disk) -> Result<Self> {
        let ledger = Ledger::open(host, disk, false)?;
        Ok(Self { quotas: Quotas::of(&ledger.top).context("reading the disk's quotas")?, ledger })
    }

    fn make_folder(&self, Record { order, project, .. }: &Record) -> Result<()> {
        self.ledger.home.remove_tree(NEW)?;
        let new = self.ledger.home.ensure_child(NEW)?;
        crash::point();
        self.quotas.assign(&new, *project).context("giving it a project")?;
        self.quotas.set_limit(*project, order.limit()).context("setting its quota")?;
        new.set_owner_and_mode(order.uid, order.gid, order.mode)?;
        new.0.sync_all()?;
        crash::point();
        self.ledger.home.rename(NEW, &self.ledger.top, &order.folder())?;
        crash::point();
        Ok(())
    }

    /// A project id that no record has, and for which the kernel has no file and no limit.
    fn unused_project(&self) -> Result<u32> {
        let all = self.ledger.records.all()?;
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
        let (all, (_, available)) = (self.ledger.records.all()?, self.ledger.top.space()?);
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

    /// The caller has the lock.
    fn match_record(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        self.ledger.match_record(seen, |record| {
            // Its deletion was cut off, or undone by hand.
            let has_its_folder = self.ledger.top.has(&seen.folder)?;
            has_its_folder.then(|| self.take_from_the_trash(record)).transpose()?;
            Ok(has_its_folder)
        })
    }

    fn deletable(&self, seen: &ObservedVolume) -> Result<Option<Record>> {
        let Some(record) = self.match_record(seen)? else {
            ensure!(!self.ledger.top.has(&seen.folder)?, not_ours(&seen.folder));
            return Ok(None);
        };
        seen.ensure_it_may_delete(&record)?;
        self.folder_of(&record)?;
        Ok(Some(record))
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

    pub(super) fn folder_of(&self, record: &Record) -> Result<Option<Folder>> {
        let name = record.order.folder();
        let folder = self.ledger.top.child(&name).with_context(|| not_ours(&name))?;
        if let Some(folder) = &folder {
            ensure!(!self.quotas.is_foreign(folder, record)?, not_ours(&name));
        }
        Ok(folder)
    }

    /// Only the contents are moved, and not the volume's folder: a file handle survives a rename, so old mounts would
    /// go on working.
    pub(super) fn move_to_the_trash(&self, record: &Record) -> Result<()> {
        let (name, Some(folder)) = (record.order.folder(), self.folder_of(record)?) else { return Ok(()) };
        let work = || {
            let (in_the_trash, found) =
                (self.ledger.home.ensure_child(TRASH)?.ensure_child(&name)?, folder.0.metadata()?);
            in_the_trash.set_owner_and_mode(found.uid(), found.gid(), found.mode())?;
            crash::point();
            anyhow::Ok(self.ledger.top.move_tree(&name, &in_the_trash)?)
        };
        work().with_context(|| format!("moving {name} to the trash"))
    }

    fn take_from_the_trash(&self, record: &Record) -> Result<()> {
        let (Some(trash), Some(folder)) = (self.ledger.home.child(TRASH)?, self.folder_of(record)?) else {
            return Ok(());
        };
        trash.move_tree(&record.order.folder(), &folder).context("taking its files back from the trash")
    }

    fn drop_record(&self, record: &Record) -> Result<()> {
        crash::point();
        self.drop_quota(record)?;
        self.ledger.records.remove(record)
    }

    pub(super) fn drop_quota(&self, record: &Record) -> Result<()> {
        self.quotas.set_limit(record.project, Amount::default()).context("removing its quota")
    }
}

impl Volumes for Folders<'_> {
    fn make(&self, order: &Order) -> Result<(Record, Enforcement)> {
        order.ensure_valid_names_and_size()?;
        let name = order.folder();
        self.ledger.locked(|| {
            self.ledger.ensure_one_kind()?;
            let record = match self.ledger.get(&order.volume())? {
                Some(record) if !matches!(record.stage, Stage::New { .. }) => {
                    return self.enforce(&record).map(|enforcement| (record, enforcement));
                }
                Some(record) => Record::new(record.order, record.project),
                None if self.ledger.top.has(&name)? => bail!(not_ours(&name)),
                None => {
                    self.ensure_space_can_be_reserved(order, order.limit().bytes, &self.quotas.enforcement)?;
                    Record::new(order.clone(), self.unused_project()?)
                }
            };
            self.ledger.save(&record)?;
            if !self.ledger.top.has(&name)? {
                self.make_folder(&record).with_context(|| format!("making {name}"))?;
            }
            self.enforce(&record).map(|enforcement| (record, enforcement))
        })
    }

    fn maintain(&self, seen: &ObservedVolume) -> Result<(Record, Enforcement)> {
        self.ledger.locked(|| {
            let record = self.match_record(seen)?.with_context(|| not_ours(&seen.folder))?;
            self.enforce(&record).map(|enforcement| (record, enforcement))
        })
    }

    fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()> {
        self.ledger.locked(|| {
            let mut record = self.match_record(seen)?.with_context(|| not_ours(&seen.folder))?;
            let (enforcement, before) = (self.enforce(&record)?, record.order.limit().bytes);
            if bytes > record.order.bytes {
                record.order.bytes = bytes;
                self.ensure_space_can_be_reserved(&record.order, record.order.limit().bytes - before, &enforcement)?;
                self.ledger.save(&record)?;
            }
            self.enforce(&record).map(drop)
        })
    }

    fn plan_deletion(&self, seen: &ObservedVolume) -> Result<Deletion> {
        Ok(Deletion::of(self.ledger.locked(|| self.deletable(seen))?.as_ref()))
    }

    fn delete(&self, seen: &ObservedVolume) -> Result<()> {
        let record = self.ledger.locked(|| {
            let Some(mut record) = self.deletable(seen)? else { return Ok(None) };
            // With no retention time, nothing is written, so that a full disk can be freed.
            if record.order.keep_deleted_seconds > 0 && (!record.is_trashed() || self.ledger.top.has(&seen.folder)?) {
                record.stage = Stage::Trashed { since: record::now() };
                self.ledger.save(&record)?;
            }
            Ok(Some(record))
        })?;
        match record {
            Some(record) if record.is_trashed() => self.move_to_the_trash(&record),
            Some(record) => {
                self.ledger.top.remove_tree(&seen.folder).with_context(|| format!("removing {}", seen.folder))?;
                self.ledger.locked(|| self.drop_record(&record))
            }
            None => Ok(()),
        }
    }

    fn remove_from_the_trash(&self, volume: &str) -> Result<bool> {
        let Some(record) = self.ledger.get(volume)?.filter(Record::has_expired) else { return Ok(false) };
        self.ledger.home.child(TRASH)?.map(|trash| trash.remove_tree(&record.order.folder())).transpose()?;
        self.ledger.locked(|| self.drop_record(&record)).map(|()| true)
    }

    fn abandon(&self, volume: &str, age: Duration) -> Result<()> {
        self.ledger.locked(|| {
            let is_abandoned = |record: &Record| !record.is_trashed() && record.is_older_than(age);
            let Some(mut record) = self.ledger.get(volume)?.filter(is_abandoned) else { return Ok(()) };
            self.ledger.home.remove_tree(NEW)?;
            if self.folder_of(&record)?.is_none() || self.ledger.top.remove(&record.order.folder())? {
                return self.drop_record(&record);
            }
            record.stage = Stage::Published { volume_uid: String::new() };
            self.ledger.save(&record)
        })
    }

    fn forget(&self, volume: &str) -> Result<()> {
        self.ledger.locked(|| match self.ledger.get(volume)? {
            Some(record) if !record.is_trashed() && !self.ledger.top.has(record.order.folder())? => {
                self.drop_record(&record)
            }
            _ => Ok(()),
        })
    }
}
