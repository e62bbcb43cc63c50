//! A server that runs: the kernel's threads, started or adopted, and the daemons beside them.

use anyhow::Result;

use crate::serve::daemons::check::{self, Findings};
use crate::serve::daemons::registry::Registry;
use crate::serve::daemons::supervisor::{DaemonState, Supervisor};
use crate::serve::daemons::{self, Daemon, Launcher};
use crate::serve::lifecycle::late_disks::Stage;
use crate::serve::nfsd::leftover_groups::LeftoverGroups;
use crate::serve::nfsd::stuck_questions::StuckQuestions;
use crate::serve::nfsd::thread_pool::ThreadPool;
use crate::serve::recovery::grace_period::GracePeriod;
use crate::serve::recovery::lost_questions;
use crate::serve::recovery::moves::Waker;
use crate::serve::state::StateFolder;
use crate::serve::volumes::{Answerer, Keeper};

/// Dropping it ends the daemons, and leaves the kernel's threads, exports and locks to whoever comes next.
pub struct Running<'a> {
    pub launcher: Launcher<'a>,
    /// It is dropped before the daemons, since a thread that it is removing may wait for one of them.
    pub thread_pool: Option<ThreadPool>,
    pub supervisor: Supervisor<'a>,
    /// These two take the place of mountd for private volumes.
    pub answerer: Option<Answerer>,
    pub keeper: Option<Keeper>,
    pub registry: Registry,
    pub grace_period: GracePeriod<'a>,
    pub late_disks: Stage,
    pub stuck_questions: StuckQuestions,
    pub waker: Option<Waker>,
    pub leftover_groups: Option<LeftoverGroups>,
    /// Ports on which lockd may have listened since before this start.
    pub earlier_lockd_ports: Vec<[u16; 2]>,
}

impl<'a> Running<'a> {
    /// Nothing runs yet. The steps of `start.rs` fill it in.
    pub fn new(launcher: Launcher<'a>) -> Self {
        Self {
            launcher,
            thread_pool: None,
            supervisor: Supervisor::new(launcher),
            answerer: None,
            keeper: None,
            registry: Registry::default(),
            grace_period: GracePeriod::new(launcher),
            late_disks: Stage::Awaiting,
            stuck_questions: StuckQuestions::default(),
            waker: None,
            leftover_groups: None,
            earlier_lockd_ports: Vec::new(),
        }
    }

    /// The TCP ports of nfsd and lockd, to which clients stay connected.
    pub fn tcp_ports(&self) -> Vec<u16> {
        [self.launcher.config.ports.nfs].into_iter().chain(self.lockd_ports().map(|[tcp, _]| tcp)).collect()
    }

    pub fn lockd_ports(&self) -> Option<[u16; 2]> {
        self.registry.lockd
    }

    /// Starts the daemons, and returns whether they are ready. It does not wait for those that `is_optional` matches.
    pub fn start_daemons(&mut self, state: &mut StateFolder, is_optional: impl Fn(&Daemon) -> bool) -> Result<bool> {
        self.supervisor.advance_start(&mut daemon_state(self.launcher, state), is_optional)
    }

    /// Restarts the daemons that have exited, and returns the names of those that are up again.
    pub fn restart_exited(&mut self, state: &mut StateFolder) -> Result<Vec<&'static str>> {
        self.supervisor.restart_exited(&mut daemon_state(self.launcher, state))
    }

    /// Restarts the daemons that were ended on purpose, and waits for those that `is_selected` matches.
    pub fn restart(&mut self, state: &mut StateFolder, is_selected: impl Fn(&Daemon) -> bool) -> Result<()> {
        self.supervisor.start(&mut daemon_state(self.launcher, state), |daemon| !is_selected(daemon))
    }

    /// Whether the services answer and are registered.
    pub fn check_services(&self, looks_up_names: bool, expects_silence: bool) -> Findings {
        let lockd_port = self.registry.lockd.map(|[tcp, _]| tcp);
        let mut findings = check::call_services(self.launcher.config, lockd_port, looks_up_names, expects_silence);
        findings.faults.splice(..0, self.supervisor.faults());
        if !findings.silent.contains(&daemons::RPCBIND.name) {
            let unregistered = self.registry.restore().err();
            findings.faults.extend(unregistered.map(|error| format!("cannot register with rpcbind: {error:#}")));
        }
        findings
    }

    /// Call this just before the threads stop.
    pub fn prepare_for_a_stop(&mut self) {
        self.thread_pool = None;
        self.answerer = None;
        self.grace_period.abandon();
        self.waker.take().into_iter().for_each(Waker::finish);
        // End statd first: a stopping lockd tells it to forget its clients, and the next start would then notify
        // nobody. End nfsdcld too, since the stop answers in its place and could not if it hung.
        let ended = [&daemons::STATD, &daemons::MOUNTD, &daemons::NFSDCLD];
        self.supervisor.end(|daemon| ended.iter().any(|it| it.name == daemon.name));
        self.supervisor.thaw();
    }
}

fn daemon_state<'a>(launcher: Launcher<'a>, state: &'a mut StateFolder) -> DaemonState<'a> {
    DaemonState {
        folder: state.daemon_folder(),
        is_faulty: state.has_fault(),
        before_nfsdcld: Box::new(move || lost_questions::make_up_for(&launcher, state)),
    }
}
