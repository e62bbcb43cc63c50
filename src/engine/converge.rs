//! One job's steps, on the host thread: observe, plan, journal, change, observe again.

use anyhow::{Result, bail};

use super::job::{Job, Step};
use super::lock::{self, Lock};
use super::plan::{Finding, Plan};
use super::store::Store;
use crate::exit::NotReady;
use crate::host::{self, Host};
use crate::report::{Item, ItemStatus, Recorder};
use crate::settings::Settings;

/// A step is planned again after its changes, since a package or another run may have moved the node meanwhile.
const ROUNDS: usize = 3;

pub struct JobRun<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub job: &'static Job,
    pub report: &'a Recorder,
}

impl JobRun<'_> {
    /// Takes no lock and writes nothing. It goes on past a step that is not ready, to show all that is wrong.
    pub fn look(&self) -> Result<()> {
        let mut first_problem = None;
        for step in self.job.steps {
            let (plan, seen) = self.observe(*step);
            self.show(&plan);
            match seen {
                Err(error) if !error.is::<NotReady>() => return Err(first_problem.unwrap_or(error)),
                seen => first_problem = first_problem.or(seen.err()),
            }
        }
        first_problem.map_or(Ok(()), Err)
    }

    /// With `held_back`, the job may pass but not change anything, and that is the reason.
    pub fn apply(&self, held_back: Option<&str>) -> Result<()> {
        // A node that is ready passes even where no lock can be made.
        let (_lock, held_back) = match lock::open(self.job.name, "lock") {
            Ok(file) => (Some(Lock::wait(self.host, self.job.name, file)?), held_back.map(str::to_owned)),
            Err(error) => (None, Some(format!("{error:#}"))),
        };
        (self.job.before_changes)(self.host)?;
        self.job.steps.iter().try_for_each(|step| self.converge(*step, held_back.as_deref()))
    }

    fn converge(&self, step: Step, held_back: Option<&str>) -> Result<()> {
        let mut round = 0;
        loop {
            let (plan, seen) = self.observe(step);
            if seen.is_err() || plan.changes().next().is_none() {
                self.show(&plan);
                return seen.and_then(|()| self.conclude(&plan, round == 0));
            }
            if let Some(reason) = held_back {
                self.show(&plan);
                bail!("{reason}");
            }
            if round == ROUNDS {
                bail!(
                    "the change did not hold: {} is still due after {ROUNDS} tries. Find what undoes or ignores it.",
                    plan.describe_changes().join(", ")
                );
            }
            self.make(&plan)?;
            round += 1;
        }
    }

    fn observe(&self, step: Step) -> (Plan, Result<()>) {
        let mut plan = Plan::default();
        let seen = self.host.ensure_in_time("an earlier step").and_then(|()| step(self.host, self.settings, &mut plan));
        (plan, seen)
    }

    fn conclude(&self, plan: &Plan, untouched: bool) -> Result<()> {
        for finding in &plan.findings {
            match finding {
                Finding::Unknown { item, .. } => {
                    bail!("cannot read {item}, though its module should be loaded by now. See `dmesg`.")
                }
                Finding::Announcement(line) if untouched => tracing::info!("{line}"),
                _ => {}
            }
        }
        Ok(())
    }

    /// The old values of the whole plan are on disk before the first of its changes is made.
    fn make(&self, plan: &Plan) -> Result<()> {
        let mut store = Store::open(self.job.name);
        store.unreadable().into_iter().for_each(|warning| self.report.warn(warning));
        let mut journal = store.journal();
        journal.record(plan.changes(), &host::boot_id()?);
        store.save(&journal)?.into_iter().for_each(|warning| self.report.warn(warning));
        for finding in &plan.findings {
            match finding {
                Finding::Change(change) => {
                    let made = change.perform(self.host);
                    let status = if made.is_ok() { ItemStatus::Changed } else { ItemStatus::Failed };
                    self.report.item(change.to_item(status, self.settings.persist));
                    made?;
                }
                other => self.show_one(other),
            }
        }
        Ok(())
    }

    fn show(&self, plan: &Plan) {
        plan.findings.iter().for_each(|finding| self.show_one(finding));
    }

    fn show_one(&self, finding: &Finding) {
        match finding {
            Finding::Ok { item, value } => self.report.item(Item::new(ItemStatus::Ok, item, Some(value), value)),
            Finding::Change(change) => self.report.item(change.to_item(ItemStatus::WouldChange, self.settings.persist)),
            Finding::Unknown { item, wanted } => self.report.item(Item::new(ItemStatus::Unknown, item, None, wanted)),
            Finding::Warning(warning) => self.report.warn(warning.clone()),
            Finding::Note(note) => self.report.note(note.clone()),
            Finding::Announcement(_) => {}
        }
    }
}
