//! The server's thread. It turns what happens into events for the state machine of `lifecycle`, and carries out the
//! actions that it gets back. It decides nothing about who serves, or when the threads stop.

mod acquire;
mod answer;
mod context;
mod for_exports;
mod running;
mod start_and_stop;
mod supervise;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use self::context::Server;
pub use self::context::Shared;
use crate::adapters::nfsd;
use crate::crash;
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::control::inbox::Request;
use crate::serve::daemons::{self, Launcher, MountdListener};
use crate::serve::handover::{linger, pod};
use crate::serve::lifecycle::{self, Action, Event, State, StopMode};
use crate::serve::state::{Record, StateFolder};
use crate::serve::sys::disk_worker::DiskWorker;
use crate::serve::sys::{children, clock, mount_namespace};

/// Returns once the server has stopped or handed over. Its mount namespace ends with this thread. `prepare` gets the
/// node ready, after the exports have been validated.
pub fn run(
    config: &Config,
    shared: &Shared,
    inbox: &Receiver<Request>,
    prepare: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let host = &Host::resident(&shared.stop)?;
    daemons::ensure_installed(host, config)?;
    let (pod, worker) = (pod::identity(host)?, DiskWorker::start()?);
    let threads_may_run = nfsd::may_have_threads(host)?;
    let mut state = StateFolder::find(host, config, &worker, threads_may_run);
    let mut exports = for_exports::load(host, config, &worker, &mut state, shared)?;
    exports.ensure_something_to_serve()?;
    if !threads_may_run {
        state.ensure_disk_is_mounted(|folder| exports.has_waiting_export_in(folder))?;
    }
    match prepare() {
        // Running threads have clients, so carry on. Any real obstacle is found below.
        Err(error) if threads_may_run => tracing::warn!("{error:#}"),
        prepared => prepared?,
    }
    state.create();
    if !threads_may_run {
        state.ensure_usable()?;
    }
    mount_namespace::enter()?;
    exports.install(host)?;
    let control = &mount_namespace::mount_nfsd(host)?;
    let requests = shared.requests.clone();
    let on_mountd_message: MountdListener = Arc::new(move |message| _ = requests.send(Request::MountdLogged(message)));
    let server = Server::new(
        Launcher { host, control, config, on_mountd_message: &on_mountd_message },
        shared,
        state,
        exports,
        pod,
    );
    EventLoop { server, inbox, state: State::Starting, since: Instant::now(), events: [Event::Prepared].into() }.run()
}

struct EventLoop<'a> {
    server: Server<'a>,
    inbox: &'a Receiver<Request>,
    state: State,
    /// When the server entered this state, or last made progress in it.
    since: Instant,
    events: VecDeque<Event>,
}

impl EventLoop<'_> {
    fn run(mut self) -> Result<()> {
        while !self.state.is_final() {
            match self.events.pop_front() {
                Some(event) => self.handle(event),
                None => self.wait_for_events(),
            }
        }
        match self.state {
            State::Lingering => tracing::info!("ending; nfsd's threads serve on, for the next serve to adopt"),
            State::Stopping => tracing::info!("stopped"),
            _ => {}
        }
        match (self.state, self.server.error.take()) {
            (State::GaveBack, Some(error)) => Err(error.context("the server is given back to the serve that had it")),
            (State::Failed, error) => Err(error.unwrap_or_else(|| anyhow!("the start took too long"))),
            (State::Stopping, Some(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn handle(&mut self, event: Event) {
        let made_progress = matches!(event, Event::Deadline) || self.state == State::Serving;
        let (state, actions) = lifecycle::transition(self.state, event);
        let before = std::mem::replace(&mut self.state, state);
        if made_progress || without_pending_stop(before) != without_pending_stop(state) {
            self.since = Instant::now();
        }
        self.log(before);
        // `Serving` is published only after its actions have run.
        if state != State::Serving {
            self.publish();
        }
        for action in actions {
            if let Err(error) = self.perform(action) {
                self.server.error = Some(error);
                self.events.push_back(Event::Failed);
            }
        }
        self.publish();
    }

    fn log(&self, before: State) {
        match (before, self.state) {
            (State::Serving | State::Recovering, State::Yielding { .. }) => {
                tracing::info!("handing over to a successor")
            }
            (State::Yielding { .. }, State::HandedOver) => tracing::info!("handed over; nfsd's threads serve on"),
            (State::Yielding { .. }, State::Verifying { .. }) => {
                tracing::warn!("the successor did not start, so this serve goes on");
            }
            (State::Acquiring, State::HandedOver) => tracing::info!(
                "this pod has been succeeded, so it serves no more. To serve from here again, replace the pod."
            ),
            _ => {}
        }
    }

    fn publish(&self) {
        self.server.shared.status.send_modify(|status| (status.state, status.since) = (self.state, self.since));
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let server = &mut self.server;
        match action {
            Action::Acquire => self.events.extend(acquire::first(server)?),
            Action::Reacquire => self.events.extend(acquire::again(server)),
            Action::Inspect => self.events.push_back(start_and_stop::inspect(server)?),
            Action::Start(mode) => {
                let started = start_and_stop::start(server, mode)?;
                // Queue the events from during the start first, since they decide what `Started` leads to.
                if server.predecessor.take_if(|predecessor| predecessor.has_hung_up()).is_some() {
                    self.events.push_back(Event::PredecessorGone);
                }
                self.take_requests(Duration::ZERO);
                self.events.push_back(started);
            }
            Action::WriteRecord { retires } => start_and_stop::write_record(server, retires),
            Action::ClearRecord => {
                if let Ok(record) = server.state.read::<Record>(Record::FILE) {
                    server.state.write(Record::FILE, &record.ended());
                }
            }
            Action::TellPredecessor => server.predecessor.take().into_iter().for_each(|it| it.retire()),
            Action::Announce => start_and_stop::announce(server),
            Action::Supervise => self.events.extend(supervise::turn(server)),
            Action::StopThreads(reason) => start_and_stop::stop_threads(server, &reason)?,
            Action::EndDaemons => {
                crash::point();
                server.running = None;
            }
            Action::ReleaseLock => {
                crash::point();
                server.ownership.take().into_iter().for_each(|it| it.release(&mut server.state));
                crash::point();
            }
            Action::TellSuccessor => {
                server.successors.send_yielded();
                crash::point();
            }
            Action::EndSuccessor => acquire::end_successor(server),
            Action::HangUp => {
                server.predecessor = None;
                server.successors.hang_up();
            }
            Action::LogObstacle => self.log_obstacle(),
        }
        Ok(())
    }

    fn log_obstacle(&mut self) {
        let obstacle = self.state.obstacle().unwrap_or_default();
        match (self.state, self.server.error.take()) {
            (State::Yielding { .. }, _) => tracing::error!(
                "not serving: {obstacle}. New mounts hang until that process is ended, and this serve then goes on. \
                 Give both the host's PID namespace to have that done by itself."
            ),
            (_, Some(error)) => tracing::error!("not serving: {obstacle}: {error:#}"),
            (_, None) => tracing::warn!("still {obstacle}"),
        }
    }

    fn wait_for_events(&mut self) {
        let is_idle = self.state == State::Serving && self.server.successors.is_empty();
        self.take_requests(if is_idle { supervise::time_until_next_work(&self.server) } else { clock::HAND_OVER });
        children::reap();
        self.events.extend(acquire::poll_successors(&mut self.server, self.state));
        let is_overdue = self.state.deadline().is_some_and(|deadline| self.since.elapsed() >= deadline);
        if self.events.is_empty() || is_overdue {
            self.events.push_back(if is_overdue { Event::Deadline } else { Event::Tick });
        }
    }

    fn take_requests(&mut self, timeout: Duration) {
        let first = self.inbox.recv_timeout(timeout).ok();
        for request in first.into_iter().chain(self.inbox.try_iter()) {
            match request {
                Request::Wake => {}
                Request::Check => self.server.next_check = Instant::now(),
                Request::Reload => self.server.exports.request_reload(),
                Request::Stop(mode) => self.events.push_back(Event::StopRequested(self.effective_stop_mode(mode))),
                Request::HandOver(connection) => self.server.successors.add(connection),
                Request::MountdLogged(message) => {
                    self.server.refusals.handle_mountd_message(message, &self.server.exports)
                }
                Request::Describe(sender) => drop(sender.send(answer::describe(&mut self.server))),
                Request::Command(command, sender) if self.state == State::Serving => {
                    sender.send(answer::carry_out(&mut self.server, command)).ok();
                }
                Request::Command(..) => {}
            }
        }
    }

    /// Lingering needs a holder of nfsd's mount. Without one, the threads would end with this process, or else run for
    /// ever.
    fn effective_stop_mode(&self, mode: StopMode) -> StopMode {
        let Launcher { config, control, .. } = self.server.launcher;
        if config.linger.is_zero() || !linger::has_holder(control) { StopMode::Now } else { mode }
    }
}

/// Clears a pending stop, so that a stop request during a hand-over does not reset the deadline.
fn without_pending_stop(state: State) -> State {
    match state {
        State::Yielding { stage, .. } => State::Yielding { stage, stop: None },
        other => other,
    }
}
