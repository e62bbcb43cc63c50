//! Two servers on one node, in any order of steps, kills, freezes and faults. The node is a model, and the servers are
//! the real state machine. A step is one action, so a kill can fall between any two.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Disturbance {
    Launch(usize),
    Step(usize),
    Timeout(usize),
    Kill(usize),
    Freeze(usize),
    Thaw(usize),
    Signal(usize, StopMode),
    DaemonKeepsFailing(usize),
    /// Whether its daemons can start, and whether they then pass the check.
    Daemons(usize, bool, bool),
    StateFolderWorks(bool),
    OtherSettings(bool),
    /// Whether the threads can be inspected, and whether they can be stopped.
    Kernel(bool, bool),
    /// Its daemons neither start nor fail.
    DaemonsHang(usize, bool),
    /// The next start of the threads does not reach nfsdcld.
    NfsdcldIsLate,
    /// Something else stops the threads. A server that notices sends itself `RestartNeeded`.
    ThreadsStoppedFromOutside,
}

#[derive(Debug)]
struct Process {
    state: State,
    actions: VecDeque<Action>,
    events: VecDeque<Event>,
    is_frozen: bool,
    has_daemons: bool,
    has_served: bool,
    was_signalled: bool,
    started_the_threads: bool,
    inspected_running_threads: bool,
}

#[derive(Debug, Default)]
struct Node {
    processes: [Option<Process>; 2],
    lock: Option<usize>,
    threads_run: bool,
    /// The ID of the successor that has asked for a hand-over, and whether it has reported that it serves.
    connection: Option<(usize, bool)>,
    daemons_fail: [bool; 2],
    check_fails: [bool; 2],
    daemons_hang: [bool; 2],
    nfsdcld_is_late: bool,
    inspection_fails: bool,
    stop_fails: bool,
    state_folder_fails: bool,
    settings_differ: bool,
    /// Whether a predecessor can kill its successor.
    shares_pids: bool,
}

impl Process {
    fn fail(&mut self) {
        self.actions.retain(Action::is_clean_up);
        self.events.push_front(Event::Failed);
    }
}

impl Node {
    fn apply(&mut self, disturbance: Disturbance) {
        match disturbance {
            Disturbance::Launch(id) if self.processes[id].is_none() => self.launch(id),
            Disturbance::Launch(_) => {}
            Disturbance::Step(id) => self.step(id, Event::Tick),
            Disturbance::Timeout(id) => self.step(id, Event::Deadline),
            Disturbance::Kill(id) => self.end(id),
            Disturbance::Freeze(id) => self.processes[id].iter_mut().for_each(|process| process.is_frozen = true),
            Disturbance::Thaw(id) => self.processes[id].iter_mut().for_each(|process| process.is_frozen = false),
            Disturbance::Signal(id, mode) => self.processes[id].iter_mut().for_each(|process| {
                process.was_signalled = true;
                process.events.push_back(Event::StopRequested(mode));
            }),
            Disturbance::DaemonKeepsFailing(id) => self.step(id, Event::DaemonKeepsFailing { has_holder: true }),
            Disturbance::Daemons(id, start, pass) => (self.daemons_fail[id], self.check_fails[id]) = (!start, !pass),
            Disturbance::StateFolderWorks(works) => self.state_folder_fails = !works,
            Disturbance::OtherSettings(differ) => self.settings_differ = differ,
            Disturbance::Kernel(inspects, stops) => (self.inspection_fails, self.stop_fails) = (!inspects, !stops),
            Disturbance::DaemonsHang(id, hang) => self.daemons_hang[id] = hang,
            Disturbance::NfsdcldIsLate => self.nfsdcld_is_late = true,
            Disturbance::ThreadsStoppedFromOutside => self.threads_run = false,
        }
        for (id, process) in self.processes.iter().enumerate() {
            let has_daemons = process.as_ref().is_some_and(|process| process.has_daemons);
            assert!(!has_daemons || self.lock == Some(id), "{id} serves without the lock: {self:#?}");
        }
    }

    fn launch(&mut self, id: usize) {
        self.processes[id] = Some(Process {
            state: State::Starting,
            actions: VecDeque::new(),
            events: [Event::Prepared].into(),
            is_frozen: false,
            has_daemons: false,
            has_served: false,
            was_signalled: false,
            started_the_threads: false,
            inspected_running_threads: false,
        });
    }

    fn end(&mut self, id: usize) {
        self.processes[id] = None;
        self.lock.take_if(|owner| *owner == id);
        self.hang_up(id);
    }

    /// Closes the connection. A message that the successor has already sent can still be read after it has gone.
    fn hang_up(&mut self, id: usize) {
        self.connection.take_if(|(successor, has_reported)| *successor != id || !*has_reported);
    }

    /// Runs the next action, or else handles the next event, or else handles `idle`.
    fn step(&mut self, id: usize, idle: Event) {
        let from_peer = self.peer_event(id);
        let Some(process) = self.processes[id].as_mut().filter(|process| !process.is_frozen) else { return };
        if let Some(action) = process.actions.pop_front() {
            return self.perform(id, action);
        }
        if process.state.is_final() && process.state != State::HandedOver {
            assert!(!process.has_daemons && self.lock != Some(id), "{id} has not cleaned up: {self:#?}");
            return self.end(id);
        }
        let event = process.events.pop_front().or(from_peer).unwrap_or(idle);
        let (state, actions) = transition(process.state, event);
        process.has_served |= state == State::Serving;
        (process.state, process.actions) = (state, actions.into());
    }

    fn peer_event(&self, id: usize) -> Option<Event> {
        let from_the_other = self.connection.filter(|(successor, _)| *successor != id);
        match (self.processes[id].as_ref()?.state, from_the_other) {
            (State::Serving | State::Recovering, Some((_, false))) => Some(Event::SuccessorAsked),
            (State::Yielding { .. }, Some((other, true))) if self.lock == Some(other) => Some(Event::SuccessorServing),
            (State::Yielding { stage: YieldStage::Offered, .. }, None) => Some(Event::SuccessorGone),
            _ => None,
        }
    }

    fn perform(&mut self, id: usize, action: Action) {
        let (is_owner, is_connected) = (self.lock == Some(id), self.connection == Some((id, false)));
        let process = self.processes[id].as_mut().unwrap();
        match action {
            Action::Acquire | Action::Reacquire if self.lock.is_none() => {
                self.lock = Some(id);
                process.events.push_front(Event::LockAcquired { from_predecessor: is_connected });
            }
            Action::Acquire if !is_connected => self.connection = Some((id, false)),
            Action::Inspect if self.inspection_fails => process.fail(),
            Action::Inspect => {
                (process.started_the_threads, process.inspected_running_threads) = (false, self.threads_run);
                let threads = match (self.threads_run, self.settings_differ) {
                    (false, _) => Threads::None,
                    (true, false) => Threads::Adoptable,
                    (true, true) => Threads::Unsuitable(StopReason::OtherSettings("they differ".to_owned())),
                };
                process.events.push_back(Event::Inspected { threads, can_start_cold: !self.state_folder_fails });
            }
            Action::Start(Progress { mode, step }) => {
                let is_cold = mode == StartMode::Cold;
                assert!(is_owner && !(is_cold && step <= Step::Threads && self.threads_run), "{id} at {step:?}");
                assert!(is_cold || process.inspected_running_threads, "{id} adopts nothing");
                process.has_daemons |= step == Step::Daemons;
                if is_cold && step == Step::Threads {
                    (self.threads_run, process.started_the_threads) = (true, true);
                }
                // The outcome queues behind a stop request, as in the event loop.
                process.events.extend((!is_connected).then_some(Event::PredecessorGone));
                match step {
                    Step::Daemons if self.daemons_hang[id] => process.events.retain(|it| *it != Event::PredecessorGone),
                    Step::Daemons if self.daemons_fail[id] => process.fail(),
                    Step::Threads if is_cold && std::mem::take(&mut self.nfsdcld_is_late) => {
                        process.events.push_front(Event::NfsdcldMissed)
                    }
                    Step::Check => process.events.push_back(Event::Started { is_healthy: !self.check_fails[id] }),
                    _ => process.events.push_back(Event::StepDone),
                }
            }
            Action::StopThreads(reason) => {
                let is_justified = match reason {
                    StopReason::Requested => process.was_signalled,
                    StopReason::FailedStart => process.started_the_threads,
                    StopReason::StoppedFromOutside => !self.threads_run,
                    // Any other stop must be followed at once by a cold start.
                    _ => process.actions.contains(&Action::Start(Progress::first(StartMode::Cold))),
                };
                assert!(is_owner && is_justified, "{id} stops the threads, since {reason}");
                if self.stop_fails { process.fail() } else { self.threads_run = false }
            }
            Action::ClearRecord => assert!(!self.threads_run, "{id} clears the record of threads that run"),
            Action::Supervise if !self.threads_run => process.events.push_back(Event::RestartNeeded {
                reason: StopReason::StoppedFromOutside,
                can_start_cold: !self.state_folder_fails,
            }),
            Action::TellPredecessor if is_connected => self.connection = Some((id, true)),
            Action::EndDaemons => process.has_daemons = false,
            Action::ReleaseLock => drop(self.lock.take_if(|owner| *owner == id)),
            Action::EndSuccessor if self.shares_pids && self.lock == Some(1 - id) && self.connection.is_some() => {
                self.end(1 - id);
            }
            Action::HangUp => self.hang_up(id),
            // The other actions cause no event, not even a failed write of the record.
            _ => {}
        }
    }

    /// Runs both servers without further faults. Deadlines fire only once neither makes progress.
    fn settle(&mut self) {
        for _ in 0..12 {
            for id in [0, 1].repeat(60) {
                self.apply(Disturbance::Step(id));
            }
            [0, 1].into_iter().for_each(|id| self.apply(Disturbance::Timeout(id)));
        }
        [0, 1].repeat(60).into_iter().for_each(|id| self.apply(Disturbance::Step(id)));
    }

    fn is_served(&self) -> bool {
        let serves = |process: &Process| process.state == State::Serving && process.has_daemons;
        self.threads_run && self.processes.iter().flatten().any(serves)
    }

    /// A node with one server that serves, and a second just launched.
    fn before_an_update(shares_pids: bool) -> Self {
        let mut node = Self { shares_pids, ..Self::default() };
        node.launch(0);
        node.settle();
        assert!(node.is_served());
        node.launch(1);
        node
    }

    fn state(&self, id: usize) -> Option<State> {
        self.processes[id].as_ref().map(|process| process.state)
    }
}

fn disturbance() -> impl Strategy<Value = Disturbance> {
    let id = || 0..2_usize;
    let mode = prop_oneof![Just(StopMode::Now), Just(StopMode::Linger)];
    prop_oneof![
        100 => id().prop_map(Disturbance::Step),
        8 => id().prop_map(Disturbance::Timeout),
        4 => id().prop_map(Disturbance::Launch),
        1 => id().prop_map(Disturbance::Kill),
        2 => id().prop_map(Disturbance::Freeze),
        2 => id().prop_map(Disturbance::Thaw),
        1 => (id(), mode).prop_map(|(id, mode)| Disturbance::Signal(id, mode)),
        1 => id().prop_map(Disturbance::DaemonKeepsFailing),
        3 => (id(), any::<bool>(), any::<bool>()).prop_map(|(id, start, pass)| Disturbance::Daemons(id, start, pass)),
        2 => any::<bool>().prop_map(Disturbance::StateFolderWorks),
        1 => any::<bool>().prop_map(Disturbance::OtherSettings),
        3 => (prop::bool::weighted(0.7), any::<bool>()).prop_map(|(inspects, stops)| Disturbance::Kernel(inspects, stops)),
        1 => (id(), any::<bool>()).prop_map(|(id, hang)| Disturbance::DaemonsHang(id, hang)),
        2 => Just(Disturbance::NfsdcldIsLate),
        1 => Just(Disturbance::ThreadsStoppedFromOutside),
    ]
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    /// `Node` asserts at each step that there is one owner, and that threads stop only for a reason.
    #[test]
    fn there_is_one_owner_and_a_server_that_could_serve_does_and_threads_stop_only_for_a_reason(
        shares_pids: bool,
        settings_differ: bool,
        history in prop::collection::vec(disturbance(), 0..300),
    ) {
        let mut node = Node::before_an_update(shares_pids);
        node.settings_differ = settings_differ;
        history.into_iter().for_each(|disturbance| node.apply(disturbance));

        // Clear the faults. A frozen successor stays frozen if its predecessor can kill it.
        (node.daemons_fail, node.check_fails, node.state_folder_fails) = ([false; 2], [false; 2], false);
        (node.daemons_hang, node.inspection_fails, node.stop_fails) = ([false; 2], false, false);
        for id in [0, 1] {
            let is_verifying = matches!(node.state(id), Some(State::Verifying { origin: Origin::Predecessor, .. }));
            let is_watched = matches!(
                node.state(1 - id),
                Some(State::Yielding { stage: YieldStage::Offered | YieldStage::Watching, .. })
            );
            if !(shares_pids && is_verifying && is_watched && node.connection == Some((id, false))) {
                node.apply(Disturbance::Thaw(id));
            }
        }
        node.settle();
        let could_serve = |process: &Process| !process.is_frozen && !process.state.is_final();
        prop_assert!(node.is_served() || !node.processes.iter().flatten().any(could_serve), "{node:#?}");
    }

    #[test]
    fn no_fault_of_a_successor_ends_the_first_or_stops_the_threads(
        history in prop::collection::vec(disturbance(), 0..300),
    ) {
        let mut node = Node::before_an_update(true);
        node.check_fails[1] = true;
        for disturbance in history {
            match disturbance {
                Disturbance::Step(_) | Disturbance::Launch(1) | Disturbance::Kill(1) | Disturbance::Freeze(1) => {}
                Disturbance::Thaw(_) | Disturbance::StateFolderWorks(_) | Disturbance::Signal(1, StopMode::Linger) => {}
                _ => continue,
            }
            node.apply(disturbance);
            let first = node.state(0).unwrap();
            prop_assert!(node.threads_run && (first.obstacle().is_none() || node.state(1) == Some(State::Serving) || node.lock != Some(0)));
        }
        node.settle();
        prop_assert!(node.threads_run && node.processes[0].is_some(), "{node:#?}");
    }
}

#[test]
fn a_sound_successor_gets_the_server_and_an_unsound_one_gives_it_back() {
    for (check_fails, expected) in
        [(false, [Some(State::HandedOver), Some(State::Serving)]), (true, [Some(State::Serving), None])]
    {
        let mut node = Node::before_an_update(true);
        node.check_fails[1] = check_fails;
        node.settle();
        assert_eq!([node.state(0), node.state(1)], expected);
    }
}

#[test]
fn a_frozen_successor_is_ended_or_named_within_a_minute() {
    let blocked = State::Yielding { stage: YieldStage::Blocked, stop: None };
    for (shares_pids, expected) in [(true, State::Serving), (false, blocked)] {
        let mut node = Node::before_an_update(shares_pids);
        while node.lock != Some(1) {
            [0, 1].into_iter().for_each(|id| node.apply(Disturbance::Step(id)));
        }
        node.apply(Disturbance::Freeze(1));
        let mut waited = Duration::ZERO;
        loop {
            (0..40).for_each(|_| node.apply(Disturbance::Step(0)));
            let state = node.state(0).unwrap();
            if state == expected {
                break;
            }
            assert_eq!(state.obstacle(), None, "it stays ready meanwhile");
            waited += state.deadline().unwrap();
            assert!(waited < Duration::from_secs(60), "{node:#?}");
            node.processes[0].as_mut().unwrap().events.push_back(Event::Deadline);
        }
        assert_eq!(expected.obstacle().is_some(), !shares_pids);
    }
}

#[test]
fn without_its_state_folder_a_server_adopts_and_never_starts_cold() {
    for threads_run in [true, false] {
        let mut node = Node { threads_run, state_folder_fails: true, ..Node::default() };
        node.launch(0);
        node.settle();
        assert_eq!((node.is_served(), node.threads_run), (threads_run, threads_run));
    }
}

#[test]
fn a_successor_that_cannot_stop_the_threads_gives_them_back_running() {
    let mut node = Node::before_an_update(true);
    (node.settings_differ, node.stop_fails) = (true, true);
    while node.processes[1].is_some() {
        [0, 1].into_iter().for_each(|id| node.apply(Disturbance::Step(id)));
        assert!(node.threads_run);
    }
    node.settings_differ = false;
    node.settle();
    assert!(node.is_served());
}

#[test]
fn threads_that_were_stopped_from_outside_start_again_once_the_state_folder_works() {
    let mut node = Node::default();
    node.launch(0);
    node.settle();
    (node.threads_run, node.state_folder_fails) = (false, true);
    node.settle();
    assert_eq!((node.state(0), node.threads_run), (Some(State::Recovering), false));
    node.state_folder_fails = false;
    node.settle();
    assert!(node.is_served());
}

#[test]
fn a_start_ends_at_any_step_and_stops_only_the_threads_that_it_should() {
    use Event::{Deadline, StopRequested};
    use StartMode::{Adopt, Cold};
    use StopReason::{FailedStart, Requested};

    for (origin, mode, step, event, expected, stop) in [
        (Origin::Nobody, Cold, Step::Daemons, Deadline, State::Failed, None),
        (Origin::Nobody, Cold, Step::Threads, Deadline, State::Failed, Some(FailedStart)),
        (Origin::Predecessor, Adopt, Step::Check, Deadline, State::GaveBack, None),
        (Origin::Itself, Adopt, Step::Daemons, Deadline, State::Recovering, None),
        (Origin::Predecessor, Cold, Step::ResetKernel, Event::Failed, State::GaveBack, None),
        (Origin::Nobody, Cold, Step::Daemons, StopRequested(StopMode::Linger), State::Stopping, Some(Requested)),
        (Origin::Nobody, Cold, Step::Threads, StopRequested(StopMode::Linger), State::Lingering, None),
        (Origin::Nobody, Adopt, Step::Daemons, StopRequested(StopMode::Linger), State::Lingering, None),
        (Origin::Nobody, Adopt, Step::Daemons, StopRequested(StopMode::Now), State::Stopping, Some(Requested)),
        (Origin::Predecessor, Adopt, Step::Daemons, StopRequested(StopMode::Now), State::GaveBack, None),
    ] {
        let before = State::Verifying { origin, progress: Some(Progress { mode, step }) };
        let (state, actions) = transition(before, event);
        let stops = actions.into_iter().find_map(|it| if let Action::StopThreads(why) = it { Some(why) } else { None });
        assert_eq!((state, stops), (expected, stop), "{before:?}");
    }
}

#[test]
fn all_steps_of_a_start_share_one_deadline() {
    let first = State::Verifying { origin: Origin::Predecessor, progress: None };
    let inspected = Event::Inspected { threads: Threads::None, can_start_cold: true };
    let mut state = first;
    for event in [inspected, Event::StepDone, Event::Tick, Event::PredecessorGone, Event::StepDone] {
        state = transition(state, event).0;
        assert!(state.shares_deadline_with(first), "{state:?}");
    }
    assert!(!first.shares_deadline_with(State::Acquiring));
}
