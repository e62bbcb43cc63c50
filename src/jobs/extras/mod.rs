//! `extras`: the user's own packages, modules, sysctls and units, in that order, since each may bring the next.

pub mod refusals;
mod sysctls;
mod units;

use anyhow::{Result, bail};

use super::install::{self, Along};
use super::recipe::Recipe;
use super::{disable_host_rpcbind, load_nfsd};
use crate::adapters::modules::{self, Presence};
use crate::adapters::nfsd;
use crate::engine::{Job, Plan};
use crate::host::{Host, program};
use crate::problem::Problem;
use crate::resources::module;
use crate::resources::package::{Install, Need, fault_on_record};
use crate::settings::Settings;

pub static JOB: Recipe = Recipe {
    name: "extras",
    about: "Keep the listed packages, modules, sysctls and units",
    packages: None,
    build: |job, asked| {
        let (extras, earlier) = (&asked.settings.extras, Earlier(asked.jobs.clone()));
        let installs = !extras.extra_packages.is_empty();
        let with_earlier = |step: fn(&Host, &Settings, &Earlier, &mut Plan) -> Result<()>| {
            let earlier = earlier.clone();
            move |host: &Host, settings: &Settings, plan: &mut Plan| step(host, settings, &earlier, plan)
        };
        let jobs = asked.jobs.clone();
        Job {
            needs_host_network: installs || extras.sysctls.iter().any(|entry| entry.name.starts_with("net.")),
            // A package may bring rpcbind.
            after: installs.then_some(disable_host_rpcbind::JOB.name),
            admit: Box::new(move |host, settings| refusals::admit(host, settings, &jobs)),
            ..job
        }
        .step(packages)
        .step(load_modules)
        .step(with_earlier(sysctls::set))
        .step(with_earlier(units::mask))
        .step(with_earlier(units::start))
        .step(module::loaded_at_boot("/etc/modules-load.d/nfsprep-extras.conf", &extras.modules))
        .step(sysctls::persist)
    },
};

/// The jobs of this run. They all come before this one.
#[derive(Clone)]
struct Earlier(Vec<&'static str>);

impl Earlier {
    /// Whether a change that is still due may bring a name that the host does not know yet. Only a dry run or a check
    /// finds that, unless that change has failed.
    fn may_bring_more(&self, host: &Host, settings: &Settings) -> Result<bool> {
        for name in &settings.extras.modules {
            if modules::presence(host, name)? == Presence::Absent {
                return Ok(true);
            }
        }
        let lacks = |job, name| anyhow::Ok(self.0.contains(&job) && program::find(host, name)?.is_none());
        Ok(packages_are_due(host, settings)?
            || lacks(install::JOB_NAME, "mount.nfs")?
            || lacks(super::ensure_iscsi::JOB.name, "iscsid")?
            || (self.0.contains(&load_nfsd::JOB.name) && !nfsd::is_registered(host)?))
    }
}

fn packages(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let names = &settings.extras.extra_packages;
    if names.is_empty() {
        return Ok(());
    }
    let manager = match install::manager(host)? {
        Ok(manager) => manager,
        Err(why) => bail!(Problem::not_ready(
            format!("cannot install {}", names.join(", ")),
            format!("{why}: add them in that system's own way, and take them out of extra-packages.")
        )),
    };
    let needs = names.iter().map(|name| Need { package: name.clone(), fault: fault_on_record }).collect();
    for name in names {
        if fault_on_record(host, manager, name)?.is_none() {
            plan.ok(format!("package {name}"), "installed");
        }
    }
    // Nobody knows what these need at boot.
    Install { spares_initramfs: false, ..Along::default().install(manager, needs, settings) }.plan(host, plan).map(drop)
}

fn packages_are_due(host: &Host, settings: &Settings) -> Result<bool> {
    let mut plan = Plan::default();
    Ok(packages(host, settings, &mut plan).is_ok() && !plan.describe_changes().is_empty())
}

fn load_modules(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    match module::want_loaded(host, &settings.extras.modules, plan) {
        Err(error) if Problem::is_a_verdict(&error) && packages_are_due(host, settings)? => {
            plan.note(format!("unless a package brings it: {}", Problem::of(&error).cause));
            Ok(())
        }
        planned => planned,
    }
}
