//! Checks that the server's ports are free, and that no other NFS server uses the kernel's threads.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::check;
use crate::adapters::nfsd;
use crate::adapters::rpc::{self, Endpoint, Program, Protocol};
use crate::host::{Host, preflight, sockets};
use crate::problem::Problem;
use crate::serve::config::Config;
use crate::serve::daemons;
use crate::serve::sys::wait;

/// The daemons of a container that was just killed may still be exiting.
const PORT_RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A port that the server needs, and the flag that changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub service: &'static str,
    pub flag: Option<&'static str>,
    pub protocol: Protocol,
    pub port: u16,
}

pub fn needs(config: &Config) -> Vec<Need> {
    let mut services = vec![("nfsd", Some("--nfs-port"), [config.ports.nfs; 2])];
    services.extend(daemons::services(config).map(|(name, service)| (name, service.flag, [(service.port)(config); 2])));
    services.extend(config.has_v3().then_some(("lockd", Some("--lockd-port"), config.ports.lockd)));
    let needs = services.into_iter().flat_map(|(service, flag, ports)| {
        config.protocols().iter().zip(ports).map(move |(&protocol, port)| Need { service, flag, protocol, port })
    });
    needs.collect()
}

pub fn ensure_distinct(config: &Config) -> Result<()> {
    let needs = needs(config);
    for (index, one) in needs.iter().enumerate() {
        if let Some(other) =
            needs[..index].iter().find(|other| (other.protocol, other.port) == (one.protocol, one.port))
        {
            bail!(Problem::new(
                format!("{} and {} would both listen on port {}", other.service, one.service, one.port),
                format!("Give another with {}.", one.flag.or(other.flag).unwrap_or_default())
            ));
        }
    }
    Ok(())
}

pub fn ensure_free(host: &Host, config: &Config, threads_run: bool, excused: &[&str]) -> Result<()> {
    let mut obstacle = None;
    wait::poll(PORT_RELEASE_TIMEOUT, || {
        obstacle = obstacles(host, config, threads_run, excused)?.into_iter().next();
        Ok(obstacle.is_none().then_some(()))
    })?;
    obstacle.map_or(Ok(()), |problem| Err(problem.into()))
}

/// With `threads_run`, nfsd's port is expected to be taken, and the threads may be adopted only if no other server's
/// daemon runs. The ports of the `excused` services may be taken too.
pub fn obstacles(host: &Host, config: &Config, threads_run: bool, excused: &[&str]) -> Result<Vec<Problem>> {
    if threads_run && let Some(problem) = other_server(host)? {
        return Ok(vec![problem]);
    }
    let mut needs = needs(config);
    needs.retain(|need| !(excused.contains(&need.service) || threads_run && need.service == "nfsd"));
    taken(host, &needs)
}

/// Before asking for a hand-over, checks the needed ports that the predecessor does not hold.
pub fn ensure_free_for_take_over(host: &Host, config: &Config, predecessor_ports: &[u16]) -> Result<()> {
    let mut needs = needs(config);
    needs.retain(|need| !predecessor_ports.contains(&need.port));
    taken(host, &needs)?.into_iter().next().map_or(Ok(()), |problem| Err(problem.into()))
}

fn other_server(host: &Host) -> Result<Option<Problem>> {
    let cure = "Stop it first: a network namespace has one kernel NFS server.";
    Ok(nfsd::server_daemon(host)?
        .map(|daemon| Problem::new(format!("another NFS server runs here, with {daemon}"), cure)))
}

/// Detects another server behind threads that no `serve` is known to have left. Without `hostPID` its daemons are
/// invisible, and with NFSv4 alone they have no port. But a call from a new client is answered only if a mountd runs.
pub fn ensure_no_hidden_server(host: &Host, port: u16) -> Result<()> {
    if preflight::node_owns_its_kernel(host)? {
        return Ok(());
    }
    match check::through_mountd(port) {
        Ok(()) => bail!(Problem::new(
            "another NFS server runs here, outside this container",
            "Stop it first: a network namespace has one kernel NFS server."
        )),
        // The call never left this process, and so says nothing.
        Err(error @ rpc::Error::Io(_)) => Err(error).context("looking for another NFS server"),
        Err(_) => Ok(()),
    }
}

/// Reports the needed ports that are in use, with at most one problem for each service.
fn taken(host: &Host, needs: &[Need]) -> Result<Vec<Problem>> {
    let mut problems = Vec::<(&str, Problem)>::new();
    let listeners = sockets::listeners(host, |port| needs.iter().any(|need| need.port == port))?;
    for need in needs {
        if problems.iter().any(|(service, _)| *service == need.service) {
            continue;
        }
        let is_on_needed_port =
            |listener: &&sockets::Listener| (listener.protocol, listener.address.port()) == (need.protocol, need.port);
        let Some(listener) = listeners.iter().find(is_on_needed_port) else { continue };
        // There is one lockd, for the server and for the node's own NFSv3 mounts.
        let endpoint = Endpoint { protocol: need.protocol, ..check::local(need.port) };
        if need.service == "lockd" && endpoint.ping(Program::LOCKD, 1).is_ok() {
            continue;
        }
        let holders = sockets::holders(host, std::slice::from_ref(listener), &["rpcbind"])?;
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
        let cause = format!("{service} needs port {port} ({protocol}), which is held by {holder}");
        problems.push((service, Problem::new(cause, cure)));
    }
    Ok(problems.into_iter().map(|(_, problem)| problem).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nfs4_alone_needs_one_port() {
        let needs = needs(&Config::with("--nfs-versions=4 --mountd-port=2049").unwrap());
        assert_eq!(Vec::from_iter(needs.iter().map(|need| (need.protocol, need.port))), [(Protocol::Tcp, 2049)]);
    }

    #[test]
    fn two_services_on_one_port_are_named_with_the_cure() {
        for (words, expected) in [
            ("STATD_PORT=32767", "mountd and statd would both listen on port 32767. Give another with --statd-port."),
            ("--nfs-port=111", "nfsd and rpcbind would both listen on port 111. Give another with --nfs-port."),
        ] {
            assert_eq!(ensure_distinct(&Config::with(words).unwrap()).unwrap_err().to_string(), expected);
        }
    }
}
