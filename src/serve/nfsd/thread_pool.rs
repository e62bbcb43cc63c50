//! Adds nfsd threads while all are busy and the processors are not, and removes them later. Each thread blocks on its
//! own disk I/O, so with a fixed number a slow disk limits every client, and a hung one stalls every export.
//!
//! This runs on its own thread, since the server's thread is blocked on nfsd just when more threads are needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use procfs::{CurrentSI, KernelStats};

use super::threads;
use crate::adapters::nfsd::Control;
use crate::adapters::nfsd::statistics::{self, Queueing};
use crate::host::{Host, preflight, process};
use crate::serve::config::ThreadLimits;
use crate::serve::sys::clock;
use crate::stop::Stop;

/// How long there must have been enough threads before any is removed.
const IDLE_BEFORE_SHRINKING: Duration = Duration::from_secs(60);
/// Below this share of idle processor time, more threads would only wait for a processor.
const MIN_IDLE_PERCENTAGE: u64 = 15;

/// The thread that resizes nfsd's pool. It ends on drop.
pub struct ThreadPool {
    _alive: Sender<()>,
    symptoms: Arc<Symptoms>,
}

/// What the last health check found.
#[derive(Default)]
struct Symptoms {
    a_disk_hangs: AtomicBool,
    /// The kernel counts a connection only as it joins the queue. Once all of them wait there, the counters stand still,
    /// and only an unanswered call shows the shortage. Each such call is used for one sample.
    nfsd_was_silent: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    queueing: Queueing,
    /// In clock ticks of all processors. Waiting for a disk counts as idle.
    idle_time: u64,
    all_time: u64,
    tasks_waiting_for_disks: u32,
}

impl ThreadPool {
    pub fn start(control: &Control, limits: ThreadLimits, server_name: &str) -> Result<Self> {
        let (control, server_name) = (control.try_clone()?, server_name.to_owned());
        let (alive, dropped) = mpsc::channel();
        let pool = Self { _alive: alive, symptoms: Arc::default() };
        let symptoms = Arc::clone(&pool.symptoms);
        let work = move || {
            let host = Host::resident(&Stop::never())?;
            let (mut last, mut last_shortage) = (Sample::take(&control)?, Instant::now());
            while dropped.recv_timeout(clock::THREAD_POOL) == Err(RecvTimeoutError::Timeout) {
                let Ok(now) = Sample::take(&control) else { continue };
                let earlier = std::mem::replace(&mut last, now);
                let nfsd_was_silent = symptoms.nfsd_was_silent.swap(false, Ordering::Relaxed);
                let wanted = if nfsd_was_silent || now.were_all_busy(&earlier) {
                    last_shortage = Instant::now();
                    now.had_idle_processors(&earlier).then_some(Change::Grow)
                } else {
                    let a_disk_hangs = symptoms.a_disk_hangs.load(Ordering::Relaxed);
                    let may_shrink = last_shortage.elapsed() >= IDLE_BEFORE_SHRINKING && !a_disk_hangs;
                    may_shrink.then_some(Change::Shrink { is_quiet: now.is_quiet(&earlier) })
                };
                match wanted.map(|change| change.make(&host, &control, limits, &server_name)) {
                    Some(Ok(true)) => last_shortage = Instant::now(),
                    Some(Err(error)) => {
                        tracing::warn!("cannot change the number of nfsd's threads: {error:#}");
                        dropped.recv_timeout(IDLE_BEFORE_SHRINKING).ok();
                    }
                    _ => {}
                }
            }
            anyhow::Ok(())
        };
        let warn = |error| tracing::warn!("the number of nfsd's threads stays fixed: {error:#}");
        std::thread::Builder::new().spawn(move || work().unwrap_or_else(warn)).context("starting a thread")?;
        Ok(pool)
    }

    pub fn note_health_check(&self, nfsd_is_silent: bool, a_disk_hangs: bool) {
        self.symptoms.a_disk_hangs.store(a_disk_hangs, Ordering::Relaxed);
        self.symptoms.nfsd_was_silent.store(nfsd_is_silent, Ordering::Relaxed);
    }
}

enum Change {
    Grow,
    Shrink { is_quiet: bool },
}

impl Change {
    /// Returns false if the change has to be retried, because a thread is busy.
    fn make(self, host: &Host, control: &Control, limits: ThreadLimits, server_name: &str) -> Result<bool> {
        let count = control.threads()?;
        match self {
            // A count of 0 means that the threads were stopped, and setting a number would start them.
            Self::Grow if (1..limits.most).contains(&count) => {
                let more = count.saturating_mul(2).min(limits.most);
                threads::set_count(control, more, server_name)?;
                tracing::info!("all {count} of nfsd's threads were busy, so there are now {more}");
            }
            Self::Shrink { is_quiet } if count > limits.least => {
                // The kernel waits for each thread that it stops, and one may hang on a disk.
                let none_is_busy =
                    if preflight::is_in_host_pid_namespace(host) { are_all_idle(host)? } else { is_quiet };
                if !none_is_busy {
                    return Ok(false);
                }
                threads::set_count(control, limits.least, server_name)?;
                tracing::info!("nfsd's {count} threads are no longer needed, so there are now {}", limits.least);
            }
            _ => {}
        }
        Ok(true)
    }
}

fn are_all_idle(host: &Host) -> Result<bool> {
    for process in process::all(host)?.into_iter().filter(|process| process.name == "nfsd") {
        if process.status(host)?.is_some_and(|status| status.state.starts_with(['R', 'D'])) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Sample {
    fn take(control: &Control) -> Result<Self> {
        let KernelStats { total: time, procs_blocked, .. } = KernelStats::current()?;
        let idle_time = time.idle + time.iowait.unwrap_or(0);
        let others: u64 = [time.irq, time.softirq, time.steal].into_iter().flatten().sum();
        Ok(Self {
            queueing: statistics::queueing(control)?,
            idle_time,
            all_time: idle_time + time.user + time.nice + time.system + others,
            tasks_waiting_for_disks: procs_blocked.unwrap_or(0),
        })
    }

    /// Whether most requests since `earlier` found no idle thread.
    fn were_all_busy(&self, earlier: &Self) -> bool {
        let queued = self.queueing.queued.saturating_sub(earlier.queueing.queued);
        let served_at_once = self.queueing.found_an_idle_thread.saturating_sub(earlier.queueing.found_an_idle_thread);
        queued > 2 * served_at_once
    }

    fn had_idle_processors(&self, earlier: &Self) -> bool {
        let (idle, all) =
            (self.idle_time.saturating_sub(earlier.idle_time), self.all_time.saturating_sub(earlier.all_time));
        idle * 100 >= all * MIN_IDLE_PERCENTAGE
    }

    /// Approximates "no thread is busy" where nfsd's threads are not visible, outside the host's PID namespace.
    fn is_quiet(&self, earlier: &Self) -> bool {
        self.queueing == earlier.queueing && self.tasks_waiting_for_disks == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_are_added_only_where_they_and_not_the_processors_are_short() {
        for (case, queued, found_an_idle_thread, idle_time, expected) in [
            ("no requests", 0, 0, 50, false),
            ("a burst now and then", 100, 80, 50, false),
            ("a slow disk", 20, 1, 45, true),
            ("a frozen disk, and one new request", 1, 0, 50, true),
            ("busy processors", 900, 10, 2, false),
        ] {
            let now = Sample {
                queueing: Queueing { queued, found_an_idle_thread },
                idle_time,
                all_time: 50,
                ..Sample::default()
            };
            let earlier = Sample::default();
            assert_eq!(now.were_all_busy(&earlier) && now.had_idle_processors(&earlier), expected, "{case}");
        }
    }
}
