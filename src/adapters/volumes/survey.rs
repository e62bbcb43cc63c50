//! What is on the disk, for the metrics, for tidying up and for doctor. It changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::disk::Disk;
use super::private::{Store, layout};
use super::quotas::{Enforcement, Quotas};
use super::record::{Record, Sizes};
use super::trash_clock::Uptime;
use super::{report, requests, reserve};
use crate::host::Host;
use crate::host::project_quota::Amount;

pub struct Survey {
    /// Of the folders. `None` on a disk of private volumes.
    pub enforcement: Option<Enforcement>,
    pub size_bytes: u64,
    pub available_bytes: u64,
    pub lacks_its_reserve: bool,
    pub has_requests: bool,
    pub uptime: Uptime,
    pub volumes: Vec<Entry>,
    /// An error for each record that cannot be read.
    pub unreadable: Vec<String>,
    /// Folders and files that are named as a volume's, and have no record.
    pub unrecorded: Vec<String>,
}

pub struct Entry {
    pub record: Arc<Record>,
    /// Of its folder or its file, if that is where a volume in use has it, and so not in the trash.
    inode: Option<u64>,
    /// `None` where the disk has no project quota accounting, or no `serve` has had the private volume yet.
    pub used: Option<Amount>,
    pub max_bytes: Option<u64>,
    pub max_files: Option<u64>,
    /// What the file of a private volume takes of the disk.
    pub allocated_bytes: Option<u64>,
    /// What `serve` has found wrong with a private volume.
    pub fault: Option<String>,
}

impl Survey {
    pub fn take(host: &Host, disk: &Disk) -> Result<Self> {
        let (top, home) = disk.open(host)?;
        let quotas = Quotas::of(&top)?;
        let all = match home.as_ref().map(|home| disk.records_in(home)).transpose()?.flatten() {
            Some(records) => records.all()?.clone(),
            None => Default::default(),
        };
        let store = home.as_ref().map(Store::open).transpose()?.flatten();
        let reports = store.as_ref().map(|store| report::all(&store.reports, &disk.reports)).transpose()?;
        let mut names = BTreeMap::new();
        for folder in [Some(&top), store.as_ref().map(|store| &store.live)].into_iter().flatten() {
            names.append(&mut folder.inodes()?);
        }
        let mut volumes = Vec::new();
        for (volume, record) in all.by_volume {
            volumes.push(match store.as_ref().filter(|_| record.private.is_some()) {
                Some(store) => {
                    let report = reports.as_ref().and_then(|all| all.get(&volume));
                    let usage = report.and_then(|report| report.usage);
                    Entry {
                        inode: names.remove(&Store::file_name(&volume)),
                        used: usage.map(|usage| usage.used),
                        max_bytes: usage.map(|usage| usage.used.bytes + usage.available.bytes),
                        max_files: usage.map(|usage| usage.used.files + usage.available.files),
                        allocated_bytes: Some(store.allocated_bytes(&volume)?),
                        fault: report.and_then(|report| report.fault.clone()).filter(|_| !record.is_trashed()),
                        record,
                    }
                }
                None => Entry {
                    inode: names.remove(&record.order.folder()),
                    used: usage(&quotas, &record)?,
                    max_bytes: Some(record.order.limit().bytes).filter(|&bytes| bytes > 0),
                    max_files: Some(record.order.limit().files).filter(|&files| files > 0),
                    allocated_bytes: None,
                    fault: None,
                    record,
                },
            });
        }
        let unrecorded = names.into_keys().filter(|name| name.contains("-pvc-") || Store::volume_of(name).is_some());
        let (size_bytes, available_bytes) = top.space()?;
        let has_only_private_volumes = store.is_some() && volumes.iter().all(|entry| entry.record.private.is_some());
        Ok(Self {
            enforcement: (!has_only_private_volumes).then_some(quotas.enforcement),
            size_bytes,
            available_bytes,
            has_requests: home.as_ref().is_some_and(requests::are_waiting),
            uptime: Uptime::now(host)?,
            lacks_its_reserve: !volumes.is_empty() && home.as_ref().map_or(Ok(0), reserve::missing_bytes)? > 0,
            volumes,
            unreadable: all.unreadable.into_values().collect(),
            unrecorded: unrecorded.collect(),
        })
    }

    pub fn is_full(&self) -> bool {
        self.available_bytes < reserve::FULL_BELOW
    }

    /// The folders that are in use, and are not under their own quota although the disk has quotas.
    pub fn without_their_quota(&self, host: &Host, disk: &Disk) -> Result<Vec<&Entry>> {
        let top = disk.open(host)?.0;
        let (quotas, mut found) = (Quotas::of(&top)?, Vec::new());
        for entry in self.volumes.iter().filter(|it| it.record.private.is_none() && it.record.is_published()) {
            if let Ok(Some(folder)) = top.child(entry.record.order.folder())
                && quotas.lacks_its_project(&folder, &entry.record)?
            {
                found.push(entry);
            }
        }
        Ok(found)
    }

    /// The volumes that have since got a fault, been replaced, or lost their place, their quota or some of their reserved room.
    pub fn worse_off_than_in(&self, earlier: &Self) -> Vec<String> {
        let before = HashMap::<_, _>::from_iter(earlier.volumes.iter().map(|it| (&it.record.order.claim_uid, it)));
        let is_worse_off = |now: &&Entry| match before.get(&now.record.order.claim_uid) {
            Some(before) if now.fault == before.fault => {
                before.inode != now.inode
                    || (before.used.is_some() && now.used.is_none())
                    || (now.is_reserved() && now.allocated_bytes < before.allocated_bytes)
            }
            Some(_) => true,
            None => {
                let is_amiss = now.record.is_published() && !now.is_in_place();
                is_amiss
                    || now.fault.is_some()
                    || (now.is_reserved() && now.record.private.is_some() && now.promised_bytes() > 0)
            }
        };
        self.volumes.iter().filter(is_worse_off).map(|entry| entry.record.order.volume()).collect()
    }

    /// The largest reservation that a new claim would get.
    pub fn unpromised_bytes(&self) -> u64 {
        let reserved = self.volumes.iter().filter(|entry| entry.is_reserved()).map(Entry::promised_bytes);
        reserved.fold(self.available_bytes.saturating_sub(reserve::KEPT_FREE), u64::saturating_sub)
    }

    /// What the volumes may still take of the disk's free space.
    pub fn promised_bytes(&self) -> u64 {
        self.volumes.iter().map(Entry::promised_bytes).fold(0, u64::saturating_add)
    }
}

impl Entry {
    pub fn is_in_place(&self) -> bool {
        self.inode.is_some()
    }

    pub fn promised_bytes(&self) -> u64 {
        match self.allocated_bytes {
            Some(_) if self.record.is_trashed() => 0,
            Some(allocated) => layout::file_bytes(self.record.order.bytes).saturating_sub(allocated),
            None => unused_quota_bytes(&self.record, self.used),
        }
    }

    pub fn is_reserved(&self) -> bool {
        self.record.order.sizes == Sizes::Enforced
    }
}

/// `None` also if the project has no file: the volume's folder then lacks the project id, so its usage is unknown.
pub(super) fn usage(quotas: &Quotas, record: &Record) -> Result<Option<Amount>> {
    Ok(quotas.read(record.project)?.map(|quota| quota.used).filter(|used| used.files > 0))
}

pub(super) fn unused_quota_bytes(record: &Record, used: Option<Amount>) -> u64 {
    let limit = if record.is_trashed() { 0 } else { record.order.limit().bytes };
    limit.saturating_sub(used.unwrap_or_default().bytes)
}
