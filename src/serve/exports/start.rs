//! The exports at the start of `serve`: first only looked at, and then put into the tree and the table.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::busy_disks::BusyDisks;
use super::compare::{Outcome, Trigger};
use super::executor::Executor;
use super::files::{ExportsFiles, FileProblems, Wake};
use super::follower::Exports;
use super::handles::IssuedHandles;
use super::log::Log;
use super::names::Names;
use super::observer::{LONGEST_SILENCE, Observer};
use super::remembered::{Remembered, Stored};
use super::source::Source;
use super::status::Status;
use super::summary::Summary;
use super::tree;
use super::wanted::{Rules, Wanted};
use crate::host::Host;
use crate::serve::sys::disk_worker::DiskWorker;

/// A disk may have to spin up, and a name server to time out.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// An error context that marks the error as a usage error.
#[derive(Debug)]
pub struct NothingToExport;

impl fmt::Display for NothingToExport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bad exports")
    }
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
            return Err(source.nothing_to_export(&exports.file_problems.faults, &exports.file_problems.warnings))
                .context(NothingToExport);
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
            _ if self.outcome.has_servable_folder || was_served => Ok(()),
            Some((path, Status::Waiting(reason))) => Err(reason.clone()).context(self.wanted[path][0].origin.clone()),
            Some((_, Status::Serving(_))) | None => Ok(()),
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
}
