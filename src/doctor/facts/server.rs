//! The facts of a node that is meant to serve NFS.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use anyhow::Result;

use super::ports::{self, HeldPort, Owner};
use super::survey::{Survey, Target};
use crate::adapters::lockd;
use crate::adapters::nfsd::exports::{self, Exported};
use crate::adapters::nfsd::release::LastUnmount;
use crate::adapters::nfsd::{self, Access, Versions, orphans};
use crate::adapters::rpc::{NFS_PORT, PORTMAPPER_PORT, Program};
use crate::host::process::Process;
use crate::host::{Host, sockets, sysctl};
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
    pub last_unmount: LastUnmount,
    /// `None` where they are left to the server.
    pub wanted_versions: Option<Versions>,
    pub lockd: Lockd,
    /// The daemon's own table, if there is a daemon.
    pub exports: Option<Result<Vec<Exported>>>,
}

pub struct Threads {
    /// `None` if they have no mount to read them through.
    pub versions: Option<Versions>,
    pub are_abandoned: bool,
    /// They are an `nfsprep serve`'s.
    pub has_owner: bool,
}

impl Server {
    pub fn has_owner(&self) -> bool {
        self.threads.as_ref().is_some_and(|threads| threads.has_owner)
    }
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
    let daemon = nfsd::server_daemon(host)?;
    let threads = threads(host, daemon.as_ref())?;
    let survey = Survey::take(Target::new(nfs_address(host)?.ip()));
    let lockd = lockd(host, &survey)?;
    let mut ports = vec![(Program::PORTMAPPER, PORTMAPPER_PORT), (Program::NFS, NFS_PORT)];
    ports.extend(survey.pings.iter().map(|ping| (ping.service.program, ping.service.port)));
    ports.extend(survey.registered(Program::MOUNTD).map(|entry| (Program::MOUNTD, entry.port)));
    ports.extend(lockd.ports.iter().map(|&port| (Program::LOCKD, port)));
    ports.sort_unstable();
    ports.dedup();
    Ok(Server {
        held: ports::held(host, &ports.iter().map(|&(_, port)| port).collect::<Vec<_>>())?,
        exports: daemon.as_ref().map(|daemon| exports::read(host, daemon)),
        daemon: daemon.map(|daemon| Owner::of(host, daemon)).transpose()?,
        nfsd_is_mounted_on_host: nfsd::is_mounted_on_host(host)?,
        last_unmount: LastUnmount::of_kernel(host)?,
        wanted_versions: settings.versions_to_set_beside(threads.as_ref().is_some_and(|threads| threads.has_owner)),
        survey,
        ports,
        threads,
        lockd,
    })
}

fn threads(host: &Host, daemon: Option<&Process>) -> Result<Option<Threads>> {
    let (versions, has_owner) = match nfsd::access(host, daemon)? {
        Access::Open(control) if control.is_serving()? => (Some(control.versions()?), control.has_owner()?),
        Access::ThreadsWithoutMount => (None, false),
        Access::Open(_) | Access::NoModule => return Ok(None),
    };
    Ok(Some(Threads { versions, are_abandoned: daemon.is_none() && orphans::confirm(host)?, has_owner }))
}

/// Loopback, unless the server was told to listen on some addresses only.
fn nfs_address(host: &Host) -> Result<SocketAddr> {
    let addresses: Vec<_> =
        sockets::listeners_on(host, NFS_PORT)?.into_iter().map(|listener| listener.address).collect();
    let only = addresses.first().filter(|_| !addresses.iter().any(|address| address.ip().is_unspecified()));
    Ok(only.copied().unwrap_or((Ipv4Addr::LOCALHOST, NFS_PORT).into()))
}

fn lockd(host: &Host, survey: &Survey) -> Result<Lockd> {
    let mut ports: Vec<_> = survey.answering(Program::LOCKD).map(|service| service.port).collect();
    if ports.is_empty() {
        ports = lockd::find(host)?
            .iter()
            .map(|socket| socket.address)
            .filter(SocketAddr::is_ipv4)
            .map(|at| at.port())
            .collect();
    }
    let reserved = sysctl::read(host, "net.ipv4.ip_local_reserved_ports")?.unwrap_or_default();
    Ok(Lockd {
        ports,
        pins: lockd::pins(host)?,
        ephemeral_ports: sockets::ephemeral_ports(host)?,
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
