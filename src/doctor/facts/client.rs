//! The facts of a node that mounts NFS. A mount may be hung, so none is touched: its server is asked instead.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::ports::{self, HeldPort};
use super::survey::Target;
use crate::adapters::modules::{self, Presence};
use crate::adapters::rpc::{self, PORTMAPPER_PORT, Program, Protocol};
use crate::adapters::rpcbind;
use crate::adapters::systemd::Systemd;
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, program, sysctl};
use crate::problem::Problem;
use crate::settings::Settings;

const MAX_SERVERS: usize = 64;

pub struct Client {
    pub kernel_release: String,
    /// The kernel's build, as in `uname -v`.
    pub kernel_build: String,
    /// Each of the client's modules that is neither there nor can be loaded, and why.
    pub missing_modules: Vec<(&'static str, Problem)>,
    pub portmapper: Vec<HeldPort>,
    pub portmapper_answers: bool,
    /// Whether that portmapper has an NFS server registered.
    pub serves_nfs: bool,
    /// The ports on which statd is registered and answers.
    pub statd: Vec<HeldPort>,
    /// Whether `mount.nfs` could start the host's statd when it first needs one.
    pub statd_can_start: bool,
    pub wants_no_rpcbind: bool,
    pub nfs3_mounts_with_locks: Vec<PathBuf>,
    pub servers: Vec<MountedServer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub address: IpAddr,
    pub version: u32,
    pub protocol: Protocol,
    /// `None` where the mount left it to the usual one, or to the portmapper.
    pub port: Option<u16>,
}

pub struct MountedServer {
    pub remote: Remote,
    pub mount_points: Vec<PathBuf>,
    pub outcome: rpc::Result<Duration>,
}

pub fn gather(host: &Host, settings: &Settings) -> Result<Client> {
    let local = Target::new(Ipv4Addr::LOCALHOST.into());
    let registrations = local.registrations();
    let registered = |program| registrations.iter().flatten().filter(move |entry| entry.program == program);
    let statd = registered(Program::STATD)
        .take(Protocol::BOTH.len())
        .find(|entry| local.endpoint(entry.protocol, entry.port).ping(entry.program, entry.version).is_ok());
    Ok(Client {
        kernel_release: sysctl::read(host, "kernel.osrelease")?.unwrap_or_default(),
        kernel_build: sysctl::read(host, "kernel.version")?.unwrap_or_default(),
        missing_modules: missing_modules(host)?,
        portmapper: ports::held(host, &[PORTMAPPER_PORT])?,
        portmapper_answers: registrations.is_ok(),
        serves_nfs: registered(Program::NFS).next().is_some(),
        statd: ports::held(host, statd.map(|entry| entry.port).as_slice())?,
        statd_can_start: statd_can_start(host, registrations.is_ok())?,
        wants_no_rpcbind: settings.no_rpcbind,
        nfs3_mounts_with_locks: mounts::nfs3_with_locks(host)?,
        servers: mounted_servers(host)?,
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

fn statd_can_start(host: &Host, portmapper_answers: bool) -> Result<bool> {
    Ok(match Systemd::of(host)? {
        Some(systemd) => {
            systemd.units(&["rpc-statd.service", rpcbind::SOCKET])?.iter().all(|unit| unit.load_state == "loaded")
        }
        None => portmapper_answers && program::find(host, "rpc.statd")?.is_some(),
    })
}

fn mounted_servers(host: &Host) -> Result<Vec<MountedServer>> {
    let mut servers = BTreeMap::<_, Vec<_>>::new();
    for mount in mounts::read(host, mounts::HOST_TABLE, |kind| kind == "nfs" || kind == "nfs4")? {
        if let Some(remote) = remote_of(&mount) {
            servers.entry(remote).or_default().push(mount.mount_point);
        }
    }
    let ask = |(remote, mount_points)| MountedServer { remote, mount_points, outcome: ping(remote) };
    Ok(rpc::at_once(servers.into_iter().take(MAX_SERVERS), ask))
}

fn remote_of(mount: &MountInfo) -> Option<Remote> {
    Some(Remote {
        address: mounts::option(mount, "addr")?.parse().ok()?,
        version: mounts::option(mount, "vers")?.split('.').next()?.parse().ok()?,
        protocol: match mounts::option(mount, "proto")? {
            "tcp" | "tcp6" => Protocol::Tcp,
            "udp" | "udp6" => Protocol::Udp,
            _ => return None,
        },
        port: mounts::option(mount, "port").and_then(|port| port.parse().ok()).filter(|&port| port != 0),
    })
}

fn ping(Remote { address, version, protocol, port }: Remote) -> rpc::Result<Duration> {
    let target = Target::new(address);
    let registered = || {
        let mut entries = target.registrations().ok()?.into_iter();
        Some(
            entries
                .find(|entry| (entry.program, entry.version, entry.protocol) == (Program::NFS, version, protocol))?
                .port,
        )
    };
    let port = port.or_else(|| if version < 4 { registered() } else { None });
    target.endpoint(protocol, port.unwrap_or(target.nfs_port)).ping(Program::NFS, version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mounts_options_name_its_server() {
        let remote = |address: &str, version, protocol, port| {
            Some(Remote { address: address.parse().unwrap(), version, protocol, port })
        };
        for (options, expected) in [
            ("vers=3,proto=udp,mountaddr=192.0.2.2,addr=192.0.2.1", remote("192.0.2.1", 3, Protocol::Udp, None)),
            ("vers=4.2,proto=tcp6,port=2050,addr=2001:db8::1", remote("2001:db8::1", 4, Protocol::Tcp, Some(2050))),
            ("vers=4.1,proto=tcp,port=0,addr=192.0.2.1", remote("192.0.2.1", 4, Protocol::Tcp, None)),
            ("vers=4.1,proto=rdma,port=20049,addr=192.0.2.1", None),
        ] {
            let mount = MountInfo::from_line(&format!("40 1 0:40 / /mnt rw - nfs s:/a rw,{options}")).unwrap();
            assert_eq!(remote_of(&mount), expected, "{options}");
        }
    }
}
