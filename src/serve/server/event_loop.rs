//! Turns what happens into events for the state machine, and hands out the actions that it gets back.

use std::collections::VecDeque;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::context::{DueRecord, Server};
use super::{acquire, announce, answer, inspect, start, stop, supervise};
use crate::crash;
use crate::serve::control::inbox::Request;
use crate::serve::daemons::Launcher;
use crate::serve::handover::linger;
use crate::serve::lifecycle::{self, Action, Event, State, StopMode, YieldStage};
use crate::serve::sys::{children, clock};

const TOOK_TOO_LONG: &str = "the start took too long";

/// Returns once the server has stopped or handed over.
pub fn run(server: Server, inbox: &Receiver<Request>) -> Result<()> {
    let (state, now, events) = (State::Starting, Instant::now(), [Event::Prepared].into());
    EventLoop { server, inbox, state, since: now, last_change: now, events }.run()
}

struct EventLoop<'a> {
    server: Server<'a>,
    inbox: &'a Receiver<Request>,
    state: State,
    /// When the time until this state's deadline began.
    since: Instant,
    /// When the state last changed in any way, as at each step of a start.
    last_change: Instant,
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
            State::Stopping if self.server.error.is_none() => tracing::info!("stopped"),
            _ => {}
        }
        match (self.state, self.server.error.take()) {
            (State::GaveBack, Some(error)) => Err(error.context("the server is given back to the serve that had it")),
            (State::Failed, error) => Err(error.unwrap_or_else(|| anyhow!("the start has failed"))),
            (State::Stopping, Some(error)) => Err(error),
            _ => Ok(()),
        }
    }

    fn handle(&mut self, event: Event) {
        let made_progress = event == Event::Deadline || self.state == State::Serving;
        if event == Event::Deadline && matches!(self.state, State::Verifying { .. }) {
            self.server.error = Some(anyhow!(TOOK_TOO_LONG));
        }
        let (state, actions) = lifecycle::transition(self.state, event);
        let before = std::mem::replace(&mut self.state, state);
        if made_progress || !state.shares_deadline_with(before) {
            self.since = Instant::now();
        }
        if state != before {
            self.last_change = Instant::now();
        }
        self.log(before);
        // `Serving` is published only after its actions have run.
        if state != State::Serving {
            self.publish();
        }
        let mut actions = VecDeque::from(actions);
        while let Some(action) = actions.pop_front() {
            if let Err(mut error) = self.perform(action) {
                // The step's own timeout may be only a sign of that.
                if matches!(self.state, State::Verifying { .. }) && self.is_overdue() {
                    error = error.context(TOOK_TOO_LONG);
                }
                if let Some(earlier) = self.server.error.replace(error) {
                    tracing::warn!("{earlier:#}");
                }
                actions.retain(Action::is_clean_up);
                self.events.push_front(Event::Failed);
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
        // Only a new state is worth waking the main thread for.
        self.server.shared.status.send_if_modified(|status| {
            status.since = self.since;
            std::mem::replace(&mut status.state, self.state) != self.state
        });
    }

    fn perform(&mut self, action: Action) -> Result<()> {
        let server = &mut self.server;
        match action {
            Action::Acquire => self.events.extend(acquire::first(server)?),
            Action::Reacquire => self.events.extend(acquire::again(server)),
            Action::Inspect => {
                let inspected = inspect::threads(server)?;
                self.queue_after_interruptions(inspected);
            }
            Action::Start(progress) => match start::step(server, progress, self.last_change.elapsed())? {
                // No stop request may come first, and leave those threads to linger.
                Some(Event::NfsdcldMissed) => self.events.push_front(Event::NfsdcldMissed),
                Some(outcome) => self.queue_after_interruptions(outcome),
                None => {}
            },
            Action::WriteRecord { retires } => {
                let is_still_due = server.due_record.is_some_and(|earlier| earlier.retires);
                server.due_record = Some(DueRecord { retires: retires || is_still_due });
                if let Err(error) = announce::write_record(server) {
                    tracing::warn!("this serve is recorded in the state folder once that can be read: {error:#}");
                }
            }
            Action::ClearRecord => stop::clear_record(server),
            Action::TellPredecessor => server.predecessor.take().into_iter().for_each(|it| it.retire()),
            Action::Announce => announce::serving(server),
            Action::Supervise => self.events.extend(supervise::turn(server)),
            Action::StopThreads(reason) => stop::threads(server, &reason)?,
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
                // The wait for nfsdcld to end is not taken from the successor's time.
                self.since = Instant::now();
                crash::point();
            }
            Action::EndSuccessor => {
                acquire::end_successor(server);
                // On a busy node the search for its daemons is slow, and it still needs its time to end.
                self.since = Instant::now();
            }
            Action::HangUp => {
                server.predecessor = None;
                server.successors.hang_up();
            }
            Action::LogObstacle => self.log_obstacle(),
        }
        Ok(())
    }

    /// Queues the outcome of a step of the start behind what has happened meanwhile, which decides what it leads to.
    fn queue_after_interruptions(&mut self, outcome: Event) {
        self.note_a_lost_predecessor();
        self.take_requests(Duration::ZERO);
        // A start that is complete is not given up for having been slow.
        if self.is_overdue() && !matches!(outcome, Event::Started { .. }) {
            self.events.push_back(Event::Deadline);
        }
        self.events.push_back(outcome);
    }

    fn note_a_lost_predecessor(&mut self) {
        if self.server.predecessor.take_if(|predecessor| predecessor.has_hung_up()).is_some() {
            self.events.push_front(Event::PredecessorGone);
        }
    }

    fn is_overdue(&self) -> bool {
        self.state.deadline().is_some_and(|deadline| self.since.elapsed() >= deadline)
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
        self.take_requests(match self.state {
            State::Serving if self.server.successors.is_empty() => supervise::time_until_next_work(&self.server),
            State::Verifying { progress: Some(progress), .. } => {
                start::pause(progress.step, self.last_change.elapsed())
            }
            _ => clock::HAND_OVER,
        });
        children::reap();
        if matches!(self.state, State::Verifying { .. }) {
            self.note_a_lost_predecessor();
        }
        self.events.extend(acquire::poll_successors(&mut self.server, self.state));
        // A successor that is merely slow is not killed. On the same node, taking the server back would be as slow.
        if let State::Yielding { stage: YieldStage::Watching, .. } = self.state {
            self.since = self.server.successors.last_step().map_or(self.since, |step| step.max(self.since));
        }
        if self.is_overdue() {
            self.events.push_back(Event::Deadline);
        } else if self.events.is_empty() {
            self.events.push_back(Event::Tick);
        }
    }

    fn take_requests(&mut self, timeout: Duration) {
        let first = self.inbox.recv_timeout(timeout).ok();
        for request in first.into_iter().chain(self.inbox.try_iter()) {
            match request {
                Request::Wake => {}
                Request::Check => supervise::check_in_full_now(&mut self.server),
                Request::Reload => self.server.served.request_reload(),
                Request::Stop(mode) => self.events.push_back(Event::StopRequested(self.effective_stop_mode(mode))),
                Request::HandOver(connection) => self.server.successors.add(connection),
                Request::MountdLogged(message) => {
                    if let Some(exports) = self.server.served.exports() {
                        self.server.refusals.handle_mountd_message(message, exports);
                    }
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
        if config.linger.is_zero() || !linger::may_have_holder(control) { StopMode::Now } else { mode }
    }
}
