//! The disks that are no longer served, and that clients keep busy. Only a restart of the kernel's threads would free
//! them, at the cost of every other client, so their holders are named instead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::compare::Outcome;
use super::mount_tables::MountTables;
use super::observed::{HeldFiles, listed};
use crate::problem::Problem;

#[derive(Default)]
pub struct BusyDisks {
    /// An export that each device was served at, until the device is known to be free.
    former_exports: BTreeMap<String, PathBuf>,
    /// An earlier `serve` may have had other exports.
    has_looked: bool,
    pub warnings: Vec<Problem>,
}

fn devices(outcome: &Outcome) -> BTreeMap<&String, &PathBuf> {
    outcome.statuses.iter().filter_map(|(path, status)| Some((&status.served()?.volume.device, path))).collect()
}

impl BusyDisks {
    pub fn note_change(&mut self, earlier: &Outcome, now: &Outcome) {
        let served = devices(now);
        let gone = devices(earlier).into_iter().filter(|(device, _)| !served.contains_key(device));
        self.former_exports.extend(gone.map(|(device, path)| (device.clone(), path.clone())));
    }

    pub fn must_look(&self) -> bool {
        !self.has_looked || !self.former_exports.is_empty()
    }

    pub fn update(&mut self, held: &HeldFiles, outcome: &Outcome, mounts: &MountTables) {
        let (served, mut former_exports) = (devices(outcome), std::mem::take(&mut self.former_exports));
        let was_busy = BTreeSet::from_iter(self.warnings.drain(..).map(|warning| warning.cause));
        for (device, holders) in held.by_device.iter().filter(|(device, _)| !served.contains_key(device)) {
            let mount_point = || Some(mounts.of_the_caller().find(|it| it.majmin == *device)?.mount_point.clone());
            let path = former_exports
                .remove(device)
                .or_else(mount_point)
                .unwrap_or_else(|| format!("the device {device}").into());
            self.warnings.push(Problem::new(
                format!(
                    "the disk of {} is no longer served, and stays busy for the open files, locks or delegations of {}",
                    path.display(),
                    listed(holders)
                ),
                "Do not unplug it yet. To free it, run `nfsprep clients --evict ADDRESS` for each, which drops what \
                 that client holds on every export; or export it again until they have closed their files.",
            ));
            self.former_exports.insert(device.clone(), path);
        }
        for path in
            former_exports.iter().filter(|(device, _)| !served.contains_key(device)).map(|(_, path)| path.display())
        {
            match &held.doubt {
                Some(doubt) => tracing::warn!("clients may still keep the disk of {path} busy: {doubt}"),
                None if was_busy.iter().any(|cause| cause.starts_with(&format!("the disk of {path} is"))) => {
                    tracing::info!("no client holds files on the disk of {path} any more");
                }
                None => {}
            }
        }
        self.has_looked = true;
    }
}
