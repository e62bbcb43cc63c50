//! The facts of a node that is meant to serve NFS.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::disks::{self, Disk};
use super::groups::{self, Groups};
use super::ports::{self, HeldPort, Owner};
use super::survey::{Survey, Target, Viewpoint};
use super::threads::{self, Work};
use crate::adapters::lockd;
use crate::adapters::nfsd::exports::{self, Table};
use crate::adapters::nfsd::other_daemons::{self, Daemon};
use crate::adapters::nfsd::release::LastUnmount;
use crate::adapters::nfsd::{self, Access, USUAL_STATE_DIR, Versions, host_server, orphans};
use crate::adapters::rpc::{NFS_PORT, PORTMAPPER_PORT, Program, Protocol};
use crate::adapters::serve_socket::{self, Description, Message};
use crate::host::process::{self, Process};
use crate::host::{Host, files, sockets, sysctl};
use crate::problem::Problem;
use crate::settings::Settings;

const CLUSTER_MANAGERS: [&str; 3] = ["pacemakerd", "keepalived", "kube-vip"];

pub struct Server {
    pub survey: Survey,
    /// Each port that NFS uses here, with its service.
    pub ports: Vec<(Program, u16)>,
    pub held: Vec<HeldPort>,
    /// The kernel's server, if it runs.
    pub threads: Option<Threads>,
    /// Its `rpc.mountd` or `nfsv4.exportd`.
    pub daemon: Option<Owner>,
    /// If `nfsprep serve` owns the server, the other daemons that also answer the kernel's upcalls.
    pub other_daemons: Vec<Daemon>,
    pub nfsd_is_mounted_on_host: bool,
    pub last_unmount: LastUnmount,
    /// `None` if the server chooses the versions itself.
    pub wanted_versions: Option<Versions>,
    pub lockd: Lockd,
    /// The export table as `daemon` sees it, if there is a daemon.
    pub exports: Option<Result<Table>>,
    pub work: Work,
    pub disks: Vec<Disk>,
    pub groups: Option<Groups>,
    /// Why `nfsprep serve` is not ready: empty if it is ready, and `None` if none runs.
    pub serve: Option<Vec<String>>,
    /// The warnings of `nfsprep serve`, which do not prevent a mount.
    pub serve_warnings: Vec<Problem>,
    /// `None` unless a `serve` runs that may move to another node.
    pub moves: Option<Moves>,
    /// The path of statd's `sm` folder, if a container's server lacks it.
    pub missing_statd_folder: Option<PathBuf>,
    pub settings: Settings,
}

pub struct Moves {
    /// The evidence of a failover set-up: a cluster manager, or a second address.
    pub sign: String,
    pub risks: Vec<Problem>,
}

pub struct Threads {
    /// `None` if there is no nfsd mount through which to read the versions.
    pub versions: Option<Versions>,
    pub are_abandoned: bool,
    /// Whether an `nfsprep serve` owns the threads.
    pub has_owner: bool,
}

impl Server {
    pub fn has_owner(&self) -> bool {
        self.threads.as_ref().is_some_and(|threads| threads.has_owner)
    }
}

pub struct Lockd {
    /// The ports on which lockd answers, whether or not rpcbind lists them.
    pub ports: Vec<u16>,
    /// The configured TCP and UDP ports. 0 means not pinned.
    pub pins: [u16; 2],
    pub ephemeral_ports: RangeInclusive<u16>,
    /// Ephemeral ports that the kernel does not hand out.
    pub reserved_ports: Vec<RangeInclusive<u16>>,
}

pub fn gather(host: &Host, settings: &Settings, is_for_the_hosts_server: bool) -> Result<Server> {
    let daemon = nfsd::server_daemon(host)?;
    let threads = threads(host, daemon.as_ref())?;
    let has_owner = threads.as_ref().is_some_and(|threads| threads.has_owner);
    let serve = serve_socket::obstacles(serve_socket::all_servers(host)?, Message::IsReady);
    let description = serve_socket::owners_description(serve_socket::all_servers(host)?).unwrap_or_default();
    let viewpoint = match serve.is_none() && (is_for_the_hosts_server || host_server::is_running(host)?) {
        true => Viewpoint::HostServer { is_installed: host_server::is_installed(host)? },
        false => Viewpoint::ContainerNode,
    };
    let survey = Survey { viewpoint, ..Survey::take(Target::new(nfs_address(host)?.ip())) };
    let exports = daemon.as_ref().map(|daemon| exports::read(host, daemon));
    let listed = exports.iter().flatten().next().map_or(&[][..], |table| &table.exports);
    let work = if threads.is_some() { threads::gather(host, daemon.as_ref(), listed)? } else { Work::default() };
    let has_its_own_state = settings.skips_state_folder && serve.is_none() && survey.serves(3);
    let missing_statd_folder =
        daemon.as_ref().filter(|_| has_its_own_state).map(|daemon| missing_statd_folder(host, daemon));
    let lockd = lockd(host, &survey)?;
    let mut ports = vec![(Program::PORTMAPPER, PORTMAPPER_PORT), (Program::NFS, NFS_PORT)];
    ports.extend(survey.pings.iter().map(|ping| (ping.service.program, ping.service.port)));
    ports.extend(survey.registered(Program::MOUNTD).map(|entry| (Program::MOUNTD, entry.port)));
    ports.extend(lockd.ports.iter().map(|&port| (Program::LOCKD, port)));
    ports.sort_unstable();
    ports.dedup();
    Ok(Server {
        held: ports::held(host, &ports.iter().map(|&(_, port)| port).collect::<Vec<_>>())?,
        missing_statd_folder: missing_statd_folder.transpose()?.flatten(),
        settings: settings.clone(),
        disks: disks::gather(host, listed)?,
        groups: daemon.as_ref().map(|daemon| groups::gather(host, daemon)).transpose()?.flatten(),
        exports,
        work,
        moves: moves(host, &description)?,
        serve_warnings: description.warnings.into_iter().map(|warning| warning.0).collect(),
        serve,
        daemon: daemon.map(|daemon| Owner::of(host, daemon)).transpose()?,
        other_daemons: if has_owner { other_daemons::find(host)? } else { Vec::new() },
        nfsd_is_mounted_on_host: nfsd::is_mounted_on_host(host)?,
        last_unmount: LastUnmount::of_kernel(host)?,
        wanted_versions: settings
            .versions_to_set(has_owner || host_server::is_the_server(host, is_for_the_hosts_server)?),
        survey,
        ports,
        threads,
        lockd,
    })
}

fn moves(host: &Host, serve: &Description) -> Result<Option<Moves>> {
    if !serve.is_owner {
        return Ok(None);
    }
    let manager = process::find(host, |process| Ok(CLUSTER_MANAGERS.contains(&process.name.as_str())))?;
    let second_address = serve.second_address.map(|address| format!("clients use the second address {address}"));
    let sign = manager.map(|manager| format!("{} runs here", manager.name)).or(second_address);
    Ok(sign.map(|sign| Moves { sign, risks: serve.risks_of_a_move.iter().map(|risk| risk.0.clone()).collect() }))
}

fn missing_statd_folder(host: &Host, daemon: &Process) -> Result<Option<PathBuf>> {
    let folder = daemon.path(&format!("root{USUAL_STATE_DIR}/sm"));
    host.in_callers_root(Duration::from_secs(10), |caller| Ok((!files::exists(caller, &folder)?).then_some(folder)))
}

/// Whether a client could mount. It makes as few RPC calls as it can, since `watch` runs it at every interval.
pub fn answers(host: &Host) -> Result<bool> {
    if let Some(obstacles) = serve_socket::obstacles(serve_socket::all_servers(host)?, Message::IsReady) {
        return Ok(obstacles.is_empty());
    }
    let target = Target::new(nfs_address(host)?.ip());
    let registrations = target.registrations().unwrap_or_default();
    let on_tcp = |program| {
        registrations.iter().find(|entry| (entry.program, entry.version, entry.protocol) == (program, 3, Protocol::Tcp))
    };
    let pings = |program, version, port| target.endpoint(Protocol::Tcp, port).ping(program, version).is_ok();
    if on_tcp(Program::NFS).is_some() || on_tcp(Program::MOUNTD).is_some() {
        let is_up = |program| on_tcp(program).is_some_and(|entry| pings(program, 3, entry.port));
        return Ok(is_up(Program::NFS) && is_up(Program::MOUNTD));
    }
    // nfsd's threads answer a NULL call even without mountd, but no mount succeeds then.
    Ok(pings(Program::NFS, 4, NFS_PORT) && (nfsd::server_daemon(host)?.is_some() || !nfsd::may_have_threads(host)?))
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
