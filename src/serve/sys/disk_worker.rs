//! A child process that does the disk I/O for `serve`. A thread that waits for a frozen or dead disk cannot be killed,
//! and would keep its process's ownership lock, ports and container until the disk came back. So `serve` itself only
//! waits for the worker's replies, with a timeout.
//!
//! The worker is nfsprep under another `argv[0]`. It runs in the caller's mount namespace, reads one JSON task per
//! line, and runs each on a thread that has no other. The tasks are listed in `disk_tasks.rs`.

use std::collections::HashMap;
use std::ffi::CString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{marker, thread};

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::spare_threads::SpareThreads;
use crate::host::Host;

pub const NAME: &str = "nfsprep-disks";
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// An operation that may block on a disk.
pub trait Task: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// Whether it leaves its thread as it found it, with the same namespaces, root and user. Such tasks reuse threads,
    /// since making one costs more than a small task does. Any other gets a new thread, which ends with it.
    const MAY_REUSE_THREAD: bool = false;
    type Answer: Serialize + DeserializeOwned;

    /// Runs in the worker.
    fn perform(self, host: &Host) -> Result<Self::Answer>;
}

#[derive(Clone, Copy)]
pub struct Handler {
    kind: &'static str,
    may_reuse_thread: bool,
    /// Decodes a task of this kind from JSON, and runs it.
    perform: fn(&Host, &RawValue) -> Result<Box<RawValue>>,
}

pub const fn handler<T: Task>() -> Handler {
    Handler {
        kind: T::KIND,
        may_reuse_thread: T::MAY_REUSE_THREAD,
        perform: |host, task| Ok(to_raw_value(&serde_json::from_str::<T>(task.get())?.perform(host)?)?),
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    id: u64,
    kind: String,
    task: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    id: u64,
    answer: Result<Box<RawValue>, String>,
}

/// The worker's `main`. It returns when `serve` has gone.
pub fn run(handlers: &'static [Handler]) -> Result<()> {
    nix::sys::prctl::set_name(&CString::new(NAME)?)?;
    nix::sys::prctl::set_thp_disable(true).ok();
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let spare_threads = SpareThreads::default();
    for line in io::stdin().lines() {
        let Request { id, kind, task } = serde_json::from_str(&line?)?;
        let handler = handlers.iter().find(|handler| handler.kind == kind).context("an unknown task")?;
        let work = move || {
            let answer = Host::resident(&crate::stop::Stop::never()).and_then(|host| (handler.perform)(&host, &task));
            if let Ok(reply) = serde_json::to_string(&Reply { id, answer: answer.map_err(|it| format!("{it:#}")) }) {
                io::stdout().lock().write_all((reply + "\n").as_bytes()).ok();
            }
        };
        if handler.may_reuse_thread {
            spare_threads.run(work)?;
        } else {
            thread::Builder::new().spawn(work)?;
        }
    }
    Ok(())
}

/// The worker ends when the last clone is dropped.
#[derive(Clone)]
pub struct DiskWorker(Arc<Connection>);

struct Connection {
    last_id: AtomicU64,
    /// Each unanswered task, with its JSON line. These are sent again to a restarted worker.
    open_tasks: Mutex<HashMap<u64, (String, Sender<Reply>)>>,
    /// The channel to the thread that writes to the current worker.
    lines: Mutex<Option<Sender<String>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DiskWorker {
    /// The worker gets the mount namespace that the calling thread has now.
    pub fn start() -> Result<Self> {
        let connection = Arc::new(Connection { last_id: 0.into(), open_tasks: Mutex::default(), lines: None.into() });
        let mut replies = connection.spawn()?;
        let weak = Arc::downgrade(&connection);
        let keep_alive = move || {
            deliver(&replies, &weak);
            while let Some(connection) = weak.upgrade() {
                thread::sleep(RESTART_DELAY);
                tracing::warn!("{NAME} has ended, and is started again");
                if let Ok(next) = connection.spawn() {
                    drop(connection);
                    replies = next;
                    deliver(&replies, &weak);
                }
            }
        };
        thread::Builder::new().spawn(keep_alive).context("starting a thread")?;
        Ok(Self(connection))
    }

    /// Waits for as long as it takes.
    pub fn perform<T: Task>(&self, task: &T) -> Result<T::Answer> {
        self.submit(task).answer_within(Duration::MAX).context("it has no answer")?
    }

    pub fn submit<T: Task>(&self, task: &T) -> Pending<T::Answer> {
        let id = self.0.last_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = mpsc::channel();
        let request = to_raw_value(task).map(|task| Request { id, kind: T::KIND.to_owned(), task });
        match request.and_then(|request| serde_json::to_string(&request)) {
            Ok(line) => {
                let lines = locked(&self.0.lines);
                locked(&self.0.open_tasks).insert(id, (line.clone(), sender));
                lines.as_ref().map(|lines| lines.send(line));
            }
            Err(error) => drop(sender.send(Reply { id, answer: Err(error.to_string()) })),
        }
        Pending { reply, submitted: Instant::now(), answer: marker::PhantomData }
    }
}

impl Connection {
    /// Returns the stream of its replies.
    fn spawn(&self) -> Result<UnixStream> {
        let (mut parent_end, child_end) = UnixStream::pair()?;
        // `children::reap` collects the worker's exit status.
        Command::new("/proc/self/exe")
            .arg0(NAME)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(child_end.try_clone()?))
            .stdout(OwnedFd::from(child_end))
            .stderr(Stdio::null())
            .spawn()
            .with_context(|| format!("starting {NAME}"))?;
        let (replies, (sender, queue)) = (parent_end.try_clone()?, mpsc::channel::<String>());
        thread::Builder::new().spawn(move || {
            queue.iter().try_for_each(|line| parent_end.write_all((line + "\n").as_bytes())).ok();
            parent_end.shutdown(std::net::Shutdown::Both)
        })?;
        let mut lines = locked(&self.lines);
        locked(&self.open_tasks).values().for_each(|(line, _)| drop(sender.send(line.clone())));
        *lines = Some(sender);
        Ok(replies)
    }
}

/// Passes each reply to its `Pending`, until the worker exits.
fn deliver(replies: &UnixStream, connection: &Weak<Connection>) {
    for line in BufReader::new(replies).lines().map_while(Result::ok) {
        if let (Ok(reply), Some(connection)) = (serde_json::from_str::<Reply>(&line), connection.upgrade())
            && let Some((_, sender)) = locked(&connection.open_tasks).remove(&reply.id)
        {
            sender.send(reply).ok();
        }
    }
}

/// A task that has been sent.
pub struct Pending<Answer> {
    reply: Receiver<Reply>,
    pub submitted: Instant,
    answer: marker::PhantomData<Answer>,
}

impl<Answer: DeserializeOwned> Pending<Answer> {
    /// Waits until `timeout` after the task was submitted. Returns `None` if there is no reply yet, and can then be
    /// called again.
    pub fn answer_within(&self, timeout: Duration) -> Option<Result<Answer>> {
        match self.reply.recv_timeout(timeout.saturating_sub(self.submitted.elapsed())) {
            Ok(Reply { answer: Ok(json), .. }) => Some(serde_json::from_str(json.get()).map_err(Into::into)),
            Ok(Reply { answer: Err(error), .. }) => Some(Err(anyhow!(error))),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(anyhow!("its answer was taken before"))),
        }
    }
}

/// Runs tasks for one disk. After a task times out, later ones fail at once until it returns, so at most one is stuck.
pub struct DiskQueue {
    worker: DiskWorker,
    stuck: Option<Receiver<Reply>>,
}

impl DiskQueue {
    pub fn new(worker: &DiskWorker) -> Self {
        Self { worker: worker.clone(), stuck: None }
    }

    pub fn perform<T: Task>(&mut self, task: &T, timeout: Duration) -> Result<T::Answer> {
        self.stuck.take_if(|reply| reply.try_recv().is_ok());
        if self.stuck.is_none() {
            let pending = self.worker.submit(task);
            match pending.answer_within(timeout) {
                Some(answer) => return answer,
                None => self.stuck = Some(pending.reply),
            }
        }
        Err(anyhow!("it does not answer"))
    }
}
