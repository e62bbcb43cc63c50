//! The periodic work of a serving server: it supervises its daemons, its exports and its state folder.

use std::time::{Duration, Instant};

use super::context::Server;
use super::{announce, for_exports};
use crate::adapters::nfsd::statistics;
use crate::adapters::tcp_connections::{self, ClosedConnections};
use crate::serve::daemons::Launcher;
use crate::serve::daemons::check::Findings;
use crate::serve::handover::linger;
use crate::serve::lifecycle::{Event, StopReason};
use crate::serve::nfsd::figures::Figures;
use crate::serve::recovery::moves::Waker;
use crate::serve::sys::clock;
use crate::serve::volumes::Volumes;

const FAULTS_LOGGED: usize = 5;

pub fn time_until_next_work(server: &Server) -> Duration {
    let of_daemons = server.running.as_ref().and_then(|running| running.supervisor.next_turn());
    let next = server.served.next_turn().map_or(server.next_check, |it| it.min(server.next_check));
    of_daemons.map_or(next, |it| it.min(next)).saturating_duration_since(Instant::now())
}

/// Runs the periodic work that is due.
pub fn turn(server: &mut Server) -> Option<Event> {
    let Launcher { control, .. } = server.launcher;
    match server.running.as_mut()?.restart_exited(&mut server.state) {
        Ok(replaced) => {
            for name in replaced {
                server.shared.status.send_modify(|status| *status.restarts.entry(name).or_default() += 1);
                check_in_full_now(server);
            }
        }
        Err(error) => {
            server.error = Some(error);
            return Some(Event::DaemonKeepsFailing { has_holder: linger::may_have_holder(control) });
        }
    }
    for_exports::turn(server);
    let mut reason_to_restart = None;
    if server.next_check <= Instant::now() {
        periodic_check(server);
        announce::write_record(server).ok();
        reason_to_restart =
            server.served.volumes().and_then(Volumes::take_reason_to_restart).map(StopReason::VolumeIsHeld);
        if control.threads().is_ok_and(|threads| threads == 0) {
            reason_to_restart = Some(StopReason::StoppedFromOutside);
        }
    }
    let reason = reason_to_restart?;
    Some(Event::RestartNeeded { reason, can_start_cold: server.state.ensure_fit_for_a_cold_start().is_ok() })
}

/// Has the next turn make a check that calls the services.
pub fn check_in_full_now(server: &mut Server) {
    (server.next_check, server.next_calls) = (Instant::now(), Instant::now());
}

/// The whole health check. Returns only the services' faults.
pub fn check(server: &mut Server) -> Vec<String> {
    server.next_calls = Instant::now();
    periodic_check(server)
}

/// Publishes whether a mount would work, and kills stuck daemons. Returns only the services' faults.
///
/// The calls to the services cost more than all the rest, so while nothing is wrong, most checks leave them out.
fn periodic_check(server: &mut Server) -> Vec<String> {
    let Launcher { host, control, config, .. } = server.launcher;
    let started = Instant::now();
    check_state_folder(server);
    let mut faults = for_exports::check(server);
    let Some(running) = &mut server.running else { return Vec::new() };
    running.grace_period.follow(&mut server.state, running.registry.lockd);
    let missed = [running.grace_period.take_missed(), running.waker.as_ref().map_or(0, Waker::take_missed)];
    let a_disk_hangs = server.served.has_hung_disk();
    let may_be_unwell = a_disk_hangs || server.state.has_fault() || !running.supervisor.faults().is_empty();
    let is_full = may_be_unwell || server.next_calls <= started;
    let mut findings = Findings::default();
    if is_full {
        let looks_up_names = server.served.exports().is_some_and(|exports| exports.summary.matches_by_name);
        findings = running.check_services(looks_up_names, may_be_unwell);
        running.supervisor.kill_unresponsive(&findings.silent, a_disk_hangs);
        server.next_calls = if findings.faults.is_empty() { started + clock::SERVICE_CALLS } else { started };
    }
    running.thread_pool.iter().for_each(|pool| pool.note_health_check(findings.nfsd_is_silent(), a_disk_hangs));
    let last_figures = server.shared.status.borrow().figures.clone();
    let figures = Figures::read(host, control).unwrap_or_else(|_| last_figures.clone());
    faults.extend(running.stuck_questions.fault(host, control, figures.clients));
    if is_full || figures.may_have_had_requests_since(&last_figures) {
        count_traffic(server);
    }

    faults.extend(findings.faults.iter().cloned().chain(server.state.fault()));
    let exports = config.listen.map(|_| server.served.describe_the_metered(&server.traffic)).unwrap_or_default();
    server.shared.status.send_if_modified(|status| {
        let faults_differ = status.faults != faults;
        match (faults_differ, faults.is_empty()) {
            (true, true) => tracing::info!("ready again"),
            (true, false) => tracing::warn!("not ready: {}", faults[..faults.len().min(FAULTS_LOGGED)].join("; ")),
            (false, _) => {}
        }
        (status.faults, status.a_disk_hangs, status.figures) = (faults, a_disk_hangs, figures);
        status.serves_any = findings.faults.is_empty() && server.served.has_one_that_works();
        (status.export_count, status.exports) = (server.served.count(), exports);
        status.clients = server.traffic.of_clients();
        status.missed_grace = [0, 1].map(|index| status.missed_grace[index] + missed[index]);
        if is_full {
            status.checked = started;
        }
        // The main thread waits only for these, and reads the rest when it is asked.
        faults_differ || is_full
    });
    server.next_check = Instant::now() + clock::HEALTH_CHECK;
    findings.faults
}

fn check_state_folder(server: &mut Server) {
    server.state.check();
    if let Some(running) = server.running.as_mut().filter(|_| server.state.daemons_must_move()) {
        running.supervisor.end(|daemon| daemon.keeps_state);
        server.state.move_daemons(server.launcher.host);
        // If one fails, the supervisor goes on trying.
        running.restart(&mut server.state, |_| false).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}

/// Counts the traffic, and looks for clients that the kernel refuses for their port.
pub fn count_traffic(server: &mut Server) {
    let Launcher { host, control, config, .. } = server.launcher;
    server.traffic.count_exports(statistics::export_bytes(control));
    // An empty list would mean that all have closed, and their bytes would later be counted again.
    let Ok(mut connections) = tcp_connections::to_port(host, config.ports.nfs) else { return };
    connections.extend(server.ended_connections.iter().flat_map(ClosedConnections::take));
    server.traffic.count_clients(&connections);
    if let Some(exports) = server.served.exports() {
        server.refusals.log_high_port_refusals(&connections, exports);
    }
}
