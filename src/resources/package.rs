//! A package of the host's. nfsprep installs one, and never removes it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::adapters::packages::{self, DPKG_REPAIR, Installer, Manager, Recorded};
use crate::engine::lock::Lock;
use crate::engine::{Action, Kind, Permanent, Plan};
use crate::host::Host;
use crate::problem::Problem;
use crate::report::Item;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    name: String,
}

impl Kind for Package {
    const NAME: &'static str = "package";
}

impl Permanent for Package {
    fn listing(&self, _: &Host) -> Result<Option<Item>> {
        let why = "mounts and other packages may need it. Its services run on until you remove it";
        Ok(Some(Item::left(format!("package {}", self.name), "not removed".to_owned(), why)))
    }
}

/// What is wrong with a package, if anything is.
pub type Fault = fn(&Host, &'static Manager, &str) -> Result<Option<&'static str>>;

#[derive(Clone)]
pub struct Need {
    pub package: String,
    pub fault: Fault,
}

pub fn fault_in_database(host: &Host, manager: &'static Manager, package: &str) -> Result<Option<&'static str>> {
    Ok(match manager.recorded(host, package)? {
        Recorded::Installed => None,
        Recorded::Unfinished => Some("half installed"),
        Recorded::Absent => Some("not installed"),
    })
}

/// The packages that one job of a run has installed for a later one, each with what was wrong with it. That job reports
/// and records them as its own.
#[derive(Clone, Default)]
pub struct InstalledEarlier(Arc<Mutex<BTreeMap<String, &'static str>>>);

impl InstalledEarlier {
    fn packages(&self) -> MutexGuard<'_, BTreeMap<String, &'static str>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone)]
pub struct Install {
    pub manager: &'static Manager,
    pub own: Vec<Need>,
    /// The needs of later jobs, which the same run of the package manager installs too.
    pub along: Vec<Need>,
    pub brought: InstalledEarlier,
    /// Whether an interrupted dpkg may be finished first.
    pub may_repair: bool,
    pub skips_initramfs_rebuild: bool,
    /// Waits until no other job is installing, and returns the lock that keeps the others out.
    pub lock_installs: fn(&Host) -> Result<Option<Lock>>,
}

impl Install {
    /// Says whether there is anything to do.
    pub fn plan(&self, host: &Host, plan: &mut Plan) -> Result<bool> {
        let mut due = self.faults(host, &self.own)?;
        let (manager, needs_the_manager) = (self.manager, !due.is_empty());
        let was_installed_earlier =
            |need: &Need| Some((need.package.clone(), *self.brought.packages().get(&need.package)?));
        due.extend(self.own.iter().filter_map(was_installed_earlier));
        if due.is_empty() {
            return Ok(false);
        }
        let records = manager.database_fingerprint(host)?;
        let has_begun =
            move |host: &Host| Ok(packages::is_under_way(host)? || manager.database_fingerprint(host)? != records);
        // While a package manager runs, its work in progress looks like an interruption.
        let is_idle = needs_the_manager && !packages::is_under_way(host)? && manager.held_lock(host)?.is_none();
        if is_idle && self.needs_repair(host)? {
            let lock_installs = self.lock_installs;
            let repair =
                move |host: &Host| lock_installs(host).and_then(|_lock| Installer { host, manager }.repair_dpkg());
            plan.act(Action::new("dpkg", "interrupted", "repaired", repair).in_stages(has_begun.clone()));
        }
        // The first action installs all the packages.
        plan.together(|plan| {
            for (name, fault) in due {
                let (install, own) = (self.clone(), name.clone());
                let action =
                    Action::new(format!("package {name}"), fault, "installed", move |host| install.run(host, &own));
                plan.act(action.leaving(Package { name }).in_stages(has_begun.clone()));
            }
        });
        Ok(true)
    }

    fn faults(&self, host: &Host, needs: &[Need]) -> Result<BTreeMap<String, &'static str>> {
        let mut faults = BTreeMap::new();
        for Need { package, fault } in needs {
            faults.extend(fault(host, self.manager, package)?.map(|fault| (package.clone(), fault)));
        }
        Ok(faults)
    }

    /// apt would also finish an interrupted dpkg run that nfsprep may not have started, and that needs the operator's
    /// consent.
    fn needs_repair(&self, host: &Host) -> Result<bool> {
        match packages::interrupted_dpkg(host, self.manager)? {
            Some(evidence) if !self.may_repair => bail!(Problem::not_ready(
                format!("dpkg was interrupted ({evidence})"),
                format!("Run `{}` on the host, or let nfsprep run it with --repair-packages.", DPKG_REPAIR.join(" ")),
            )),
            evidence => Ok(evidence.is_some()),
        }
    }

    fn run(&self, host: &Host, package: &str) -> Result<()> {
        self.brought.packages().remove(package);
        if self.faults(host, &self.own)?.is_empty() {
            return Ok(());
        }
        let (installer, all) = (Installer { host, manager: self.manager }, [&self.own[..], &self.along].concat());
        let still_due = || Ok(Vec::from_iter(self.faults(host, &all)?.into_keys()));
        tracing::info!("{}: installing {}...", host.name, still_due()?.join(", "));
        let _lock = (self.lock_installs)(host)?;
        installer.wait_until_free()?;
        if !still_due()?.is_empty() {
            if self.needs_repair(host)? {
                installer.repair_dpkg()?;
            }
            let along = self.faults(host, &self.along)?;
            installer.install(still_due, self.skips_initramfs_rebuild)?;
            self.brought.packages().extend(along);
        }
        tracing::info!("{}: done", host.name);
        Ok(())
    }
}
