//! The facts of a node that mounts NFS, apart from those of each mount.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::Result;

use super::ports::{self, HeldPort};
use super::remotes::MountedServer;
use super::survey::Target;
use crate::adapters::modules::{self, Presence};
use crate::adapters::rpc::{PORTMAPPER_PORT, Program, Protocol};
use crate::adapters::systemd::Systemd;
use crate::adapters::{nfsd, rpcbind};
use crate::host::{Host, files, mounts, program, sysctl};
use crate::problem::Problem;
use crate::settings::Settings;

pub const UNIQUE_ID: &str = "/sys/module/nfs/parameters/nfs4_unique_id";

pub struct Client {
    pub kernel_release: String,
    /// The kernel's build, as in `uname -v`.
    pub kernel_build: String,
    pub has_cilium: bool,
    /// Each of the client's modules that is neither there nor can be loaded, and why.
    pub missing_modules: Vec<(&'static str, Problem)>,
    pub portmapper: Vec<HeldPort>,
    pub portmapper_answers: bool,
    /// Whether that portmapper has an NFS server registered.
    pub serves_nfs: bool,
    /// The ports on which statd is registered and answers.
    pub statd: Vec<HeldPort>,
    pub host_statd: HostStatd,
    pub settings: Settings,
    pub host_name: String,
    pub has_unique_id: bool,
    pub nfs3_mounts_with_locks: Vec<PathBuf>,
    pub servers: Vec<MountedServer>,
}

/// Whether `mount.nfs` could start the host's statd when it first needs one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostStatd {
    CanStart,
    NotInstalled,
    Masked,
    /// Masked on a node that has nfsd loaded, whose server needs port 111.
    MaskedForAServer,
}

pub fn gather(host: &Host, settings: &Settings, servers: Vec<MountedServer>) -> Result<Client> {
    let local = Target::new(Ipv4Addr::LOCALHOST.into());
    let registrations = local.registrations();
    let registered = |program| registrations.iter().flatten().filter(move |entry| entry.program == program);
    let statd = registered(Program::STATD)
        .take(Protocol::BOTH.len())
        .find(|entry| local.endpoint(entry.protocol, entry.port).ping(entry.program, entry.version).is_ok());
    Ok(Client {
        kernel_release: sysctl::read(host, "kernel.osrelease")?.unwrap_or_default(),
        kernel_build: sysctl::read(host, "kernel.version")?.unwrap_or_default(),
        has_cilium: files::exists(host, "/sys/class/net/cilium_host")?,
        missing_modules: missing_modules(host)?,
        portmapper: ports::held(host, &[PORTMAPPER_PORT])?,
        portmapper_answers: registrations.is_ok(),
        serves_nfs: registered(Program::NFS).next().is_some(),
        statd: ports::held(host, statd.map(|entry| entry.port).as_slice())?,
        host_statd: host_statd(host, registrations.is_ok())?,
        settings: settings.clone(),
        host_name: host.name.clone(),
        has_unique_id: has_unique_id(host)?,
        nfs3_mounts_with_locks: mounts::nfs3_with_locks(host)?,
        servers,
    })
}

fn missing_modules(host: &Host) -> Result<Vec<(&'static str, Problem)>> {
    let mut missing = Vec::new();
    for name in ["nfs", "nfsv3", "nfsv4"] {
        if modules::presence(host, name)? == Presence::Absent {
            match modules::ensure_loadable(host, &[name]) {
                Err(reason) if Problem::is_a_verdict(&reason) => missing.push((name, Problem::of(&reason))),
                loadable => loadable?,
            }
        }
    }
    Ok(missing)
}

fn host_statd(host: &Host, portmapper_answers: bool) -> Result<HostStatd> {
    let Some(systemd) = Systemd::of(host)? else {
        let can_start = portmapper_answers && program::find(host, "rpc.statd")?.is_some();
        return Ok(if can_start { HostStatd::CanStart } else { HostStatd::NotInstalled });
    };
    let units = systemd.units(&["rpc-statd.service", rpcbind::SOCKET])?;
    Ok(match units.iter().any(|unit| unit.load_state == "masked") {
        true if nfsd::is_registered(host)? => HostStatd::MaskedForAServer,
        true => HostStatd::Masked,
        false if units.iter().all(|unit| unit.load_state == "loaded") => HostStatd::CanStart,
        false => HostStatd::NotInstalled,
    })
}

/// Without an `nfs4_unique_id`, NFSv4 servers identify this client by its host name alone.
fn has_unique_id(host: &Host) -> Result<bool> {
    for file in ["/sys/fs/nfs/net/nfs_client/identifier", UNIQUE_ID] {
        if !["", "(null)"].contains(&files::read_if_present(host, file)?.unwrap_or_default().trim()) {
            return Ok(true);
        }
    }
    Ok(false)
}
