//! Whether anybody else has the server's ports, or serves with the kernel's threads.

use std::time::Duration;

use anyhow::{Result, bail};

use super::config::{Config, Need};
use super::view;
use super::{Shared, check, daemons, patience};
use crate::adapters::nfsd;
use crate::adapters::rpc::Program;
use crate::host::{preflight, sockets};
use crate::problem::Problem;

/// The daemons of a container that was killed a moment ago are still on their way out.
const FOR_THE_DYING: Duration = Duration::from_secs(5);
/// Those of a successor that failed are known to be, and giving up would leave the node with no server.
pub const FOR_A_FAILED_SUCCESSOR: Duration = Duration::from_secs(60);

/// With `threads_run`, nfsd's port is theirs, and they are orphans only if no daemon serves them.
pub fn ensure_free(config: &Config, threads_run: bool, patience: Option<Duration>, shared: &Shared) -> Result<()> {
    let mut needs = config.needs();
    needs.retain(|need| !(threads_run && need.service == "nfsd"));
    let mut obstacle = None;
    patience::poll(patience.unwrap_or(FOR_THE_DYING), || {
        obstacle = if threads_run { other_server()? } else { None };
        if obstacle.is_none() {
            obstacle = taken(&needs)?;
        }
        Ok((obstacle.is_none() || shared.stop.is_requested()).then_some(()))
    })?;
    obstacle.map_or(Ok(()), |problem| Err(problem.into()))
}

/// Before a predecessor is asked to leave: the ports that it does not hold itself.
pub fn ensure_new_ones_free(config: &Config, its_ports: &[u16]) -> Result<()> {
    let mut needs = config.needs();
    needs.retain(|need| !its_ports.contains(&need.port));
    taken(&needs)?.map_or(Ok(()), |problem| Err(problem.into()))
}

fn other_server() -> Result<Option<Problem>> {
    let cure = "Stop it first: a network namespace has one kernel NFS server.";
    Ok(nfsd::server_daemon(&view::host()?)?
        .map(|daemon| Problem::new(format!("another NFS server runs here, with {daemon}"), cure)))
}

/// For threads that no `serve` is known to have left. Without `hostPID` their daemons are out of sight, and with
/// NFSv4 alone they have no port. But only a mountd can tell the kernel what to make of a new client.
pub fn ensure_no_hidden_server(port: u16) -> Result<()> {
    if !preflight::node_owns_its_kernel(&view::host()?)? && check::through_mountd(port).is_ok() {
        bail!(Problem::new(
            "another NFS server runs here, outside this container",
            "Stop it first: a network namespace has one kernel NFS server."
        ));
    }
    Ok(())
}

fn taken(needs: &[Need]) -> Result<Option<Problem>> {
    let listeners = sockets::listeners(&view::host()?, |port| needs.iter().any(|need| need.port == port))?;
    for need in needs {
        let is_its =
            |listener: &&sockets::Listener| (listener.protocol, listener.address.port()) == (need.protocol, need.port);
        let Some(listener) = listeners.iter().find(is_its) else { continue };
        // There is one lockd, for the server and for the node's own NFSv3 mounts.
        let endpoint = crate::adapters::rpc::Endpoint { protocol: need.protocol, ..check::local(need.port) };
        if need.service == "lockd" && endpoint.ping(Program::LOCKD, 1).is_ok() {
            continue;
        }
        let holders = sockets::holders(&view::host()?, std::slice::from_ref(listener), &["rpcbind"])?;
        let holder = holders
            .values()
            .next()
            .map_or("the kernel, or a process outside this container".to_owned(), ToString::to_string);
        let cure = match need.flag {
            Some(flag) => format!("Stop that, or give another port with {flag}."),
            None if need.service != daemons::RPCBIND.name => "Stop that.".to_owned(),
            None => "If that is the node's own rpcbind, run `nfsprep disable-host-rpcbind` or add --prepare. \
                     With --nfs-versions 4, the port is not needed."
                .to_owned(),
        };
        let Need { service, protocol, port, .. } = need;
        return Ok(Some(Problem::new(
            format!("{service} needs port {port} ({protocol}), which is held by {holder}"),
            cure,
        )));
    }
    Ok(None)
}
