//! Judges what `check` found.

use crate::problem::Problem;
use crate::report::finding::{Finding, Status, Verdict};
use crate::report::{JobReport, JobStatus};
use crate::settings::Settings;

pub const PREFLIGHT: &str = "preflight";

/// Facts that could not be read, and the checks that needed them.
pub struct NotGathered {
    pub problem: Problem,
    pub skipped: Vec<&'static str>,
}

pub fn gathering(failure: &NotGathered) -> Option<Verdict> {
    let skipped = format!("not checked: {}", failure.skipped.join(", "));
    Some(Verdict::of(Status::CouldNotTell, &failure.problem).with([skipped]))
}

pub fn judge_refusal(refusal: &Problem) -> Finding {
    Finding { id: PREFLIGHT, verdict: Verdict::of(Status::CouldNotTell, refusal) }
}

/// All that `check` says of a job, with the job's name as its id.
pub fn judge_job(done: &JobReport, settings: &Settings) -> Finding {
    Finding { id: done.job, verdict: job(done, settings) }
}

fn job(done: &JobReport, settings: &Settings) -> Verdict {
    let verdict = match (&done.error, done.warnings.first()) {
        (Some(error), _) if done.status == JobStatus::Failed => Verdict::of(Status::CouldNotTell, error),
        (Some(error), _) => Verdict::of(Status::Problem, error),
        (None, _) if !done.is_ready() => Verdict::problem(
            "the node is not ready: `apply` would change it",
            format!("run `{}`, or restart the pod that does", settings.apply_command(done.job, &[])),
        ),
        (None, Some(warning)) => Verdict::of(Status::Warning, warning),
        (None, None) => Verdict::ok("ready"),
    };
    let items = done.items.iter().map(|item| match item.is_change() {
        true => format!("{}: {}, should be {}", item.item, item.before.as_deref().unwrap_or("unknown"), item.after),
        false => format!("{}: {}", item.item, item.after),
    });
    let other_warnings = done.warnings.iter().skip(usize::from(verdict.status == Status::Warning));
    verdict.with(items).with(other_warnings.map(Problem::to_string).chain(done.notes.iter().cloned()))
}
