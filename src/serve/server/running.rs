//! A server that runs: the kernel's threads, started or adopted, and the daemons beside them.

use anyhow::{Context, Result};

use crate::adapters::lockd;
use crate::adapters::nfsd::caches;
use crate::crash;
use crate::serve::config::ThreadLimits;
use crate::serve::daemons::check::{self, Findings};
use crate::serve::daemons::registry::Registry;
use crate::serve::daemons::supervisor::{DaemonState, Supervisor};
use crate::serve::daemons::{self, Daemon, Launcher};
use crate::serve::lifecycle::StartMode;
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::leftover_groups::LeftoverGroups;
use crate::serve::nfsd::thread_pool::ThreadPool;
use crate::serve::nfsd::threads;
use crate::serve::recovery::moves::{ClientList, Waker, nfs40};
use crate::serve::recovery::reclaim::{self, Notifier};
use crate::serve::state::{Record, StateFolder};

/// Dropping it ends the daemons, and leaves the kernel's threads, exports and locks to whoever comes next.
pub struct Running<'a> {
    pub launcher: Launcher<'a>,
    pub supervisor: Supervisor<'a>,
    registry: Registry,
    notifier: Option<Notifier>,
    waker: Option<Waker>,
    _leftover_groups: Option<LeftoverGroups>,
    pub thread_pool: Option<ThreadPool>,
}

impl<'a> Running<'a> {
    /// Nothing runs until [`Self::start`].
    pub fn new(launcher: Launcher<'a>) -> Self {
        Self {
            launcher,
            supervisor: Supervisor::new(launcher),
            registry: Registry::default(),
            notifier: None,
            waker: None,
            _leftover_groups: None,
            thread_pool: None,
        }
    }

    /// A cold start records in `changes` the kernel settings that it is about to change.
    pub fn start(&mut self, mode: StartMode, state: &mut StateFolder, changes: &mut KernelChanges) -> Result<()> {
        let Launcher { host, control, config, .. } = self.launcher;
        let mut lock_holders = None;
        if mode == StartMode::Cold {
            // A server that was killed has left its listeners and its settings.
            threads::stop(host, control, changes)?;
            self.record_nfs40_clients(state);
            lock_holders = self.retire_lock_holders(state)?;
        }
        crash::point();
        let may_lack_state = mode == StartMode::Adopt && state.has_fault();
        let folder = state.daemon_folder();
        let daemon_state = DaemonState { folder: &folder, is_faulty: state.has_fault() };
        self.supervisor.start(daemon_state, |daemon| may_lack_state && daemon.keeps_state)?;
        crash::point();
        self._leftover_groups = (!config.manage_gids).then(LeftoverGroups::start).transpose()?;
        let earlier_lockd =
            [lockd::pins(host)?, state.read::<Record>(Record::FILE).unwrap_or_default().lockd.unwrap_or_default()];
        match mode {
            StartMode::Cold => {
                *changes = threads::plan_changes(host, control, config)?;
                state.write(KernelChanges::FILE, changes);
                threads::start(host, control, config, changes, state.server_name().context("the server has no name")?)?;
            }
            StartMode::Adopt => {
                threads::listen(control, config)?;
                // The thread pool removes surplus threads later, when none is busy.
                let (count, ThreadLimits { least, .. }) = (control.threads()?, config.threads);
                if let Some(name) =
                    state.server_name().filter(|_| count < least || (count > least && config.threads.is_fixed()))
                {
                    threads::set_count(control, least, name)?;
                }
                caches::flush(host)?;
                tracing::info!("adopted nfsd's running threads, with their clients and locks");
            }
        }
        crash::point();
        if let Some(name) = state.server_name().filter(|_| !config.threads.is_fixed()) {
            self.thread_pool = Some(ThreadPool::start(control, config.threads, name)?);
        }
        self.registry = Registry::of(host, config, &earlier_lockd)?;
        self.registry.restore()?;
        crash::point();
        self.waker =
            Some(Waker::start(control.try_clone()?, state.worker.clone(), state.locate.clone(), self.tcp_ports())?);
        self.let_clients_reclaim(state, lock_holders)
    }

    /// Skipped with Kerberos: the record would lack the client's principal, so another client could reclaim under its
    /// name.
    fn record_nfs40_clients(&self, state: &mut StateFolder) {
        let names = state.read::<ClientList>(ClientList::FILE).unwrap_or_default().nfs40_clients;
        if names.is_empty() || self.launcher.config.kerberos {
            return;
        }
        if let Err(error) = nfs40::record(&self.launcher, &state.daemon_folder(), &names) {
            tracing::warn!(
                "NFSv4.0 clients that opened no file since the last cold start may lose their locks: {error:#}"
            );
        }
    }

    /// `None` if no client has to reclaim: none holds a lock, or an NFSv3 mount on the node has kept lockd and its
    /// locks alive.
    fn retire_lock_holders(&self, state: &mut StateFolder) -> Result<Option<reclaim::Holders>> {
        let Launcher { host, config, .. } = self.launcher;
        if !config.has_v3() || !state.may_have_lock_holders(host) {
            return Ok(None);
        }
        if !lockd::is_in_grace(host) && !lockd::find(host)?.is_empty() {
            return Ok(None);
        }
        let holders = reclaim::Holders::retire(host, state)?;
        holders.wait_for_their_addresses(host)?;
        Ok(Some(holders))
    }

    fn let_clients_reclaim(&mut self, state: &mut StateFolder, retired: Option<reclaim::Holders>) -> Result<()> {
        let Launcher { host, control, config, .. } = self.launcher;
        // Outside the grace period, a client that was told to reclaim its locks would be refused, and lose them.
        if !config.has_v3() || !lockd::is_in_grace(host) {
            return Ok(());
        }
        if !state.may_have_lock_holders(host) {
            if let Err(error) = lockd::end_grace(host) {
                tracing::warn!(
                    "new locks must wait out lockd's grace period: {error:#}. Run the container privileged."
                );
            }
            return Ok(());
        }
        match retired.map_or_else(|| reclaim::Holders::retired(host, state), Ok) {
            Ok(holders) if holders.is_empty() => {}
            Ok(holders) => {
                tracing::info!("telling NFSv3 clients to reclaim their locks");
                self.notifier = Some(Notifier::start(host, control, &holders, config.ports.notify)?);
            }
            Err(error) => tracing::warn!("cannot tell NFSv3 clients to reclaim their locks: {error:#}"),
        }
        Ok(())
    }

    pub fn finish_reclaim_after_grace(&mut self, state: &mut StateFolder) {
        let Launcher { host, control, .. } = self.launcher;
        if let Some(notifier) = self.notifier.take_if(|_| !threads::are_in_grace(host, control)) {
            notifier.log_losses(host, state).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
    }

    /// The TCP ports of nfsd and lockd, to which clients stay connected.
    pub fn tcp_ports(&self) -> Vec<u16> {
        [self.launcher.config.ports.nfs].into_iter().chain(self.lockd_ports().map(|[tcp, _]| tcp)).collect()
    }

    pub fn lockd_ports(&self) -> Option<[u16; 2]> {
        self.registry.lockd
    }

    /// Restarts the daemons that have exited, and returns the names of those that are up again.
    pub fn restart_exited(&mut self, state: &StateFolder) -> Result<Vec<&'static str>> {
        self.supervisor.restart_exited(DaemonState { folder: &state.daemon_folder(), is_faulty: state.has_fault() })
    }

    /// Restarts the daemons that were ended on purpose, and waits for those that `is_selected` matches.
    pub fn restart(&mut self, state: &StateFolder, is_selected: impl Fn(&Daemon) -> bool) -> Result<()> {
        let daemon_state = DaemonState { folder: &state.daemon_folder(), is_faulty: state.has_fault() };
        self.supervisor.start(daemon_state, |daemon| !is_selected(daemon))
    }

    /// Whether the services answer and are registered.
    pub fn check_services(&self, looks_up_names: bool) -> Findings {
        let mut findings =
            check::call_services(self.launcher.config, self.registry.lockd.map(|[tcp, _]| tcp), looks_up_names);
        findings.faults.splice(..0, self.supervisor.faults());
        if !findings.silent.contains(&daemons::RPCBIND.name) {
            let unregistered = self.registry.restore().err();
            findings.faults.extend(unregistered.map(|error| format!("cannot register with rpcbind: {error:#}")));
        }
        findings
    }

    /// Call this just before the threads stop.
    pub fn prepare_for_a_stop(&mut self) {
        (self.thread_pool, self.notifier) = (None, None);
        self.waker.take().into_iter().for_each(Waker::finish);
        // End statd first: a stopping lockd tells it to forget its clients, and the next start would then notify
        // nobody.
        self.supervisor.end(|daemon| [daemons::STATD.name, daemons::MOUNTD.name].contains(&daemon.name));
        self.supervisor.thaw();
    }
}
