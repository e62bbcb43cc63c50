//! A server that runs: the kernel's threads, started or adopted, and the daemons beside them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::check::Checker;
use super::children::Child;
use super::config::Config;
use super::exports::{self, Checked};
use super::kernel::{self, Before};
use super::left_locks::LeftLocks;
use super::metrics::Figures;
use super::registry::Registry;
use super::state::{Record, StateFolder};
use super::supervisor::Supervisor;
use super::view;
use super::{Shared, daemons, ports};
use crate::adapters::lockd;
use crate::crash;

/// Dropping it ends the daemons, and leaves the kernel's threads, exports and locks to whoever comes next.
pub struct Running<'a> {
    config: &'a Config,
    state: &'a StateFolder,
    shared: &'a Shared,
    pub supervisor: Supervisor<'a>,
    registry: Registry,
    checker: Checker,
    /// `None` for threads that were adopted.
    before: Option<Before>,
    _notifier: Option<Child>,
}

/// Whether clients hold files on a volume that is not exported, which so cannot be unmounted until the threads stop.
pub fn holds_a_former_export(state: &StateFolder) -> Result<bool> {
    let in_use = kernel::devices_in_use(state.has_lock_holders()?)?;
    Ok(!in_use.is_empty() && !in_use.is_subset(&exports::devices()?))
}

pub const HELD: &str = "clients hold files open on a volume that is no longer exported";

/// Why the threads that run cannot simply be adopted.
fn obstacle_to_adoption(config: &Config, state: &StateFolder, last: &Record) -> Result<Option<String>> {
    if let Some(difference) = kernel::difference(config)? {
        return Ok(Some(difference));
    }
    if config.has_v3() && last.ports.is_some_and(|ports| ports.lockd != config.ports.lockd) {
        return Ok(Some("lockd's port has changed".to_owned()));
    }
    Ok(holds_a_former_export(state)?.then(|| HELD.to_owned()))
}

pub fn announce_restart(reason: &str) {
    tracing::warn!("restarting nfsd's threads, since {reason}. Clients reclaim their locks.");
}

impl<'a> Running<'a> {
    /// If this fails, threads that it found still run, and those that it started do not.
    pub fn start(
        config: &'a Config,
        state: &'a StateFolder,
        shared: &'a Shared,
        patience: Option<Duration>,
    ) -> Result<Self> {
        let (last, mut adopts) = (state.record()?, kernel::threads()? > 0);
        ports::ensure_free(config, adopts, patience, shared)?;
        if adopts && last.socket.is_none() {
            ports::ensure_no_hidden_server(config.ports.nfs)?;
        }
        if let Some(reason) = adopts.then(|| obstacle_to_adoption(config, state, &last)).transpose()?.flatten() {
            announce_restart(&reason);
            adopts = false;
            LeftLocks::find(state).release();
        }
        if !adopts {
            kernel::stop(Before::default())?;
        }
        crash::point();
        let supervisor = Supervisor::start(config, state, &shared.stop)?;
        crash::point();
        let mut before = (!adopts).then(Before::default);
        match bring_up(config, state, before.as_mut()) {
            Ok((registry, notifier)) => {
                let checker = Checker::new(state.path.clone(), registry.lockd.map(|[tcp, _]| tcp));
                Ok(Self { config, state, shared, supervisor, registry, checker, before, _notifier: notifier })
            }
            Err(error) => {
                before.map(kernel::stop).transpose()?;
                Err(error)
            }
        }
    }

    pub fn lockd_ports(&self) -> Option<[u16; 2]> {
        self.registry.lockd
    }

    /// Publishes whether a mount would work, and ends daemons that are stuck. Says whether the threads still run.
    pub fn check(&mut self, exports: &Arc<Checked>) -> Result<bool> {
        let started = Instant::now();
        let mut faults = self.supervisor.faults();
        let findings = self.checker.check(self.config, exports)?;
        faults.extend(findings.faults);
        if !findings.silent.contains(&daemons::RPCBIND.name) {
            faults
                .extend(self.registry.restore().err().map(|error| format!("cannot register with rpcbind: {error:#}")));
        }
        let threads = kernel::threads()?;
        let figures = Figures::read(threads);
        self.shared.status.send_modify(|status| {
            match (status.faults.is_empty(), faults.is_empty()) {
                (false, true) => tracing::info!("ready again"),
                (_, false) if status.faults != faults => {
                    tracing::warn!("not ready: {}", faults[..faults.len().min(5)].join("; "))
                }
                _ => {}
            }
            (status.faults, status.checked, status.a_volume_hangs) = (faults, started, findings.a_volume_hangs);
            (status.figures, status.exports) = (figures, exports.volumes.len());
        });
        self.supervisor.end_the_stuck(&findings.silent, findings.a_volume_hangs);
        Ok(threads > 0)
    }

    pub fn stop(mut self) -> Result<()> {
        let left_locks = LeftLocks::find(self.state);
        // A lockd that stops tells statd to forget its clients, and the next start would then notify nobody.
        self.supervisor.kill(&daemons::STATD);
        self.supervisor.kill(&daemons::MOUNTD);
        self.supervisor.thaw();
        left_locks.release();
        kernel::stop(self.before.take().unwrap_or_default())
    }
}

/// Starts the threads if there is a `before` to fill, and otherwise adopts them.
fn bring_up(config: &Config, state: &StateFolder, before: Option<&mut Before>) -> Result<(Registry, Option<Child>)> {
    let earlier_pins = lockd::pins(&view::host()?)?;
    if let Some(before) = before {
        kernel::start(config, &state.server_name, before)?;
    } else {
        kernel::listen(config)?;
        if kernel::threads()? != config.threads {
            kernel::set_threads(config.threads, &state.server_name)?;
        }
        kernel::flush_exports()?;
        tracing::info!("adopted nfsd's running threads, with their clients and locks");
    }
    crash::point();
    let registry = Registry::of(config, &[earlier_pins, state.record()?.lockd.unwrap_or_default()])?;
    registry.restore()?;
    crash::point();
    // Outside the grace period, a client that was told to reclaim its locks would be refused, and lose them.
    if !config.has_v3() || !kernel::lockd_is_in_grace() {
        return Ok((registry, None));
    }
    if state.has_lock_holders()? {
        tracing::info!("telling NFSv3 clients to reclaim their locks");
        return Ok((registry, Some(daemons::SM_NOTIFY.spawn(config, state)?)));
    }
    if let Err(error) = kernel::end_lockds_grace() {
        tracing::warn!("new locks must wait out lockd's grace period: {error:#}. Run the container privileged.");
    }
    Ok((registry, None))
}
