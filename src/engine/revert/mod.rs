//! Undoing one job from its journal. It undoes all that it can, then lists what is left and why. An entry leaves
//! the journal only once it is dealt with, so a `revert` that was killed or had to wait can be run again.

mod obstacle;

use std::fs::File;

use anyhow::{Context, Result, bail, ensure};

use self::obstacle::Obstacle;
use super::change::{Action, Change};
use super::converge::JobRun;
use super::journal::{Entry, Journal, Kept};
use super::lock::{self, Lock};
use super::setting::{self, ABSENT, DISABLED, MASKED, NOT_INSTALLED, RUNNING, STOPPED, Setting, UNMASKED};
use super::store::Store;
use crate::adapters::modules::{self, Presence};
use crate::adapters::systemd::unit_files;
use crate::host::{self, files};
use crate::report::{Item, ItemStatus};

pub struct Revert<'a> {
    run: &'a JobRun<'a>,
    dry_run: bool,
    /// The entries that stay in the journal.
    unfinished: Vec<Entry>,
    problems: Vec<String>,
}

impl<'a> Revert<'a> {
    /// `adopt_masks` treats masks that someone else left on the job's units as ours.
    pub fn job(run: &'a JobRun<'a>, dry_run: bool, adopt_masks: bool) -> Result<()> {
        let JobRun { host, job, report, .. } = *run;
        let _lock = if dry_run {
            None
        } else {
            (job.before_revert)(host)?;
            Some(Lock::on_job(host, job.name)?)
        };
        if lock::is_watched(job.name) {
            report.warn("`nfsprep watch` is running on this node, and will apply this job again. Stop it first: remove its DaemonSet, or disable its unit.".to_owned());
        }
        let boot_id = host::boot_id()?;
        let mut store = Store::open(job.name);
        let mut journal = store.journal();
        for entry in journal.forget_earlier_boots(&boot_id) {
            report.note(format!("the change to {} ended with a reboot", entry.setting.item()));
        }
        if adopt_masks {
            adopt(&mut journal, job.masks, &boot_id);
        }
        let mut revert = Self { run, dry_run, unfinished: Vec::new(), problems: store.unreadable() };
        let to_preset = mark_units_to_preset(&mut journal);
        if !dry_run && !to_preset.is_empty() {
            store.save(&journal)?;
        }
        revert.undo(&journal, &to_preset, &boot_id)?;
        if !dry_run {
            revert.forget_the_rest(&mut store, &journal)?;
        }
        ensure!(revert.problems.is_empty(), "{}", revert.problems.join("\n"));
        Ok(())
    }

    fn undo(&mut self, journal: &Journal, to_preset: &[String], boot_id: &str) -> Result<()> {
        // Units start last, once their files are back and in force.
        let (mut starts, others): (Vec<Entry>, Vec<Entry>) =
            journal.entries.iter().cloned().partition(|entry| matches!(entry.setting, Setting::UnitRun { .. }));
        others.iter().rev().for_each(|entry| self.restore(entry, journal));
        for unit in to_preset {
            let name = unit.clone();
            let preset = Action::new(format!("{unit} at boot"), DISABLED, "as packaged", move |host| {
                setting::systemd(host)?.preset(&name)
            });
            self.make(&Change::Do(preset))?;
        }
        if others.iter().any(|entry| entry.setting.is_unit_file()) {
            self.make(&Change::Do(Action::reload_systemd()))?;
        }
        for unit in to_preset {
            if self.dry_run || setting::systemd(self.run.host)?.is_enabled(unit)? {
                starts.push(Entry::new(Setting::UnitRun { unit: unit.clone() }, RUNNING, STOPPED, boot_id));
            }
        }
        starts.iter().for_each(|entry| self.restore(entry, journal));
        journal.kept.iter().try_for_each(|kept| self.list(kept))
    }

    fn restore(&mut self, entry: &Entry, journal: &Journal) {
        if let Err(error) = self.try_restore(entry, journal) {
            self.unfinished.push(entry.clone());
            let problem = format!("{error:#}");
            if !self.problems.contains(&problem) {
                self.problems.push(problem);
            }
        }
    }

    fn try_restore(&self, entry: &Entry, journal: &Journal) -> Result<()> {
        let JobRun { host, report, .. } = *self.run;
        let setting = &entry.setting;
        let original = match setting {
            // What was there before one of our drop-ins can only have been an older one.
            Setting::DropIn { .. } => ABSENT,
            Setting::UnitMask { unit } if unit_files::is_installed(unit) => UNMASKED,
            _ => &entry.before,
        };
        if let (Setting::DropIn { path }, false) = (setting, self.dry_run) {
            files::remove_unfinished(path)?;
        }
        let now = setting.read(host)?;
        let leave = |why: &str| report.item(Item::left(setting.item(), setting.show(&now), why));
        if setting.same(&now, original) {
            report.item(Item::new(ItemStatus::Ok, &setting.item(), Some(&setting.show(&now)), &setting.show(&now)));
        } else if !entry.is_our_value(&now) {
            leave("someone else has changed it since");
        } else {
            match obstacle::to_restoring(host, setting, journal)? {
                Some(Obstacle::ForGood(why)) => leave(&why),
                Some(Obstacle::ForNow { why, cure }) => {
                    leave(&why);
                    bail!("not all is undone, since {why}. {cure}, then run `nfsprep revert` again.");
                }
                None => {
                    self.make(&Change::Set { setting: setting.clone(), before: now, after: original.to_owned() })?;
                    let held = self.dry_run || setting.same(&setting.read(host)?, original);
                    ensure!(held, "{} did not go back to {original}. See `journalctl -b` on the host.", setting.item());
                }
            }
        }
        Ok(())
    }

    fn make(&self, change: &Change) -> Result<()> {
        let made = if self.dry_run {
            Ok(ItemStatus::WouldChange)
        } else {
            change.perform(self.run.host).map(|()| ItemStatus::Changed)
        };
        let item = change.to_item(*made.as_ref().unwrap_or(&ItemStatus::Failed), false);
        self.run.report.item(Item { ends_at_reboot: false, ..item });
        made.map(drop)
    }

    fn list(&self, kept: &Kept) -> Result<()> {
        let (item, value, why) = match kept {
            Kept::Module { name } if modules::presence(name)? != Presence::Loaded => return Ok(()),
            Kept::Module { name } => (format!("module {name}"), "loaded", "unloading a module can hang what uses it"),
            Kept::State { folder } => {
                (folder.clone(), "prepared", "NFS state is never deleted, since lock recovery needs it")
            }
            Kept::Package { name } => {
                (format!("package {name}"), "not removed", "mounts and other packages may need it")
            }
        };
        self.run.report.item(Item::left(item, value.to_owned(), why));
        Ok(())
    }

    fn forget_the_rest(&self, store: &mut Store, journal: &Journal) -> Result<()> {
        // systemd does not sync its links, and a power cut must not keep a mask while it loses the journal.
        if journal.entries.iter().any(|entry| !entry.setting.is_volatile()) {
            nix::unistd::syncfs(File::open("/etc")?).context("syncing /etc")?;
        }
        crate::crash::point();
        let mut rest = Journal::new(&journal.job);
        // In the order of the changes, as in any journal.
        self.unfinished.iter().rev().for_each(|entry| rest.add(entry.clone()));
        store.save(&rest)?.into_iter().for_each(|warning| self.run.report.warn(warning));
        Ok(())
    }
}

/// A foreign mask has no recorded past, so its unit is treated like one that was installed under our mask.
fn adopt(journal: &mut Journal, units: &[&str], boot_id: &str) {
    for unit in units.iter().filter(|unit| unit_files::is_masked(unit)) {
        journal.add(Entry::new(Setting::UnitMask { unit: unit.to_string() }, NOT_INSTALLED, MASKED, boot_id));
    }
}

/// A package that is installed under a mask cannot enable its units, so unmasking alone would leave them disabled.
fn mark_units_to_preset(journal: &mut Journal) -> Vec<String> {
    let mark = |entry: &mut Entry| {
        let Setting::UnitMask { unit } = &entry.setting else { return None };
        entry.unmasking = entry.before == NOT_INSTALLED
            && unit_files::is_installed(unit)
            && (entry.unmasking || unit_files::is_masked(unit));
        entry.unmasking.then(|| unit.clone())
    };
    journal.entries.iter_mut().filter_map(mark).collect()
}
