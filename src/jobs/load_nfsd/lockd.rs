//! lockd's port: pinning it, now and at boot, and keeping it known to rpcbind.

use std::path::Path;

use anyhow::{Result, bail};

use crate::adapters::lockd::{self, PARAMETERS};
use crate::adapters::modules::config::Config;
use crate::adapters::modules::{self, Presence};
use crate::adapters::nfsd::nfs_conf::NfsConf;
use crate::adapters::rpc::Program;
use crate::adapters::rpc::portmap::Registration;
use crate::engine::{Action, Plan};
use crate::host::sockets::{self, Protocol};
use crate::host::{Host, files, sysctl};
use crate::problem::Problem;
use crate::resources::drop_in;
use crate::resources::sysctl::Sysctl;
use crate::settings::Settings;

const DROP_IN: &str = "/etc/modprobe.d/nfsprep.conf";
const DROP_IN_IF_BUILT_IN: &str = "/etc/sysctl.d/90-nfsprep-lockd.conf";

pub fn pin(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let Some(port) = settings.lockd_port else { return Ok(()) };
    for name in PARAMETERS.map(|parameter| format!("fs.nfs.{parameter}")) {
        match sysctl::read(host, &name)? {
            Some(seen) => plan.want(Sysctl { name }, seen, port),
            None => plan.unknown(&Sysctl { name }, port),
        }
    }
    if let Some(other) = lockd::ports_of_nfsdctl(host)?.into_iter().find(|other| ![0, port].contains(other)) {
        bail!(Problem::not_ready(
            format!("nfsdctl has given lockd the port {other}, which wins over {port}"),
            format!(
                "Set `port` and `udp-port` to {port} under [lockd] in /etc/nfs.conf, and restart the host's server or the host."
            )
        ));
    }
    // lockd reads the pin only when it starts, so the sysctl says nothing of the port that it has now.
    let listens_there = sockets::listeners_on(host, port)?.iter().any(|listener| listener.protocol == Protocol::Tcp);
    if !listens_there && lockd::is_running(host)? {
        plan.warn(
            "lockd is already running on another port",
            format!("It moves to {port} once every NFS server and NFSv3 mount on this node has stopped, or at reboot with --persist."),
        );
    }
    Ok(())
}

pub fn persist(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let Some(port) = settings.lockd_port.filter(|_| settings.persist).map(|port| port.to_string()) else {
        return Ok(());
    };
    // The sysctls exist only once lockd is loaded, which for a module is too late for sysctl.d. A built-in lockd
    // ignores modprobe.d.
    let (drop_in_path, body) = if modules::presence(host, "lockd")? == Presence::BuiltIn {
        (DROP_IN_IF_BUILT_IN, PARAMETERS.map(|name| format!("fs.nfs.{name} = {port}\n")).concat())
    } else {
        (DROP_IN, format!("options lockd {}\n", PARAMETERS.map(|name| format!("{name}={port}")).join(" ")))
    };
    let (config, nfs_conf) = (Config::read(host)?, NfsConf::read(host)?);
    let comes_later =
        |file: &Path| file.starts_with("/proc") || files::name_of(file) > files::name_of(Path::new(DROP_IN));
    for (parameter, statd_key) in PARAMETERS.into_iter().zip(["port", "udp-port"]) {
        let by_modprobe = config.option("lockd", parameter).filter(|(_, file)| comes_later(file));
        let by_modprobe = by_modprobe.map(|(value, file)| (value.to_owned(), file.to_owned()));
        let by_sysctl =
            sysctl::at_boot(host, &format!("fs.nfs.{parameter}"))?.pop().map(|(file, value)| (value.to_string(), file));
        let by_statd = nfs_conf.get("lockd", statd_key).filter(|(value, _)| value != "0").cloned();
        for (value, file) in [by_modprobe, by_sysctl, by_statd].into_iter().flatten() {
            if value != port && file != Path::new(drop_in_path) {
                drop_in::warn_of_override(plan, &file, &format!("puts lockd on port {value}"), drop_in_path);
            }
        }
    }
    drop_in::want(host, plan, drop_in_path, &body)
}

/// Registers lockd with rpcbind again if needed. An NFSv3 mount on this node keeps lockd running while the server
/// restarts, so it never registers with the new rpcbind. New clients can then mount, but their locks hang.
pub fn keep_registered(host: &Host, registrations: &[Registration], plan: &mut Plan) -> Result<()> {
    let lists = |program| registrations.iter().any(|entry| entry.program == program);
    if lists(Program::NFS) && !lists(Program::LOCKD) {
        let sockets = lockd::find(host)?;
        if !sockets.is_empty() {
            plan.act(Action::new("lockd in rpcbind", "not registered", "registered", move |host| {
                lockd::register(host, &sockets)
            }));
        }
    }
    Ok(())
}
