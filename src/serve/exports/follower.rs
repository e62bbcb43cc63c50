//! Keeps the exports in step with their files, the mounts, the disks and the clients' host names. It decides when to
//! look, and `reconcile.rs` acts on what it finds.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::busy_disks::BusyDisks;
use super::compare::{Outcome, Trigger};
use super::executor::{Executor, Kernel};
use super::files::{ExportsFiles, FileProblems, Reloaded};
use super::log::{self, Log};
use super::names::Names;
use super::observer::{LONGEST_SILENCE, Observer};
use super::remembered::{Remembered, Stored};
use super::source;
use super::summary::Summary;
use super::wanted::Wanted;
use crate::adapters::exports::clients;
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::sys::clock;

/// How long a host name look-up may delay the other exports. A late answer is applied when it arrives.
const NAME_TIMEOUT: Duration = Duration::from_secs(2);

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
    pub(super) file_problems: FileProblems,
    pub(super) names: Names,
    pub(super) executor: Executor,
    pub(super) busy_disks: BusyDisks,
    pub(super) log: Log,
    /// Something has changed, and no plan has been carried out to its end since.
    pub(super) is_behind: bool,
    pub(super) refuses_waiting_clients: bool,
    pub(super) last_probe: Instant,
}

impl Exports {
    pub(super) fn want(&mut self, host: &Host, wanted: Wanted, problems: FileProblems) -> Result<()> {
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

    pub(super) fn update_names(&mut self, timeout: Duration) {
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
}
