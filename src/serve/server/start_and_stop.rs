//! The actions that start the server, and that stop its threads.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::context::Server;
use super::running::Running;
use super::{for_exports, supervise};
use crate::adapters::nfsd::{Versions, other_daemons, tracking};
use crate::adapters::tcp_connections::ClosedConnections;
use crate::crash;
use crate::serve::control::mount_lines;
use crate::serve::daemons::{self, Launcher, ports};
use crate::serve::handover::linger;
use crate::serve::lifecycle::{Event, StartMode, State, StopReason, Threads};
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::left_locks::LeftLocks;
use crate::serve::nfsd::threads;
use crate::serve::recovery::moves;
use crate::serve::state::Record;
use crate::serve::sys::{mount_namespace, wait};

/// How long a successor gives its services to answer. It must be done before its predecessor gives up on it.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(15);

/// Inspects the kernel's threads, and checks that no other server uses them or the ports.
pub fn inspect(server: &mut Server) -> Result<Event> {
    let Launcher { host, control, config, .. } = server.launcher;
    crash::point();
    server.state.check();
    server.state.move_daemons(host);
    if let Ok(stored) = server.state.read(KernelChanges::FILE) {
        server.kernel_changes = stored;
    }
    let last: Record = server.state.read(Record::FILE).unwrap_or_default();
    let threads_run = control.threads()? > 0;
    // A statd that is blocked on a frozen state folder keeps its port, even after SIGKILL.
    let excused = Vec::from_iter((threads_run && server.state.has_fault()).then_some(daemons::STATD.name));
    ports::ensure_free(host, config, threads_run, &excused)?;
    if threads_run && last.socket.is_none() && server.predecessor.is_none() {
        ports::ensure_no_hidden_server(host, config.ports.nfs)?;
    }
    let threads = match threads_run {
        true => obstacle_to_adoption(server, &last)?.map_or(Threads::Adoptable, Threads::Unsuitable),
        false => Threads::None,
    };
    let can_start_cold = threads != Threads::Adoptable && can_start_cold(server);
    Ok(Event::Inspected { threads, can_start_cold })
}

fn can_start_cold(server: &mut Server) -> bool {
    server.error = server.state.ensure_fit_for_a_cold_start().err();
    server.error.is_none()
}

fn obstacle_to_adoption(server: &mut Server, last: &Record) -> Result<Option<StopReason>> {
    let Launcher { control, config, .. } = server.launcher;
    if let Some(difference) = threads::difference(control, config)? {
        return Ok(Some(StopReason::OtherSettings(difference)));
    }
    if config.has_v3() && last.ports.is_some_and(|ports| ports.lockd != config.ports.lockd) {
        return Ok(Some(StopReason::OtherSettings("lockd's port has changed".to_owned())));
    }
    Ok(None)
}

pub fn start(server: &mut Server, mode: StartMode) -> Result<Event> {
    server.error = None;
    let host = server.launcher.host;
    other_daemons::warnings(host).unwrap_or_default().iter().for_each(|warning| tracing::warn!("{warning}"));
    let running = server.running.insert(Running::new(server.launcher));
    running.start(mode, &mut server.state, &mut server.kernel_changes)?;
    if mode == StartMode::Cold {
        server.exports.note_a_cold_start();
        let untracked = tracking::tracking_problem(host, mount_namespace::PIPES.as_ref()).unwrap_or_default();
        untracked.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    let mut faults = supervise::check(server);
    let Some(predecessor) = &server.predecessor else { return Ok(Event::Started { is_healthy: true }) };
    server.error = predecessor.ensure_no_export_breaks(&server.exports.describe(|_| None)).err();
    // Faults from a hung disk or state folder affected the predecessor too, so they do not fail the take-over.
    if !faults.is_empty() && !server.exports.has_hung_disk() && !server.state.has_fault() {
        wait::poll(VERIFY_TIMEOUT, || {
            faults = supervise::check(server);
            Ok(faults.is_empty().then_some(()))
        })?;
        server.error = server.error.take().or((!faults.is_empty()).then(|| anyhow!("{}", faults.join("; "))));
    }
    Ok(Event::Started { is_healthy: server.error.is_none() })
}

pub fn write_record(server: &mut Server, retires: bool) {
    let last: Record = server.state.read(Record::FILE).unwrap_or_default();
    let record = last.followed_by(&server.shared.socket, server.pod.as_deref(), server.launcher.config, retires);
    let lockd = server.running.as_ref().and_then(Running::lockd_ports);
    server.state.write(Record::FILE, &Record { lockd, ..record });
}

pub fn announce(server: &mut Server) {
    let Launcher { host, control, config, .. } = server.launcher;
    if let Some(error) = server.error.take() {
        tracing::warn!("{error:#}");
    }
    for_exports::remember(server);
    server.ended_connections = ClosedConnections::watch(host, config.ports.nfs).ok();
    linger::arrange(host, control, config, &server.kernel_changes);
    server.shared.status.send_modify(|status| {
        daemons::wanted(config).for_each(|daemon| _ = status.restarts.entry(daemon.name).or_default());
    });
    let v3 = config.versions.has_any(Versions::V3).then(|| "3".to_owned());
    let versions: Vec<String> =
        v3.into_iter().chain(config.minor_versions().map(|minor| format!("4.{minor}"))).collect();
    let (port, threads, paths) =
        (config.ports.nfs, control.threads().unwrap_or(config.threads.least), server.exports.paths());
    let advice = mount_lines::mount_lines(host, &server.exports, config);
    // Publish the state first: whoever reads the next log line may run a health check at once.
    server.shared.status.send_modify(|status| status.state = State::Serving);
    tracing::info!("serving NFS {} on port {port}, with {threads} threads: {paths}", versions.join(", "));
    advice.iter().for_each(|line| tracing::info!("{line}"));
}

pub fn stop_threads(server: &mut Server, reason: &StopReason) -> Result<()> {
    let Launcher { host, control, .. } = server.launcher;
    match reason {
        StopReason::Requested => {}
        StopReason::FailedStart | StopReason::DaemonFailedAndNoHolder => {
            tracing::warn!("stopping nfsd's threads, since {reason}")
        }
        _ => tracing::warn!("restarting nfsd's threads, since {reason}. Clients reclaim their locks."),
    }
    let left_locks = LeftLocks::find(host, control, server.state.may_have_lock_holders(host));
    if let Some(running) = &mut server.running {
        running.prepare_for_a_stop();
    }
    left_locks.release(host, control);
    threads::stop(host, control, &server.kernel_changes)?;
    if let Some(running) = server.running.as_ref().filter(|_| *reason == StopReason::Requested) {
        moves::forget_closed_connections(host, &running.tcp_ports());
    }
    Ok(())
}
