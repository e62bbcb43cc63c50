//! Lets NFSv3 clients reclaim their locks. It looks at the kernel and the state folder for the machine of
//! `lifecycle/grace.rs`, and carries out its actions.

use std::time::Instant;

use anyhow::{Context, Result};

use super::monitoring;
use super::reclaim::{Holders, Notifier};
use crate::adapters::lockd;
use crate::serve::daemons::Launcher;
use crate::serve::lifecycle::grace::{Action, Event, Grace};
use crate::serve::nfsd::threads;
use crate::serve::state::StateFolder;
use crate::serve::state::tasks::LOCK_HOLDERS;

/// The notices end when it is dropped.
pub struct GracePeriod<'a> {
    launcher: Launcher<'a>,
    grace: Grace,
    /// Who must reclaim, once that is known.
    holders: Option<Holders>,
    notifier: Option<Notifier>,
    /// On TCP and UDP.
    lockd_ports: Option<[u16; 2]>,
    /// The clients of a grace period that is over, and when lockd may forget those that have no lock.
    former: Option<(Holders, Instant)>,
    missed: u64,
}

impl<'a> GracePeriod<'a> {
    pub fn new(launcher: Launcher<'a>) -> Self {
        let grace = if launcher.config.has_v3() { Grace::NEW } else { Grace::Settled };
        Self { launcher, grace, holders: None, notifier: None, lockd_ports: None, former: None, missed: 0 }
    }

    /// Call this at a cold start, before statd runs.
    pub fn retire_lock_holders(&mut self, state: &mut StateFolder) -> Result<()> {
        let Launcher { host, config, .. } = self.launcher;
        if !config.has_v3() || !state.may_have_lock_holders(host) {
            return Ok(());
        }
        // An NFSv3 mount on the node has kept lockd and its locks alive.
        if !lockd::is_in_grace(host)? && !lockd::find(host)?.is_empty() {
            return Ok(());
        }
        self.holders.insert(Holders::retire(host, state)?).wait_for_their_addresses(host)
    }

    /// Does what is due. Call this once the threads run, and then at each health check.
    pub fn follow(&mut self, state: &mut StateFolder, lockd_ports: Option<[u16; 2]>) {
        self.lockd_ports = lockd_ports;
        self.let_lockd_forget();
        if let Some(notifier) = &mut self.notifier {
            // The look at the period's end reports a failure.
            notifier.note_callers(self.launcher.host).ok();
        }
        let mut next = self.look().transpose();
        while let Some(outcome) = next {
            let action;
            (self.grace, action) = self.grace.after(*outcome.as_ref().unwrap_or(&Event::Failed));
            next = action.and_then(|action| self.perform(action, outcome.err(), state));
        }
    }

    /// How many clients have missed the grace period since the last call.
    pub fn take_missed(&mut self) -> u64 {
        std::mem::take(&mut self.missed)
    }

    /// Sends no more notices. The clients stay on record for the next start.
    pub fn abandon(&mut self) {
        (self.grace, self.notifier) = (Grace::Settled, None);
    }

    fn look(&self) -> Result<Option<Event>> {
        let Launcher { host, control, .. } = self.launcher;
        let runs = match self.grace {
            Grace::Untold { .. } => lockd::is_in_grace(host)?,
            // The kernel takes reclaims for as long as either version's period runs.
            Grace::Notifying => threads::grace_period_runs(host, control)?,
            Grace::Settled => return Ok(None),
        };
        Ok(Some(if runs { Event::PeriodRuns } else { Event::PeriodIsOver }))
    }

    fn perform(
        &mut self,
        action: Action,
        cause: Option<anyhow::Error>,
        state: &mut StateFolder,
    ) -> Option<Result<Event>> {
        let host = self.launcher.host;
        match action {
            Action::ReadClients => return Some(self.read_clients(state)),
            Action::StartNotices => return Some(self.start_notices()),
            Action::EndPeriod => lockd::end_grace(host).unwrap_or_else(|error| {
                tracing::warn!("new locks must wait out lockd's grace period: {error:#}. Run the container privileged.")
            }),
            Action::ForgetClients => self.forget_clients(state).unwrap_or_else(|error| {
                tracing::warn!("cannot close the list of NFSv3 clients that had to reclaim their locks: {error:#}")
            }),
            Action::Warn => {
                let cause = cause?;
                tracing::warn!(
                    "cannot tell NFSv3 clients to reclaim their locks: {cause:#}. That is tried again until the grace \
                     period ends."
                );
            }
        }
        None
    }

    fn read_clients(&mut self, state: &mut StateFolder) -> Result<Event> {
        let host = self.launcher.host;
        if !state.may_have_lock_holders(host) {
            return Ok(Event::NobodyHasLocks);
        }
        let holders = self.holders.take().map_or_else(|| Holders::retired(host, state), Ok)?;
        Ok(if self.holders.insert(holders).is_empty() { Event::NobodyMustReclaim } else { Event::ClientsMustReclaim })
    }

    fn start_notices(&mut self) -> Result<Event> {
        let holders = self.holders.as_ref().context("they are not known")?;
        self.notifier =
            Some(Notifier::start(self.launcher, holders, self.lockd_ports.context("lockd was not found")?)?);
        tracing::info!("telling NFSv3 clients to reclaim their locks");
        Ok(Event::NoticesStarted)
    }

    fn forget_clients(&mut self, state: &mut StateFolder) -> Result<()> {
        let (host, notifier) = (self.launcher.host, self.notifier.take());
        let holders = match self.holders.take() {
            Some(holders) => holders,
            // The lists in a broken folder may be those of a grace period that is long over.
            None if state.has_fault() => return Ok(()),
            None => Holders::retired(host, state)?,
        };
        if holders.is_empty() {
            return Ok(());
        }
        let losses = match notifier {
            Some(notifier) => notifier.losses(host, &holders, state)?,
            None => holders.losses(host, state)?,
        };
        for (client, reason) in &losses {
            tracing::warn!(
                "the NFSv3 client {client} has lost any locks that it held, and does not know it: {reason} within the \
                 grace period. Restart the programs that hold locks there."
            );
        }
        self.missed += losses.len() as u64;
        self.former = Some((holders, Instant::now() + monitoring::KEPT_WITHOUT_LOCKS));
        state.write_statd_files(host, Default::default(), Some(LOCK_HOLDERS[1]))
    }

    fn let_lockd_forget(&mut self) {
        let due = self.former.take_if(|(_, time)| *time <= Instant::now());
        let (Some((holders, _)), Some([_, port])) = (due, self.lockd_ports) else { return };
        for (name, address) in holders.addresses() {
            // If this fails, any client's next lock request does the same.
            monitoring::end_if_unused(address, name, port).ok();
        }
    }
}
