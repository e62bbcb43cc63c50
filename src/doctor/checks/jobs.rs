//! Judges what `check` found.

use crate::doctor::finding::{Status, Verdict};
use crate::engine::Job;
use crate::report::{JobStatus, Report};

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

pub fn preflight(report: &Report) -> Option<Verdict> {
    Some(from_error(Status::CouldNotTell, report.error.as_ref()?))
}

pub fn gathering(failure: &NotGathered) -> Option<Verdict> {
    let skipped = format!("not checked: {}", failure.skipped.join(", "));
    Some(from_error(Status::CouldNotTell, &format!("{:#}", failure.error)).with([skipped]))
}

pub fn job(report: &Report, job: &Job) -> Option<Verdict> {
    let done = report.jobs.iter().find(|done| done.job == job.name)?;
    let verdict = match (&done.error, done.warnings.first()) {
        (Some(error), _) if done.status == JobStatus::Failed => from_error(Status::CouldNotTell, error),
        (Some(error), _) => from_error(Status::Problem, error),
        (None, _) if !done.is_ready() => Verdict::problem(
            "the node is not ready: `apply` would change it",
            format!("run `nfsprep apply {}` with these settings, or restart the pod that does", job.name),
        ),
        (None, Some(warning)) => from_error(Status::Warning, warning),
        (None, None) => Verdict::ok("ready"),
    };
    let items = done.items.iter().map(|item| match item.is_change() {
        true => format!("{}: {}, should be {}", item.item, item.before.as_deref().unwrap_or("unknown"), item.after),
        false => format!("{}: {}", item.item, item.after),
    });
    let other_warnings = done.warnings.iter().skip(usize::from(verdict.status == Status::Warning));
    Some(verdict.with(items).with(other_warnings.chain(&done.notes).cloned()))
}
