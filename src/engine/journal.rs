//! What one job has changed on this node, and what was there before. `docs/journal.md` describes the format.

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::setting::Setting;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Journal {
    pub format: u32,
    pub job: String,
    pub entries: Vec<Entry>,
    pub kept: Vec<Kept>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub setting: Setting,
    /// The value before nfsprep first touched it.
    pub before: String,
    pub after: String,
    /// nfsprep's own last value, which is still there if the run that recorded `after` was killed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<String>,
    /// Only on values that a reboot resets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// A `revert` has begun to unmask this unit, and has yet to enable it as its package would have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmasking: bool,
}

/// What `revert` never undoes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Kept {
    Module { name: String },
    State { folder: String },
    Package { name: String },
}

impl Entry {
    pub fn new(setting: Setting, before: &str, after: &str, boot_id: &str) -> Self {
        let boot_id = setting.is_volatile().then(|| boot_id.to_owned());
        Self { setting, before: before.to_owned(), after: after.to_owned(), earlier: None, boot_id, unmasking: false }
    }

    pub fn is_our_value(&self, value: &str) -> bool {
        self.setting.same(value, &self.after) || self.earlier.as_deref() == Some(value)
    }
}

impl Journal {
    pub fn new(job: &str) -> Self {
        Self { format: FORMAT, job: job.to_owned(), entries: Vec::new(), kept: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.kept.is_empty()
    }

    pub fn entry(&self, setting: &Setting) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.setting == *setting)
    }

    fn has(&self, wanted: impl Fn(&Setting) -> bool) -> bool {
        self.entries.iter().any(|entry| wanted(&entry.setting))
    }

    /// Drops and returns the entries that a reboot has undone. A value that one of our own files
    /// carried over the reboot is still ours to restore.
    pub fn forget_earlier_boots(&mut self, boot_id: &str) -> Vec<Entry> {
        let is_in_force = |entry: &Entry| {
            entry.boot_id.as_deref().is_none_or(|recorded| recorded == boot_id)
                || match &entry.setting {
                    Setting::Sysctl { .. } => self.has(|other| matches!(other, Setting::DropIn { .. })),
                    Setting::UnitRun { unit } => {
                        self.has(|other| matches!(other, Setting::UnitLink { unit: linked, .. } if linked == unit))
                    }
                    _ => false,
                }
        };
        let (in_force, ended) = self.entries.iter().cloned().partition(is_in_force);
        self.entries = in_force;
        ended
    }

    pub fn record<'a>(&mut self, changes: impl Iterator<Item = &'a Change>, boot_id: &str) {
        self.forget_earlier_boots(boot_id);
        // The run that masked the units recorded their whole first state. What is enabled or started later is drift.
        let units_are_recorded = self.has(|setting| matches!(setting, Setting::UnitMask { .. }));
        for change in changes {
            match change {
                Change::Set { setting: Setting::UnitLink { .. } | Setting::UnitRun { .. }, .. }
                    if units_are_recorded => {}
                Change::Set { setting, before, after } => self.add(Entry::new(setting.clone(), before, after, boot_id)),
                Change::Do(action) => action.leaves.iter().for_each(|kept| self.keep(kept.clone())),
            }
        }
    }

    /// Takes in a journal that was written later.
    pub fn merge(&mut self, later: Self) {
        later.entries.into_iter().for_each(|entry| self.add(entry));
        later.kept.into_iter().for_each(|kept| self.keep(kept));
    }

    /// The first old value survives.
    pub fn add(&mut self, new: Entry) {
        let Some(entry) = self.entries.iter_mut().find(|entry| entry.setting == new.setting) else {
            return self.entries.push(new);
        };
        if entry.after != new.after {
            entry.earlier = entry.is_our_value(&new.before).then_some(new.before);
            entry.after = new.after;
        }
        entry.boot_id = new.boot_id;
        entry.unmasking = new.unmasking;
    }

    fn keep(&mut self, kept: Kept) {
        if !self.kept.contains(&kept) {
            self.kept.push(kept);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::setting::{ABSENT, DISABLED, ENABLED, MASKED, RUNNING, STOPPED, UNMASKED};

    fn limit() -> Setting {
        Setting::Sysctl { name: "fs.inotify.max_user_instances".to_owned() }
    }

    fn record(journal: &mut Journal, boot: &str, changes: &[(Setting, &str, &str)]) {
        let set = |(setting, before, after): &(Setting, &str, &str)| Change::Set {
            setting: setting.clone(),
            before: before.to_string(),
            after: after.to_string(),
        };
        journal.record(changes.iter().map(set).collect::<Vec<_>>().iter(), boot);
    }

    #[test]
    fn whatever_runs_and_kills_follow_the_first_value_survives_and_the_live_one_is_known_as_ours() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut journal, mut live) = (Journal::new("job"), "128".to_owned());
            for _ in 0..20 {
                let wanted = random.u32(512..516).to_string();
                if wanted != live {
                    record(&mut journal, "boot", &[(limit(), &live, &wanted)]);
                    let killed_before_the_write = random.bool();
                    live = if killed_before_the_write { live } else { wanted };
                }
                let [entry] = journal.entries.as_slice() else { panic!("seed {seed}: {journal:?}") };
                assert!(
                    entry.before == "128" && (live == "128" || entry.is_our_value(&live)),
                    "seed {seed}: {entry:?}"
                );
            }
        }
    }

    #[test]
    fn a_repair_leaves_the_journal_as_it_is() {
        let unit = || "rpcbind.socket".to_owned();
        let mask = (Setting::UnitMask { unit: unit() }, UNMASKED, MASKED);
        let mut journal = Journal::new("job");
        record(&mut journal, "boot", &[(limit(), "128", "512"), mask.clone()]);
        let first = journal.clone();
        record(
            &mut journal,
            "boot",
            &[(limit(), "7", "512"), mask, (Setting::UnitRun { unit: unit() }, RUNNING, STOPPED)],
        );
        assert_eq!(journal, first);
    }

    #[test]
    fn a_reboot_ends_only_what_no_file_of_ours_carried_over() {
        let run = (Setting::UnitRun { unit: "a".to_owned() }, RUNNING, STOPPED);
        let link =
            (Setting::UnitLink { unit: "a".to_owned(), path: "/l".into(), target: "/t".into() }, ENABLED, DISABLED);
        let drop_in = (Setting::DropIn { path: "/d".into() }, ABSENT, "text");
        let raise = (limit(), "128", "512");
        for (changes, ended) in [(vec![raise.clone(), run.clone()], 2), (vec![raise, drop_in], 0), (vec![link, run], 0)]
        {
            let mut journal = Journal::new("job");
            record(&mut journal, "first", &changes);
            assert_eq!(journal.forget_earlier_boots("first"), []);
            assert_eq!(journal.forget_earlier_boots("second").len(), ended, "{changes:?}");
        }
    }

    #[test]
    fn after_a_reboot_the_old_value_is_that_boots() {
        let mut journal = Journal::new("job");
        record(&mut journal, "first", &[(limit(), "128", "512")]);
        record(&mut journal, "second", &[(limit(), "256", "512")]);
        assert_eq!(journal.entries, [Entry::new(limit(), "256", "512", "second")]);
    }
}
