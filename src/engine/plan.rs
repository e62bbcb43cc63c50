//! What one step saw, and what it wants changed.

use super::change::{Action, Change};
use super::setting::Setting;

#[derive(Default)]
pub struct Plan {
    pub findings: Vec<Finding>,
}

pub enum Finding {
    Ok {
        item: String,
        value: String,
    },
    Change(Change),
    /// A value that cannot be read until an earlier step's changes are made.
    Unknown {
        item: String,
        wanted: String,
    },
    Warning(String),
    Note(String),
    /// A line for the log of an `apply` that finds nothing to do.
    Announcement(String),
}

impl Plan {
    pub fn ok(&mut self, item: impl Into<String>, value: impl Into<String>) {
        self.findings.push(Finding::Ok { item: item.into(), value: value.into() });
    }

    /// A change if the two values differ.
    pub fn want(&mut self, setting: Setting, seen: impl ToString, wanted: impl ToString) {
        let (before, after) = (seen.to_string(), wanted.to_string());
        if setting.same(&before, &after) {
            self.ok(setting.item(), setting.show(&before));
        } else {
            self.findings.push(Finding::Change(Change::Set { setting, before, after }));
        }
    }

    pub fn act(&mut self, action: Action) {
        self.findings.push(Finding::Change(Change::Do(action)));
    }

    pub fn unknown(&mut self, setting: &Setting, wanted: impl ToString) {
        self.findings.push(Finding::Unknown { item: setting.item(), wanted: wanted.to_string() });
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.findings.push(Finding::Warning(warning.into()));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.findings.push(Finding::Note(note.into()));
    }

    pub fn announce(&mut self, line: String) {
        self.findings.push(Finding::Announcement(line));
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.findings
            .iter()
            .filter_map(|finding| if let Finding::Change(change) = finding { Some(change) } else { None })
    }

    /// Each change as `item: before -> after`.
    pub fn describe_changes(&self) -> Vec<String> {
        let describe = |change: &Change| {
            let (before, after) = change.before_and_after();
            format!("{}: {before} -> {after}", change.item())
        };
        self.changes().map(describe).collect()
    }
}
