//! Adds nfsd threads while all are busy, unless they are short of processor time, and removes them later. Each thread
//! blocks on its own disk I/O, so with a fixed number a slow disk limits every client, and a hung one stalls every export.
//!
//! This runs on its own thread, since the server's thread is blocked on nfsd just when more threads are needed.

use std::net::Ipv4Addr;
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
use crate::adapters::rpc::{self, Endpoint, Program, Protocol};
use crate::host::{Host, preflight, process};
use crate::serve::config::{Config, ThreadLimits};
use crate::serve::sys::clock;
use crate::stop::Stop;

/// How long there must have been enough threads before any is removed.
const IDLE_BEFORE_SHRINKING: Duration = Duration::from_secs(60);
/// A share of the processors' time below which it counts as none.
const NEGLIGIBLE_PERCENTAGE: u64 = 15;
/// How long a call to nfsd waits for a thread before all count as held up.
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
/// What that call and the requests just before it add to the kernel's queue, even if no thread works.
const QUEUED_IN_A_STALL: u64 = 2;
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
    /// Each unanswered call is used for one sample.
    nfsd_was_silent: AtomicBool,
}

/// In clock ticks of all processors. Waiting for a disk counts as idle.
#[derive(Clone, Copy, Debug, Default)]
struct ProcessorTime {
    idle: u64,
    /// All that nfsd's threads use is part of this.
    in_the_kernel: u64,
    all: u64,
}

/// What the threads do while all are busy. It comes from `/proc/stat`, which counts them in any PID namespace.
#[derive(Clone, Copy, Debug)]
struct Shortage {
    threads: u32,
    time: ProcessorTime,
    /// The whole node's tasks that have or want a processor.
    runnable: u32,
    /// The whole node's tasks that wait for a disk's answer. Those that wait for a frozen file system are not among them.
    in_disk_io: u32,
    /// If a call got no answer: how often a connection was queued meanwhile. Each request that a thread takes does that.
    queued_in_silence: Option<u64>,
}

impl Shortage {
    fn read(control: &Control, time: ProcessorTime, queued_in_silence: Option<u64>) -> Option<Self> {
        let (threads, tasks) = (control.threads().ok()?, KernelStats::current().ok()?);
        Some(Self {
            threads,
            time,
            runnable: tasks.procs_running?,
            in_disk_io: tasks.procs_blocked?,
            queued_in_silence,
        })
    }

    /// Whether the threads wait for something other than a processor.
    fn more_threads_would_help(self) -> bool {
        let is_negligible = |ticks: u64| ticks * 100 < self.time.all * NEGLIGIBLE_PERCENTAGE;
        let are_held_up = |queued| queued <= QUEUED_IN_A_STALL || self.runnable <= self.threads / 2;
        !is_negligible(self.time.idle)
            || is_negligible(self.time.in_the_kernel)
            || self.in_disk_io > self.threads / 4 * 3
            || self.queued_in_silence.is_some_and(are_held_up)
    }
}

impl ThreadPool {
    pub fn start(control: &Control, config: &Config, server_name: &str) -> Result<Self> {
        let (limits, port) = (config.threads, config.ports.nfs);
        let (control, server_name) = (control.try_clone()?, server_name.to_owned());
        let ((alive, dropped), symptoms) = (mpsc::channel(), Arc::<Symptoms>::default());
        let noted = Arc::clone(&symptoms);
        let work = move || {
            if let Err(error) = resize(&control, limits, port, &server_name, &noted, &dropped) {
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
    nfs_port: u16,
    server_name: &str,
    symptoms: &Symptoms,
    dropped: &Receiver<()>,
) -> Result<()> {
    let host = Host::resident(&Stop::never())?;
    let (mut last, mut last_time, mut last_shortage) = (statistics::queueing(control)?, None, Instant::now());
    let nfsd =
        Endpoint { address: (Ipv4Addr::LOCALHOST, nfs_port).into(), protocol: Protocol::Tcp, timeout: CALL_TIMEOUT };
    // Adopted threads may be held up already.
    let (mut was_silent, mut pause) = (true, clock::THREAD_POOL);
    while dropped.recv_timeout(std::mem::replace(&mut pause, clock::THREAD_POOL)) == Err(RecvTimeoutError::Timeout) {
        let Ok(now) = statistics::queueing(control) else { continue };
        let earlier = std::mem::replace(&mut last, now);
        // The kernel counts a connection only as it joins the queue. Once all of them wait there, the counters stand
        // still, and only an unanswered call shows the shortage.
        let failed_a_check = symptoms.nfsd_was_silent.swap(false, Ordering::Relaxed);
        let may_be_held_up = was_silent || failed_a_check || had_to_wait(earlier, now);
        // Each such call leaves a connection in the queue, so none is made that could change nothing.
        let must_call = may_be_held_up && control.threads().is_ok_and(|count| count < limits.most);
        let queued_in_silence = must_call.then(|| queued_during_an_unanswered_call(control, nfsd)).flatten();
        was_silent = queued_in_silence.is_some();
        let is_short = was_silent || failed_a_check || were_all_busy(earlier, now);
        let had_requests = is_short || now != earlier;
        let earlier_time = std::mem::replace(&mut last_time, had_requests.then(ProcessorTime::now).flatten());
        let wanted = if is_short {
            last_shortage = Instant::now();
            let span = earlier_time.zip(last_time).or_else(ProcessorTime::short_sample);
            let shortage = span.and_then(|(from, to)| Shortage::read(control, to.since(from), queued_in_silence));
            let must_grow = shortage.is_some_and(|it| it.threads < limits.most && it.more_threads_would_help());
            if must_grow && was_silent {
                // The requests that wait may hold up the new threads too, and every client waits meanwhile.
                pause = Duration::ZERO;
            }
            must_grow.then_some(Change::Grow)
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

fn queued_during_an_unanswered_call(control: &Control, nfsd: Endpoint) -> Option<u64> {
    let before = statistics::queueing(control).ok()?;
    // A server without this version answers too.
    if nfsd.ping(Program::NFS, 3) != Err(rpc::Error::TimedOut) {
        return None;
    }
    Some(statistics::queueing(control).ok()?.queued.saturating_sub(before.queued))
}

/// Whether any request in between found no idle thread.
fn had_to_wait(earlier: Queueing, now: Queueing) -> bool {
    now.queued.saturating_sub(earlier.queued) > now.found_an_idle_thread.saturating_sub(earlier.found_an_idle_thread)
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
        let in_the_kernel = time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
        Some(Self { idle, in_the_kernel, all: idle + in_the_kernel + time.user + time.nice + time.steal.unwrap_or(0) })
    }

    fn short_sample() -> Option<(Self, Self)> {
        let first = Self::now()?;
        thread::sleep(SHORT_SAMPLE);
        Some((first, Self::now()?))
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            idle: self.idle.saturating_sub(earlier.idle),
            in_the_kernel: self.in_the_kernel.saturating_sub(earlier.in_the_kernel),
            all: self.all.saturating_sub(earlier.all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_that_waits_causes_a_call_and_only_most_are_a_shortage() {
        for (case, queued, found_an_idle_thread, expected) in [
            ("no requests", 0, 0, (false, false)),
            ("enough threads", 100, 100, (false, false)),
            ("a burst, or a disk that has just frozen", 100, 80, (true, false)),
            ("a slow disk", 20, 1, (true, true)),
            ("a frozen disk, and one new request", 1, 0, (true, true)),
        ] {
            let (earlier, now) = (Queueing::default(), Queueing { queued, found_an_idle_thread });
            assert_eq!((had_to_wait(earlier, now), were_all_busy(earlier, now)), expected, "{case}");
        }
    }

    #[test]
    fn threads_are_added_unless_they_are_short_of_processor_time() {
        for (case, idle, in_the_kernel, runnable, in_disk_io, queued_in_silence, expected) in [
            ("a slow disk", 90, 8, 1, 8, None, true),
            ("a frozen disk", 98, 1, 1, 0, Some(1), true),
            ("a slow disk, and a program that computes", 0, 5, 2, 0, None, true),
            ("a slow disk, and a backup", 0, 60, 2, 8, None, true),
            ("a frozen disk, and a backup", 0, 60, 2, 1, Some(1), true),
            ("a frozen disk, a backup, and more clients that come", 0, 60, 2, 1, Some(30), true),
            ("a frozen disk, and many programs in the kernel", 0, 90, 40, 0, Some(1), true),
            ("threads that compute", 2, 90, 9, 0, None, false),
            ("threads that compute, and a long queue", 0, 95, 9, 0, Some(200), false),
            ("threads that compute, between two bursts", 0, 70, 2, 0, None, false),
            ("threads that compute beside programs, with some writes", 0, 40, 16, 3, None, false),
        ] {
            let time = ProcessorTime { idle, in_the_kernel, all: 100 };
            let shortage = Shortage { threads: 8, time, runnable, in_disk_io, queued_in_silence };
            assert_eq!(shortage.more_threads_would_help(), expected, "{case}");
        }
    }
}
