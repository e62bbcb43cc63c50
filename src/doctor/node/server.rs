//! The facts of a node that is meant to serve NFS.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use anyhow::Result;

use super::ports::{self, HeldPort, Owner};
use crate::adapters::lockd;
use crate::adapters::nfsd::exports::{self, Exported};
use crate::adapters::nfsd::{self, Access, Versions};
use crate::adapters::rpc::{NFS_PORT, PORTMAPPER_PORT, Program};
use crate::doctor::survey::{Survey, Target};
use crate::host::process::Process;
use crate::host::{Host, sockets, sysctl};
use crate::jobs::load_nfsd::orphans;
use crate::settings::Settings;

pub struct Server {
    pub survey: Survey,
    /// Each port that NFS uses here, with its service.
    pub ports: Vec<(Program, u16)>,
    pub held: Vec<HeldPort>,
    /// The kernel's server, if it runs.
    pub threads: Option<Threads>,
    /// Its `rpc.mountd` or `nfsv4.exportd`.
    pub daemon: Option<Owner>,
    pub nfsd_is_mounted_on_host: bool,
    pub wanted_versions: Versions,
    pub lockd: Lockd,
    /// The daemon's own table, if there is a daemon.
    pub exports: Option<Result<Vec<Exported>>>,
}

pub struct Threads {
    /// `None` if they have no mount to read them through.
    pub versions: Option<Versions>,
    pub are_abandoned: bool,
}

pub struct Lockd {
    /// Where it answers, registered or not.
    pub ports: Vec<u16>,
    /// For TCP and UDP; 0 is none.
    pub pins: [u16; 2],
    pub ephemeral_ports: RangeInclusive<u16>,
    /// Ephemeral ports that the kernel does not hand out.
    pub reserved_ports: Vec<RangeInclusive<u16>>,
}

pub fn gather(host: &Host, settings: &Settings) -> Result<Server> {
    let daemon = nfsd::server_daemon()?;
    let threads = threads(host, daemon.as_ref())?;
    let survey = Survey::take(Target::new(nfs_address()?.ip()));
    let lockd = lockd(&survey)?;
    let mut ports = vec![(Program::PORTMAPPER, PORTMAPPER_PORT), (Program::NFS, NFS_PORT)];
    ports.extend(survey.pings.iter().map(|ping| (ping.service.program, ping.service.port)));
    ports.extend(survey.registered(Program::MOUNTD).map(|entry| (Program::MOUNTD, entry.port)));
    ports.extend(lockd.ports.iter().map(|&port| (Program::LOCKD, port)));
    ports.sort_unstable();
    ports.dedup();
    Ok(Server {
        held: ports::held(&ports.iter().map(|&(_, port)| port).collect::<Vec<_>>())?,
        exports: daemon.as_ref().map(|daemon| exports::read(host, daemon)),
        daemon: daemon.map(Owner::of),
        nfsd_is_mounted_on_host: nfsd::is_mounted_on_host(),
        wanted_versions: settings.nfs_versions,
        survey,
        ports,
        threads,
        lockd,
    })
}

fn threads(host: &Host, daemon: Option<&Process>) -> Result<Option<Threads>> {
    let versions = match nfsd::access(daemon)? {
        Access::Open(control) if control.is_serving()? => Some(control.versions()?),
        Access::ThreadsWithoutMount => None,
        Access::Open(_) | Access::NoModule => return Ok(None),
    };
    Ok(Some(Threads { versions, are_abandoned: daemon.is_none() && orphans::confirm(host)? }))
}

/// Loopback, unless the server was told to listen on some addresses only.
fn nfs_address() -> Result<SocketAddr> {
    let addresses: Vec<_> = sockets::listeners_on(NFS_PORT)?.into_iter().map(|listener| listener.address).collect();
    let only = addresses.first().filter(|_| !addresses.iter().any(|address| address.ip().is_unspecified()));
    Ok(only.copied().unwrap_or((Ipv4Addr::LOCALHOST, NFS_PORT).into()))
}

fn lockd(survey: &Survey) -> Result<Lockd> {
    let mut ports: Vec<_> = survey.answering(Program::LOCKD).map(|service| service.port).collect();
    if ports.is_empty() {
        ports = lockd::find()?
            .iter()
            .map(|socket| socket.address)
            .filter(SocketAddr::is_ipv4)
            .map(|at| at.port())
            .collect();
    }
    let reserved = sysctl::read("net.ipv4.ip_local_reserved_ports")?.unwrap_or_default();
    Ok(Lockd {
        ports,
        pins: lockd::pins()?,
        ephemeral_ports: sockets::ephemeral_ports()?,
        reserved_ports: parse_ranges(&reserved),
    })
}

fn parse_ranges(list: &str) -> Vec<RangeInclusive<u16>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_ports_are_single_or_ranges() {
        assert_eq!(parse_ranges("4045,40000-40010"), [4045..=4045, 40000..=40010]);
        assert_eq!(parse_ranges(""), []);
    }
}
