//! The life of a `serve`, as a pure state machine. `server/` feeds it events and carries out its actions.
//! `docs/architecture.md` has the diagram. The order of a start, the grace period and the state folder's stand-in each
//! have a file of their own, which is as pure.

pub mod grace;
pub mod late_disks;
pub mod stand_in;
pub mod start;
#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

pub use self::start::{Progress, StartMode, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Reads its exports and its state folder. It owns nothing yet.
    Starting,
    /// Waits for the ownership lock, a `flock` on nfsd's `threads` file.
    Acquiring,
    /// Has the lock, starts its daemons and runs a health check. `progress` is set once it has inspected the
    /// kernel's threads.
    Verifying {
        origin: Origin,
        progress: Option<Progress>,
    },
    Serving,
    /// Has released the lock for a successor, and takes it back if the successor fails. A stop request waits for the
    /// outcome.
    Yielding {
        stage: YieldStage,
        stop: Option<StopMode>,
    },
    /// Has served, has the lock, and could not start again. It keeps trying.
    Recovering,
    /// A successor serves. The process keeps running, or its container would be restarted.
    HandedOver,
    /// In these four, the process exits.
    GaveBack,
    Lingering,
    Stopping,
    Failed,
}

/// Who had the server before, which decides what a failed start leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Nobody,
    /// A running `serve`, which resumes if this one fails.
    Predecessor,
    Itself,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    Now,
    /// Leaves the threads to whatever holds nfsd's mount.
    Linger,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum YieldStage {
    /// The lock is left free for the successor.
    Offered,
    /// The predecessor polls the lock, and takes it back as soon as it is free.
    Watching,
    /// The successor has been killed, if it could be.
    Evicting,
    /// A process that cannot be killed from here has the lock, and does not serve.
    Blocked,
}

/// Whether nfsd's threads run, and can be adopted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Threads {
    None,
    Adoptable,
    Unsuitable(StopReason),
}

/// Every reason for which the kernel's threads are ever stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopReason {
    Requested,
    /// The threads differ from the settings in something that only a cold start can change.
    OtherSettings(String),
    /// Something else stopped the threads. Only their listeners and settings are left.
    StoppedFromOutside,
    /// Clients keep files open on this private volume, which has failed and must be unmounted to be checked.
    VolumeIsHeld(String),
    /// The threads have just started without nfsdcld, and would refuse every reclaim.
    NfsdcldMissed,
    /// The cold start that started the threads has failed.
    FailedStart,
    /// Nothing else holds nfsd's mount, so the threads would end with this process anyway.
    DaemonFailedAndNoHolder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Prepared,
    /// Time has passed.
    Tick,
    /// The state's deadline has passed.
    Deadline,
    StopRequested(StopMode),
    /// Another pod has taken over from this one before, so it must not take over again.
    Retired,
    LockAcquired {
        from_predecessor: bool,
    },
    /// `can_start_cold` says that the state folder is readable and locked, as a cold start requires.
    Inspected {
        threads: Threads,
        can_start_cold: bool,
    },
    /// A step of the start is done, other than the last.
    StepDone,
    /// A cold start has started the threads, which did not reach nfsdcld, and it has a try left.
    NfsdcldMissed,
    /// The daemons run. `is_healthy` is the result of the health check.
    Started {
        is_healthy: bool,
    },
    /// An action failed. Of those that were to follow it, only the clean-up has run.
    Failed,
    PredecessorGone,
    RestartNeeded {
        reason: StopReason,
        can_start_cold: bool,
    },
    DaemonKeepsFailing {
        has_holder: bool,
    },
    /// A peer that has proved that it could serve asks for a hand-over.
    SuccessorAsked,
    SuccessorGone,
    /// Another `serve` has the lock, and has reported that it serves.
    SuccessorServing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Gives `LockAcquired`, `Retired`, `Failed` or nothing. With `--take-over`, it asks the owner to yield.
    Acquire,
    /// Gives `LockAcquired` or nothing.
    Reacquire,
    /// Gives `Inspected` or `Failed`.
    Inspect,
    /// One step of a start. Gives `StepDone`, `NfsdcldMissed`, `Started`, `Failed`, or nothing while it waits.
    Start(Progress),
    /// Records this server in the state folder, if that is writable. With `retires`, the previous pod never takes over
    /// again.
    WriteRecord {
        retires: bool,
    },
    ClearRecord,
    TellPredecessor,
    /// Arranges for a holder of nfsd's mount, with `--linger`, and logs that the server is up.
    Announce,
    /// Supervises the daemons, the exports and the state folder.
    Supervise,
    /// Gives `Failed` or nothing.
    StopThreads(StopReason),
    EndDaemons,
    ReleaseLock,
    TellSuccessor,
    EndSuccessor,
    /// Closes the connection to a predecessor or a successor.
    HangUp,
    /// Logs why it is still in this state.
    LogObstacle,
}

impl Action {
    /// Whether it still runs after an earlier action of its list has failed. Every other one depends on those before it.
    pub fn is_clean_up(&self) -> bool {
        matches!(self, Self::EndDaemons | Self::ReleaseLock | Self::HangUp | Self::LogObstacle)
    }
}

impl State {
    /// How long the server may stay in this state without progress. Final states have no deadline.
    pub fn deadline(self) -> Option<Duration> {
        let seconds = match self {
            Self::Starting => 600,
            Self::Acquiring | Self::Yielding { stage: YieldStage::Blocked, .. } => 60,
            Self::Verifying { .. } | Self::Serving => 180,
            // These three add up to less than a minute. Each step that the successor reports starts the second anew.
            Self::Yielding { stage: YieldStage::Offered | YieldStage::Evicting, .. } => 10,
            Self::Yielding { stage: YieldStage::Watching, .. } => 30,
            Self::Recovering => 2,
            Self::HandedOver | Self::GaveBack | Self::Lingering | Self::Stopping | Self::Failed => return None,
        };
        Some(Duration::from_secs(seconds))
    }

    /// Whether one deadline runs on from `earlier` to this state. A whole start has one, and a stop request does not
    /// prolong a hand-over.
    pub fn shares_deadline_with(self, earlier: Self) -> bool {
        match (earlier, self) {
            (Self::Verifying { .. }, Self::Verifying { .. }) => true,
            (Self::Yielding { stage: earlier, .. }, Self::Yielding { stage, .. }) => earlier == stage,
            _ => earlier == self,
        }
    }

    pub fn is_final(self) -> bool {
        self.deadline().is_none()
    }

    /// Why `health` reports not ready, or `None` if the last check decides. A predecessor stays ready until its
    /// successor is verified, since in a rolling update Kubernetes deletes the old pod as soon as it is not ready.
    pub fn obstacle(self) -> Option<&'static str> {
        Some(match self {
            Self::Yielding { stage: YieldStage::Blocked, .. } => {
                "its successor has the server and does not serve, and cannot be ended from here"
            }
            Self::Serving
            | Self::Yielding { .. }
            | Self::Verifying {
                origin: Origin::Itself,
                progress: None | Some(Progress { mode: StartMode::Adopt, .. }),
            } => return None,
            Self::Starting | Self::Verifying { .. } => "starting",
            Self::Acquiring => "waiting for its predecessor to hand over",
            Self::Recovering => "it cannot start its daemons again, and keeps trying",
            Self::HandedOver => "it has handed over",
            Self::GaveBack | Self::Lingering | Self::Stopping | Self::Failed => "stopping",
        })
    }
}

/// An event that does not apply in a state causes no transition and no action.
pub fn transition(state: State, event: Event) -> (State, Vec<Action>) {
    let next = match state {
        State::Starting => starting(event),
        State::Acquiring => acquiring(event),
        State::Verifying { origin, progress } => verifying(origin, progress, event),
        State::Serving => serving(event),
        State::Yielding { stage, stop } => yielding(stage, stop, event),
        State::Recovering => recovering(event),
        State::HandedOver | State::GaveBack | State::Lingering | State::Stopping | State::Failed => None,
    };
    next.unwrap_or((state, Vec::new()))
}

type Next = Option<(State, Vec<Action>)>;

fn starting(event: Event) -> Next {
    match event {
        Event::Prepared => Some((State::Acquiring, vec![Action::Acquire])),
        Event::StopRequested(_) => Some((State::Stopping, Vec::new())),
        Event::Failed => Some((State::Failed, Vec::new())),
        _ => None,
    }
}

fn acquiring(event: Event) -> Next {
    match event {
        Event::Tick => Some((State::Acquiring, vec![Action::Acquire])),
        Event::Deadline => Some((State::Acquiring, vec![Action::LogObstacle])),
        Event::LockAcquired { from_predecessor: true } => inspect(Origin::Predecessor, Vec::new()),
        Event::LockAcquired { from_predecessor: false } => inspect(Origin::Nobody, Vec::new()),
        Event::Retired => Some((State::HandedOver, vec![Action::HangUp])),
        Event::StopRequested(_) => Some((State::Stopping, vec![Action::HangUp])),
        Event::Failed => Some((State::Failed, vec![Action::HangUp])),
        _ => None,
    }
}

fn inspect(origin: Origin, mut actions: Vec<Action>) -> Next {
    actions.push(Action::Inspect);
    Some((State::Verifying { origin, progress: None }, actions))
}

fn verifying(origin: Origin, progress: Option<Progress>, event: Event) -> Next {
    let go_to = |progress, mut actions: Vec<Action>| {
        actions.push(Action::Start(progress));
        Some((State::Verifying { origin, progress: Some(progress) }, actions))
    };
    let [cold, adopt] = [StartMode::Cold, StartMode::Adopt].map(Progress::first);
    match event {
        Event::Inspected { threads, can_start_cold } => match (threads, can_start_cold) {
            (Threads::Adoptable, _) => go_to(adopt, Vec::new()),
            (Threads::None, true) => go_to(cold, Vec::new()),
            (Threads::Unsuitable(reason), true) => go_to(cold, vec![Action::StopThreads(reason)]),
            // Serving with the wrong settings is better than not serving.
            (Threads::Unsuitable(_), false) if origin == Origin::Itself => go_to(adopt, Vec::new()),
            (Threads::None | Threads::Unsuitable(_), false) => abandon(origin, progress),
        },
        Event::Tick => go_to(progress?, Vec::new()),
        Event::StepDone => go_to(progress?.next()?, Vec::new()),
        Event::NfsdcldMissed => go_to(cold, vec![Action::StopThreads(StopReason::NfsdcldMissed), Action::EndDaemons]),
        Event::Started { is_healthy: false } | Event::StopRequested(_) if origin == Origin::Predecessor => {
            abandon(origin, progress)
        }
        Event::Started { .. } => {
            let record = Action::WriteRecord { retires: origin != Origin::Itself };
            Some((State::Serving, vec![record, Action::TellPredecessor, Action::Announce]))
        }
        Event::PredecessorGone if origin == Origin::Predecessor => {
            Some((State::Verifying { origin: Origin::Nobody, progress }, Vec::new()))
        }
        Event::StopRequested(mode) => match progress {
            // The threads have not been inspected yet and may be another server's, so leave them running.
            None if origin == Origin::Nobody => Some((State::Stopping, vec![Action::ReleaseLock])),
            // There is nothing that could linger.
            Some(progress) if progress.mode == StartMode::Cold && !progress.has_started_threads() => {
                stop(StopMode::Now)
            }
            _ => stop(mode),
        },
        Event::Failed | Event::Deadline => abandon(origin, progress),
        _ => None,
    }
}

/// Gives up a start. Only the threads that it has started itself are stopped.
fn abandon(origin: Origin, progress: Option<Progress>) -> Next {
    let mut actions = Vec::new();
    if progress.is_some_and(Progress::has_started_threads) {
        actions.push(Action::StopThreads(StopReason::FailedStart));
    }
    actions.push(Action::EndDaemons);
    let (state, last) = match origin {
        Origin::Nobody => (State::Failed, [Action::ReleaseLock, Action::HangUp]),
        Origin::Predecessor => (State::GaveBack, [Action::ReleaseLock, Action::HangUp]),
        Origin::Itself => (State::Recovering, [Action::HangUp, Action::LogObstacle]),
    };
    actions.extend(last);
    Some((state, actions))
}

fn stop(mode: StopMode) -> Next {
    Some(match mode {
        StopMode::Linger => (State::Lingering, vec![Action::EndDaemons, Action::ReleaseLock]),
        StopMode::Now => (State::Stopping, stop_everything(StopReason::Requested)),
    })
}

fn stop_everything(reason: StopReason) -> Vec<Action> {
    vec![Action::StopThreads(reason), Action::EndDaemons, Action::ClearRecord, Action::ReleaseLock]
}

fn yield_to_successor() -> Next {
    let state = State::Yielding { stage: YieldStage::Offered, stop: None };
    Some((state, vec![Action::EndDaemons, Action::ReleaseLock, Action::TellSuccessor]))
}

fn serving(event: Event) -> Next {
    match event {
        Event::Tick | Event::Deadline => Some((State::Serving, vec![Action::Supervise])),
        Event::StopRequested(mode) => stop(mode),
        Event::SuccessorAsked => yield_to_successor(),
        Event::RestartNeeded { reason, can_start_cold: true } => {
            inspect(Origin::Itself, vec![Action::StopThreads(reason), Action::EndDaemons])
        }
        Event::RestartNeeded { reason: StopReason::StoppedFromOutside, can_start_cold: false } => {
            Some((State::Recovering, vec![Action::EndDaemons]))
        }
        Event::DaemonKeepsFailing { has_holder: true } => {
            Some((State::Failed, vec![Action::EndDaemons, Action::ReleaseLock]))
        }
        Event::DaemonKeepsFailing { has_holder: false } => {
            Some((State::Failed, stop_everything(StopReason::DaemonFailedAndNoHolder)))
        }
        _ => None,
    }
}

fn yielding(stage: YieldStage, pending_stop: Option<StopMode>, event: Event) -> Next {
    use YieldStage::{Blocked, Evicting, Offered, Watching};

    let go_to = |stage, action| Some((State::Yielding { stage, stop: pending_stop }, vec![action]));
    match (stage, event) {
        (_, Event::SuccessorServing) => Some((State::HandedOver, vec![Action::HangUp])),
        (_, Event::LockAcquired { .. }) => match pending_stop {
            Some(mode) => stop(mode),
            None => inspect(Origin::Itself, vec![Action::HangUp]),
        },
        (Blocked, Event::StopRequested(_)) => Some((State::Stopping, vec![Action::HangUp])),
        (_, Event::StopRequested(mode)) => Some((State::Yielding { stage, stop: Some(mode) }, Vec::new())),
        (Offered, Event::Deadline | Event::SuccessorGone) => go_to(Watching, Action::Reacquire),
        (Watching, Event::Deadline) => go_to(Evicting, Action::EndSuccessor),
        (Evicting, Event::Deadline) if pending_stop.is_some() => Some((State::Stopping, vec![Action::HangUp])),
        (Evicting | Blocked, Event::Deadline) => go_to(Blocked, Action::LogObstacle),
        (Watching | Evicting | Blocked, Event::Tick) => go_to(stage, Action::Reacquire),
        _ => None,
    }
}

fn recovering(event: Event) -> Next {
    match event {
        Event::Deadline => inspect(Origin::Itself, Vec::new()),
        Event::StopRequested(mode) => stop(mode),
        Event::SuccessorAsked => yield_to_successor(),
        _ => None,
    }
}

/// The text completes a log message that ends in "since".
impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "a signal asked for that",
            Self::OtherSettings(difference) => difference,
            Self::StoppedFromOutside => "something else has stopped them",
            Self::VolumeIsHeld(claim) => {
                return write!(f, "{claim} must be checked, and clients keep files open there");
            }
            Self::NfsdcldMissed => "they did not reach nfsdcld in time",
            Self::FailedStart => "their start has failed",
            Self::DaemonFailedAndNoHolder => "a daemon keeps failing, and nothing would keep them for the next serve",
        })
    }
}
