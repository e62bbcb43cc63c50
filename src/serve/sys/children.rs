//! The child processes of `serve`. Only this module calls `waitpid`: it also reaps the orphans inherited as PID 1 or as
//! a subreaper, and keeps a child's exit status until its `Child` asks. A child is signalled only before it is reaped,
//! so its PID cannot have been reused.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

use super::wait;
use crate::host::{Host, program};

const LINES_KEPT: usize = 3;

static CHILDREN: LazyLock<Mutex<HashMap<Pid, Condition>>> = LazyLock::new(Mutex::default);

/// What the kernel last reported of a child.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Running,
    Stopped,
    Ended(WaitStatus),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Collects the exit status of every child that has ended. Only the thread that spawns programs may call this, and
/// never while it waits for a child in another way, as for `modprobe`: this would steal that child's status.
pub fn reap() {
    let mut known = locked(&CHILDREN);
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED | WaitPidFlag::WCONTINUED))
        && let Some(pid) = status.pid()
    {
        let condition = match status {
            WaitStatus::Stopped(..) => Condition::Stopped,
            WaitStatus::Continued(_) => Condition::Running,
            ended => Condition::Ended(ended),
        };
        known.entry(pid).and_modify(|kept| *kept = condition);
    }
}

/// A child process, which is killed on drop.
pub struct Child {
    pid: Pid,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    reader: JoinHandle<()>,
}

impl Child {
    /// The child keeps `held` open, as its standard input. `on_line` gets each line that the child prints.
    pub fn spawn(
        host: &Host,
        path: &Path,
        arguments: &[String],
        held: File,
        on_line: impl Fn(&str) + Send + 'static,
    ) -> Result<Self> {
        let (output, input) = std::io::pipe()?;
        let last_lines = Arc::new(Mutex::new(VecDeque::new()));
        let kept = Arc::clone(&last_lines);
        let reader = thread::Builder::new().spawn(move || {
            for bytes in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&bytes).trim().replace(char::is_control, " ");
                if !line.is_empty() {
                    on_line(&line);
                    let mut kept = locked(&kept);
                    kept.truncate(LINES_KEPT - 1);
                    kept.push_front(line);
                }
            }
        })?;
        // Hold the lock across the spawn, so that the child cannot be reaped before it is registered.
        let mut known = locked(&CHILDREN);
        let spawned = program::command(host, path, arguments, &File::from(OwnedFd::from(input)))?.stdin(held).spawn();
        let pid = Pid::from_raw(spawned.with_context(|| format!("starting {}", path.display()))?.id() as i32);
        known.insert(pid, Condition::Running);
        Ok(Self { pid, last_lines, reader })
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<WaitStatus> {
        if let Some(Condition::Ended(status)) = self.condition() { Some(status) } else { None }
    }

    /// Whether a signal has stopped it.
    pub fn is_stopped(&self) -> bool {
        self.condition() == Some(Condition::Stopped)
    }

    fn condition(&self) -> Option<Condition> {
        reap();
        locked(&CHILDREN).get(&self.pid).copied()
    }

    pub fn signal(&self, signal: Signal) {
        let known = locked(&CHILDREN);
        if matches!(known.get(&self.pid), Some(Condition::Running | Condition::Stopped)) {
            kill(self.pid, signal).ok();
        }
    }

    /// Sends SIGKILL and waits up to `timeout`. A child in uninterruptible sleep outlives that, and is reaped later.
    pub fn kill(&self, timeout: Duration) {
        self.signal(Signal::SIGKILL);
        wait::poll(timeout, || Ok(self.status())).ok();
    }

    /// How it ended, and the last lines that it printed. `None` while it runs.
    pub fn last_output(&self) -> Option<String> {
        let end = match self.status()? {
            WaitStatus::Signaled(_, signal, _) => format!("was killed by {signal}"),
            WaitStatus::Exited(_, code) => format!("exited with {code}"),
            other => format!("ended as {other:?}"),
        };
        wait::poll(Duration::from_secs(1), || Ok(self.reader.is_finished().then_some(()))).ok();
        let words: Vec<String> = locked(&self.last_lines).iter().rev().cloned().collect();
        Some(if words.is_empty() { end } else { format!("{end} (it last said: {})", words.join(" / ")) })
    }

    pub fn has_open(&self, name_ending: &str) -> bool {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.any(|target| target.to_string_lossy().ends_with(name_ending))
    }

    /// The processor time that it has used, in clock ticks.
    pub fn cpu_time(&self) -> Option<u64> {
        let stat = Stat::from_file(format!("/proc/{}/stat", self.pid)).ok()?;
        Some(stat.utime + stat.stime)
    }

    /// Whether any of its threads waits for a disk or a file server.
    pub fn waits_for_a_disk(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten();
        let mut lines = threads.filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
        lines.any(|line| line.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('D')))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        locked(&CHILDREN).remove(&self.pid);
    }
}
