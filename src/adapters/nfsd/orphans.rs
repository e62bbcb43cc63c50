//! Telling nfsd threads that a dead server left behind from those of a live one.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::access::{Access, access, is_mounted_in_a_container};
use super::control::Control;
use super::daemon::server_daemon;
use super::{cld_pipe, host_server};
use crate::adapters::rpc::portmap::{self, Registration};
use crate::adapters::rpc::{self, Program};
use crate::host::Host;
use crate::problem::Cure;

/// A server starts its threads before its mountd, so threads count as orphans only if [`server_is_alive`] stays false for
/// this long.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(10);
/// The longer wait while a container that has mounted nfsd itself is alive, and so may only be slow to start.
const ORPHAN_TIMEOUT_WITH_CONTAINER: Duration = Duration::from_secs(45);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Polls threads that have no mountd. True if they are orphans, false once they stop or a server turns up.
pub fn confirm(host: &Host) -> Result<bool> {
    let started = Instant::now();
    while !server_is_alive(host)? && threads_run(host)? {
        let waited = started.elapsed();
        if waited >= ORPHAN_TIMEOUT_WITH_CONTAINER || (waited >= ORPHAN_TIMEOUT && !is_mounted_in_a_container(host)?) {
            return Ok(true);
        }
        host.pause("a sign of life from the NFS server", POLL_INTERVAL)?;
    }
    Ok(false)
}

pub fn server_is_alive(host: &Host) -> Result<bool> {
    Ok(access(host, None)?.has_owner()? || host_server::is_running(host)? || server_daemon(host)?.is_some())
}

fn threads_run(host: &Host) -> Result<bool> {
    match access(host, None)? {
        Access::NoModule => Ok(false),
        Access::Open(control) => control.is_serving(),
        Access::ThreadsWithoutMount => Ok(true),
    }
}

pub fn stop_threads(host: &Host) -> Result<()> {
    match access(host, None)? {
        Access::Open(control) => cld_pipe::stop_threads(host, &control),
        Access::ThreadsWithoutMount => cld_pipe::stop_threads(host, &Control::detached(host)?),
        Access::NoModule => Ok(()),
    }
}

/// What this node's rpcbind lists. Nothing, if there is none.
pub fn registrations(_: &Host) -> Result<Vec<Registration>> {
    let dump = || portmap::local().connect().and_then(|mut client| portmap::dump(&mut client));
    // An rpcbind that is exiting breaks off the call, and refuses the next.
    match dump().or_else(|error| if matches!(error, rpc::Error::BadReply(_)) { dump() } else { Err(error) }) {
        Err(rpc::Error::Refused) => Ok(Vec::new()),
        listed => listed
            .context("could not tell what rpcbind lists")
            .cure("See what holds port 111, with `ss -lntup 'sport = :111'`."),
    }
}

/// Threads register only when they start, so those of a dead server are unknown to its successor's rpcbind, while the
/// successor's mountd is known. An rpcbind that restarted beside a live server knows neither.
pub fn only_mountd_registered(registrations: &[Registration]) -> bool {
    registrations.iter().any(|entry| entry.program == Program::MOUNTD)
        && !registrations.iter().any(|entry| entry.program == Program::NFS)
}

/// Polls threads that serve NFSv3 beside a container's mountd. True if they stay unregistered with rpcbind, and so are
/// orphans.
pub fn confirm_under_successor(host: &Host) -> Result<bool> {
    let started = Instant::now();
    while only_mountd_registered(&registrations(host)?) && threads_run(host)? {
        if started.elapsed() >= ORPHAN_TIMEOUT {
            return Ok(true);
        }
        host.pause("nfs to be registered with rpcbind", POLL_INTERVAL)?;
    }
    Ok(false)
}
