//! Brings the tree and the table in step with what was observed: compare, plan, and carry out the plan, until it ends.

use std::time::Duration;

use anyhow::{Result, bail};

use super::compare::{Comparison, Outcome, Trigger};
use super::executor::{Kernel, Progress};
use super::follower::Exports;
use super::layout::Layout;
use super::log;
use super::observer::LONGEST_SILENCE;
use super::plan::{self, Ailing, Step};
use super::summary::Summary;
use crate::host::Host;

/// Each plan but the last has closed an export, or found a mount that fails.
const MAX_PLANS: usize = 100;

impl Exports {
    pub(super) fn inspect_and_reconcile(
        &mut self,
        host: &Host,
        trigger: Trigger,
        kernel: &mut dyn Kernel,
    ) -> Result<()> {
        self.is_behind = true;
        self.observer.inspect(host, &self.wanted, &self.outcome)?;
        self.reconcile(host, trigger, Some(kernel))
    }

    pub(super) fn reconcile(
        &mut self,
        host: &Host,
        trigger: Trigger,
        mut kernel: Option<&mut dyn Kernel>,
    ) -> Result<()> {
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

    pub(super) fn compare(&mut self, trigger: Trigger, longest_silence: Duration) -> Outcome {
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
}
