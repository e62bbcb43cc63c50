//! The order of a start: what is prepared before the ownership lock is taken, and the steps that follow it.

/// What a `serve` does once it has read its exports, while it owns nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preparation {
    FindSomethingToServe,
    FindTheStateDisk,
    /// The work of `--prepare`, which is the first to change anything.
    PrepareTheNode,
    CreateTheStateFolder,
    ReadTheStateFolder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    Exit,
    Warn,
}

/// Running threads have clients, and need neither the state folder nor a prepared node. So only a lack of exports keeps a
/// `serve` from them. Any real obstacle is found when they are inspected.
pub fn preparations(threads_may_run: bool) -> &'static [(Preparation, OnFailure)] {
    use OnFailure::{Exit, Warn};
    use Preparation::*;

    if threads_may_run {
        return &[(FindSomethingToServe, Exit), (PrepareTheNode, Warn), (CreateTheStateFolder, Warn)];
    }
    &[
        (FindSomethingToServe, Exit),
        (FindTheStateDisk, Exit),
        (PrepareTheNode, Exit),
        (CreateTheStateFolder, Warn),
        (ReadTheStateFolder, Exit),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartMode {
    /// Starts the threads. Clients reclaim their locks in a grace period.
    Cold,
    /// Takes over the running threads, with their clients and locks.
    Adopt,
}

/// The steps of a start, in their order. A deadline or a stop request is acted on between any two, and while one waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// Clears the listeners and settings that a killed server has left.
    ResetKernel,
    /// Writes down who may reclaim locks. statd and nfsdcld read that only when they start.
    RecordClients,
    /// Waits until the daemons are ready. The kernel asks them as soon as its threads start.
    Daemons,
    /// Starts or adopts the kernel's threads.
    Threads,
    /// Registers the services, wakes the clients, and tells them to reclaim their locks.
    CallClients,
    /// The first health check. A successor waits for it to pass.
    Check,
}

/// How far a start has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub mode: StartMode,
    /// The step that is under way.
    pub step: Step,
}

impl Progress {
    pub fn first(mode: StartMode) -> Self {
        Self { mode, step: if mode == StartMode::Cold { Step::ResetKernel } else { Step::Daemons } }
    }

    pub fn next(self) -> Option<Self> {
        let step = match self.step {
            Step::ResetKernel => Step::RecordClients,
            Step::RecordClients => Step::Daemons,
            Step::Daemons => Step::Threads,
            Step::Threads => Step::CallClients,
            Step::CallClients => Step::Check,
            Step::Check => return None,
        };
        Some(Self { step, ..self })
    }

    /// Whether any threads that run now are those of this cold start.
    pub fn has_started_threads(self) -> bool {
        self.mode == StartMode::Cold && self.step >= Step::Threads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adoption_skips_what_only_a_cold_start_needs() {
        use Step::*;

        let steps = |mode| std::iter::successors(Some(Progress::first(mode)), |it| it.next()).map(|it| it.step);
        let cold = Vec::from_iter(steps(StartMode::Cold));
        assert_eq!(cold, [ResetKernel, RecordClients, Daemons, Threads, CallClients, Check]);
        assert!(cold.is_sorted());
        assert_eq!(Vec::from_iter(steps(StartMode::Adopt)), cold[2..]);
    }

    #[test]
    fn only_a_lack_of_exports_keeps_a_serve_from_running_threads() {
        let fatal = preparations(true).iter().filter(|(_, on_failure)| *on_failure == OnFailure::Exit);
        assert_eq!(Vec::from_iter(fatal.map(|(step, _)| *step)), [Preparation::FindSomethingToServe]);
    }

    #[test]
    fn nothing_is_changed_for_bad_exports_or_made_beneath_a_missing_disk() {
        use Preparation::*;

        let place = |wanted| preparations(false).iter().position(|(step, _)| *step == wanted).unwrap();
        for change in [PrepareTheNode, CreateTheStateFolder] {
            assert!(place(FindSomethingToServe) < place(change) && place(FindTheStateDisk) < place(change));
        }
    }
}
