//! Keeps the exports in step with their files, the mounts, the disks and the clients' host names. It decides when to
//! look, and then repeats: compare, plan, and carry out the plan.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::busy_disks::BusyDisks;
use super::compare::{Comparison, Outcome, Trigger};
use super::executor::{Executor, Kernel, Progress};
use super::files::{ExportsFiles, FileProblems, Reloaded, Wake};
use super::handles::IssuedHandles;
use super::layout::Layout;
use super::log::{self, Log};
use super::names::Names;
use super::observer::{LONGEST_SILENCE, Observer};
use super::plan::{self, Ailing, Step};
use super::remembered::{Remembered, Stored};
use super::source::{self, Source};
use super::status::Status;
use super::summary::Summary;
use super::wanted::{Rules, Wanted};
use super::{tree, warnings};
use crate::adapters::exports::clients;
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::sys::clock;
use crate::serve::sys::disk_worker::DiskWorker;

/// A disk may have to spin up, and a name server to time out.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a host name look-up may delay the other exports. A late answer is applied when it arrives.
const NAME_TIMEOUT: Duration = Duration::from_secs(2);
/// Each plan but the last has closed an export, or found a mount that fails.
const MAX_PLANS: usize = 100;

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
    pub wanted: Wanted,
    pub remembered: Remembered,
    pub summary: Summary,
    /// Goes up whenever an export may have changed.
    pub generation: u64,
    pub(super) files: ExportsFiles,
    pub(super) observer: Observer,
    /// The states that are in force.
    pub(super) outcome: Outcome,
    file_problems: FileProblems,
    names: Names,
    executor: Executor,
    busy_disks: BusyDisks,
    log: Log,
    /// Something has changed, and no plan has been carried out to its end since.
    is_behind: bool,
    refuses_waiting_clients: bool,
    last_probe: Instant,
}

impl Exports {
    /// Reads the exports and computes their states, with no side effects. With `is_thorough`, it waits up to
    /// `START_TIMEOUT` for every slow disk and name look-up.
    pub fn load(
        host: &Host,
        (source, rules): (&Source, Rules),
        worker: &DiskWorker,
        wake: Wake,
        stored: Stored,
        is_thorough: bool,
    ) -> Result<Self> {
        let (files, wanted, problems) = ExportsFiles::load(source, rules, worker, wake.clone(), START_TIMEOUT)?;
        if let Some(refusal) = problems.refusals.first() {
            bail!(refusal.clone());
        }
        let mut exports = Self {
            wanted: Wanted::new(),
            remembered: Remembered::new(stored),
            summary: Summary::default(),
            generation: 0,
            files,
            observer: Observer::new(host, source, worker, wake)?,
            outcome: Outcome::default(),
            file_problems: FileProblems::default(),
            names: Names::default(),
            executor: Executor::new(worker),
            busy_disks: BusyDisks::default(),
            log: Log::default(),
            is_behind: true,
            refuses_waiting_clients: false,
            last_probe: Instant::now(),
        };
        exports.want(host, wanted, problems)?;
        if exports.wanted.is_empty() {
            return Err(source.nothing_to_export(&exports.file_problems.warnings)).context(NothingToExport);
        }
        let started = Instant::now();
        let mut outcome = exports.compare(Trigger::Request, LONGEST_SILENCE);
        while started.elapsed() < START_TIMEOUT && exports.should_keep_waiting(&outcome, is_thorough) {
            std::thread::sleep(Duration::from_millis(200));
            exports.update_names(Duration::ZERO);
            exports.observer.inspect(host, &exports.wanted, &outcome)?;
            outcome = exports.compare(Trigger::Request, LONGEST_SILENCE);
        }
        exports.outcome = outcome;
        Ok(exports)
    }

    fn should_keep_waiting(&self, outcome: &Outcome, is_thorough: bool) -> bool {
        (self.observer.survey.has_silent_disk() && (is_thorough || !outcome.has_servable_folder))
            || (is_thorough && !self.names.is_settled())
    }

    /// Fails if nothing can be served, and nothing ever was.
    pub fn ensure_something_to_serve(&self) -> Result<()> {
        let was_served = self.wanted.keys().any(|path| self.remembered.may_have_served(path));
        match self.outcome.statuses.first_key_value() {
            Some((path, Status::Waiting(reason))) if !self.outcome.has_servable_folder && !was_served => {
                Err(reason.clone()).context(self.wanted[path][0].origin.clone())
            }
            _ => Ok(()),
        }
    }

    /// Builds the tree and the table, in the server's mount namespace.
    pub fn install(&mut self, host: &Host) -> Result<()> {
        let inode_numbers = &mut self.remembered.memory.folders;
        if inode_numbers.is_empty() {
            *inode_numbers = tree::recover_inode_numbers(host, &self.wanted)?;
        }
        self.executor.restore_folders(inode_numbers)?;
        (self.outcome, self.remembered.has_changed) = (Outcome::default(), true);
        self.reconcile(host, Trigger::Request, None)?;
        self.observer.issued_handles = IssuedHandles::default();
        Ok(())
    }

    fn want(&mut self, host: &Host, wanted: Wanted, problems: FileProblems) -> Result<()> {
        (self.wanted, self.file_problems, self.is_behind) = (wanted, problems, true);
        let all_clients = self.wanted.values().flatten().map(|export| &export.client);
        let names: BTreeSet<String> = all_clients.filter(|client| clients::is_host_name(client)).cloned().collect();
        self.remembered.memory.addresses.retain(|name, _| names.contains(name));
        self.names.want(names);
        self.update_names(NAME_TIMEOUT);
        self.observer.inspect(host, &self.wanted, &self.outcome)?;
        if self.files.source.is_of_variables() {
            self.skip_variables_without_a_folder();
        }
        Ok(())
    }

    fn update_names(&mut self, timeout: Duration) {
        if self.names.update(&mut self.remembered.memory.addresses, timeout) {
            (self.remembered.has_changed, self.is_behind) = (true, true);
        }
    }

    /// Skips an `NFS_EXPORT_<n>` whose folder is missing, unless it was served before: then its disk is just not
    /// mounted yet.
    fn skip_variables_without_a_folder(&mut self) {
        self.wanted.retain(|path, entries| {
            let is_skipped = self.observer.survey.is_no_folder(&self.files.source.folder_of(path))
                && !self.remembered.may_have_served(path);
            let warning = is_skipped.then(|| source::skipped_variable(&entries[0].origin, &entries[0].path));
            self.file_problems.warnings.extend(warning);
            !is_skipped
        });
    }

    pub fn request_reload(&mut self) {
        self.files.request_reload();
    }

    /// When [`Self::turn`] next has work that nothing will wake the server for.
    pub fn next_turn(&self) -> Option<Instant> {
        self.files.next_turn().into_iter().chain(self.next_probe()).min()
    }

    fn next_probe(&self) -> Option<Instant> {
        let is_in_flux = self.summary.has_waiting || self.summary.has_kept || !self.names.is_settled();
        is_in_flux.then(|| self.last_probe + clock::WAITING_EXPORTS)
    }

    /// Does what is due between two health checks. Returns the result of a reload, if one has ended.
    pub fn turn(&mut self, host: &Host, kernel: &mut dyn Kernel) -> Option<Reload> {
        if let Some(reloaded) = self.files.take_reload(&self.wanted) {
            return Some(self.reload(host, kernel, reloaded));
        }
        let followed = match self.next_probe() {
            Some(due) if due <= Instant::now() => self.probe(host, kernel),
            _ if self.observer.mounts_have_changed() => self.inspect_and_reconcile(host, Trigger::Change, kernel),
            _ => Ok(()),
        };
        followed.unwrap_or_else(|error| tracing::warn!("{error:#}"));
        None
    }

    fn reload(&mut self, host: &Host, kernel: &mut dyn Kernel, reloaded: Reloaded) -> Reload {
        let trigger = if reloaded.is_requested { Trigger::Request } else { Trigger::Change };
        let applied = reloaded.loaded.context("the exports stay as they were").and_then(|(wanted, problems)| {
            let applied = self.want(host, wanted, problems).and_then(|()| self.reconcile(host, trigger, Some(kernel)));
            applied.context("the new exports are not in force yet, and are tried again")
        });
        if let Err(error) = applied {
            tracing::error!("{error:#}");
            return Reload::Refused;
        }
        let FileProblems { refusals, faults, .. } = &self.file_problems;
        log::reload(refusals, faults, &self.paths());
        if refusals.is_empty() && faults.is_empty() { Reload::Done } else { Reload::Refused }
    }

    /// The exports' part of the health check.
    pub fn check(&mut self, host: &Host, kernel: &mut dyn Kernel) -> Result<()> {
        self.files.look_for_a_change();
        self.probe(host, kernel)?;
        self.observer.bare_folders.have_clients_look_again();
        if self.busy_disks.must_look() {
            self.busy_disks.update(&kernel.held_files(), &self.outcome, &self.observer.mounts);
            self.log.new_warnings(&self.lasting_warnings());
        }
        Ok(())
    }

    fn probe(&mut self, host: &Host, kernel: &mut dyn Kernel) -> Result<()> {
        let health = self.observer.survey.summary(LONGEST_SILENCE);
        let must_retry = self.executor.prepare_to_retry() || self.is_behind;
        let must_inspect = self.observer.probe(&self.wanted, &self.outcome) | self.observer.mounts_have_changed();
        self.last_probe = Instant::now();
        if self.summary.has_waiting {
            self.executor.seen_waiting.extend(kernel.waiting_clients().unwrap_or_default());
        }
        self.update_names(Duration::ZERO);
        let survey = &self.observer.survey;
        if must_inspect || must_retry {
            self.inspect_and_reconcile(host, Trigger::Change, kernel)
        } else if self.is_behind
            || self.summary.has_kept
            || survey.has_silent_disk()
            || survey.summary(LONGEST_SILENCE) != health
        {
            self.reconcile(host, Trigger::Change, Some(kernel))
        } else {
            Ok(())
        }
    }

    pub fn forget(&mut self, host: &Host, kernel: &mut dyn Kernel, path: &Path) -> Result<()> {
        self.inspect_and_reconcile(host, Trigger::Change, kernel)?;
        if !self.wanted.contains_key(path) && !self.outcome.inner_disks.contains_key(path) {
            bail!(Problem::new(
                format!("{} is not exported", path.display()),
                "Give a path that `nfsprep exports` lists."
            ));
        }
        for (place, disk) in path.ancestors().filter_map(|above| self.outcome.inner_disks.get_key_value(above)) {
            if place == path || !disk.evidence.is_mounted() {
                self.remembered.forget_inner_disk(place, disk, self.observer.bare_folders.found.get(&disk.folder));
            }
        }
        self.reconcile(host, Trigger::Forget(path), Some(kernel))?;
        let reason = self.reason_for_waiting(path);
        if reason.is_some() {
            self.remembered.forget_disk(path);
        }
        self.remembered.note_forgotten(path, &self.wanted);
        self.is_behind = true;
        reason.map_or(Ok(()), |reason| Err(reason).context("its disk is forgotten, and it still waits"))
    }

    /// Takes the result of another read of the stored memory, which was unread.
    pub fn recall(&mut self, stored: Stored) {
        self.is_behind |= self.remembered.recall(stored);
    }

    /// Has the clients of every waiting export told that their file handles are stale, from the next check on.
    pub fn refuse_waiting_clients(&mut self) {
        (self.refuses_waiting_clients, self.is_behind) = (true, true);
    }

    /// Call this once the grace period is over. Returns whether clients were being refused, as they no longer are.
    pub fn stop_awaiting_late_disks(&mut self) -> bool {
        let late = Vec::from_iter(self.late_paths().cloned());
        self.remembered.note_unheld(late);
        let was_refusing = std::mem::take(&mut self.refuses_waiting_clients);
        self.is_behind |= was_refusing;
        was_refusing
    }

    fn inspect_and_reconcile(&mut self, host: &Host, trigger: Trigger, kernel: &mut dyn Kernel) -> Result<()> {
        self.is_behind = true;
        self.observer.inspect(host, &self.wanted, &self.outcome)?;
        self.reconcile(host, trigger, Some(kernel))
    }

    fn reconcile(&mut self, host: &Host, trigger: Trigger, mut kernel: Option<&mut dyn Kernel>) -> Result<()> {
        self.is_behind = true;
        self.executor.ensure_settled()?;
        let mut longest_silence = LONGEST_SILENCE;
        for _ in 0..MAX_PLANS {
            if let Some(kernel) = kernel.as_deref_mut() {
                self.observer.look_at_departures(&self.outcome, kernel);
            }
            let outcome = self.compare(trigger, longest_silence);
            let steps = self.plan(&outcome);
            // After a flush every client needs mountd, which a silent disk would hold up.
            let serves_a_silent_disk = outcome.silent.iter().any(|path| outcome.served(path).is_some());
            if !steps.is_empty() && serves_a_silent_disk && !longest_silence.is_zero() {
                longest_silence = Duration::ZERO;
                continue;
            }
            let inode_numbers = &mut self.remembered.memory.folders;
            self.remembered.has_changed |= steps.iter().any(|step| matches!(step, Step::MakeFolder(_)));
            if self.executor.run(host, &steps, inode_numbers, kernel.as_deref_mut())? == Progress::Done {
                self.put_in_force(outcome, kernel);
                return Ok(());
            }
        }
        bail!("the exports keep changing while they are applied")
    }

    fn compare(&mut self, trigger: Trigger, longest_silence: Duration) -> Outcome {
        loop {
            let comparison = Comparison {
                trigger,
                source: &self.files.source,
                rules: self.files.rules,
                wanted: &self.wanted,
                withheld: &self.file_problems.withheld,
                memory: &self.remembered.memory,
                memory_is_unread: self.remembered.is_unread(),
                observed: &self.observer.observed(&self.executor.failed_mounts),
                earlier: &self.outcome.statuses,
                longest_silence,
            };
            let outcome = comparison.run();
            if !self.observer.look_at_new_inner_disks(&self.wanted, &outcome) {
                return outcome;
            }
        }
    }

    fn plan(&self, outcome: &Outcome) -> Vec<Step> {
        let observed = self.observer.observed(&self.executor.failed_mounts);
        let spellings = |client: &str| self.names.spellings(client, &self.remembered.memory.addresses);
        let ailing = Ailing::of(&self.outcome, outcome, observed.departures);
        let layout = Layout {
            refuses_waiting_clients: self.refuses_waiting_clients,
            ..Layout::of(&self.wanted, outcome, &observed)
        };
        plan::plan(&layout, &self.executor.applied, &ailing, &spellings)
    }

    fn put_in_force(&mut self, outcome: Outcome, kernel: Option<&mut dyn Kernel>) {
        let earlier = std::mem::replace(&mut self.outcome, outcome);
        let new_inner_disks = self.remembered.learn(&self.wanted, &self.outcome, &self.observer.bare_folders.found);
        self.observer.bare_folders.newly_covered.extend(new_inner_disks);
        self.remembered.note_unheld(self.observer.unmounted_and_unheld(&earlier, &self.outcome));
        self.observer.focus_on(&self.wanted, &self.outcome);
        self.busy_disks.note_change(&earlier, &self.outcome);
        let faults = Vec::from_iter(self.file_problems.faults.iter().cloned().chain(self.remembered.fault()));
        self.summary = Summary::of(&self.wanted, &self.outcome.statuses, &faults);
        (self.is_behind, self.generation) = (false, self.generation + 1);

        log::changes(&earlier.statuses, &self.outcome.statuses);
        if let Some(kernel) = kernel {
            log::failed_disks(&earlier, &self.observer.departures, || kernel.held_files());
        }
        self.log.new_warnings(&self.lasting_warnings());
    }

    /// Also what the last reload has refused, for doctor.
    pub fn warnings(&self) -> Vec<Problem> {
        [self.lasting_warnings(), self.file_problems.refusals.clone()].concat()
    }

    fn lasting_warnings(&self) -> Vec<Problem> {
        let of_disks = warnings::of_disks(&self.outcome, &self.observer.bare_folders.found);
        let of_names = warnings::of_names(&self.names, &self.remembered.memory.addresses);
        [self.file_problems.warnings.clone(), of_disks, of_names, self.busy_disks.warnings.clone()].concat()
    }
}
