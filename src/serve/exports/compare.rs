//! Computes each export's state from what is wanted, what is remembered and what was observed. A start, a reload and a
//! change of mounts all use this comparison. It is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::access::{self, Access};
use super::bare_folders::BareFolder;
use super::faults;
use super::handles::Naming;
use super::inner_disks::{Evidence, InnerDisk, MountPoints, exports_below};
use super::judge::Case;
use super::memory::{Memory, RememberedDisk};
use super::observed::Observed;
use super::source::Source;
use super::status::{Served, Status};
use super::survey::DiskHealth;
use super::tasks::Verdict;
use super::tree::{Layer, Slot};
use super::volume::Volume;
use super::wanted::{Rules, Wanted};
use crate::adapters::exports::{Export, clients};
use crate::problem::Problem;

/// Why the comparison is made.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger<'a> {
    /// A change was detected.
    Change,
    /// A start, or SIGHUP.
    Request,
    Forget(&'a Path),
}

pub struct Comparison<'a> {
    pub trigger: Trigger<'a>,
    pub source: &'a Source,
    pub rules: Rules,
    pub wanted: &'a Wanted,
    /// Exports that must wait because of their exports file, by path.
    pub withheld: &'a BTreeMap<String, Problem>,
    pub memory: &'a Memory,
    /// The stored memory could not be read, so `memory` has only what this `serve` has seen.
    pub memory_is_unread: bool,
    pub observed: &'a Observed<'a>,
    pub earlier: &'a BTreeMap<PathBuf, Status>,
    /// How long a disk may be silent before its exports are withdrawn.
    pub longest_silence: Duration,
}

/// Each map is by the path that clients know.
#[derive(Default)]
pub struct Outcome {
    /// Of each wanted export, and of each inner disk that `crossmnt` makes an export.
    pub statuses: BTreeMap<PathBuf, Status>,
    pub inner_disks: BTreeMap<PathBuf, InnerDisk>,
    /// For each inner disk.
    pub access: BTreeMap<PathBuf, Access>,
    /// The inner disks that clients were meant to enter, and that cannot be exported.
    pub unexportable: BTreeMap<PathBuf, Problem>,
    /// The exports whose disk does not answer.
    pub silent: BTreeSet<PathBuf>,
    /// The disk to remember for each export that is served.
    pub disks: Vec<(PathBuf, RememberedDisk)>,
    /// Whether any export's folder could be served, whatever its clients.
    pub has_servable_folder: bool,
}

impl Outcome {
    pub fn served(&self, path: &Path) -> Option<&Served> {
        self.statuses.get(path).and_then(Status::served)
    }

    /// The clients of an export, with those that `crossmnt` passes on to it.
    pub fn entries<'a>(&'a self, path: &Path, wanted: &'a Wanted) -> &'a [Export] {
        let entries = self.access.get(path).map(|access| &access.admitted).or_else(|| wanted.get(path));
        entries.map_or(&[], Vec::as_slice)
    }

    /// The inner disks that are exports only through `crossmnt`, or would be if they could.
    pub fn crossed<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = &'a PathBuf> {
        let entered = self.access.iter().filter(|(_, access)| !access.admitted.is_empty());
        entered.map(|(path, _)| path).filter(|path| !wanted.contains_key(*path))
    }
}

impl Comparison<'_> {
    pub fn run(&self) -> Outcome {
        let mount_points = MountPoints::new(self.wanted, self.memory, self.observed.mounts);
        let any_disk_answers = self
            .earlier
            .iter()
            .any(|(path, status)| status.served().is_some() && !matches!(self.health(path), DiskHealth::Silent(_)));
        let mut outcome = Outcome::default();
        // In order of path, so an export is judged before what lies inside it.
        let mut to_judge: BTreeSet<PathBuf> = self.wanted.keys().cloned().collect();
        while let Some(path) = to_judge.pop_first() {
            if outcome.inner_disks.contains_key(&path) {
                outcome.access.insert(path.clone(), self.access_to_inner_disk(&path, &outcome));
            }
            let Some(status) = self.status_of(&path, any_disk_answers, &mut outcome) else { continue };
            if let Some(served) = status.served() {
                let inside = mount_points.inside(&path, &served.volume);
                to_judge.extend(inside.keys().cloned());
                outcome.inner_disks.extend(inside);
            }
            outcome.statuses.insert(path, status);
        }
        self.add_faults_beneath_inner_disks(&mut outcome);
        outcome
    }

    fn health(&self, path: &Path) -> DiskHealth {
        match self.observed.ailing_folders.is_empty() {
            true => DiskHealth::Works,
            false => self.observed.health(&self.source.folder_of(path)),
        }
    }

    fn access_to_inner_disk(&self, path: &Path, so_far: &Outcome) -> Access {
        let served_around = path.ancestors().skip(1).filter(|above| so_far.served(above).is_some());
        let around = Vec::from_iter(served_around.filter_map(|above| self.wanted.get(above)).flatten());
        let own = self.wanted.get(path).map_or(&[][..], Vec::as_slice);
        access::to_inner_disk(&path.to_string_lossy(), own, &around, &self.memory.addresses)
    }

    /// `None` for an inner disk that is no export.
    fn status_of(&self, path: &Path, any_disk_answers: bool, outcome: &mut Outcome) -> Option<Status> {
        let entries = outcome.entries(path, self.wanted);
        let crossed = outcome.inner_disks.get(path).filter(|_| !self.wanted.contains_key(path));
        if entries.is_empty() || crossed.is_some_and(|disk| self.is_gone_for_good(disk)) {
            return None;
        }
        let earlier = self.earlier.get(path).and_then(Status::served);
        let inspection = self.observed.folders.get(&self.source.folder_of(path));
        let (status, disk) = match (self.health(path), inspection) {
            (DiskHealth::Silent(time), _) => {
                (faults::unresponsive(path, earlier, time >= self.longest_silence && any_disk_answers), None)
            }
            (_, None) => (faults::unresponsive(path, None, false), None),
            (health, Some(inspection)) => match self.judge(path, entries, &inspection.verdict, health, outcome) {
                Ok((served, disk)) => (Status::Serving(served), Some(disk)),
                Err(reason) if crossed.is_some_and(|disk| self.was_never_served(path, disk)) => {
                    outcome.unexportable.insert(path.to_owned(), reason);
                    return None;
                }
                Err(reason) => (earlier.and_then(|it| self.kept(path, it)).unwrap_or(Status::Waiting(reason)), None),
            },
        };
        let obstacle = status.served().and_then(|_| self.obstacle(path, entries, outcome));
        let is_transient = crossed.is_some_and(|disk| disk.evidence == Evidence::Mounted { is_lasting: false });
        outcome.disks.extend(disk.filter(|_| !is_transient).map(|disk| (path.to_owned(), disk)));
        outcome.has_servable_folder |= status.served().is_some();
        outcome.silent.extend(matches!(self.health(path), DiskHealth::Silent(_)).then(|| path.to_owned()));
        Some(obstacle.map_or(status, Status::Waiting))
    }

    /// A destroyed dataset takes its mount point along, and then no folder is left for files to land in.
    fn is_gone_for_good(&self, disk: &InnerDisk) -> bool {
        disk.evidence == Evidence::Remembered
            && self.observed.bare_folders.get(&disk.folder) == Some(&BareFolder::Absent)
    }

    /// No client can be waiting for such a disk. It may be one that cannot be exported, as many FUSE file systems are.
    fn was_never_served(&self, path: &Path, disk: &InnerDisk) -> bool {
        (disk.evidence.is_mounted() || disk.evidence == Evidence::Remembered) && !self.memory.disks.contains_key(path)
    }

    fn judge(
        &self,
        path: &Path,
        entries: &[Export],
        verdict: &Verdict,
        health: DiskHealth,
        so_far: &Outcome,
    ) -> Result<(Served, RememberedDisk), Problem> {
        let volume = match verdict {
            Verdict::Exportable(volume) => volume,
            Verdict::Refused(problem) => return Err(problem.clone()),
        };
        ensure_no_symlink(path, volume, so_far)?;
        let Observed { mounts, issued_handles, .. } = self.observed;
        let (remembered, is_wanted) = (self.memory.disks.get(path), self.wanted.contains_key(path));
        let mut inner_disks = path.ancestors().filter_map(|above| so_far.inner_disks.get(above));
        let case = Case {
            entries,
            volume,
            remembered,
            mounts,
            rules: self.rules,
            takes_another_disk: self.trigger == Trigger::Request,
            is_being_forgotten: self.trigger == Trigger::Forget(path),
            missing_disk: inner_disks.find(|disk| !disk.evidence.is_mounted()).map(|disk| disk.folder.as_path()),
            has_exports_inside: exports_below(self.wanted, path).next().is_some(),
            may_be_remembered: self.memory_is_unread && is_wanted && !issued_handles.are_of(volume),
        };
        case.judge()?;

        let same_disk = remembered.filter(|disk| !disk.differs_from(volume));
        let naming = issued_handles.naming(path, volume).or_else(|| same_disk.map(|disk| disk.naming.clone()));
        let naming = naming.filter(|naming| naming.is_possible(volume)).unwrap_or_else(|| Naming::first(volume));
        let on_the_host = mounts.on_the_host(volume);
        let is_on_the_host = on_the_host.is_some();
        let place = on_the_host.as_ref().map_or(&volume.mount_point, |found| &found.mount_point);
        let earlier = self.earlier.get(path).and_then(Status::served);
        let was_on_the_host = is_on_the_host || earlier.is_some_and(|it| it.was_on_the_host && it.volume == *volume);
        let pinned = (was_on_the_host && !is_on_the_host).then(|| faults::pinned_by_the_container(path));
        let served = Served {
            fsid: naming.fsid(path, volume),
            fault: faults::of_the_disk(path, place, health).or(pinned).or_else(|| case.fault()),
            volume: volume.clone(),
            is_kept: false,
            was_on_the_host,
        };
        let mut disk = RememberedDisk::of(volume, naming, case.is_confirmed());
        disk.id = disk.id.or_else(|| same_disk?.id.clone());
        Ok((served, disk))
    }

    /// Keeps serving an unmounted disk while clients hold files on it, since they could not close them on a waiting
    /// export.
    fn kept(&self, path: &Path, earlier: &Served) -> Option<Status> {
        let Observed { mounts, departures, .. } = self.observed;
        if mounts.has(&earlier.volume) || departures.failed.contains(&earlier.volume.device) {
            return None;
        }
        let fault = faults::unmounted_and_held(path, &earlier.volume, &departures.held)?;
        Some(Status::Serving(Served { fault: Some(fault), is_kept: true, ..earlier.clone() }))
    }

    /// Why an export must wait although its folder could be served.
    fn obstacle(&self, path: &Path, entries: &[Export], so_far: &Outcome) -> Option<Problem> {
        let failed_mount = || self.observed.failed_mounts.get(&Slot::new(path, Layer::Folder)).cloned();
        let shut_out = so_far.access.get(path).and_then(|access| access.shut_out.first());
        (self.withheld.get(&entries[0].path).cloned())
            .or_else(|| self.without_clients(entries))
            .or_else(|| shut_out.filter(|_| self.rules.has_kerberos).map(|_| faults::cannot_shut_out(path)))
            .or_else(failed_mount)
    }

    fn without_clients(&self, entries: &[Export]) -> Option<Problem> {
        let is_unknown = |export: &Export| {
            clients::is_host_name(&export.client) && !self.memory.addresses.contains_key(&export.client)
        };
        entries.iter().all(is_unknown).then(|| {
            let names = Vec::from_iter(entries.iter().map(|export| export.client.as_str())).join(", ");
            Problem::new(
                format!("none of the clients of {} resolves: {names}", entries[0].path),
                "Correct the name, or give an address. It is looked up again every few seconds.",
            )
        })
    }

    /// Each is a fault of the export around the disk, since that is where the folder beneath it lies.
    fn add_faults_beneath_inner_disks(&self, outcome: &mut Outcome) {
        for (path, disk) in &outcome.inner_disks {
            let known_change = self.memory.inner_disks.get(&disk.folder).map(|disk| disk.newest_change_beneath);
            let fault = match (self.observed.bare_folders.get(&disk.folder), known_change) {
                (Some(BareFolder::Present { newest_change, .. }), Some(known)) if *newest_change > known => {
                    Some(faults::written_beneath(path, disk))
                }
                _ => self.observed.failed_mounts.get(&Slot::new(path, Layer::Cover)).cloned(),
            };
            if let Some(Status::Serving(around)) = outcome.statuses.get_mut(&disk.export) {
                around.fault = around.fault.take().or(fault);
            }
        }
    }
}

/// A nested export is reached through the outer one, where a symlink would not lead to it.
fn ensure_no_symlink(path: &Path, volume: &Volume, so_far: &Outcome) -> Result<(), Problem> {
    let through = |above: &Path| Some(so_far.served(above)?.volume.folder.join(path.strip_prefix(above).ok()?));
    if path.ancestors().skip(1).filter_map(through).any(|folder| folder != volume.folder) {
        let cause = format!("{} is a link inside another export", path.display());
        return Err(Problem::new(cause, "Export the folder that it points to."));
    }
    Ok(())
}
