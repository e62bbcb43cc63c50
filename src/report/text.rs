//! The report for people: one aligned line for each item. The colours are stripped wherever stdout is no terminal.

use std::fmt::{self, Display, Formatter};

use anstyle::{AnsiColor, Style};

use super::{Item, ItemStatus, Mode, Report};
use crate::exit::Exit;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const QUIET: Style = Style::new().dimmed();
pub const HEADING: Style = Style::new().bold();

const STATUS_WIDTH: usize = "would change".len();

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self.items().map(|item| item.item.chars().count()).max().unwrap_or(0);
        for job in &self.jobs {
            // `revert` looks at every job, and most were never applied.
            let is_idle =
                job.items.is_empty() && job.notes.is_empty() && job.warnings.is_empty() && job.error.is_none();
            if matches!(self.mode, Mode::Revert { .. }) && is_idle {
                continue;
            }
            writeln!(f, "{HEADING}{}{HEADING:#}", job.job)?;
            for item in &job.items {
                let (style, status) = status(item);
                line(f, style, status, &format!("{:width$}  {}", item.item, values(item, self.mode)))?;
            }
            job.notes.iter().try_for_each(|note| line(f, QUIET, "note", note))?;
            job.warnings.iter().try_for_each(|warning| line(f, NOTABLE, "warning", &warning.to_string()))?;
            job.error.iter().try_for_each(|error| line(f, BAD, "error", &error.to_string()))?;
        }
        self.error.iter().try_for_each(|refusal| writeln!(f, "{BAD}refused:{BAD:#} {refusal}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let style = if self.exit() == Exit::Done { GOOD } else { BAD };
        writeln!(f, "{style}{}: {}{style:#}", self.host.as_deref().unwrap_or("nfsprep"), verdict(self))
    }
}

pub fn line(f: &mut Formatter<'_>, style: Style, status: &str, text: &str) -> fmt::Result {
    let indent = format!("\n{:1$}", "", STATUS_WIDTH + 4);
    writeln!(f, "  {style}{status:STATUS_WIDTH$}{style:#}  {}", text.replace('\n', &indent))
}

fn status(item: &Item) -> (Style, &'static str) {
    match item.status {
        ItemStatus::Ok => (QUIET, "ok"),
        ItemStatus::Changed => (GOOD, "changed"),
        ItemStatus::WouldChange => (NOTABLE, "would change"),
        ItemStatus::Unknown => (NOTABLE, "unknown"),
        ItemStatus::Left => (NOTABLE, "left"),
        ItemStatus::Unfinished => (BAD, "unfinished"),
        ItemStatus::Failed => (BAD, "failed"),
    }
}

fn values(item: &Item, mode: Mode) -> String {
    let mark = if item.ends_at_reboot && item.is_change() && matches!(mode, Mode::Apply { .. }) { " *" } else { "" };
    match (&item.reason, item.status) {
        (Some(reason), _) => format!("{} ({reason})", item.after),
        (None, ItemStatus::Ok) => item.after.clone(),
        (None, _) => format!("{} -> {}{mark}", item.before.as_deref().unwrap_or("unknown"), item.after),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn verdict(report: &Report) -> String {
    let count = |wanted: fn(&Item) -> bool| match report.items().filter(|item| wanted(item)).count() {
        0 => None,
        changes => Some(counted(changes, "change")),
    };
    let made = count(|item| item.status == ItemStatus::Changed).map(|changes| format!("{changes} made"));
    let begun = count(|item| item.status == ItemStatus::Unfinished).map(|changes| format!("{changes} unfinished"));
    let made = made.into_iter().chain(begun).reduce(|made, begun| format!("{made}, {begun}"));
    let made = made.unwrap_or("nothing changed".to_owned());
    let due = count(Item::is_change).map(|changes| format!("{changes} to make"));
    let fine = report.exit() == Exit::Done;
    match report.mode {
        _ if report.error.is_some() => format!("refused, {made}"),
        Mode::Check if fine => "ready".to_owned(),
        Mode::Check if report.exit() == Exit::Failed => "could not tell".to_owned(),
        Mode::Check => due.map_or("not ready".to_owned(), |due| format!("not ready, {due}")),
        Mode::Apply { dry_run: true } | Mode::Revert { dry_run: true, .. } if fine => {
            format!("dry run, {}", due.as_deref().unwrap_or("nothing to change"))
        }
        Mode::Apply { dry_run: true } | Mode::Revert { dry_run: true, .. } => {
            "dry run, a real one would not finish".to_owned()
        }
        Mode::Apply { .. } => format!("{}, {made}", if fine { "ready" } else { "not ready" }),
        Mode::Revert { .. } => format!("{}, {made}", if fine { "reverted" } else { "not fully reverted" }),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::report::Recorder;

    #[test]
    fn a_job_that_revert_has_no_work_in_is_left_out() {
        let mode = Mode::Revert { dry_run: false, include_external: false };
        let mut report = Report::new(mode, Some("pi".to_owned()));
        report.jobs.push(Recorder::new("ensure-nfs").finish(Ok(()), mode, Duration::ZERO));
        let expected = "pi: reverted, nothing changed\n";
        assert_eq!(anstream::adapter::strip_str(&report.to_string()).to_string(), expected);
    }

    #[test]
    fn items_line_up_and_a_change_that_is_read_back_stays_one_line() {
        let mode = Mode::Apply { dry_run: false };
        let recorder = Recorder::new("tune-inotify");
        recorder.item(Item { ends_at_reboot: true, ..Item::new(ItemStatus::Changed, "instances", Some("128"), "512") });
        recorder.item(Item::new(ItemStatus::Ok, "watches", Some("9"), "9"));
        recorder.item(Item::new(ItemStatus::Ok, "instances", Some("512"), "512"));
        let mut report = Report::new(mode, Some("pi".to_owned()));
        report.jobs.push(recorder.finish(Err(anyhow::anyhow!("one\ntwo")), mode, Duration::ZERO));
        report.note_what_ends_at_reboot(false, false);
        let expected = "\
tune-inotify
  changed       instances  128 -> 512 *
  ok            watches    9
  error         one
                two
Changes marked * end at reboot. Add --persist, or run nfsprep at every boot.
pi: not ready, 1 change made
";
        assert_eq!(anstream::adapter::strip_str(&report.to_string()).to_string(), expected);
    }
}
