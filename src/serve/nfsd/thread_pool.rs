//! Adds nfsd threads while all are busy and the processors are not, and removes them later. Each thread blocks on its
//! own disk I/O, so with a fixed number a slow disk limits every client, and a hung one stalls every export.
//!
//! This runs on its own thread, since the server's thread is blocked on nfsd just when more threads are needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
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
/// How long the processors are watched when a shortage follows a time with no requests.
const SHORT_SAMPLE: Duration = Duration::from_millis(100);

/// The thread that resizes nfsd's pool. Dropping it waits until that has ended, since a change that landed after a stop
/// would start nfsd's threads again.
pub struct ThreadPool {
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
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

/// In clock ticks of all processors. Waiting for a disk counts as idle.
#[derive(Clone, Copy, Debug, Default)]
struct ProcessorTime {
    idle: u64,
    all: u64,
}

impl ThreadPool {
    pub fn start(control: &Control, limits: ThreadLimits, server_name: &str) -> Result<Self> {
        let (control, server_name) = (control.try_clone()?, server_name.to_owned());
        let ((alive, dropped), symptoms) = (mpsc::channel(), Arc::<Symptoms>::default());
        let noted = Arc::clone(&symptoms);
        let work = move || {
            if let Err(error) = resize(&control, limits, &server_name, &noted, &dropped) {
                tracing::warn!("the number of nfsd's threads stays fixed: {error:#}");
            }
        };
        let thread = thread::Builder::new().spawn(work).context("starting a thread")?;
        Ok(Self { thread: Some((alive, thread)), symptoms })
    }

    pub fn note_health_check(&self, nfsd_is_silent: bool, a_disk_hangs: bool) {
        self.symptoms.a_disk_hangs.store(a_disk_hangs, Ordering::Relaxed);
        self.symptoms.nfsd_was_silent.store(nfsd_is_silent, Ordering::Relaxed);
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.thread.take() {
            drop(alive);
            thread.join().ok();
        }
    }
}

fn resize(
    control: &Control,
    limits: ThreadLimits,
    server_name: &str,
    symptoms: &Symptoms,
    dropped: &Receiver<()>,
) -> Result<()> {
    let host = Host::resident(&Stop::never())?;
    let (mut last, mut last_time, mut last_shortage) = (statistics::queueing(control)?, None, Instant::now());
    while dropped.recv_timeout(clock::THREAD_POOL) == Err(RecvTimeoutError::Timeout) {
        let Ok(now) = statistics::queueing(control) else { continue };
        let earlier = std::mem::replace(&mut last, now);
        let is_short = symptoms.nfsd_was_silent.swap(false, Ordering::Relaxed) || were_all_busy(earlier, now);
        let had_requests = is_short || now != earlier;
        let earlier_time = std::mem::replace(&mut last_time, had_requests.then(ProcessorTime::now).flatten());
        let wanted = if is_short {
            last_shortage = Instant::now();
            let span = earlier_time.zip(last_time).or_else(ProcessorTime::short_sample);
            span.is_some_and(|(from, to)| to.had_idle_processors(from)).then_some(Change::Grow)
        } else {
            let a_disk_hangs = symptoms.a_disk_hangs.load(Ordering::Relaxed);
            let may_shrink = last_shortage.elapsed() >= IDLE_BEFORE_SHRINKING && !a_disk_hangs;
            may_shrink.then_some(Change::Shrink { had_requests })
        };
        match wanted.map(|change| change.make(&host, control, limits, server_name)) {
            Some(Ok(true)) => last_shortage = Instant::now(),
            Some(Err(error)) => {
                tracing::warn!("cannot change the number of nfsd's threads: {error:#}");
                dropped.recv_timeout(IDLE_BEFORE_SHRINKING).ok();
            }
            _ => {}
        }
    }
    Ok(())
}

enum Change {
    Grow,
    Shrink { had_requests: bool },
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
            Self::Shrink { had_requests } if count > limits.least => {
                // The kernel waits for each thread that it stops, and one may hang on a disk.
                let none_is_busy = if preflight::is_in_host_pid_namespace(host) {
                    are_all_idle(host)?
                } else {
                    // nfsd's threads are not visible here, so this is the nearest that can be told.
                    !had_requests && KernelStats::current()?.procs_blocked == Some(0)
                };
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

/// Whether most requests in between found no idle thread.
fn were_all_busy(earlier: Queueing, now: Queueing) -> bool {
    let queued = now.queued.saturating_sub(earlier.queued);
    let served_at_once = now.found_an_idle_thread.saturating_sub(earlier.found_an_idle_thread);
    queued > 2 * served_at_once
}

impl ProcessorTime {
    fn now() -> Option<Self> {
        let time = KernelStats::current().ok()?.total;
        let idle = time.idle + time.iowait.unwrap_or(0);
        let others: u64 = [time.irq, time.softirq, time.steal].into_iter().flatten().sum();
        Some(Self { idle, all: idle + time.user + time.nice + time.system + others })
    }

    fn short_sample() -> Option<(Self, Self)> {
        let first = Self::now()?;
        thread::sleep(SHORT_SAMPLE);
        Some((first, Self::now()?))
    }

    fn had_idle_processors(self, earlier: Self) -> bool {
        self.idle.saturating_sub(earlier.idle) * 100 >= self.all.saturating_sub(earlier.all) * MIN_IDLE_PERCENTAGE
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
            let is_short = were_all_busy(Queueing::default(), Queueing { queued, found_an_idle_thread });
            let has_room = ProcessorTime { idle: idle_time, all: 50 }.had_idle_processors(ProcessorTime::default());
            assert_eq!(is_short && has_room, expected, "{case}");
        }
    }
}
