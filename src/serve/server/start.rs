//! The steps of a start. `lifecycle/start.rs` has their order.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::Signal;

use super::context::Server;
use super::running::Running;
use super::supervise;
use crate::adapters::lockd;
use crate::adapters::nfsd::{cld_pipe, other_daemons, tracking};
use crate::crash;
use crate::serve::daemons::registry::Registry;
use crate::serve::daemons::{self, Launcher};
use crate::serve::handover::predecessor::Predecessor;
use crate::serve::lifecycle::late_disks::{LONGEST_WAIT, Stage};
use crate::serve::lifecycle::{Event, Progress, StartMode, Step};
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::leftover_groups::LeftoverGroups;
use crate::serve::nfsd::thread_pool::ThreadPool;
use crate::serve::nfsd::threads;
use crate::serve::recovery::moves::{Waker, nfs40};
use crate::serve::state::{Record, StateFolder};
use crate::serve::sys::children::Child;
use crate::serve::sys::{clock, mount_namespace, wait};
use crate::serve::volumes::Volumes;

/// How long a successor gives its services to answer. Its predecessor waits twice as long for a step.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(15);
const COLD_START_TRIES: u32 = 3;

/// Returns `None` if the step has to wait, and is to be tried again. It has been under way for `waited`.
pub fn step(server: &mut Server, Progress { mode, step }: Progress, waited: Duration) -> Result<Option<Event>> {
    let Launcher { host, control, .. } = server.launcher;
    let running = server.running.get_or_insert_with(|| {
        server.error = None;
        other_daemons::warnings(host).unwrap_or_default().iter().for_each(|warning| tracing::warn!("{warning}"));
        Running::new(server.launcher)
    });
    let state = &mut server.state;
    match step {
        Step::ResetKernel => {
            threads::stop(host, control, &server.kernel_changes)?;
            server.served.volumes().into_iter().for_each(Volumes::note_that_no_file_is_held);
        }
        Step::RecordClients => record_clients(running, state)?,
        Step::Daemons => {
            let may_lack_state = mode == StartMode::Adopt && state.has_fault();
            if !running.start_daemons(state, |daemon| may_lack_state && daemon.keeps_state)? {
                return Ok(None);
            }
        }
        Step::Threads if mode == StartMode::Cold => {
            // No request is served without mountd. A kernel that has missed nfsdcld refuses reclaims, and a client that
            // is refused once has lost its locks.
            signal_mountd(running, Signal::SIGSTOP);
            start_threads(running, mode, state, &mut server.kernel_changes, server.served.late_disks())?;
            if must_start_again(running, &mut server.untracked_starts) {
                return Ok(Some(Event::NfsdcldMissed));
            }
            signal_mountd(running, Signal::SIGCONT);
        }
        Step::Threads => start_threads(running, mode, state, &mut server.kernel_changes, None)?,
        Step::CallClients => {
            if let Some(volumes) = server.served.volumes() {
                (running.keeper, running.answerer) = (Some(volumes.keep()?), Some(volumes.answer(host)?));
            }
            call_clients(running, state)?;
        }
        Step::Check => return Ok(check(server, waited)),
    }
    server.predecessor.iter_mut().for_each(Predecessor::report_a_step);
    crash::point();
    Ok(Some(Event::StepDone))
}

/// The pause before a step that waits is tried again.
pub fn pause(step: Step, waited: Duration) -> Duration {
    if step == Step::Daemons { clock::DAEMON_START } else { wait::pause_after(waited) }
}

fn record_clients(running: &mut Running, state: &mut StateFolder) -> Result<()> {
    if let Err(error) = nfs40::record_remembered(&running.launcher, state) {
        tracing::warn!("NFSv4.0 clients that opened no file since the last cold start may lose their locks: {error:#}");
    }
    running.grace_period.retire_lock_holders(state)
}

fn signal_mountd(running: &Running, signal: Signal) {
    running.supervisor.child(&daemons::MOUNTD).into_iter().for_each(|mountd| mountd.signal(signal));
}

fn has_ended(nfsdcld: Option<&Child>) -> bool {
    nfsdcld.is_none_or(|child| child.status().is_some())
}

/// The kernel reads who may reclaim only as its threads start, and waits one second for nfsdcld. If it misses that, the
/// records stay as they are for the next try. After the last try, serving without them is better than not serving.
fn must_start_again(running: &Running, untracked_starts: &mut u32) -> bool {
    let Launcher { host, config, .. } = running.launcher;
    let problem = tracking::tracking_problem(host, mount_namespace::PIPES.as_ref()).unwrap_or_default();
    let is_missed = problem.is_some() || has_ended(running.supervisor.child(&daemons::NFSDCLD));
    *untracked_starts += 1;
    if is_missed && config.has_v4() && *untracked_starts < COLD_START_TRIES {
        return true;
    }
    *untracked_starts = 0;
    problem.iter().for_each(|warning| tracing::warn!("{warning}"));
    false
}

/// A cold start records in `changes` the kernel settings that it is about to change.
fn start_threads(
    running: &mut Running,
    mode: StartMode,
    state: &mut StateFolder,
    changes: &mut KernelChanges,
    late_disks: Option<String>,
) -> Result<()> {
    let Launcher { host, control, config, .. } = running.launcher;
    running.leftover_groups = (!config.manage_gids).then(LeftoverGroups::start).transpose()?;
    // These are only the first ports to try, so an unread record costs nothing but a search.
    let recorded = state.read::<Record>(Record::FILE).ok().and_then(|record| record.lockd);
    running.earlier_lockd_ports = [lockd::pins(host)?].into_iter().chain(recorded).collect();
    match mode {
        StartMode::Cold => {
            let has_long_grace = late_disks.is_some() || config.is_behind_a_service;
            *changes = threads::plan_changes(host, control, config, has_long_grace)?;
            running.late_disks = Stage::Begun;
            if let Some(late) = late_disks {
                let seconds = LONGEST_WAIT.as_secs();
                tracing::info!("if clients have locks to reclaim, the grace period waits up to {seconds} s for {late}");
            }
            state.write(KernelChanges::FILE, changes);
            let name = state.server_name().context("the server has no name")?;
            let (nfsdcld, limit) = (running.supervisor.child(&daemons::NFSDCLD), cld_pipe::serial_limit(host, None));
            let start = || threads::start(host, control, config, changes, name);
            cld_pipe::answering_during(limit, || has_ended(nfsdcld), start)?;
        }
        StartMode::Adopt => {
            threads::adopt(host, control, config, state.server_name())?;
            tracing::info!("adopted nfsd's running threads, with their clients and locks");
        }
    }
    if let Some(name) = state.server_name().filter(|_| !config.threads.is_fixed()) {
        running.thread_pool = Some(ThreadPool::start(control, config, name)?);
    }
    Ok(())
}

fn call_clients(running: &mut Running, state: &mut StateFolder) -> Result<()> {
    let Launcher { host, control, config, .. } = running.launcher;
    running.registry = Registry::of(host, config, &running.earlier_lockd_ports)?;
    running.registry.restore()?;
    crash::point();
    let (worker, locate) = (state.worker.clone(), state.locate.clone());
    running.waker = Some(Waker::start(control.try_clone()?, worker, locate, running.tcp_ports())?);
    running.grace_period.follow(state, running.registry.lockd);
    Ok(())
}

/// Only a successor can fail the check, since it alone has a better server to fall back on.
fn check(server: &mut Server, waited: Duration) -> Option<Event> {
    let faults = supervise::check(server);
    let Some(predecessor) = &server.predecessor else { return Some(Event::Started { is_healthy: true }) };
    server.error = predecessor.ensure_no_export_breaks(&server.served.describe_for_a_take_over()).err();
    // Faults from a hung disk or state folder affected the predecessor too, so they do not fail the take-over.
    if server.error.is_none() && !faults.is_empty() && !server.served.has_hung_disk() && !server.state.has_fault() {
        if waited < VERIFY_TIMEOUT {
            return None;
        }
        server.error = Some(anyhow!("{}", faults.join("; ")));
    }
    Some(Event::Started { is_healthy: server.error.is_none() })
}
