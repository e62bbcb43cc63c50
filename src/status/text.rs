//! The status for people.

use std::fmt::{self, Display, Formatter};

use super::{AppliedJob, ServeStatus, Status, When};
use crate::exit::Exit;
use crate::report::text::{BAD, GOOD, HEADING, NOTABLE, QUIET, line};
use crate::report::{Item, JobStatus};

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.jobs.iter().try_for_each(|job| job.fmt(f))?;
        match &self.serve {
            Some(ServeStatus { ready: true, .. }) => writeln!(f, "serve runs, and is ready")?,
            Some(ServeStatus { obstacles, .. }) => {
                writeln!(f, "serve runs, and is not ready: {}", obstacles.join("; "))?
            }
            None => {}
        }
        self.error.iter().try_for_each(|refusal| writeln!(f, "{BAD}refused:{BAD:#} {refusal}"))?;
        let (style, verdict) = match self.exit {
            Exit::Done if self.jobs.is_empty() => (GOOD, "nothing has been applied"),
            Exit::Done => (GOOD, "all that was applied still holds"),
            Exit::NotReady => (BAD, "not all that was applied still holds"),
            _ => (BAD, "could not tell"),
        };
        writeln!(f, "{style}{}: {verdict}{style:#}", self.host.as_deref().unwrap_or("nfsprep"))
    }
}

impl Display for AppliedJob {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING}{}{HEADING:#}", self.job)?;
        let applied = match &self.applied {
            Some(When { time, version, flags, .. }) if flags.is_empty() => {
                format!("{time} by {version}, with the defaults")
            }
            Some(When { time, version, flags, .. }) => format!("{time} by {version}, with {}", flags.join(" ")),
            None => "with settings that are not on record, so it is checked with today's".to_owned(),
        };
        line(f, QUIET, "applied", &applied)?;
        line(f, QUIET, "watch", if self.watched { "runs" } else { "does not run" })?;
        match &self.check {
            Some(check) if check.is_ready() => line(f, GOOD, "holds", "yes")?,
            Some(check) if check.status == JobStatus::Failed => {
                line(f, BAD, "holds", &format!("could not tell: {}", check.summary()))?
            }
            Some(check) => line(f, BAD, "holds", &format!("no: {}", check.summary()))?,
            None => {}
        }
        self.no_longer_enforced
            .iter()
            .try_for_each(|entry| line(f, NOTABLE, "dropped", &format!("{entry} is no longer enforced")))?;
        for Item { item, before, after, reason, .. } in &self.revert {
            match reason {
                Some(reason) => line(f, QUIET, "revert keeps", &format!("{item} ({reason})"))?,
                None => line(
                    f,
                    QUIET,
                    "revert sets",
                    &format!("{item}: {} -> {after}", before.as_deref().unwrap_or("unknown")),
                )?,
            }
        }
        self.revert_error.iter().try_for_each(|error| line(f, NOTABLE, "revert waits", &error.to_string()))
    }
}
