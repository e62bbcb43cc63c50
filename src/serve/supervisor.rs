//! Keeps the daemons running: one that dies or stops answering is replaced, with back-off.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;

use super::children::Child;
use super::config::Config;
use super::daemons::{self, Daemon};
use super::state::StateFolder;
use super::{check, patience};
use crate::problem::Problem;
use crate::stop::Stop;

const TO_START: Duration = Duration::from_secs(30);
const TO_DIE: Duration = Duration::from_secs(2);
/// A daemon that is merely busy answers within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);
/// One that has run for this long starts its back-off anew.
const STEADY: Duration = Duration::from_secs(30);
const FAILURES_TO_GIVE_UP: u32 = 5;

pub struct Supervisor<'a> {
    config: &'a Config,
    state: &'a StateFolder,
    stop: &'a Stop,
    slots: Vec<Slot>,
}

struct Slot {
    daemon: &'static Daemon,
    child: Option<Child>,
    /// When it started or, while there is no child, when it may.
    start: Instant,
    silent_since: Option<Instant>,
    backoff: Backoff,
}

#[derive(Default)]
struct Backoff {
    short_lives: u32,
    /// Those of them that nobody ended from outside.
    failures: u32,
}

impl Backoff {
    /// The wait before the next start, or `None` if another would not help.
    fn after(&mut self, life: Duration, was_killed: bool) -> Option<Duration> {
        if life >= STEADY {
            *self = Self::default();
        }
        let wait = Duration::from_millis(500) * ((1 << self.short_lives.min(4)) >> 1);
        self.short_lives += 1;
        self.failures += u32::from(!was_killed);
        (self.failures < FAILURES_TO_GIVE_UP).then_some(wait)
    }
}

impl<'a> Supervisor<'a> {
    pub fn start(config: &'a Config, state: &'a StateFolder, stop: &'a Stop) -> Result<Self> {
        let mut supervisor = Self { config, state, stop, slots: Vec::new() };
        for daemon in daemons::wanted(config) {
            let child = daemon.spawn(config, state)?;
            if daemon.name == daemons::RPCBIND.name {
                supervisor.wait_for(daemon, &child).map_err(incurable)?;
            }
            let (child, start) = (Some(child), Instant::now());
            supervisor.slots.push(Slot { daemon, child, start, silent_since: None, backoff: Backoff::default() });
        }
        for (daemon, child) in supervisor.running().filter(|(daemon, _)| daemon.name != daemons::RPCBIND.name) {
            supervisor.wait_for(daemon, child).map_err(incurable)?;
        }
        Ok(supervisor)
    }

    fn running(&self) -> impl Iterator<Item = (&'static Daemon, &Child)> {
        self.slots.iter().filter_map(|slot| Some((slot.daemon, slot.child.as_ref()?)))
    }

    fn wait_for(&self, daemon: &Daemon, child: &Child) -> Result<()> {
        let started = patience::poll(TO_START, || {
            if let Some(epitaph) = child.epitaph() {
                bail!("{} {epitaph}", daemon.name);
            }
            let has_started = match (daemon.opens, &daemon.service) {
                (Some(file), _) => child.has_open(file),
                (None, Some(service)) => {
                    check::local((service.port)(self.config)).ping(service.program, service.versions[0]).is_ok()
                }
                (None, None) => true,
            };
            Ok((has_started || self.stop.is_requested()).then_some(()))
        });
        started?.ok_or_else(|| anyhow!("{} did not start within {} s", daemon.name, TO_START.as_secs()))
    }

    /// Replaces those that have ended and are due, and returns their names.
    pub fn replace_the_dead(&mut self) -> Result<Vec<&'static str>> {
        let mut replaced = Vec::new();
        for index in 0..self.slots.len() {
            let slot = &mut self.slots[index];
            let daemon = slot.daemon;
            if let Some(child) = slot.child.take_if(|child| child.status().is_some()) {
                // On SIGTERM they exit with 0.
                let was_killed = matches!(
                    child.status(),
                    Some(WaitStatus::Signaled(_, Signal::SIGKILL | Signal::SIGTERM, _) | WaitStatus::Exited(_, 0))
                );
                let cause = anyhow!("{} {}", daemon.name, child.epitaph().unwrap_or_default());
                slot.postpone(cause, slot.start.elapsed(), was_killed)?;
            }
            if slot.child.is_none() && slot.start <= Instant::now() {
                let started = daemon.spawn(self.config, self.state);
                match started.and_then(|child| self.wait_for(daemon, &child).map(|()| child)) {
                    Ok(child) => {
                        let slot = &mut self.slots[index];
                        (slot.child, slot.start, slot.silent_since) = (Some(child), Instant::now(), None);
                        replaced.push(daemon.name);
                    }
                    Err(cause) => self.slots[index].postpone(cause, Duration::ZERO, false)?,
                }
            }
        }
        Ok(replaced)
    }

    /// When the next one is due to start.
    pub fn next_start(&self) -> Option<Instant> {
        self.slots.iter().filter(|slot| slot.child.is_none()).map(|slot| slot.start).min()
    }

    /// Why the daemons could not serve a mount, as far as their processes show it.
    pub fn faults(&self) -> Vec<String> {
        let fault = |slot: &Slot| match &slot.child {
            Some(child) if child.is_in_state('T') => Some(format!("{} is stopped", slot.daemon.name)),
            Some(child) if child.status().is_none() => None,
            _ => Some(format!("{} is not running", slot.daemon.name)),
        };
        self.slots.iter().filter_map(fault).collect()
    }

    /// Kills those that are frozen, or have been `silent` for too long. The successor of one that waits for a volume
    /// would only wait as well.
    pub fn end_the_stuck(&mut self, silent: &[&str], a_volume_hangs: bool) {
        for slot in &mut self.slots {
            let Some(child) = &slot.child else { continue };
            let is_excused = || slot.daemon.name != daemons::RPCBIND.name && (a_volume_hangs || child.is_in_state('D'));
            let is_silent = silent.contains(&slot.daemon.name) && !is_excused();
            slot.silent_since = is_silent.then(|| slot.silent_since.unwrap_or_else(Instant::now));
            if child.is_in_state('T') || slot.silent_since.is_some_and(|since| since.elapsed() >= LONGEST_SILENCE) {
                tracing::warn!("{} does not answer, so it is killed", slot.daemon.name);
                child.kill(TO_DIE);
            }
        }
    }

    /// The next [`Self::replace_the_dead`] starts it again.
    pub fn kill(&mut self, daemon: &Daemon) {
        for slot in self.slots.iter_mut().filter(|slot| slot.daemon.name == daemon.name) {
            slot.child.take().inspect(|child| child.kill(TO_DIE));
        }
    }

    /// The kernel waits for rpcbind and nfsdcld while its threads stop.
    pub fn thaw(&self) {
        self.running().for_each(|(_, child)| child.signal(Signal::SIGCONT));
    }
}

/// None of them has anything to save: statd and nfsdcld write each record before they answer.
impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.running().for_each(|(_, child)| child.signal(Signal::SIGKILL));
        patience::poll(TO_DIE, || Ok(self.running().all(|(_, child)| child.status().is_some()).then_some(()))).ok();
    }
}

impl Slot {
    fn postpone(&mut self, cause: anyhow::Error, life: Duration, was_killed: bool) -> Result<()> {
        let Some(wait) = self.backoff.after(life, was_killed) else {
            return Err(incurable(cause.context(format!("giving up after {FAILURES_TO_GIVE_UP} failures in a row"))));
        };
        tracing::warn!("{cause:#}; starting it again in {} s", wait.as_secs_f32());
        self.start = Instant::now() + wait;
        Ok(())
    }
}

fn incurable(cause: anyhow::Error) -> anyhow::Error {
    let Problem { cause, cure, .. } = Problem::of(&cause);
    let usual = if cause.contains("inotify") || cause.contains("v4clients watcher") {
        "The node has no inotify instance left: run `nfsprep tune-inotify` on it, or add --prepare."
    } else {
        "NFS_LOG_LEVEL=DEBUG has the daemons say more."
    };
    Problem::new(cause, cure.unwrap_or_else(|| usual.to_owned())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_four_seconds_and_only_failures_of_its_own_end_the_tries() {
        let waits = |life, was_killed| {
            let mut backoff = Backoff::default();
            [(); 6].map(|()| backoff.after(life, was_killed).map(|wait| wait.as_millis()))
        };
        assert_eq!(waits(Duration::ZERO, true), [0, 500, 1000, 2000, 4000, 4000].map(Some));
        assert_eq!(waits(Duration::ZERO, false), [Some(0), Some(500), Some(1000), Some(2000), None, None]);
        assert_eq!(waits(STEADY, false), [Some(0); 6]);
    }
}
