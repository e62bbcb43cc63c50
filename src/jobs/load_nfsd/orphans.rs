//! nfsd threads that a dead server left behind. They keep its ports, and its successor cannot serve over them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::adapters::nfsd::{self, Access, Control};
use crate::adapters::rpc::Program;
use crate::adapters::rpc::portmap::{self, Registration};
use crate::adapters::systemd::Systemd;
use crate::engine::{Action, Plan};
use crate::exit::NotReady;
use crate::host::Host;
use crate::settings::Settings;

/// A server starts its threads before its daemon, so threads are orphans only if no sign of life comes for this long.
const GRACE: Duration = Duration::from_secs(10);
/// The grace while a container that has mounted nfsd for itself is alive, and so may only be slow to start.
const GRACE_BESIDE_A_CONTAINER: Duration = Duration::from_secs(45);
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const ITEM: &str = "orphaned nfsd threads";

/// Watches threads that have no daemon until they either show life or are orphans beyond doubt.
pub fn confirm(host: &Host) -> Result<bool> {
    let started = Instant::now();
    while !shows_life(host)? && threads_run()? {
        let waited = started.elapsed();
        if waited >= GRACE_BESIDE_A_CONTAINER || (waited >= GRACE && !nfsd::is_mounted_in_a_container()?) {
            return Ok(true);
        }
        host.pause("a sign of life from the NFS server", BETWEEN_LOOKS)?;
    }
    Ok(false)
}

fn shows_life(host: &Host) -> Result<bool> {
    let unit = Systemd::of(host).map(|systemd| systemd.unit("nfs-server.service")).transpose()?;
    Ok(unit.is_some_and(|unit| unit.is_running()) || nfsd::server_daemon()?.is_some())
}

fn threads_run() -> Result<bool> {
    match nfsd::access(None)? {
        Access::NoModule => Ok(false),
        Access::Open(control) => control.is_serving(),
        Access::ThreadsWithoutMount => Ok(true),
    }
}

pub fn plan(settings: &Settings, plan: &mut Plan) -> Result<()> {
    if !settings.stop_orphans {
        return Err(NotReady::because(
            "nfsd threads are running with no server: they are orphans of one that died, and keep the next one from serving. \
             Run nfsprep with --stop-orphans. With --nfsd-mount transient, threads end with their container.",
        ));
    }
    plan.act(Action::new(ITEM, "running", "stopped", stop));
    Ok(())
}

fn stop(host: &Host) -> Result<()> {
    ensure!(
        !shows_life(host)?,
        "a server has just started over the orphaned nfsd threads, so they are left running. Run nfsprep again."
    );
    stop_threads()
}

fn stop_threads() -> Result<()> {
    match nfsd::access(None)? {
        Access::Open(control) => control.stop_threads(),
        Access::ThreadsWithoutMount => Control::detached()?.stop_threads(),
        Access::NoModule => Ok(()),
    }
}

/// What this node's rpcbind lists. Nothing, if none answers.
pub(super) fn registrations() -> Vec<Registration> {
    portmap::local().connect().and_then(|mut client| portmap::dump(&mut client)).unwrap_or_default()
}

/// Threads register only when they start, so those of a dead server are unknown to its successor's rpcbind, while the
/// successor's mountd is known. An rpcbind that restarted beside a live server knows neither.
pub fn only_mountd_registered(registrations: &[Registration]) -> bool {
    registrations.iter().any(|entry| entry.program == Program::MOUNTD)
        && !registrations.iter().any(|entry| entry.program == Program::NFS)
}

/// Watches threads that serve NFSv3 beside a container's daemon, until they register or are orphans beyond doubt.
pub(super) fn confirm_under_successor(host: &Host) -> Result<bool> {
    let started = Instant::now();
    while only_mountd_registered(&registrations()) && threads_run()? {
        if started.elapsed() >= GRACE {
            return Ok(true);
        }
        host.pause("nfs to be registered with rpcbind", BETWEEN_LOOKS)?;
    }
    Ok(false)
}

pub(super) fn plan_under_successor(settings: &Settings, plan: &mut Plan) -> Result<()> {
    if !settings.stop_orphans {
        return Err(NotReady::because(
            "the NFS server was restarted over orphans, nfsd threads that its predecessor left behind, so nfs is not \
             registered and clients cannot mount. Run nfsprep with --stop-orphans, then restart the server.",
        ));
    }
    plan.act(Action::new(ITEM, "running", "stopped", |_| {
        ensure!(
            only_mountd_registered(&registrations()),
            "the server has just changed, so its nfsd threads are left running. Run nfsprep again."
        );
        stop_threads()
    }));
    plan.warn("the server that was started over the orphans has no threads of its own. Restart it once more.");
    Ok(())
}
