//! The current state of the exported folders, as the disk worker finds them. They are grouped by mount, so that a hung
//! disk blocks only its own folders.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mount_tables::MountTables;
use super::tasks::{Inspect, Inspection, Probe, WriteProbe};
use super::volume::{Space, Volume};
use crate::serve::sys::disk_worker::{DiskWorker, Pending, Task};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Few enough that one task ends well within `PROBE_TIMEOUT`.
const FOLDERS_PER_TASK: usize = 250;
/// A probe checks about this many folders, round-robin, so that an idle server's work does not grow with its exports.
const FOLDERS_PER_PROBE: usize = 32;

/// A mount point and its mount ID.
type DiskKey = (PathBuf, i32);

pub struct Survey {
    worker: DiskWorker,
    root: PathBuf,
    /// By the caller's path.
    pub found: HashMap<PathBuf, Inspection>,
    disk_of: HashMap<PathBuf, DiskKey>,
    disks: BTreeMap<DiskKey, Disk>,
}

#[derive(Default)]
struct Disk {
    folders: Vec<PathBuf>,
    next_to_probe: usize,
    /// A task that has timed out. No other is sent for this disk until it returns.
    stuck: Option<StuckTask>,
    write_probe: Option<Pending<bool>>,
    is_read_only: bool,
}

enum StuckTask {
    Inspect(Pending<Vec<Inspection>>),
    Probe(Pending<<Probe as Task>::Answer>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskHealth {
    Works,
    /// The disk has not answered for this long.
    Silent(Duration),
    Frozen,
    ReadOnly,
}

impl StuckTask {
    fn has_returned(&self) -> bool {
        match self {
            Self::Inspect(task) => task.answer_within(Duration::ZERO).is_some(),
            Self::Probe(task) => task.answer_within(Duration::ZERO).is_some(),
        }
    }

    fn age(&self) -> Duration {
        match self {
            Self::Inspect(task) => task.submitted.elapsed(),
            Self::Probe(task) => task.submitted.elapsed(),
        }
    }
}

impl Survey {
    pub fn new(worker: &DiskWorker, root: &Path) -> Self {
        let (found, disk_of, disks) = Default::default();
        Self { worker: worker.clone(), root: root.to_owned(), found, disk_of, disks }
    }

    pub fn volume(&self, folder: &Path) -> Option<&Volume> {
        self.found.get(folder)?.volume()
    }

    pub fn len(&self) -> usize {
        self.disk_of.len()
    }

    pub fn has(&self, folder: &Path) -> bool {
        self.disk_of.contains_key(folder)
    }

    pub fn space(&self, folder: &Path) -> Option<Space> {
        self.found.get(folder)?.space
    }

    pub fn is_no_folder(&self, folder: &Path) -> bool {
        self.found.get(folder).is_some_and(|inspection| inspection.fingerprint.is_none())
    }

    /// The health of each folder whose disk does not simply work.
    pub fn ailing_folders(&self) -> HashMap<PathBuf, DiskHealth> {
        let mut ailing = HashMap::new();
        for disk in self.disks.values() {
            let health = match disk {
                Disk { stuck: Some(stuck), .. } => DiskHealth::Silent(stuck.age()),
                Disk { write_probe: Some(_), .. } => DiskHealth::Frozen,
                Disk { is_read_only: true, .. } => DiskHealth::ReadOnly,
                _ => continue,
            };
            ailing.extend(disk.folders.iter().map(|folder| (folder.clone(), health)));
        }
        ailing
    }

    pub fn has_silent_disk(&self) -> bool {
        self.disks.values().any(|disk| disk.stuck.is_some())
    }

    pub fn has_hung_disk(&self) -> bool {
        self.disks.values().any(|disk| disk.stuck.is_some() || disk.write_probe.is_some())
    }

    /// Inspects all of `folders`, or with `only_new` those that have no result yet. Drops the results for any other.
    pub fn inspect(&mut self, folders: Vec<PathBuf>, mounts: &MountTables, only_new: bool) {
        let mut earlier = std::mem::take(&mut self.disks);
        self.disk_of.clear();
        for folder in folders {
            let mount = mounts.containing(self.volume(&folder).map_or(&folder, |volume| &volume.folder));
            let key = mount.map(|mount| (mount.mount_point.clone(), mount.mnt_id)).unwrap_or_default();
            let carried_over = || Disk { folders: Vec::new(), ..earlier.remove(&key).unwrap_or_default() };
            self.disks.entry(key.clone()).or_insert_with(carried_over).folders.push(folder.clone());
            self.disk_of.insert(folder, key);
        }
        self.found.retain(|folder, _| self.disk_of.contains_key(folder));
        self.disks.values_mut().for_each(|disk| drop(disk.stuck.take_if(|stuck| stuck.has_returned())));
        for round in 0.. {
            let (mut sent, mut has_more) = (Vec::new(), false);
            for disk in self.disks.values_mut().filter(|disk| disk.stuck.is_none()) {
                if let Some(folders) = disk.folders.chunks(FOLDERS_PER_TASK).nth(round) {
                    has_more = true;
                    let due = folders.iter().filter(|folder| !only_new || !self.found.contains_key(*folder));
                    let task = Inspect { root: self.root.clone(), folders: due.cloned().collect() };
                    if !task.folders.is_empty() {
                        sent.push((self.worker.submit(&task), task.folders, disk));
                    }
                }
            }
            if !has_more {
                break;
            }
            for (pending, folders, disk) in sent {
                match pending.answer_within(PROBE_TIMEOUT) {
                    Some(Ok(inspections)) => self.found.extend(folders.into_iter().zip(inspections)),
                    Some(Err(error)) => tracing::warn!("cannot look at the exported folders: {error:#}"),
                    None => disk.stuck = Some(StuckTask::Inspect(pending)),
                }
            }
        }
    }

    /// Probes each disk, from the kernel's caches and without writing to it. Returns whether anything has changed since
    /// the last inspection. `is_written_to` says whether clients may write to a folder.
    pub fn probe(&mut self, is_written_to: impl Fn(&Path) -> bool) -> bool {
        let share = (FOLDERS_PER_PROBE / self.disks.len().max(1)).max(1);
        let (mut has_changed, mut sent) = (false, Vec::new());
        for disk in self.disks.values_mut() {
            has_changed |= disk.stuck.take_if(|stuck| stuck.has_returned()).is_some();
            if disk.stuck.is_some() {
                continue;
            }
            let (count, first) = (disk.folders.len(), disk.next_to_probe);
            let sample = (first..first + share.min(count)).map(|index| &disk.folders[index % count]);
            let seen = |folder: &PathBuf| (folder.clone(), self.found.get(folder).and_then(|found| found.fingerprint));
            let task = Probe(sample.map(seen).collect());
            let probe = self.worker.submit(&task);
            // With few folders, advance by one, since only the first of a sample gets the full check.
            disk.next_to_probe = (first + if count > share { share } else { 1 }) % count;
            match disk.folders.iter().find(|folder| is_written_to(folder)) {
                Some(folder) if disk.write_probe.is_none() => {
                    disk.write_probe = Some(self.worker.submit(&WriteProbe(folder.clone())));
                }
                Some(_) => {}
                None => (disk.write_probe, disk.is_read_only) = (None, false),
            }
            sent.push((probe, task, disk));
        }
        for (probe, Probe(sample), disk) in sent {
            match probe.answer_within(PROBE_TIMEOUT) {
                Some(Ok(Some(spaces))) => {
                    for ((folder, _), space) in sample.iter().zip(spaces) {
                        self.found.get_mut(folder).into_iter().for_each(|found| found.space = space);
                    }
                }
                Some(_) => has_changed = true,
                None => disk.stuck = Some(StuckTask::Probe(probe)),
            }
            if let Some(answer) = disk.write_probe.as_ref().and_then(|probe| probe.answer_within(PROBE_TIMEOUT)) {
                (disk.write_probe, disk.is_read_only) = (None, answer.is_ok_and(|takes_writes| !takes_writes));
            }
        }
        has_changed
    }

    /// A value that changes whenever the health of a disk does.
    pub fn summary(&self, longest_silence: Duration) -> Vec<[bool; 4]> {
        let of_one = |disk: &Disk| {
            let is_given_up = disk.stuck.as_ref().is_some_and(|stuck| stuck.age() >= longest_silence);
            [disk.stuck.is_some(), is_given_up, disk.write_probe.is_some(), disk.is_read_only]
        };
        self.disks.values().map(of_one).collect()
    }
}
