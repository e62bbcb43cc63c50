//! Judges what `check` found.

use crate::doctor::finding::{Finding, Status, Verdict};
use crate::report::{JobReport, JobStatus, Report};

pub const PREFLIGHT: &str = "preflight";

/// Facts that could not be read, and the checks that needed them.
pub struct NotGathered {
    pub error: anyhow::Error,
    pub skipped: Vec<&'static str>,
}

/// nfsprep's errors give the cause in their first sentence, and the cure after it.
pub fn from_error(status: Status, error: &str) -> Verdict {
    let (cause, cure) = error.split_once(". ").unwrap_or((error, "remove that cause, and run doctor again"));
    Verdict::fault(status, cause, cure)
}

pub fn gathering(failure: &NotGathered) -> Option<Verdict> {
    let skipped = format!("not checked: {}", failure.skipped.join(", "));
    Some(from_error(Status::CouldNotTell, &format!("{:#}", failure.error)).with([skipped]))
}

/// All that `check` says: a refusal, or a finding for each job with the job's name as its id.
pub fn judge_report(report: &Report) -> Vec<Finding> {
    let refusal =
        report.error.iter().map(|error| Finding { id: PREFLIGHT, verdict: from_error(Status::CouldNotTell, error) });
    refusal.chain(report.jobs.iter().map(|done| Finding { id: done.job, verdict: job(done) })).collect()
}

fn job(done: &JobReport) -> Verdict {
    let verdict = match (&done.error, done.warnings.first()) {
        (Some(error), _) if done.status == JobStatus::Failed => from_error(Status::CouldNotTell, error),
        (Some(error), _) => from_error(Status::Problem, error),
        (None, _) if !done.is_ready() => Verdict::problem(
            "the node is not ready: `apply` would change it",
            format!("run `nfsprep apply {}` with these settings, or restart the pod that does", done.job),
        ),
        (None, Some(warning)) => from_error(Status::Warning, warning),
        (None, None) => Verdict::ok("ready"),
    };
    let items = done.items.iter().map(|item| match item.is_change() {
        true => format!("{}: {}, should be {}", item.item, item.before.as_deref().unwrap_or("unknown"), item.after),
        false => format!("{}: {}", item.item, item.after),
    });
    let other_warnings = done.warnings.iter().skip(usize::from(verdict.status == Status::Warning));
    verdict.with(items).with(other_warnings.chain(&done.notes).cloned())
}
