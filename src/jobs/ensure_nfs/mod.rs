//! `ensure-nfs`: makes sure that the host can mount NFS, installing its client if it must.

mod helper;

use anyhow::Result;

use self::helper::{HELPER, Helper};
use super::disable_host_rpcbind;
use crate::adapters::packages::{self, DPKG_REPAIR, Installer, Manager, Recorded, System};
use crate::engine::journal::Kept;
use crate::engine::lock::Lock;
use crate::engine::{Action, Job, Plan};
use crate::exit::NotReady;
use crate::host::Host;
use crate::settings::Settings;

pub static JOB: Job = Job {
    name: NAME,
    about: "Install the NFS client if the host has none",
    steps: &[step],
    needs_host_network: true,
    can_chroot: true,
    // Installed with no mask in force, the client starts rpcbind.
    after: Some(&disable_host_rpcbind::JOB),
    before_changes: packages::join_running_install,
    before_revert: wait_for_install,
    ..Job::PLAIN
};

const NAME: &str = "ensure-nfs";

/// The lock covers an nfsprep that is between two commands of its install.
pub fn wait_for_install(host: &Host) -> Result<()> {
    let _lock = Lock::on_job(host, NAME)?;
    packages::join_running_install(host)
}

fn step(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let system = System::detect()?;
    let helper = helper::find(host, &system)?;
    let fault = match system {
        System::Managed(manager) if manager.program().is_some() => {
            let package = settings.package.clone().unwrap_or(manager.client_package.to_owned());
            match fault(&helper, manager.recorded(host, &package)?) {
                Some(fault) => return plan_install(host, manager, package, fault, settings.repair_packages, plan),
                None => None,
            }
        }
        System::Managed(manager) => {
            Some(format!("The host has no {} either: install {} by hand.", manager.programs[0], manager.client_package))
        }
        System::Immutable { id, how_to_get_the_client } => {
            Some(format!("nfsprep runs no installer on an immutable system ({id}). {how_to_get_the_client}"))
        }
        System::Unknown => Some(
            "nfsprep knows no package manager for the system in its os-release: install its NFS client by hand."
                .to_owned(),
        ),
    };
    let Helper::Works(path) = helper else {
        return Err(NotReady::because(format!("the host has no working {HELPER}. {}", fault.unwrap_or_default())));
    };
    plan.ok(HELPER, path.display().to_string());
    plan.announce(format!("{}: nfs client already present", host.name));
    Ok(())
}

/// Where a package manager owns the client, ready needs both its record and its files.
fn fault(helper: &Helper, recorded: Recorded) -> Option<&'static str> {
    match (helper, recorded) {
        (Helper::Works(_), Recorded::Installed) => None,
        (Helper::Works(path), _) if !helper::is_packaged(path) => None,
        (_, Recorded::Unfinished) => Some("half installed"),
        (Helper::Works(_), Recorded::Absent) => Some("not on record"),
        (_, Recorded::Absent) => Some("not installed"),
        (Helper::Missing, Recorded::Installed) => Some("lacks mount.nfs"),
        (Helper::Broken(_), Recorded::Installed) => Some("mount.nfs does not run"),
    }
}

fn plan_install(
    host: &Host,
    manager: &'static Manager,
    package: String,
    fault: &str,
    may_repair: bool,
    plan: &mut Plan,
) -> Result<()> {
    // While a package manager runs, its work in progress looks like an interruption.
    if !packages::is_under_way() && manager.held_lock(host)?.is_none() && needs_repair(manager, may_repair)? {
        plan.act(Action::new("dpkg", "interrupted", "repaired", move |host| Installer { host, manager }.repair_dpkg()));
    }
    let kept = Kept::Package { name: package.clone() };
    let item = format!("package {package}");
    plan.act(
        Action::new(item, fault, "installed", move |host| install(&Installer { host, manager }, &package, may_repair))
            .leaving(kept),
    );
    Ok(())
}

/// apt would finish another's half-done work on its way, and that takes the operator's consent.
fn needs_repair(manager: &Manager, may_repair: bool) -> Result<bool> {
    match packages::interrupted_dpkg(manager)? {
        Some(sign) if !may_repair => Err(NotReady::because(format!(
            "dpkg was interrupted ({sign}). Run `{}` on the host, or let nfsprep run it with --repair-packages.",
            DPKG_REPAIR.join(" ")
        ))),
        sign => Ok(sign.is_some()),
    }
}

fn install(installer: &Installer, package: &str, may_repair: bool) -> Result<()> {
    let Installer { host, manager } = *installer;
    let is_done =
        || Ok(fault(&helper::find(host, &System::Managed(manager))?, manager.recorded(host, package)?).is_none());
    tracing::info!("{}: installing {package}...", host.name);
    installer.wait_until_free()?;
    if !is_done()? {
        if needs_repair(manager, may_repair)? {
            installer.repair_dpkg()?;
        }
        installer.install(package, is_done)?;
    }
    tracing::info!("{}: done", host.name);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[test]
    fn ready_needs_the_record_and_the_files_unless_no_package_owns_them() {
        let packaged = || PathBuf::from("/usr/sbin/mount.nfs");
        for (helper, recorded, expected) in [
            (Helper::Works(packaged()), Recorded::Installed, None),
            (Helper::Works("/usr/local/sbin/mount.nfs".into()), Recorded::Absent, None),
            (Helper::Works(packaged()), Recorded::Absent, Some("not on record")),
            (Helper::Works(packaged()), Recorded::Unfinished, Some("half installed")),
            (Helper::Missing, Recorded::Absent, Some("not installed")),
            (Helper::Missing, Recorded::Installed, Some("lacks mount.nfs")),
            (Helper::Broken(packaged()), Recorded::Installed, Some("mount.nfs does not run")),
        ] {
            assert_eq!(fault(&helper, recorded), expected, "{helper:?} {recorded:?}");
        }
    }
}
