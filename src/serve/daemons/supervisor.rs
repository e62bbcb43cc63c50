//! Keeps the daemons running: one that dies or stops answering is restarted, with back-off. Only `Supervisor::start`
//! waits for a daemon to become ready.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;

use super::check;
use crate::backoff::Backoff;
use crate::problem::Problem;
use crate::serve::daemons::{self, Daemon, Launcher};
use crate::serve::sys::children::Child;
use crate::serve::sys::{clock, wait};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// The time that nfsdcld gets to answer the question that it has read. On a slow disk that takes four slow syncs.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// A daemon that is merely busy answers within this.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(8);
/// The timeout for a daemon that still uses CPU time, as mountd does when it loads or lists thousands of exports.
const BUSY_TIMEOUT: Duration = Duration::from_secs(300);
/// A daemon's back-off is reset once it has run for this long.
const STABLE_UPTIME: Duration = Duration::from_secs(30);
/// The first restart comes at once, and the later ones after this.
const RESTART_BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(4) };
const FAILURES_TO_GIVE_UP: u32 = 5;

pub struct Supervisor<'a> {
    launcher: Launcher<'a>,
    slots: Vec<Slot>,
}

/// Where the daemons that keep state are to keep it.
pub struct DaemonState<'a> {
    pub folder: PathBuf,
    /// The real folder has a fault, so a failure of those daemons is no reason to give up.
    pub is_faulty: bool,
    /// Called before each start of nfsdcld, when no other runs.
    pub before_nfsdcld: Box<dyn FnMut() + 'a>,
}

struct Slot {
    daemon: &'static Daemon,
    child: Option<Child>,
    has_started: bool,
    /// When it was spawned or, while there is no child, when it may be.
    start: Instant,
    /// Why the last process failed, unless the supervisor ended it on purpose.
    last_failure: Option<anyhow::Error>,
    silent_since: Option<Instant>,
    cpu_time: Option<u64>,
    failures: FailureCount,
}

#[derive(Default)]
struct FailureCount {
    early_exits: u32,
    /// The early exits that count towards giving up: not those from an outside kill or a faulty state folder.
    failures: u32,
}

impl FailureCount {
    /// Counts an exit. Returns the delay before the next start, or `None` to give up.
    fn after(&mut self, uptime: Duration, was_killed: bool) -> Option<Duration> {
        if uptime >= STABLE_UPTIME {
            *self = Self::default();
        }
        let wait = self.early_exits.checked_sub(1).map_or(Duration::ZERO, |waits| RESTART_BACKOFF.after(waits));
        self.early_exits += 1;
        self.failures += u32::from(!was_killed);
        (self.failures < FAILURES_TO_GIVE_UP).then_some(wait)
    }
}

impl<'a> Supervisor<'a> {
    /// Nothing runs until [`Self::advance_start`].
    pub fn new(launcher: Launcher<'a>) -> Self {
        let slot = |daemon| Slot {
            daemon,
            child: None,
            has_started: false,
            start: Instant::now(),
            last_failure: None,
            silent_since: None,
            cpu_time: None,
            failures: FailureCount::default(),
        };
        Self { launcher, slots: daemons::wanted(launcher.config).map(slot).collect() }
    }

    /// Calls [`Self::advance_start`] until the daemons are ready.
    pub fn start(&mut self, state: &mut DaemonState, is_optional: impl Fn(&Daemon) -> bool) -> Result<()> {
        while !self.advance_start(state, &is_optional)? {
            std::thread::sleep(clock::DAEMON_START);
        }
        Ok(())
    }

    /// Starts the daemons that are due, and returns whether all are ready. Fails if one does not start. A failure of a
    /// daemon that `is_optional` matches is left to [`Self::restart_exited`].
    pub fn advance_start(&mut self, state: &mut DaemonState, is_optional: impl Fn(&Daemon) -> bool) -> Result<bool> {
        self.restart_exited(state)?;
        let mut is_complete = true;
        for slot in &mut self.slots {
            match slot.last_failure.take() {
                Some(cause) if !is_optional(slot.daemon) => return Err(with_advice(cause)),
                Some(cause) => slot.last_failure = Some(cause),
                None => is_complete &= slot.has_started,
            }
        }
        Ok(is_complete)
    }

    /// Starts the daemons that are due, and returns those that have just come up after a failure. Fails once a daemon
    /// has failed too often.
    pub fn restart_exited(&mut self, state: &mut DaemonState) -> Result<Vec<&'static str>> {
        let (mut replaced, mut rpcbind_is_starting) = (Vec::new(), false);
        for slot in &mut self.slots {
            slot.check_for_exit(state)?;
            if slot.child.is_none() && slot.start <= Instant::now() && !rpcbind_is_starting {
                if slot.is_nfsdcld() {
                    (state.before_nfsdcld)();
                }
                (slot.start, slot.silent_since) = (Instant::now(), None);
                match slot.daemon.spawn(&self.launcher, &state.folder) {
                    Ok(child) => slot.child = Some(child),
                    Err(cause) => slot.schedule_restart(cause, false, state)?,
                }
            }
            if !slot.has_started
                && slot.child.as_ref().is_some_and(|child| has_started(slot.daemon, child, &self.launcher))
            {
                slot.has_started = true;
                replaced.extend(slot.last_failure.take().map(|_| slot.daemon.name));
            }
            // The other daemons wait for rpcbind, since they register with it.
            rpcbind_is_starting |= slot.daemon.name == daemons::RPCBIND.name && !slot.has_started;
        }
        Ok(replaced)
    }

    /// When [`Self::restart_exited`] next has something to do, other than for a daemon that ends.
    pub fn next_turn(&self) -> Option<Instant> {
        let soon = Instant::now() + clock::DAEMON_START;
        self.slots.iter().filter(|slot| !slot.has_started).map(|slot| slot.start.max(soon)).min()
    }

    /// Why the daemons could not serve a mount, as far as their processes show it.
    pub fn faults(&self) -> Vec<String> {
        let fault = |slot: &Slot| match &slot.child {
            Some(child) if child.is_stopped() => Some(format!("{} is stopped", slot.daemon.name)),
            Some(child) if slot.has_started && child.status().is_none() => None,
            _ => Some(format!("{} is not running", slot.daemon.name)),
        };
        self.slots.iter().filter_map(fault).collect()
    }

    /// Kills the daemons that are stopped by a signal, or have been in `silent` for too long. One that is blocked on a
    /// disk is spared, since its replacement would block too.
    pub fn kill_unresponsive(&mut self, silent: &[&str], a_disk_hangs: bool) {
        for slot in &mut self.slots {
            let Some(child) = &slot.child else { continue };
            let waits_for_a_disk =
                || slot.daemon.name != daemons::RPCBIND.name && (a_disk_hangs || child.waits_for_a_disk());
            let is_silent = silent.contains(&slot.daemon.name) && !waits_for_a_disk();
            slot.silent_since = is_silent.then(|| slot.silent_since.unwrap_or_else(Instant::now));
            let earlier_cpu_time = std::mem::replace(&mut slot.cpu_time, is_silent.then(|| child.cpu_time()).flatten());
            let limit = if slot.cpu_time == earlier_cpu_time { UNRESPONSIVE_TIMEOUT } else { BUSY_TIMEOUT };
            if child.is_stopped() || slot.silent_since.is_some_and(|since| since.elapsed() >= limit) {
                tracing::warn!("{} does not answer, so it is killed", slot.daemon.name);
                slot.let_it_answer();
                child.kill(KILL_TIMEOUT);
            }
        }
    }

    /// Ends these daemons. The next [`Self::restart_exited`] starts them again at once, and counts that as no failure.
    pub fn end(&mut self, is_selected: impl Fn(&Daemon) -> bool) {
        // This comes first, so that the other daemons serve on meanwhile.
        self.slots.iter().filter(|slot| is_selected(slot.daemon)).for_each(Slot::let_it_answer);
        let mut ended = Vec::new();
        for slot in self.slots.iter_mut().filter(|slot| is_selected(slot.daemon)) {
            (slot.has_started, slot.start, slot.last_failure) = (false, Instant::now(), None);
            ended.extend(slot.child.take().inspect(|child| child.signal(Signal::SIGKILL)));
        }
        wait::poll(KILL_TIMEOUT, || Ok(ended.iter().all(|child| child.status().is_some()).then_some(()))).ok();
    }

    /// Its process, if it has one.
    pub fn child(&self, daemon: &Daemon) -> Option<&Child> {
        self.slots.iter().find(|slot| slot.daemon.name == daemon.name)?.child.as_ref()
    }

    /// Sends SIGCONT to every daemon, since the kernel waits for rpcbind while its threads stop.
    pub fn thaw(&self) {
        self.slots.iter().flat_map(|slot| &slot.child).for_each(|child| child.signal(Signal::SIGCONT));
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        self.end(|_| true);
    }
}

fn has_started(daemon: &Daemon, child: &Child, launcher: &Launcher) -> bool {
    match (daemon.opens, &daemon.service) {
        (Some(file), _) => child.has_open(file),
        (None, Some(service)) => {
            check::local((service.port)(launcher.config)).ping(service.program, service.versions[0]).is_ok()
        }
        (None, None) => true,
    }
}

impl Slot {
    fn is_nfsdcld(&self) -> bool {
        self.daemon.name == daemons::NFSDCLD.name
    }

    /// Call this before a kill. The kernel asks the other daemons again, but waits for ever for an answer that nfsdcld
    /// owes it. On SIGTERM, nfsdcld gives that answer and exits. On a second one, it would exit at once.
    fn let_it_answer(&self) {
        let Some(child) = self.child.as_ref().filter(|_| self.is_nfsdcld()) else { return };
        child.signal(Signal::SIGTERM);
        child.signal(Signal::SIGCONT);
        if !matches!(wait::poll(ANSWER_TIMEOUT, || Ok(child.status())), Ok(Some(_))) {
            tracing::warn!("nfsdcld has not ended within {} s, so it is killed", ANSWER_TIMEOUT.as_secs());
        }
    }

    fn check_for_exit(&mut self, state: &DaemonState) -> Result<()> {
        let name = self.daemon.name;
        if let Some(child) = self.child.take_if(|child| child.status().is_some()) {
            // The daemons exit with 0 on SIGTERM.
            let was_killed = matches!(
                child.status(),
                Some(WaitStatus::Signaled(_, Signal::SIGKILL | Signal::SIGTERM, _) | WaitStatus::Exited(_, 0))
            );
            return self.schedule_restart(
                anyhow!("{name} {}", child.last_output().unwrap_or_default()),
                was_killed,
                state,
            );
        }
        if !self.has_started && self.start.elapsed() >= START_TIMEOUT && self.child.take().is_some() {
            self.start = Instant::now();
            return self.schedule_restart(
                anyhow!("{name} did not start within {} s", START_TIMEOUT.as_secs()),
                false,
                state,
            );
        }
        Ok(())
    }

    fn schedule_restart(&mut self, cause: anyhow::Error, was_killed: bool, state: &DaemonState) -> Result<()> {
        let is_excused = was_killed || (self.daemon.keeps_state && state.is_faulty);
        let Some(wait) = self.failures.after(self.start.elapsed(), is_excused) else {
            return Err(with_advice(cause.context(format!("giving up after {FAILURES_TO_GIVE_UP} failures in a row"))));
        };
        tracing::warn!("{cause:#}; starting it again in {} s", wait.as_secs_f32());
        (self.has_started, self.start, self.last_failure) = (false, Instant::now() + wait, Some(cause));
        Ok(())
    }
}

fn with_advice(cause: anyhow::Error) -> anyhow::Error {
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
        let waits = |uptime, was_killed| {
            let mut failures = FailureCount::default();
            [(); 6].map(|()| failures.after(uptime, was_killed).map(|wait| wait.as_millis()))
        };
        assert_eq!(waits(Duration::ZERO, true), [0, 500, 1000, 2000, 4000, 4000].map(Some));
        assert_eq!(waits(Duration::ZERO, false), [Some(0), Some(500), Some(1000), Some(2000), None, None]);
        assert_eq!(waits(STABLE_UPTIME, false), [Some(0); 6]);
    }
}
