//! Volumes as folders, each with a project quota.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;

use super::changes::{Deletion, Volumes};
use super::disk::{Disk, HOME, TRASH};
use super::folder::Folder;
use super::ledger::{Ledger, has_no_record, with_the_reserve};
use super::observed::ObservedVolume;
use super::quotas::{Enforcement, Quotas};
use super::record::{self, CloneOf, Order, Record, Sizes, Stage};
use super::survey::{unused_quota_bytes, usage};
use super::{projects, reserve};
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
        match self.in_the_trash(order)?.map(|former| former.0.metadata()).transpose()? {
            Some(former) => new.set_owner_and_mode(former.uid(), former.gid(), former.mode())?,
            None => new.set_owner_and_mode(order.uid, order.gid, order.mode)?,
        }
        new.0.sync_all()?;
        crash::point();
        self.ledger.home.rename(NEW, &self.ledger.top, &order.folder())?;
        crash::point();
        Ok(())
    }

    fn in_the_trash(&self, order: &Order) -> Result<Option<Folder>> {
        Ok(self.ledger.home.child(TRASH)?.map(|trash| trash.child(order.folder())).transpose()?.flatten())
    }

    fn has_files(&self, order: &Order) -> Result<bool> {
        Ok(self.ledger.top.has(order.folder())? || self.in_the_trash(order)?.is_some())
    }

    /// Gives a new or an undeleted volume its folder, with whatever the trash has for it.
    fn put_in_place(&self, record: &Record) -> Result<()> {
        let name = record.order.folder();
        if !self.ledger.top.has(&name)? && (record.is_brand_new() || self.has_files(&record.order)?) {
            self.make_folder(record).with_context(|| format!("making {name}"))?;
        }
        self.take_from_the_trash(record)
    }

    fn record_a_new_one(&self, order: &Order) -> Result<Record> {
        let name = order.folder();
        ensure!(
            !self.ledger.top.has(&name)?,
            Problem::new(format!("{name} is there already, and provision has no record of it"), "Move it away.")
        );
        reserve::refill(&self.ledger.home)?;
        ensure!(
            self.ledger.top.space()?.1 >= reserve::FULL_BELOW,
            Problem::new("the disk is full", "Enlarge it, or delete other claims and empty the trash.")
        );
        self.ensure_space_can_be_reserved(order, order.limit().bytes, &self.quotas.enforcement)?;
        Ok(Record::new(order.clone(), self.unused_project()?))
    }

    /// Brings a folder that was copied or moved into the volume's place under its quota. That takes as long as it has
    /// files, so it is not done under the lock.
    fn restore_its_project(&self, record: &Record) -> Result<()> {
        let (volume, name) = (record.order.volume(), record.order.folder());
        match self.folder_of(record)? {
            Some(folder) if self.quotas.lacks_its_project(&folder, record)? => {}
            _ => return Ok(()),
        }
        self.ledger.change(&volume, |record| !std::mem::replace(&mut record.awaits_its_project, true))?;
        // The files may be more than the limit allows.
        self.drop_quota(record)?;
        let assigned = projects::assign(&self.ledger.top, &name, record.project);
        self.ledger.locked(|| self.ledger.get(&volume)?.map(|record| self.enforce(&record)).transpose())?;
        assigned.with_context(|| format!("giving {name} its quota again"))?;
        tracing::info!("{name} had no quota, and has it again");
        self.ledger.change(&volume, |record| std::mem::take(&mut record.awaits_its_project))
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
            ensure!(!self.ledger.top.has(&seen.folder)?, has_no_record(&seen.volume));
            return Ok(None);
        };
        seen.ensure_it_may_delete(&record)?;
        self.folder_of(&record)?;
        Ok(Some(record))
    }

    fn enforce(&self, record: &Record) -> Result<Enforcement> {
        let name = record.order.folder();
        self.folder_of(record)?.filter(|_| !record.is_trashed()).with_context(|| {
            let cure = format!("Put it back, from {HOME}/{TRASH} or a backup. Otherwise delete the claim.");
            Problem::new(format!("its folder {name} is gone"), cure)
        })?;
        self.quotas.set_limit(record.project, record.order.limit()).context("setting its quota")?;
        Ok(self.quotas.enforcement_for(record))
    }

    pub(super) fn folder_of(&self, record: &Record) -> Result<Option<Folder>> {
        let name = record.order.folder();
        let is_not_its_own = |what: &str| {
            Problem::new(
                format!("{name} is {what}, and provision leaves it alone"),
                "Move it away, and put the volume's own folder there.",
            )
        };
        let Some(folder) = self.ledger.top.child(&name).with_context(|| is_not_its_own("no folder"))? else {
            return Ok(None);
        };
        if let Some(project) = self.quotas.foreign_project(&folder, record)? {
            let all = self.ledger.records.all()?;
            let owner = all.by_volume.values().find(|other| other.project == project && !other.is_trashed());
            if let Some(owner) = owner {
                bail!(is_not_its_own(&format!("the folder of {}", owner.label())));
            }
        }
        Ok(Some(folder))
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
        with_the_reserve(&self.ledger.home, work).with_context(|| format!("moving {name} to the trash"))
    }

    fn take_from_the_trash(&self, record: &Record) -> Result<()> {
        let (Some(trash), Some(folder)) = (self.ledger.home.child(TRASH)?, self.folder_of(record)?) else {
            return Ok(());
        };
        trash.move_tree(&record.order.folder(), &folder).context("taking its files back from the trash")
    }

    /// Removes its files, wherever they are, and then its record.
    fn remove(&self, record: &Record) -> Result<()> {
        let (name, trash) = (record.order.folder(), self.ledger.home.child(TRASH)?);
        let top = self.folder_of(record)?.map(|_| &self.ledger.top);
        for parent in top.into_iter().chain(&trash) {
            parent.remove_tree(&name).with_context(|| format!("removing {name}"))?;
        }
        self.ledger.locked(|| self.drop_record(record))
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
    fn ledger(&self) -> &Ledger<'_> {
        &self.ledger
    }

    fn make(&self, order: &Order, clone_of: Option<CloneOf>) -> Result<(Record, Enforcement)> {
        order.ensure_valid_names_and_size()?;
        ensure!(clone_of.is_none(), "only a private volume can be copied");
        self.ledger.locked(|| {
            self.ledger.ensure_one_kind()?;
            let mut record = self.ledger.get(&order.volume())?.map_or_else(|| self.record_a_new_one(order), Ok)?;
            if let Stage::New { since } = &mut record.stage {
                *since = record::now();
                self.ledger.save(&record)?;
                self.put_in_place(&record)?;
            }
            self.enforce(&record).map(|enforcement| (record, enforcement))
        })
    }

    fn undelete(&self, volume: &str, order: &Order) -> Result<Order> {
        self.ledger.locked(|| {
            let record = self.ledger.revived(volume, order)?;
            ensure!(self.has_files(&record.order)?, "its folder {} is gone", record.order.folder());
            let promised = self.ledger.get(volume)?.map_or(0, |former| unused_quota_bytes(&former, None));
            let unused = unused_quota_bytes(&record, usage(&self.quotas, &record)?);
            self.ensure_space_can_be_reserved(
                &record.order,
                unused.saturating_sub(promised),
                &self.quotas.enforcement,
            )?;
            self.ledger.save(&record).map(|()| record.order)
        })
    }

    fn maintain(&self, seen: &ObservedVolume) -> Result<(Record, Enforcement)> {
        let (record, enforcement) = self.ledger.locked(|| {
            let record = self.match_record(seen)?.with_context(|| has_no_record(&seen.volume))?;
            self.enforce(&record).map(|enforcement| (record, enforcement))
        })?;
        self.restore_its_project(&record).map(|()| (record, enforcement))
    }

    fn grow(&self, seen: &ObservedVolume, bytes: u64) -> Result<()> {
        self.ledger.locked(|| {
            let mut record = self.match_record(seen)?.with_context(|| has_no_record(&seen.volume))?;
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
        let record = self.ledger.locked(|| self.deletable(seen))?;
        let has_files = record.as_ref().map_or(Ok(false), |record| self.has_files(&record.order))?;
        Ok(Deletion::of(record.as_ref(), has_files))
    }

    fn delete(&self, seen: &ObservedVolume) -> Result<()> {
        let record = self.ledger.locked(|| {
            let Some(mut record) = self.deletable(seen)? else { return Ok(None) };
            // With no retention time, nothing is written, so that a full disk can be freed.
            if record.order.keep_deleted_seconds > 0 && self.ledger.top.has(&seen.folder)? {
                record.put_in_the_trash(&self.ledger.uptime);
                self.ledger.save(&record)?;
            }
            Ok(Some(record))
        })?;
        match record {
            Some(record) if record.is_trashed() => self.move_to_the_trash(&record),
            Some(record) => self.remove(&record),
            None => Ok(()),
        }
    }

    fn remove_from_the_trash(&self, volume: &str) -> Result<bool> {
        self.ledger.take_expired(volume)?.map_or(Ok(false), |record| self.remove(&record).map(|()| true))
    }

    fn purge(&self, volume: &str) -> Result<()> {
        self.ledger.condemn(volume)?;
        self.remove_from_the_trash(volume).map(drop)
    }

    fn abandon(&self, volume: &str, age: Duration) -> Result<()> {
        self.ledger.locked(|| {
            let Some(record) = self.ledger.get(volume)?.filter(|it| it.has_been_new_for(age)) else { return Ok(()) };
            self.ledger.home.remove_tree(NEW)?;
            if !record.is_brand_new() {
                self.put_in_place(&record)?;
            } else if self.folder_of(&record)?.is_none() || self.ledger.top.remove(&record.order.folder())? {
                return self.drop_record(&record);
            }
            self.ledger.save_as_an_orphan(record)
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
