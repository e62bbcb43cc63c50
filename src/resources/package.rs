//! A package of the host's. nfsprep installs one, and never removes it.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::adapters::packages::{self, DPKG_REPAIR, Installer, Manager};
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
        let why = "mounts and other packages may need it";
        Ok(Some(Item::left(format!("package {}", self.name), "not removed".to_owned(), why)))
    }
}

pub struct Install {
    pub manager: &'static Manager,
    pub package: String,
    /// Whether an interrupted dpkg may be finished first.
    pub may_repair: bool,
    /// Whether the package is in working order.
    pub is_done: fn(&Host, &'static Manager, &str) -> Result<bool>,
}

impl Install {
    /// `fault` says what is wrong with the package now.
    pub fn plan(self, host: &Host, fault: &str, plan: &mut Plan) -> Result<()> {
        let (manager, records) = (self.manager, self.manager.state_of_records(host)?);
        let has_begun =
            move |host: &Host| Ok(packages::is_under_way(host)? || manager.state_of_records(host)? != records);
        // While a package manager runs, its work in progress looks like an interruption.
        if !packages::is_under_way(host)? && manager.held_lock(host)?.is_none() && self.needs_repair(host)? {
            let repair = move |host: &Host| Installer { host, manager }.repair_dpkg();
            plan.act(Action::new("dpkg", "interrupted", "repaired", repair).in_stages(has_begun.clone()));
        }
        let (item, left) = (format!("package {}", self.package), Package { name: self.package.clone() });
        plan.act(Action::new(item, fault, "installed", move |host| self.run(host)).leaving(left).in_stages(has_begun));
        Ok(())
    }

    /// apt would finish another's half-done work on its way, and that takes the operator's consent.
    fn needs_repair(&self, host: &Host) -> Result<bool> {
        match packages::interrupted_dpkg(host, self.manager)? {
            Some(sign) if !self.may_repair => bail!(Problem::not_ready(
                format!("dpkg was interrupted ({sign})"),
                format!("Run `{}` on the host, or let nfsprep run it with --repair-packages.", DPKG_REPAIR.join(" ")),
            )),
            sign => Ok(sign.is_some()),
        }
    }

    fn run(&self, host: &Host) -> Result<()> {
        let installer = Installer { host, manager: self.manager };
        let is_done = || (self.is_done)(host, self.manager, &self.package);
        tracing::info!("{}: installing {}...", host.name, self.package);
        installer.wait_until_free()?;
        if !is_done()? {
            if self.needs_repair(host)? {
                installer.repair_dpkg()?;
            }
            installer.install(&self.package, is_done)?;
        }
        tracing::info!("{}: done", host.name);
        Ok(())
    }
}
