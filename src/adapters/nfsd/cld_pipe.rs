//! The pipe on which the kernel puts its questions to nfsdcld. A thread of the kernel waits for each answer, and no
//! signal ends that wait.
//!
//! A question is *queued* until its last byte is read. It times out after 30 s, unless the pipe has a reader. A reader
//! that closes halfway puts it back. One that ends after the last byte leaves it *lost*: the thread then waits for ever,
//! or on the newest kernels until nobody has the pipe open.
//!
//! **A queued question must never be answered.** Older kernels would free it while it is still in their queue.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::libc::{EFAULT, EINPROGRESS, EINVAL, EPIPE, EREMOTEIO};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::cld::{HEADER_BYTES, Question, VERSIONS};
use super::control::Control;
use crate::host::{Host, files};

/// Under a mount of rpc_pipefs. It is there for as long as the kernel tracks clients through an nfsdcld.
pub(super) const PIPE: &str = "nfsd/cld";
/// A thread that has numbered its question, or has got it back, queues it within this.
const QUEUEING_TIME: Duration = Duration::from_secs(1);
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);
/// A call into the kernel that has lasted this long may be waiting for an answer.
const SLOW_CALL: Duration = Duration::from_secs(2);
/// SETCLIENTID_CONFIRM and RECLAIM_COMPLETE. Each client sends one of them before it is recorded.
const FIRST_OPERATIONS: [usize; 2] = [36, 58];

/// A detached mount of this network namespace's rpc_pipefs. At the last unmount, the kernel gives up its queued questions.
pub struct Pipes(OwnedFd);

/// While it is open, queued questions do not time out.
pub struct Reader(File);

/// A question of which only the header has been read. Dropping it puts it back.
struct Taken {
    question: Question,
    pipe: File,
}

impl Pipes {
    pub fn mount() -> Result<Self> {
        let mounted = fsopen("rpc_pipefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        mounted.map(Self).context("mounting rpc_pipefs")
    }

    fn open(&self, name: &str, mode: OFlag) -> Result<Option<File>> {
        match openat(&self.0, name, mode | OFlag::O_CLOEXEC, Mode::empty()) {
            Err(Errno::ENOENT | Errno::ENXIO) => Ok(None),
            opened => Ok(Some(opened.with_context(|| format!("opening {name} in rpc_pipefs"))?.into())),
        }
    }

    /// `None` if there is no pipe. While the threads start, the kernel would take a reader for nfsdcld.
    pub fn reader(&self) -> Result<Option<Reader>> {
        Ok(self.open(PIPE, OFlag::O_RDWR)?.map(Reader))
    }

    /// The questions with these numbers that wait for an answer. It disturbs neither them nor nfsdcld.
    pub fn unanswered(&self, serials: Range<u32>) -> Result<Vec<Question>> {
        let Some(mut pipe) = self.open(PIPE, OFlag::O_WRONLY)? else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for question in serials.flat_map(|serial| VERSIONS.map(|version| Question::numbered(version, serial))) {
            // That status announces a part of an answer. The kernel looks the number up, and then refuses the command.
            match pipe.write(&question.message(-EINPROGRESS as i16, &[])) {
                Err(error) if error.raw_os_error() == Some(EFAULT) => found.push(question),
                Err(error) if error.raw_os_error() == Some(EINVAL) => {}
                Err(error) if error.raw_os_error() == Some(EPIPE) => return Ok(Vec::new()),
                written => _ = written.context("looking for the kernel's questions to nfsdcld")?,
            }
        }
        Ok(found)
    }

    /// The lost questions with numbers below `limit`. One at which an nfsdcld still works counts as lost.
    pub fn lost(&self, limit: u32) -> Result<Vec<Question>> {
        let mut lost = self.unanswered(0..limit)?;
        if lost.is_empty() {
            return Ok(lost);
        }
        let (_lock, _reader) = (self.lock()?, self.reader()?);
        let (started, mut queued) = (Instant::now(), Vec::new());
        loop {
            let is_the_last_look = started.elapsed() >= QUEUEING_TIME;
            queued.extend(self.take_queued()?);
            lost.retain(|question| !queued.iter().any(|taken| taken.question.serial == question.serial));
            if lost.is_empty() || is_the_last_look {
                return Ok(lost);
            }
            thread::sleep(PAUSE);
        }
    }

    /// Frees the threads that wait for what [`Self::lost`] has found. Their clients go on as if they were recorded.
    pub fn refuse(&self, lost: &[Question]) -> Result<()> {
        let Some(pipe) = self.open(PIPE, OFlag::O_WRONLY)? else { return Ok(()) };
        lost.iter().try_for_each(|question| answer(&pipe, question, -EREMOTEIO as i16))
    }

    /// The questions that nobody has read, with their commands.
    pub fn queued(&self) -> Result<Vec<Question>> {
        let (_lock, _reader) = (self.lock()?, self.reader()?);
        thread::sleep(QUEUEING_TIME);
        Ok(self.take_queued()?.into_iter().map(|taken| taken.question).collect())
    }

    /// Tells the kernel that the selected ones of its queued questions are done, and leaves the others queued.
    pub fn dismiss_queued(&self, is_selected: impl Fn(&Question) -> bool) -> Result<()> {
        let _lock = self.lock()?;
        for Taken { question, mut pipe } in self.take_queued()? {
            if is_selected(&question) {
                pipe.read_exact(&mut vec![0; question.bytes() - HEADER_BYTES]).context("reading a question")?;
                answer(&pipe, &question, 0)?;
            }
        }
        Ok(())
    }

    /// To others, a question that is [`Taken`] looks like a lost one. So whoever takes any has this lock.
    fn lock(&self) -> Result<File> {
        let folder = self.open("nfsd", OFlag::O_RDONLY)?.context("rpc_pipefs has no folder for nfsd")?;
        let started = Instant::now();
        while !files::got_lock(folder.try_lock())? {
            ensure!(started.elapsed() < LOCK_TIMEOUT, "another nfsprep holds the kernel's questions to nfsdcld");
            thread::sleep(PAUSE);
        }
        Ok(folder)
    }

    fn take_queued(&self) -> Result<Vec<Taken>> {
        let mut taken = Vec::new();
        while let Some(Reader(mut pipe)) = self.reader()? {
            let mut header = [0; HEADER_BYTES];
            if pipe.read(&mut header).context("reading a question")? == 0 {
                break;
            }
            taken.push(Taken { question: Question::parse(header), pipe });
        }
        Ok(taken)
    }

    fn answer_all(&self, limit: u32) -> Result<()> {
        self.dismiss_queued(|_| true)?;
        self.refuse(&self.lost(limit)?)
    }
}

impl Reader {
    /// Whether any question is queued. `None` once the pipe has gone.
    pub fn has_questions(&self) -> Result<Option<bool>> {
        let mut polled = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        poll(&mut polled, PollTimeout::ZERO).context("polling nfsdcld's pipe")?;
        let events = polled[0].revents().unwrap_or(PollFlags::POLLHUP);
        Ok((!events.contains(PollFlags::POLLHUP)).then_some(events.contains(PollFlags::POLLIN)))
    }
}

fn answer(mut pipe: &File, question: &Question, status: i16) -> Result<()> {
    match pipe.write_all(&question.message(status, &[])) {
        // Another process has answered, or the threads have stopped.
        Err(error) if matches!(error.raw_os_error(), Some(EINVAL | EPIPE)) => Ok(()),
        written => written.context("answering the kernel in nfsdcld's place"),
    }
}

/// A number above those of all the kernel's questions so far. It asks twice about each client: to record it, and to
/// forget it.
pub fn serial_limit(host: &Host, control: Option<&Control>) -> u32 {
    let statistics = fs::read_to_string("/proc/thread-self/net/rpc/nfsd").unwrap_or_default();
    // Where there are no statistics, the clients' folders are numbered in order, but those of the newest may have gone.
    let by_folders = || {
        let folders = control.and_then(|control| control.client_folders(host).ok()).unwrap_or_default();
        folders.iter().filter_map(|folder| files::name_of(folder).parse::<u32>().ok()).max().unwrap_or(0)
    };
    // An operation is counted only once it has ended, and each thread may be in one.
    let (clients, margin) = clients_so_far(&statistics).map_or_else(|| (by_folders(), 8192), |count| (count, 1024));
    clients.saturating_mul(2).saturating_add(margin)
}

fn clients_so_far(statistics: &str) -> Option<u32> {
    let line = statistics.lines().find_map(|line| line.strip_prefix("proc4ops "))?;
    // The first number says how many follow.
    let count = |operation: usize| line.split(' ').nth(1 + operation)?.parse::<u32>().ok();
    FIRST_OPERATIONS.into_iter().try_fold(0_u32, |sum, operation| Some(sum.saturating_add(count(operation)?)))
}

/// Makes a `call` that starts or stops the threads, and so waits for the answers to their questions. If it is slow while
/// `nfsdcld_is_gone`, another thread gives those answers, and records nothing.
pub fn answering_during<T>(limit: u32, nfsdcld_is_gone: impl Fn() -> bool + Send, call: impl FnOnce() -> T) -> T {
    let (is_running, ended) = mpsc::channel::<()>();
    let stand_in = move || {
        let (mut pipes, mut has_warned) = (None, false);
        while ended.recv_timeout(SLOW_CALL) == Err(RecvTimeoutError::Timeout) {
            if !nfsdcld_is_gone() {
                continue;
            }
            let mounted = pipes.take().map_or_else(Pipes::mount, Ok);
            let answered = mounted.and_then(|mounted| pipes.insert(mounted).answer_all(limit));
            if let Err(error) = answered
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("cannot free the threads that may wait for nfsdcld: {error:#}");
            }
        }
    };
    thread::scope(|scope| {
        let _is_running = is_running;
        // Hardly any call needs that thread, so the lack of it is no reason not to try.
        thread::Builder::new().spawn_scoped(scope, stand_in).ok();
        call()
    })
}

/// Stops the threads, even those that wait for an nfsdcld.
pub fn stop_threads(host: &Host, control: &Control) -> Result<()> {
    answering_during(serial_limit(host, Some(control)), || true, || control.stop_threads())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_of_every_minor_version_are_counted() {
        let mut counts = ["7"; 76];
        (counts[36], counts[58]) = ("20", "300");
        assert_eq!(clients_so_far(&format!("proc4 2 1 9\nproc4ops 76 {}\n", counts.join(" "))), Some(320));
        assert_eq!(clients_so_far("proc4ops 2 0 0\n"), None);
        assert_eq!(clients_so_far(""), None);
    }
}
