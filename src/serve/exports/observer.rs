//! Looks at the mounts, the exported folders and their disks, and keeps what it has found for the next comparison.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::bare_folders::BareFolders;
use super::compare::Outcome;
use super::executor::Kernel;
use super::files::Wake;
use super::handles::IssuedHandles;
use super::inner_disks::InnerDisk;
use super::mount_tables::MountTables;
use super::mount_watch::{Concerns, MountWatch};
use super::mounting::HasFailed;
use super::observed::{Departures, Observed};
use super::source::Source;
use super::survey::Survey;
use super::tree::Slot;
use super::volume::Volume;
use super::wanted::Wanted;
use crate::adapters::nfsd::caches;
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker};
use crate::serve::sys::mount_namespace::ServerThread;

/// mountd examines every export to find one, so a hung disk blocks them all. After this long, its exports are
/// withdrawn.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Observer {
    pub survey: Survey,
    pub bare_folders: BareFolders,
    pub mounts: MountTables,
    pub issued_handles: IssuedHandles,
    pub departures: Departures,
    source: Source,
    mount_watch: MountWatch,
    concerns: Concerns,
    /// The inner disks that have been looked beneath since the last full inspection.
    looked_beneath: HashSet<PathBuf>,
    departed_disks: DiskQueue,
}

impl Observer {
    pub fn new(host: &Host, source: &Source, worker: &DiskWorker, wake: Wake) -> Result<Self> {
        let inodes = caches::inode_numbers(host)?.into_iter().map(|(_, inode)| inode).collect();
        Ok(Self {
            survey: Survey::new(worker, &source.root),
            bare_folders: BareFolders::new(worker),
            mounts: MountTables::default(),
            issued_handles: IssuedHandles::new(caches::exports(host)?, inodes),
            departures: Departures::default(),
            source: source.clone(),
            mount_watch: MountWatch::start(host, wake)?,
            concerns: Concerns::default(),
            looked_beneath: HashSet::new(),
            departed_disks: DiskQueue::new(worker),
        })
    }

    pub fn observed<'a>(&'a self, failed_mounts: &'a BTreeMap<Slot, Problem>) -> Observed<'a> {
        Observed {
            mounts: &self.mounts,
            folders: &self.survey.found,
            ailing_folders: self.survey.ailing_folders(),
            bare_folders: &self.bare_folders.found,
            issued_handles: &self.issued_handles,
            departures: &self.departures,
            failed_mounts,
        }
    }

    fn folders(&self, wanted: &Wanted, outcome: &Outcome) -> Vec<PathBuf> {
        wanted.keys().chain(outcome.crossed(wanted)).map(|path| self.source.folder_of(path)).collect()
    }

    /// Reads the mounts, and inspects every export.
    pub fn inspect(&mut self, host: &Host, wanted: &Wanted, outcome: &Outcome) -> Result<()> {
        self.mounts = self.mount_watch.read(host)?;
        self.survey.inspect(self.folders(wanted, outcome), &self.mounts, false);
        self.looked_beneath.clear();
        Ok(())
    }

    /// Looks at the inner disks that a comparison has come upon. Returns whether there were any, so that it must be
    /// made again.
    pub fn look_at_new_inner_disks(&mut self, wanted: &Wanted, outcome: &Outcome) -> bool {
        let has_new_folders = outcome.crossed(wanted).any(|path| !self.survey.has(&self.source.folder_of(path)));
        if has_new_folders {
            self.survey.inspect(self.folders(wanted, outcome), &self.mounts, true);
        }
        let mut new = self.within_reach(outcome);
        new.retain(|disk| self.looked_beneath.insert(disk.folder.clone()));
        self.bare_folders.look_beneath(new.into_iter()) || has_new_folders
    }

    /// The inner disks of the exports that answer, and that the host still has mounted.
    fn within_reach<'a>(&self, outcome: &'a Outcome) -> Vec<&'a InnerDisk> {
        let is_within_reach = |disk: &&InnerDisk| {
            !outcome.silent.contains(&disk.export) && outcome.served(&disk.export).is_some_and(|it| !it.is_kept)
        };
        outcome.inner_disks.values().filter(is_within_reach).collect()
    }

    /// Finds out which of the disks that were served have failed, and who holds files on those that were unmounted.
    pub fn look_at_departures(&mut self, earlier: &Outcome, kernel: &mut dyn Kernel) {
        let has_departed = |path: &Path, volume: &Volume| {
            !self.mounts.has(volume) || self.survey.is_no_folder(&self.source.folder_of(path))
        };
        let served = earlier.statuses.iter().filter_map(|(path, status)| Some((path, &status.served()?.volume)));
        let mut departed = Vec::from_iter(served.filter(|(path, volume)| has_departed(path, volume)));
        self.departures = Departures::default();
        if departed.is_empty() {
            return;
        }
        self.departures.held = kernel.held_files();
        // A re-export never counts as failed, and asking one could hang.
        departed.retain(|(_, volume)| !volume.is_nfs());
        let paths = departed.iter().map(|(path, _)| (*path).clone()).collect();
        let answers = self.departed_disks.perform(&HasFailed { server: ServerThread::current(), paths }, TIMEOUT);
        let failed = departed.iter().zip(answers.unwrap_or_default()).filter(|(_, has_failed)| *has_failed);
        self.departures.failed = failed.map(|((_, volume), _)| volume.device.clone()).collect();
    }

    /// The exports that have begun to wait, for a disk that was unmounted while no client held a file there.
    pub fn unmounted_and_unheld(&self, earlier: &Outcome, now: &Outcome) -> Vec<PathBuf> {
        let held = &self.departures.held;
        let is_unheld = |volume: &Volume| !self.mounts.has(volume) && held.on(volume).is_none() && held.doubt.is_none();
        let waiting = now.statuses.keys().filter(|path| now.served(path).is_none());
        waiting.filter(|path| earlier.served(path).is_some_and(|served| is_unheld(&served.volume))).cloned().collect()
    }

    /// From now on, watches only what this outcome depends on.
    pub fn focus_on(&mut self, wanted: &Wanted, outcome: &Outcome) {
        let folders = self.folders(wanted, outcome);
        self.concerns = Concerns::default();
        for volume in folders.iter().filter_map(|folder| self.survey.volume(folder)) {
            self.concerns.folders.insert(volume.folder.clone());
            match self.mounts.on_the_host(volume) {
                Some(found) => self.concerns.folders.insert(found.path),
                None => self.concerns.devices.insert(volume.device.clone()),
            };
        }
        let by_option = wanted.values().flatten().filter_map(|entry| entry.value("mountpoint").or(entry.value("mp")));
        self.concerns.folders.extend(folders.iter().cloned().chain(by_option.map(PathBuf::from)));
        if folders.len() != self.survey.len() {
            self.survey.inspect(folders, &self.mounts, true);
        }
        let inner_disks = HashSet::<&Path>::from_iter(outcome.inner_disks.values().map(|disk| disk.folder.as_path()));
        self.bare_folders.keep_only(|folder| inner_disks.contains(folder));
        self.looked_beneath.retain(|folder| inner_disks.contains(folder.as_path()));
    }

    pub fn mounts_have_changed(&mut self) -> bool {
        self.mount_watch.mounts_have_changed(&self.concerns)
    }

    /// Looks at what the kernel does not signal. Returns whether the exports must be inspected again.
    pub fn probe(&mut self, wanted: &Wanted, outcome: &Outcome) -> bool {
        let root = &self.source.root;
        let is_written_to = |folder: &Path| {
            let path = Path::new("/").join(folder.strip_prefix(root).unwrap_or(folder));
            // A re-export cannot be frozen here, and each probe would be a request to its server.
            outcome.served(&path).is_some_and(|it| it.volume.is_mounted_writable && !it.volume.is_nfs() && !it.is_kept)
                && outcome.entries(&path, wanted).iter().any(|export| export.has("rw"))
        };
        self.survey.probe(is_written_to)
            || self.mount_watch.fstab_has_changed()
            || (!self.survey.has_silent_disk()
                && self.bare_folders.look_beneath_the_next_few(&self.within_reach(outcome)))
    }
}
