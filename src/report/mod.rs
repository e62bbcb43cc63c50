//! What a pass found and did. The field names and the status words are the JSON report, and a released interface.

pub mod finding;
mod json;
pub mod listings;
mod recorder;
pub mod text;
pub mod vitals;
pub mod volumes;

use std::time::Duration;

use serde::Serialize;

pub use self::json::Stamp;
pub use self::recorder::Recorder;
use crate::exit::Exit;
use crate::problem::Problem;

/// What a pass is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Check,
    Apply {
        dry_run: bool,
    },
    /// `include_external` also undoes matching changes that someone else made, such as a mask of rpcbind.
    Revert {
        dry_run: bool,
        include_external: bool,
    },
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub mode: Mode,
    /// `None` if the host was never reached.
    pub host: Option<String>,
    /// Why the whole run was refused. Nothing was changed.
    pub error: Option<Problem>,
    pub jobs: Vec<JobReport>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct JobReport {
    pub job: &'static str,
    pub status: JobStatus,
    pub items: Vec<Item>,
    pub warnings: Vec<Problem>,
    pub notes: Vec<String>,
    pub error: Option<Problem>,
    /// The settings that determine what the job does to the node.
    pub settings: serde_json::Value,
    #[serde(skip)]
    pub took: Duration,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobStatus {
    /// There was nothing to do.
    Ok,
    Changed,
    WouldChange,
    /// `check` found something that `apply` would not cure.
    NotReady,
    RebootNeeded,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Item {
    pub item: String,
    pub status: ItemStatus,
    /// `None` for a value that cannot be read yet.
    pub before: Option<String>,
    pub after: String,
    pub ends_at_reboot: bool,
    /// Why `revert` left it.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ItemStatus {
    Ok,
    Changed,
    WouldChange,
    Unknown,
    Left,
    /// The change was begun, and may be half made or still going on.
    Unfinished,
    Failed,
}

impl Item {
    pub fn new(status: ItemStatus, item: &str, before: Option<&str>, after: &str) -> Self {
        Self {
            item: item.to_owned(),
            status,
            before: before.map(str::to_owned),
            after: after.to_owned(),
            ends_at_reboot: false,
            reason: None,
        }
    }

    pub fn left(item: String, value: String, why: &str) -> Self {
        Self { reason: Some(why.to_owned()), ..Self::new(ItemStatus::Left, &item, Some(&value), &value) }
    }

    pub fn has_touched_the_node(&self) -> bool {
        matches!(self.status, ItemStatus::Changed | ItemStatus::Unfinished)
    }

    /// Made, or still to be made.
    pub fn is_change(&self) -> bool {
        matches!(self.status, ItemStatus::Changed | ItemStatus::WouldChange | ItemStatus::Unknown)
    }
}

impl JobReport {
    pub fn is_ready(&self) -> bool {
        matches!(self.status, JobStatus::Ok | JobStatus::Changed)
    }

    pub fn has_changed(&self) -> bool {
        self.items.iter().any(Item::has_touched_the_node)
    }

    /// Its error or else its changes, on one line.
    pub fn summary(&self) -> String {
        let describe =
            |item: &Item| format!("{}: {} -> {}", item.item, item.before.as_deref().unwrap_or("unknown"), item.after);
        self.error.as_ref().map(Problem::to_string).unwrap_or_else(|| {
            self.items.iter().filter(|item| item.is_change()).map(describe).collect::<Vec<_>>().join("; ")
        })
    }
}

impl Report {
    pub fn new(mode: Mode, host: Option<String>) -> Self {
        Self { mode, host, error: None, jobs: Vec::new(), notes: Vec::new() }
    }

    pub fn refuse(&mut self, refusal: &anyhow::Error) {
        self.error = Some(Problem::of(refusal));
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.jobs.iter().flat_map(|job| &job.items)
    }

    pub fn has_changes(&self) -> bool {
        self.items().any(Item::is_change)
    }

    /// Fails a job that passed, if the `later` check finds that it is no longer ready.
    pub fn replace_if_failed(&mut self, later: JobReport) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.job == later.job && job.is_ready() && !later.is_ready())
        {
            job.status = JobStatus::Failed;
            job.error = Some(Problem::of(&anyhow::anyhow!("a later job undid it: {}", later.summary())));
        }
    }

    pub fn unmark_what_ends_at_reboot(&mut self) {
        self.jobs.iter_mut().flat_map(|job| &mut job.items).for_each(|item| item.ends_at_reboot = false);
    }

    pub fn note_what_ends_at_reboot(&mut self, root_is_volatile: bool, persist: bool) {
        let changes = self.jobs.iter_mut().flat_map(|job| &mut job.items).filter(|item| item.is_change());
        let mut any_ends = false;
        for item in changes {
            item.ends_at_reboot |= root_is_volatile;
            any_ends |= item.ends_at_reboot;
        }
        let note = match (root_is_volatile, persist) {
            (true, _) => {
                "This host's root is volatile: all changes end at reboot, drop-ins too. Run nfsprep at every boot."
            }
            (false, false) => "Changes marked * end at reboot. Add --persist, or run nfsprep at every boot.",
            (false, true) => {
                "Changes marked * end at reboot even with --persist. The systemd unit or a DaemonSet brings them back."
            }
        };
        self.notes.extend(any_ends.then(|| note.to_owned()));
    }

    /// Each failure, with the job that it belongs to.
    pub fn failures(&self) -> Vec<String> {
        let of_jobs = self.jobs.iter().filter_map(|job| Some(format!("{}: {}", job.job, job.error.as_ref()?)));
        self.error.iter().map(Problem::to_string).chain(of_jobs).collect()
    }

    /// The status of the worst job, or `Failed` if the run was refused.
    pub fn status(&self) -> JobStatus {
        let worst = self.jobs.iter().map(|job| job.status).max().unwrap_or(JobStatus::Ok);
        if self.error.is_some() { JobStatus::Failed } else { worst }
    }

    pub fn exit(&self) -> Exit {
        let any = |status: JobStatus| self.jobs.iter().any(|job| job.status == status);
        if self.error.is_some() || any(JobStatus::Failed) {
            Exit::Failed
        } else if any(JobStatus::NotReady)
            || any(JobStatus::RebootNeeded)
            || (self.mode == Mode::Check && any(JobStatus::WouldChange))
        {
            Exit::NotReady
        } else {
            Exit::Done
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exit_codes() {
        let (apply, dry_run) = (Mode::Apply { dry_run: false }, Mode::Apply { dry_run: true });
        type Outcome = fn() -> anyhow::Result<()>;
        let (fine, broken): (Outcome, Outcome) = (|| Ok(()), || anyhow::bail!("no answer"));
        let (blocked, reboot): (Outcome, Outcome) = (
            || anyhow::bail!(Problem::not_ready("port held", "Free it.")),
            || anyhow::bail!(Problem::until_reboot("new kernel", "Reboot.")),
        );
        for (mode, item, outcome, expected) in [
            (Mode::Check, ItemStatus::Ok, fine, 0),
            (Mode::Check, ItemStatus::WouldChange, fine, 3),
            (Mode::Check, ItemStatus::Unknown, fine, 3),
            (Mode::Check, ItemStatus::Ok, blocked, 3),
            (Mode::Check, ItemStatus::WouldChange, broken, 1),
            (dry_run, ItemStatus::WouldChange, fine, 0),
            (dry_run, ItemStatus::WouldChange, blocked, 1),
            (apply, ItemStatus::Changed, fine, 0),
            (apply, ItemStatus::Changed, blocked, 1),
            (apply, ItemStatus::Ok, reboot, 3),
        ] {
            let recorder = Recorder::new("tune-inotify");
            recorder.item(Item::new(item, "limit", Some("1"), "2"));
            let mut report = Report::new(mode, None);
            report.jobs.push(recorder.finish(outcome(), mode, Duration::ZERO));
            assert_eq!(report.exit() as u8, expected, "{report:?}");
        }
    }
}
