//! The periodic work of a serving server: it supervises its daemons, its exports and its state folder.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::context::Server;
use super::for_exports::RunningKernel;
use super::running;
use crate::adapters::nfsd::statistics;
use crate::adapters::serve_socket::ExportDescription;
use crate::adapters::tcp_connections::{self, ClosedConnections};
use crate::serve::daemons::Launcher;
use crate::serve::exports::{Memory, Reload};
use crate::serve::handover::linger;
use crate::serve::lifecycle::{Event, StopReason};
use crate::serve::nfsd::figures::Figures;

const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// How often the exports files and the mounts are polled.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const FAULTS_LOGGED: usize = 5;

pub fn time_until_next_work(server: &Server) -> Duration {
    let of_daemons = server.running.as_ref().and_then(|running| running.supervisor.next_turn());
    let next = server.next_check.min(server.next_poll);
    of_daemons.map_or(next, |it| it.min(next)).saturating_duration_since(Instant::now())
}

/// Runs the periodic work that is due.
pub fn turn(server: &mut Server) -> Option<Event> {
    let Launcher { control, .. } = server.launcher;
    match server.running.as_mut()?.restart_exited(&server.state) {
        Ok(replaced) => {
            for name in replaced {
                server.shared.status.send_modify(|status| *status.restarts.entry(name).or_default() += 1);
                server.next_check = Instant::now();
            }
        }
        Err(error) => {
            server.error = Some(error);
            return Some(Event::DaemonKeepsFailing { has_holder: linger::has_holder(control) });
        }
    }
    let mut reason_to_restart = None;
    if server.reload_is_requested || server.next_poll <= Instant::now() {
        reason_to_restart = poll_exports(server);
    }
    if server.next_check <= Instant::now() {
        check(server);
        if control.threads().is_ok_and(|threads| threads == 0) {
            reason_to_restart = Some(StopReason::StoppedFromOutside);
        }
    }
    let reason = reason_to_restart?;
    Some(Event::RestartNeeded { reason, can_start_cold: server.state.ensure_fit_for_a_cold_start().is_ok() })
}

/// Applies changes of the exports files and the mounts. Returns a reason if the threads must restart.
fn poll_exports(server: &mut Server) -> Option<StopReason> {
    let (host, generation) = (server.launcher.host, server.exports.generation);
    let is_requested = std::mem::take(&mut server.reload_is_requested);
    let kernel = &mut RunningKernel {
        running: server.running.as_mut()?,
        state: &mut server.state,
        traffic: &mut server.traffic,
    };
    let mut removed_devices = Vec::new();
    if is_requested || server.exports.files_have_changed() {
        let before = server.exports.devices();
        server.refusals.reset_deduplication();
        let outcome = server.exports.reload(host, kernel, is_requested);
        server.shared.status.send_modify(|status| match outcome {
            Reload::Done => status.reloads += 1,
            Reload::Refused => status.failed_reloads += 1,
        });
        removed_devices
            .extend(before.zip(server.exports.devices()).into_iter().flat_map(|(before, now)| &before - &now));
    } else if server.next_check > Instant::now() {
        server.exports.follow(host, kernel, false).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
    server.next_poll = Instant::now() + POLL_INTERVAL;
    if server.exports.generation != generation {
        server.next_check = Instant::now();
    }
    // If clients hold files on a volume that is no longer exported, it cannot be unmounted until the threads stop.
    let holders = (!removed_devices.is_empty()).then(|| running::holders(&server.launcher, &mut server.state))?;
    removed_devices.iter().any(|device| holders.contains_key(device)).then_some(StopReason::FormerExportIsHeld)
}

/// The health check: publishes whether a mount would work, and kills stuck daemons. Returns only the services' faults.
pub fn check(server: &mut Server) -> Vec<String> {
    let Launcher { host, control, config, .. } = server.launcher;
    let started = Instant::now();
    check_state_folder(server);
    let Some(running) = &mut server.running else { return Vec::new() };
    running.finish_reclaim_after_grace(&mut server.state);
    let followed = server.exports.follow(
        host,
        &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic },
        true,
    );
    let findings = running.check_services(server.exports.summary.matches_by_name);
    let a_disk_hangs = server.exports.has_hung_disk();
    running.supervisor.kill_unresponsive(&findings.silent, a_disk_hangs);
    running.thread_pool.iter().for_each(|pool| pool.note_health_check(findings.nfsd_is_silent(), a_disk_hangs));
    remember_exports(server);
    count_traffic(server);

    let mut faults = server.exports.summary.faults.clone();
    faults.extend(followed.err().map(|error| format!("cannot follow the exports: {error:#}")));
    faults.extend(findings.faults.iter().cloned().chain(server.state.fault()));
    let figures = Figures::read(host, control, control.threads().unwrap_or(0));
    let metered = server.exports.summary.metered.iter().filter(|_| config.listen.is_some());
    let exports = describe_exports(server, metered);
    server.shared.status.send_modify(|status| {
        match (status.faults.is_empty(), faults.is_empty()) {
            (false, true) => tracing::info!("ready again"),
            (_, false) if status.faults != faults => {
                tracing::warn!("not ready: {}", faults[..faults.len().min(FAULTS_LOGGED)].join("; "));
            }
            _ => {}
        }
        (status.faults, status.checked, status.a_disk_hangs, status.figures) = (faults, started, a_disk_hangs, figures);
        (status.export_count, status.exports) = (server.exports.wanted.len(), exports);
        status.clients = server.traffic.of_clients();
    });
    server.next_check = Instant::now() + CHECK_INTERVAL;
    findings.faults
}

fn check_state_folder(server: &mut Server) {
    server.state.check();
    if let Some(running) = server.running.as_mut().filter(|_| server.state.daemons_must_move()) {
        running.supervisor.end(|daemon| daemon.keeps_state);
        server.state.move_daemons(server.launcher.host);
        // If one fails, the supervisor goes on trying.
        running.restart(&server.state, |_| false).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}

pub fn remember_exports(server: &mut Server) {
    if !server.has_loaded_memory {
        let Ok(stored) = server.state.read(Memory::FILE) else { return };
        server.exports.recall(stored);
        server.has_loaded_memory = true;
    }
    // Write nothing during a take-over: a successor that gives the server back must leave the stored memory unchanged.
    if server.predecessor.is_none() && std::mem::take(&mut server.exports.memory_has_changed) {
        server.state.write(Memory::FILE, &server.exports.memory);
    }
}

/// Counts the traffic, and looks for clients that the kernel refuses for their port.
pub fn count_traffic(server: &mut Server) {
    let Launcher { host, control, config, .. } = server.launcher;
    let mut connections = tcp_connections::to_port(host, config.ports.nfs).unwrap_or_default();
    connections.extend(server.ended_connections.iter().flat_map(ClosedConnections::take));
    server.traffic.count_clients(&connections);
    server.traffic.count_exports(statistics::export_bytes(control));
    server.refusals.log_high_port_refusals(&connections, &server.exports);
}

pub fn describe_exports<'a>(server: &Server, paths: impl Iterator<Item = &'a PathBuf>) -> Vec<ExportDescription> {
    let is_an_export = |path: &Path| server.exports.wanted.contains_key(path);
    server.exports.describe_these(paths, |path| server.traffic.of_export(path, is_an_export))
}
