//! Watches the exports files, the mounts, the disks and the clients' host names, and keeps the export tree and mountd's
//! table in step with them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::compare::{Comparison, LONGEST_SILENCE, Outcome, Trigger};
use super::handles::IssuedHandles;
use super::layout::Layout;
use super::log::{self, MOST_LOGGED};
use super::memory::Memory;
use super::mount_tables::{MountTables, MountWatch};
use super::names::Names;
use super::source::{self, EarlierFiles, Reading, Source};
use super::status::Status;
use super::summary::Summary;
use super::survey::Survey;
use super::table;
use super::tasks::{ReadFiles, StampFiles};
use super::tree::{self, Content, Tree};
use super::volume::Volume;
use super::wanted::{self, Merged, Rules, Wanted};
use crate::adapters::exports::clients;
use crate::adapters::nfsd::caches;
use crate::adapters::nfsd::open_files::Holders;
use crate::host::{Host, disks};
use crate::problem::Problem;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker};
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

const FILE_TIMEOUT: Duration = Duration::from_secs(3);
/// A disk may have to spin up, and a name server to time out.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a host name look-up may delay the other exports. A late answer is applied when it arrives.
const NAME_TIMEOUT: Duration = Duration::from_secs(2);

/// The operations on the running server that a change of the exports needs.
pub trait Kernel {
    fn holders(&mut self) -> Holders;
    /// Kills mountd and flushes the kernel's caches, so that every client waits. The next mountd also gets the upcalls
    /// that this one left unanswered, which a flush alone would not resolve.
    fn pause(&mut self);
    /// Flushes the kernel's caches, and starts mountd again.
    fn resume(&mut self) -> Result<()>;
    fn drop_locks(&mut self, folder: &Path);
    fn is_in_grace(&self) -> bool;
}

/// An error context that marks the error as a usage error.
#[derive(Debug)]
pub struct NothingToExport;

impl fmt::Display for NothingToExport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bad exports")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reload {
    Done,
    /// In whole or in part.
    Refused,
}

pub struct Exports {
    pub(super) source: Source,
    rules: Rules,
    files: DiskQueue,
    earlier_files: EarlierFiles,
    /// The exports files' `StampFiles` results: at the last load, and at the last poll.
    stamps: [String; 2],
    pub wanted: Wanted,
    withheld: BTreeMap<String, Problem>,
    file_faults: Vec<Problem>,
    file_warnings: Vec<Problem>,

    pub memory: Memory,
    /// Whether `memory` has yet to be stored.
    pub memory_has_changed: bool,
    issued_handles: IssuedHandles,
    names: Names,
    pub(super) survey: Survey,
    mounts: MountTables,
    mount_watch: MountWatch,
    /// The mounts inside exports that clients may enter, as (path for clients, local folder). The survey covers them
    /// too.
    pub(super) inner_mounts: Vec<(PathBuf, PathBuf)>,

    pub(super) statuses: BTreeMap<PathBuf, Status>,
    /// Whether any export's folder could be served at the start.
    has_servable_folder: bool,
    /// Previously served exports that were waiting at the cold start, so their clients may miss the grace period.
    waiting_at_cold_start: BTreeSet<PathBuf>,
    tree: Tree,
    table: Option<String>,
    has_failed_binds: bool,
    /// `wanted` has changed, and no comparison has been applied since.
    has_unapplied_exports: bool,
    logged_warnings: Vec<Problem>,
    pub summary: Summary,
    /// Goes up whenever an export may have changed.
    pub generation: u64,
    pub has_loaded_memory: bool,
    pub next_poll: Instant,
    pub reload_is_requested: bool,
}

impl Exports {
    /// Reads the exports and computes their states, with no side effects. With `is_thorough`, it waits up to
    /// `START_TIMEOUT` for every slow disk and name look-up.
    pub fn load(
        host: &Host,
        source: &Source,
        rules: Rules,
        worker: &DiskWorker,
        memory: Memory,
        is_thorough: bool,
    ) -> Result<Self> {
        let mut exports = Self {
            source: source.clone(),
            rules,
            files: DiskQueue::new(worker),
            earlier_files: EarlierFiles::default(),
            stamps: Default::default(),
            wanted: Wanted::new(),
            withheld: BTreeMap::new(),
            file_faults: Vec::new(),
            file_warnings: Vec::new(),
            memory,
            memory_has_changed: false,
            issued_handles: IssuedHandles::new(caches::exports(host)?),
            names: Names::default(),
            survey: Survey::new(worker, &source.root),
            mounts: MountTables::default(),
            mount_watch: MountWatch::start(host)?,
            inner_mounts: Vec::new(),
            statuses: BTreeMap::new(),
            has_servable_folder: false,
            waiting_at_cold_start: BTreeSet::new(),
            tree: Tree::default(),
            table: None,
            has_failed_binds: false,
            has_unapplied_exports: false,
            logged_warnings: Vec::new(),
            summary: Summary::default(),
            generation: 0,
            has_loaded_memory: false,
            next_poll: Instant::now(),
            reload_is_requested: false,
        };
        if let Some(refusal) = exports.read_files(host, START_TIMEOUT)?.into_iter().next() {
            bail!(refusal);
        }
        if exports.wanted.is_empty() {
            return Err(source.nothing_to_export(&exports.file_warnings)).context(NothingToExport);
        }
        let started = Instant::now();
        let mut outcome = exports.compare(Trigger::Request, None);
        while started.elapsed() < START_TIMEOUT && exports.should_keep_waiting(&outcome, is_thorough) {
            std::thread::sleep(Duration::from_millis(200));
            exports.names.update(&mut exports.memory.addresses, Duration::ZERO);
            exports.inspect(host)?;
            outcome = exports.compare(Trigger::Request, None);
        }
        (exports.statuses, exports.has_servable_folder) = (outcome.statuses, outcome.has_servable_folder);
        Ok(exports)
    }

    pub fn request_reload(&mut self) {
        self.reload_is_requested = true;
    }

    pub fn next_turn(&self) -> Option<Instant> {
        Some(self.next_poll)
    }

    /// Fails if nothing can be served, and nothing ever was.
    pub fn ensure_something_to_serve(&self) -> Result<()> {
        let was_served = self.wanted.keys().any(|path| self.memory.disks.contains_key(path));
        match self.statuses.first_key_value() {
            Some((path, Status::Waiting(reason))) if !self.has_servable_folder && !was_served => {
                Err(reason.clone()).context(self.wanted[path][0].origin.clone())
            }
            _ => Ok(()),
        }
    }

    fn should_keep_waiting(&self, outcome: &Outcome, is_thorough: bool) -> bool {
        (self.survey.has_silent_disk() && (is_thorough || !outcome.has_servable_folder))
            || (is_thorough && !self.names.is_settled())
    }

    /// Builds the tree and the table, in the server's mount namespace.
    pub fn install(&mut self, host: &Host) -> Result<()> {
        if self.memory.folders.is_empty() {
            self.memory.folders = recover_folder_inodes(host, &self.wanted)?;
        }
        self.tree = Tree::with_folders(&self.memory.folders).context("making the folders above the exports")?;
        self.statuses.clear();
        self.memory_has_changed = true;
        self.reconcile(host, Trigger::Request, None)?;
        self.issued_handles = IssuedHandles::default();
        Ok(())
    }

    /// Reads the exports files into `self.wanted`, and returns the errors of the files and entries that were rejected.
    fn read_files(&mut self, host: &Host, timeout: Duration) -> Result<Vec<Problem>> {
        let places = &self.source.places;
        let stamp = self.files.perform(&StampFiles(places.clone()), timeout).context("the exports files")?;
        self.stamps = [stamp.clone(), stamp];
        let files = self.files.perform(&ReadFiles(places.clone()), timeout).context("the exports files")?;
        let Reading { parsed, errors, faults, withheld } = self.source.read(files, &mut self.earlier_files)?;
        let Merged { wanted, warnings, refusals } = wanted::merge(parsed, &self.wanted, self.rules);
        (self.wanted, self.withheld, self.file_faults, self.file_warnings) = (wanted, withheld, faults, warnings);
        self.has_unapplied_exports = true;

        let all_clients = self.wanted.values().flatten().map(|export| &export.client);
        let names: BTreeSet<String> = all_clients.filter(|client| clients::is_host_name(client)).cloned().collect();
        self.memory.addresses.retain(|name, _| names.contains(name));
        self.names.want(names);
        self.memory_has_changed |= self.names.update(&mut self.memory.addresses, NAME_TIMEOUT);
        self.inspect(host)?;
        if self.source.is_of_variables() {
            self.skip_variables_without_a_folder();
        }
        Ok([errors, refusals].concat())
    }

    /// Skips an `NFS_EXPORT_<n>` whose folder is missing, unless it was served before: then its disk is just not
    /// mounted yet.
    fn skip_variables_without_a_folder(&mut self) {
        self.wanted.retain(|path, entries| {
            let is_skipped =
                self.survey.is_no_folder(&self.source.folder_of(path)) && !self.memory.disks.contains_key(path);
            self.file_warnings
                .extend(is_skipped.then(|| source::skipped_variable(&entries[0].origin, &entries[0].path)));
            !is_skipped
        });
    }

    fn inspect(&mut self, host: &Host) -> Result<()> {
        self.mount_watch.has_changed();
        self.mounts = MountTables::read(host)?;
        let folders = self.wanted.keys().map(|path| self.source.folder_of(path));
        self.survey
            .inspect(folders.chain(self.inner_mounts.iter().map(|(_, folder)| folder.clone())).collect(), &self.mounts);
        Ok(())
    }

    /// `is_requested` is true for SIGHUP, and false if a change of the files caused the reload.
    pub fn reload(&mut self, host: &Host, kernel: &mut dyn Kernel, is_requested: bool) -> Reload {
        let trigger = if is_requested { Trigger::Request } else { Trigger::Change };
        let reloaded = self.read_files(host, FILE_TIMEOUT).and_then(|refusals| {
            self.reconcile(host, trigger, Some(kernel))?;
            Ok(refusals)
        });
        let refusals = match reloaded {
            Ok(refusals) => refusals,
            Err(error) if self.has_unapplied_exports => {
                tracing::error!("the new exports are not in force yet, and are tried again: {error:#}");
                return Reload::Refused;
            }
            Err(error) => {
                tracing::error!("the exports stay as they were: {error:#}");
                return Reload::Refused;
            }
        };
        refusals.iter().take(MOST_LOGGED).for_each(|refusal| tracing::error!("not reloaded: {refusal}"));
        self.file_faults.iter().for_each(|fault| tracing::error!("not reloaded: {fault}"));
        if self.file_faults.is_empty() {
            let which = if refusals.is_empty() { "the exports" } else { "the other exports" };
            tracing::info!("reloaded {which}: {}", self.paths());
        }
        let outcome = if refusals.is_empty() && self.file_faults.is_empty() { Reload::Done } else { Reload::Refused };
        // They stay among the warnings, for doctor, until the next reload.
        self.logged_warnings.extend(refusals.iter().cloned());
        self.file_warnings.extend(refusals);
        outcome
    }

    /// Whether the files differ from those loaded, and are unchanged since the last call. This keeps a file that is
    /// being written in place from being loaded halfway.
    pub fn files_have_changed(&mut self) -> bool {
        let Ok(stamp) = self.files.perform(&StampFiles(self.source.places.clone()), FILE_TIMEOUT) else { return false };
        let [loaded, seen] = &mut self.stamps;
        std::mem::replace(seen, stamp) == *seen && seen != loaded
    }

    /// Applies changes of the mounts and of the clients' addresses. Also probes the disks, if `probes` or any export
    /// waits.
    pub fn follow(&mut self, host: &Host, kernel: &mut dyn Kernel, probes: bool) -> Result<()> {
        let health = self.survey.summary(LONGEST_SILENCE);
        let must_retry = self.has_failed_binds || self.has_unapplied_exports;
        let mut folders_have_changed = self.mount_watch.has_changed() || (probes && must_retry);
        if probes || self.summary.has_waiting {
            let (source, wanted, statuses) = (&self.source, &self.wanted, &self.statuses);
            folders_have_changed |= self.survey.probe(|folder| {
                let path = Path::new("/").join(folder.strip_prefix(&source.root).unwrap_or(folder));
                let served = statuses.get(&path).and_then(Status::served);
                // A re-export cannot be frozen here, and each probe would be a request to its server.
                served.is_some_and(|it| it.volume.is_mounted_writable && !it.volume.is_nfs() && !it.is_kept)
                    && wanted.get(&path).is_some_and(|entries| entries.iter().any(|export| export.has("rw")))
            });
        }
        if folders_have_changed {
            self.inspect(host)?;
        }
        let names_have_changed = self.names.update(&mut self.memory.addresses, Duration::ZERO);
        self.memory_has_changed |= names_have_changed;
        let health_has_changed = self.survey.summary(LONGEST_SILENCE) != health || self.survey.has_silent_disk();
        if folders_have_changed || names_have_changed || self.summary.has_kept || health_has_changed {
            self.reconcile(host, Trigger::Change, Some(kernel))?;
        }
        Ok(())
    }

    pub fn forget(&mut self, host: &Host, kernel: &mut dyn Kernel, path: &Path) -> Result<()> {
        if !self.wanted.contains_key(path) {
            bail!(Problem::new(
                format!("{} is not exported", path.display()),
                "Give a path that `nfsprep exports` lists."
            ));
        }
        self.inspect(host)?;
        self.reconcile(host, Trigger::Forget(path), Some(kernel))?;
        if let Status::Waiting(reason) = &self.statuses[path] {
            self.memory_has_changed |= self.memory.disks.remove(path).is_some();
            return Err(reason.clone()).context("its disk is forgotten, and it still waits");
        }
        Ok(())
    }

    /// Merges in the stored memory, if the state folder could not be read at the start.
    pub fn recall(&mut self, stored: Memory) {
        for (path, disk) in stored.disks {
            self.memory.disks.entry(path).or_insert(disk);
        }
        self.memory_has_changed = true;
    }

    pub fn note_a_cold_start(&mut self) {
        let waiting = self.statuses.iter().filter(|(_, status)| status.served().is_none()).map(|(path, _)| path);
        self.waiting_at_cold_start = waiting.filter(|path| self.memory.disks.contains_key(*path)).cloned().collect();
    }

    fn compare(&self, trigger: Trigger, mut kernel: Option<&mut (dyn Kernel + '_)>) -> Outcome {
        let Self { source, rules, wanted, withheld, memory, issued_handles, survey, mounts, statuses: earlier, .. } =
            self;
        let mut holders = None;
        let holders_of = |path: &Path, volume: &Volume| {
            let holders = holders.get_or_insert_with(|| kernel.as_mut().map(|it| it.holders()).unwrap_or_default());
            holders.get(&volume.device).filter(|_| !is_dead(path, volume)).cloned().unwrap_or_default()
        };
        Comparison { trigger, source, rules: *rules, wanted, withheld, memory, issued_handles, survey, mounts, earlier }
            .run(holders_of)
    }

    fn layout<'a>(&'a self, statuses: &'a BTreeMap<PathBuf, Status>) -> Layout<'a> {
        Layout { wanted: &self.wanted, statuses, mounts: &self.mounts }
    }

    fn reconcile(&mut self, host: &Host, trigger: Trigger, mut kernel: Option<&mut dyn Kernel>) -> Result<()> {
        let mut outcome = self.compare(trigger, kernel.as_deref_mut());
        let inner_mounts = self.layout(&outcome.statuses).mounts_to_inspect();
        if inner_mounts != self.inner_mounts {
            self.inner_mounts = inner_mounts;
            self.inspect(host)?;
            outcome = self.compare(trigger, kernel.as_deref_mut());
        }
        let mut mounts = self.layout(&outcome.statuses).tree(&self.survey);
        let changes_state = |(path, now): (&PathBuf, &Status)| {
            self.statuses.get(path).is_some_and(|before| before.served().is_some() != now.served().is_some())
        };
        // When a waiting export is removed, its clients' pending upcalls must be answered too.
        let removes_waiting_export = self
            .statuses
            .iter()
            .any(|(path, status)| status.served().is_none() && !outcome.statuses.contains_key(path));
        let must_pause = self.tree.would_remove_a_folder(&mounts)
            || outcome.statuses.iter().any(changes_state)
            || removes_waiting_export;
        if let Some(kernel) = kernel.as_deref_mut().filter(|_| must_pause) {
            kernel.pause();
            // Compare again: a client may have opened a file since the first comparison, and none can while paused.
            outcome = self.compare(trigger, Some(kernel));
            mounts = self.layout(&outcome.statuses).tree(&self.survey);
            self.release_dead_disks(&outcome, kernel);
        }
        let applied = self.apply_outcome(&mut outcome, &mounts);
        if let Some(kernel) = kernel.as_deref_mut().filter(|_| must_pause || *applied.as_ref().unwrap_or(&true)) {
            kernel.resume()?;
        }
        applied?;
        let is_back = |path: &PathBuf| outcome.statuses.get(path).and_then(Status::served).is_some();
        let mut lost_locks: BTreeSet<PathBuf> = self.waiting_at_cold_start.extract_if(.., is_back).collect();
        lost_locks.retain(|_| kernel.as_ref().is_some_and(|kernel| !kernel.is_in_grace()));
        log::changes(&self.statuses, &outcome.statuses, &lost_locks);
        self.statuses = outcome.statuses;
        self.summary = Summary::of(&self.wanted, &self.statuses, &self.file_faults);
        let warnings = self.warnings();
        log::new_warnings(&self.logged_warnings, &warnings);
        self.logged_warnings = warnings;
        self.has_unapplied_exports = false;
        self.generation += 1;
        Ok(())
    }

    /// Updates the tree, the memory and mountd's table. Returns whether the kernel's caches must be flushed.
    fn apply_outcome(&mut self, outcome: &mut Outcome, mounts: &tree::Mounts) -> Result<bool> {
        let (before, folders_before) = (self.tree.mounted().clone(), self.memory.folders.len());
        self.tree.remove_all_but(mounts)?;
        let failures = self.tree.add(mounts, self.wanted.keys(), &mut self.memory.folders);
        self.has_failed_binds = false;
        for (path, status) in
            outcome.statuses.iter_mut().filter(|(_, status)| status.served().is_some() && !failures.is_empty())
        {
            if let Some(failure) = path.ancestors().find_map(|above| failures.get(above)) {
                (*status, self.has_failed_binds) = (Status::Waiting(failure.clone()), true);
            }
        }
        self.memory_has_changed |= self.memory.folders.len() != folders_before;
        for (path, disk) in std::mem::take(&mut outcome.disks) {
            if self.memory.disks.get(&path) != Some(&disk) {
                self.memory.disks.insert(path, disk);
                self.memory_has_changed = true;
            }
        }
        self.memory.trim(|path| self.wanted.contains_key(path));

        let is_covered = |path: &Path| self.tree.mounted().get(path) == Some(&Content::Cover);
        let table = table::render(&self.wanted, &outcome.statuses, is_covered, |client| self.spellings(client));
        let table_has_changed = self.table.as_ref() != Some(&table);
        if table_has_changed {
            table::write(&table)?;
            self.table = Some(table);
        }
        Ok(table_has_changed || *self.tree.mounted() != before)
    }

    /// The client's forms in mountd's table: its name, if that resolves, and its last addresses. mountd treats a name
    /// and its addresses as one client, so the addresses matter only if mountd's own look-up fails.
    fn spellings(&self, client: &str) -> Vec<String> {
        let addresses = self.memory.addresses.get(client).into_iter().flatten().map(ToString::to_string);
        let is_usable = !clients::is_host_name(client) || self.names.resolves(client) == Some(true);
        is_usable.then(|| client.to_owned()).into_iter().chain(addresses).collect()
    }

    /// Drops the locks on failed file systems. They would pin the dead superblock, which a new mount of the disk would
    /// reuse.
    fn release_dead_disks(&self, outcome: &Outcome, kernel: &mut dyn Kernel) {
        let mut seen = HashSet::new();
        for (path, status) in &self.statuses {
            let is_withdrawn = outcome.statuses.get(path).and_then(Status::served).is_none();
            let Some(volume) = status.served().map(|served| &served.volume).filter(|_| is_withdrawn) else { continue };
            if !seen.insert(&volume.device) || !is_dead(path, volume) {
                continue;
            }
            let shown = |holders: BTreeSet<String>| Vec::from_iter(holders).join(", ");
            let holders = kernel.holders().remove(&volume.device).map(shown);
            kernel.drop_locks(&tree::path_in_tree(path));
            if let Some(holders) = holders {
                tracing::warn!(
                    "the disk of {} has failed, so these have lost their locks there: {holders}",
                    path.display()
                );
            }
            if let Some(holders) = kernel.holders().remove(&volume.device).map(shown) {
                tracing::warn!(
                    "this kernel keeps the failed file system of {} for the open files of {holders}. If the same device \
                     fails again when it is mounted, stop serve with SIGINT, and start it.",
                    path.display()
                );
            }
        }
    }

    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = self.file_warnings.clone();
        warnings.extend(self.layout(&self.statuses).warnings(self.rules.has_v3));
        for (path, _) in self.statuses.iter().filter(|(_, status)| status.served().is_some_and(|it| it.volume.is_nfs()))
        {
            let cause = format!("{} is itself an NFS mount, so it takes no locks", path.display());
            warnings.push(Problem::new(cause, "Its clients mount with vers=3,nolock."));
        }
        for name in self.names.failing() {
            let cause = match self.memory.addresses.contains_key(name) {
                true => format!("the client {name} no longer resolves, and keeps its last address"),
                false => format!("the client {name} does not resolve, so it cannot mount"),
            };
            warnings.push(Problem::new(
                cause,
                "Correct the name, or give an address. It is looked up again every few seconds.",
            ));
        }
        warnings
    }
}

/// Whether the file system has failed. It is checked through the tree, since the host may have unmounted it. A
/// re-export never counts as failed, and checking one could hang.
fn is_dead(path: &Path, volume: &Volume) -> bool {
    !volume.is_nfs()
        && disks::ensure_alive(&tree::path_in_tree(path))
            .is_err_and(|error| error.kind() != std::io::ErrorKind::NotFound)
}

/// Recovers the inode numbers of the folders above the exports, which the first release did not store. The kernel's
/// caches have those that clients have used recently.
fn recover_folder_inodes(host: &Host, wanted: &Wanted) -> Result<BTreeMap<PathBuf, u64>> {
    let in_the_tree =
        |(place, number): (PathBuf, u64)| Some((Path::new("/").join(place.strip_prefix(EXPORT_ROOT).ok()?), number));
    let is_above_an_export = |path: &PathBuf| !path.ancestors().any(|above| wanted.contains_key(above));
    let used: BTreeMap<_, _> = caches::inode_numbers(host)?
        .into_iter()
        .filter_map(in_the_tree)
        .filter(|(path, _)| is_above_an_export(path))
        .collect();
    // The first release created each folder right after its missing parents, so guess consecutive numbers for those.
    let mut numbers = used.clone();
    for (path, number) in used {
        for (above, guess) in
            path.ancestors().skip(1).zip((2..number).rev()).filter(|(above, _)| above.parent().is_some())
        {
            numbers.entry(above.to_owned()).or_insert(guess);
        }
    }
    Ok(numbers)
}
