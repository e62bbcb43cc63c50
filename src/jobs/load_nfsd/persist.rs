//! What becomes of nfsd's settings at the next boot, and at the next start of the host's own server.

use std::path::Path;

use anyhow::Result;

use super::MODULES;
use crate::adapters::lockd;
use crate::adapters::modules::config::Config;
use crate::adapters::modules::{self, Presence};
use crate::adapters::nfsd::nfs_conf::{self, NfsConf};
use crate::engine::Plan;
use crate::host::{Host, files, program, sysctl};
use crate::jobs::drop_in;
use crate::settings::Settings;

const MODULES_DROP_IN: &str = "/etc/modules-load.d/nfsprep.conf";
const VERSIONS_DROP_IN: &str = "/etc/nfs.conf.d/nfsprep.conf";
const LOCKD_DROP_IN: &str = "/etc/modprobe.d/nfsprep.conf";
const BUILT_IN_LOCKD_DROP_IN: &str = "/etc/sysctl.d/90-nfsprep-lockd.conf";

pub fn step(_: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    if !settings.persist {
        return warn_if_the_hosts_server_disagrees(settings, plan);
    }
    let (config, nfs_conf) = (Config::read()?, NfsConf::read()?);
    drop_in::want(plan, MODULES_DROP_IN, &(MODULES.join("\n") + "\n"))?;
    for name in MODULES {
        if let Some(file) = config.blacklisted_in(name) {
            drop_in::warn_of_override(plan, file, &format!("blacklists {name}"), MODULES_DROP_IN);
        }
    }
    drop_in::want(plan, VERSIONS_DROP_IN, &nfs_conf::section_for(settings.nfs_versions))?;
    if let Some(file) = nfs_conf.files_that_set_versions().find(|file| comes_after(file, VERSIONS_DROP_IN))
        && nfs_conf.versions() != settings.nfs_versions
    {
        drop_in::warn_of_override(plan, file, "sets other NFS versions", VERSIONS_DROP_IN);
    }
    settings.lockd_port.map_or(Ok(()), |port| pin_lockd(&port.to_string(), &config, &nfs_conf, plan))
}

fn pin_lockd(port: &str, config: &Config, nfs_conf: &NfsConf, plan: &mut Plan) -> Result<()> {
    // The sysctls exist only once lockd is loaded, which for a module is too late for sysctl.d. A built-in one ignores modprobe.d.
    let (ours, body) = if modules::presence("lockd")? == Presence::BuiltIn {
        (BUILT_IN_LOCKD_DROP_IN, lockd::PARAMETERS.map(|name| format!("fs.nfs.{name} = {port}\n")).concat())
    } else {
        (LOCKD_DROP_IN, format!("options lockd {}\n", lockd::PARAMETERS.map(|name| format!("{name}={port}")).join(" ")))
    };
    for (parameter, statd_key) in lockd::PARAMETERS.into_iter().zip(["port", "udp-port"]) {
        let by_modprobe = config
            .option("lockd", parameter)
            .filter(|(_, file)| comes_after(file, LOCKD_DROP_IN) || file.starts_with("/proc"));
        let by_modprobe = by_modprobe.map(|(value, file)| (value.to_owned(), file.to_owned()));
        let by_sysctl =
            sysctl::at_boot(&format!("fs.nfs.{parameter}"))?.pop().map(|(file, value)| (value.to_string(), file));
        let by_statd = nfs_conf.get("lockd", statd_key).filter(|(value, _)| value != "0").cloned();
        for (value, file) in [by_modprobe, by_sysctl, by_statd].into_iter().flatten() {
            if value != port && file != Path::new(ours) {
                drop_in::warn_of_override(plan, &file, &format!("puts lockd on port {value}"), ours);
            }
        }
    }
    drop_in::want(plan, ours, &body)
}

fn comes_after(file: &Path, ours: &str) -> bool {
    file != Path::new("/etc/nfs.conf") && files::name_of(file) > files::name_of(Path::new(ours))
}

fn warn_if_the_hosts_server_disagrees(settings: &Settings, plan: &mut Plan) -> Result<()> {
    if program::find("rpc.nfsd").is_none() {
        return Ok(());
    }
    let configured = NfsConf::read()?.versions();
    if configured != settings.nfs_versions {
        plan.warn(format!(
            "when the host's own NFS server starts, it sets the versions to {configured} from nfs.conf, not {}. Add --persist to make the two agree.",
            settings.nfs_versions
        ));
    }
    Ok(())
}
