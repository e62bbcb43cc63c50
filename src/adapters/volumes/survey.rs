//! What is on the disk, for the metrics, for tidying up and for doctor. It changes nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::disk::Disk;
use super::private::{Store, layout};
use super::quotas::{Enforcement, Quotas};
use super::record::{Record, Sizes};
use super::report;
use crate::host::Host;
use crate::host::project_quota::Amount;

pub struct Survey {
    /// Of the folders. `None` on a disk of private volumes.
    pub enforcement: Option<Enforcement>,
    pub size_bytes: u64,
    pub available_bytes: u64,
    pub volumes: Vec<Entry>,
    /// An error for each record that cannot be read.
    pub unreadable: Vec<String>,
    /// Folders and files that are named as a volume's, and have no record.
    pub unrecorded: Vec<String>,
}

pub struct Entry {
    pub record: Arc<Record>,
    /// Whether its folder or its file is where a volume in use has it, and so not in the trash.
    pub is_in_place: bool,
    /// `None` where the disk has no project quota accounting, or no `serve` has had the private volume yet.
    pub used: Option<Amount>,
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
        let mut names = BTreeSet::new();
        for folder in [Some(&top), store.as_ref().map(|store| &store.live)].into_iter().flatten() {
            for name in folder.names()? {
                names.insert(name?.to_string_lossy().into_owned());
            }
        }
        let mut volumes = Vec::new();
        for (volume, record) in all.by_volume {
            volumes.push(match store.as_ref().filter(|_| record.private.is_some()) {
                Some(store) => {
                    let report = reports.as_ref().and_then(|all| all.get(&volume));
                    let usage = report.and_then(|report| report.usage);
                    Entry {
                        is_in_place: names.remove(&Store::file_name(&volume)),
                        used: usage.map(|usage| usage.used),
                        max_files: usage.map(|usage| usage.used.files + usage.available.files),
                        allocated_bytes: Some(store.allocated_bytes(&volume)?),
                        fault: report.and_then(|report| report.fault.clone()).filter(|_| !record.is_trashed()),
                        record,
                    }
                }
                None => Entry {
                    is_in_place: names.remove(&record.order.folder()),
                    used: usage(&quotas, &record)?,
                    max_files: Some(record.order.limit().files).filter(|&files| files > 0),
                    allocated_bytes: None,
                    fault: None,
                    record,
                },
            });
        }
        let unrecorded = names.into_iter().filter(|name| name.contains("-pvc-") || Store::volume_of(name).is_some());
        let (size_bytes, available_bytes) = top.space()?;
        let has_only_private_volumes = store.is_some() && volumes.iter().all(|entry| entry.record.private.is_some());
        Ok(Self {
            enforcement: (!has_only_private_volumes).then_some(quotas.enforcement),
            size_bytes,
            available_bytes,
            volumes,
            unreadable: all.unreadable.into_values().collect(),
            unrecorded: unrecorded.collect(),
        })
    }

    /// The volumes that have since got a fault, or lost their place or some of their reserved room.
    pub fn worse_off_than_in(&self, earlier: &Self) -> Vec<String> {
        let before = HashMap::<_, _>::from_iter(earlier.volumes.iter().map(|it| (&it.record.order.claim_uid, it)));
        let is_worse_off = |now: &&Entry| match before.get(&now.record.order.claim_uid) {
            Some(before) if now.fault == before.fault => {
                (before.is_in_place && !now.is_in_place)
                    || (now.is_reserved() && now.allocated_bytes < before.allocated_bytes)
            }
            Some(_) => true,
            None => {
                now.fault.is_some() || (now.is_reserved() && now.record.private.is_some() && now.promised_bytes() > 0)
            }
        };
        self.volumes.iter().filter(is_worse_off).map(|entry| entry.record.order.volume()).collect()
    }

    /// What the volumes may still take of the disk's free space.
    pub fn promised_bytes(&self) -> u64 {
        self.volumes.iter().map(Entry::promised_bytes).fold(0, u64::saturating_add)
    }
}

impl Entry {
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
