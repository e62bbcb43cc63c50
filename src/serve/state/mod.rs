//! The state folder: what statd and nfsdcld keep so that clients can reclaim their locks, and what `serve` remembers.
//!
//! Running threads do not need it. While it is full, read-only or hung, those two daemons use a stand-in folder on a
//! tmpfs, and the writes of `serve` are queued. Both are written to the real folder once that works again.

pub mod format;
mod record;
pub mod tasks;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::record::Record;
use self::tasks::{DAEMON_FOLDERS, Files, LOCK_FILE, LOCK_HOLDERS, Locate, Location, STATD_COUNTER};
use crate::adapters::statd::{self, MonitoredHost};
use crate::host::{Host, files};
use crate::problem::Problem;
use crate::serve::config::Config;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker, Task};
use crate::serve::sys::{mount_namespace, wait};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Longer for a cold start: no client is waiting for this server yet, and a disk may have to spin up.
const COLD_START_TIMEOUT: Duration = Duration::from_secs(30);
const CURE: &str = "Mount a volume there that root may write to, or give another --state-dir.";

pub struct StateFolder {
    pub locate: Locate,
    pub worker: DiskWorker,
    /// `None` until the folder has answered.
    location: Option<Location>,
    /// Reads and writes have separate queues, since a frozen disk can still be read.
    reads: DiskQueue,
    writes: DiskQueue,
    lock: Option<File>,
    stuck_lock_attempt: Option<Receiver<Result<Option<File>>>>,
    /// Why nothing can be written there.
    fault: Option<String>,
    unwritten: BTreeMap<&'static str, String>,
    stand_in: Option<StandIn>,
}

#[derive(Clone, Copy, PartialEq)]
enum StandIn {
    Copy,
    /// The real folder could not be read.
    Empty,
}

pub enum LockAttempt {
    Acquired,
    Taken,
    /// An I/O error or a timeout: it is unknown who has the lock.
    Failed,
}

impl StateFolder {
    /// Locates the folder, and changes nothing. An error is stored as its fault, for callers that need the folder.
    pub fn find(host: &Host, config: &Config, worker: &DiskWorker, threads_may_run: bool) -> Self {
        let node_name = config.node_name.clone().unwrap_or_else(|| host.name.replace('/', "_"));
        let mut state = Self {
            locate: Locate { state_dir: config.state_dir.clone(), node_name, host_name: host.name.clone() },
            worker: worker.clone(),
            location: None,
            reads: DiskQueue::new(worker),
            writes: DiskQueue::new(worker),
            lock: None,
            stuck_lock_attempt: None,
            fault: None,
            unwritten: BTreeMap::new(),
            stand_in: None,
        };
        let found = state.reads.perform(&state.locate, if threads_may_run { TIMEOUT } else { COLD_START_TIMEOUT });
        state.location = state.record_fault(found);
        state
    }

    fn record_fault<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.fault = Some(format!("{error:#}"))).ok()
    }

    pub fn location(&mut self) -> Result<Location> {
        if self.location.is_none() {
            self.location = Some(self.reads.perform(&self.locate, TIMEOUT)?);
        }
        self.location.clone().context("it was not found")
    }

    pub fn path(&self) -> &Path {
        self.location.as_ref().map_or(&self.locate.state_dir, |location| &location.path)
    }

    /// `None` while the folder has not answered.
    pub fn server_name(&self) -> Option<&str> {
        self.location.as_ref().map(|location| location.server_name.as_str())
    }

    /// Fails if both the state folder and a waiting export should lie in one empty folder. That is taken to be the
    /// mount point of a disk that is not mounted yet.
    pub fn ensure_disk_is_mounted(&self, has_waiting_export_in: impl Fn(&Path) -> bool) -> Result<()> {
        match self.location.as_ref().and_then(|location| location.empty_folder_above.as_deref()) {
            Some(folder) if has_waiting_export_in(folder) => Err(Problem::new(
                format!(
                    "the state folder {} and an export should both lie in {}, which is empty, and a cold start without \
                     its state would grant locks that clients still hold",
                    self.path().display(),
                    folder.display()
                ),
                "Mount the disk there first. If the disk is new, make the export's folder.",
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Makes the folder if it is new.
    pub fn create(&mut self) {
        let created = self.location().and_then(|location| self.writes.perform(&tasks::Create(location), TIMEOUT));
        self.record_fault(created);
        if self.location.as_ref().is_some_and(|location| location.ends_with_the_container) {
            tracing::warn!(
                "the state folder {} ends with this container, so clients lose their locks when it is replaced. Mount a \
                 volume there.",
                self.path().display()
            );
        }
    }

    /// The lock file's path in the server's mount namespace.
    pub fn lock_file(&self) -> PathBuf {
        mount_namespace::path_inside(&self.path().join(LOCK_FILE))
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_some()
    }

    pub fn try_lock(&mut self) -> LockAttempt {
        match self.lock_within_the_timeout() {
            Ok(true) => LockAttempt::Acquired,
            Ok(false) => LockAttempt::Taken,
            Err(error) => {
                self.fault.get_or_insert(format!("{error:#}"));
                LockAttempt::Failed
            }
        }
    }

    fn lock_within_the_timeout(&mut self) -> Result<bool> {
        if self.lock.is_some() {
            return Ok(true);
        }
        self.stuck_lock_attempt.take_if(|attempt| attempt.try_recv().is_ok());
        anyhow::ensure!(self.stuck_lock_attempt.is_none(), "it does not answer");
        // NFS locks only a file that is open for writing. Elsewhere that would fail on a read-only disk.
        let (for_writing, path) = (self.location()?.is_shared, self.lock_file());
        let attempt = wait::run_on_a_thread(move || {
            let opened = File::options().read(true).write(for_writing).open(path);
            let file = opened.with_context(|| format!("opening {LOCK_FILE}"))?;
            Ok(files::got_lock(file.try_lock())?.then_some(file))
        })?;
        let Ok(answer) = attempt.recv_timeout(TIMEOUT) else {
            self.stuck_lock_attempt = Some(attempt);
            return Err(anyhow!("it does not answer"));
        };
        self.lock = answer?;
        Ok(self.lock.is_some())
    }

    /// Also discards the queued writes, since another `serve` may now own the folder.
    pub fn unlock(&mut self) {
        self.unwritten.clear();
        // On a hung NFS mount, closing a locked file waits.
        if let Some(Ok(closed)) = self.lock.take().map(|lock| wait::run_on_a_thread(|| drop(lock))) {
            closed.recv_timeout(Duration::from_secs(1)).ok();
        }
    }

    fn read_files(&mut self, names: &[&str]) -> Result<Files> {
        let names = names.iter().map(|&name| name.to_owned()).collect();
        let task = tasks::ReadFiles { folder: self.location()?.path, names };
        self.reads.perform(&task, TIMEOUT)
    }

    /// A file that is missing, damaged or of a later format reads as the default: nothing in one is needed to serve.
    pub fn read<T: DeserializeOwned + Default>(&mut self, name: &'static str) -> Result<T> {
        Ok(format::decode(&self.read_bytes(name)?.unwrap_or_default()))
    }

    /// `None` if there is no such file.
    pub fn read_bytes(&mut self, name: &'static str) -> Result<Option<Vec<u8>>> {
        match self.unwritten.get(name) {
            Some(text) => Ok(Some(text.clone().into_bytes())),
            None => Ok(self.read_files(&[name])?.remove(name)),
        }
    }

    /// Writes the file now, or queues it until the folder works again.
    pub fn write(&mut self, name: &'static str, value: &impl Serialize) {
        if let Ok(text) = format::encode(value) {
            self.unwritten.insert(name, text);
        }
        // Try even if the disk counts as full, since a small file may still fit.
        let written = self.flush_unwritten();
        self.record_fault(written);
    }

    fn flush_unwritten(&mut self) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        anyhow::ensure!(self.lock.is_some(), "it is not locked");
        let files = self.unwritten.iter().map(|(name, text)| ((*name).to_owned(), text.clone().into_bytes())).collect();
        let task = tasks::WriteFiles { folder: self.location()?.path, files, mirrored: Vec::new() };
        self.writes.perform(&task, TIMEOUT)?;
        self.unwritten.clear();
        Ok(())
    }

    /// Finds out whether the folder has broken, or works again.
    pub fn check(&mut self) {
        let had_fault = self.fault.take().is_some();
        let mut probe = || {
            let location = self.location()?;
            // If a locked folder has vanished, its disk was unmounted. Probe first, so as not to recreate it beneath
            // the mount point.
            if !had_fault || self.lock.is_some() {
                self.writes.perform(&tasks::Probe(location.path.clone()), TIMEOUT)?;
            }
            if had_fault {
                self.writes.perform(&tasks::Create(location), TIMEOUT)?;
            }
            anyhow::ensure!(self.lock_within_the_timeout()?, "another nfsprep serve uses it");
            self.flush_unwritten()
        };
        let probed = probe();
        self.record_fault(probed);
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// For `health` and the log.
    pub fn fault(&self) -> Option<String> {
        Some(format!(
            "the state folder {} cannot be written ({}). Clients are served, but after a cold start those that took \
             their first lock or opened their first file since then would lose their locks",
            self.path().display(),
            self.fault.as_ref()?
        ))
    }

    /// Whether the daemons that keep state are in the wrong folder, and must end for [`Self::move_daemons`].
    pub fn daemons_must_move(&self) -> bool {
        self.fault.is_some() != self.stand_in.is_some()
    }

    /// Switches the daemons' files to the stand-in folder, or back. No daemon that keeps state may be running.
    pub fn move_daemons(&mut self, host: &Host) {
        match (self.stand_in, self.fault.is_some()) {
            (None, true) => {
                let copy = self.read_files(&daemon_files()).ok();
                match fill_the_stand_in(host, copy.clone().unwrap_or_default()) {
                    Ok(()) => self.stand_in = Some(if copy.is_some() { StandIn::Copy } else { StandIn::Empty }),
                    Err(error) => tracing::warn!("cannot make a stand-in for the state folder: {error:#}"),
                }
            }
            (Some(stand_in), false) => {
                let written = self.write_back(host, stand_in);
                if self.record_fault(written).is_some() {
                    self.stand_in = None;
                }
            }
            _ => {}
        }
    }

    fn write_back(&mut self, host: &Host, stand_in: StandIn) -> Result<()> {
        // A stand-in that began empty has only the newer clients. statd's lists can be merged, and nfsdcld's database
        // cannot.
        let (names, mirrored) = match stand_in {
            StandIn::Copy => (daemon_files(), DAEMON_FOLDERS.map(str::to_owned).to_vec()),
            StandIn::Empty => (LOCK_HOLDERS.to_vec(), Vec::new()),
        };
        let names = names.into_iter().map(str::to_owned).collect();
        let files = tasks::ReadFiles { folder: mount_namespace::STATE_STAND_IN.into(), names }.perform(host)?;
        let task = tasks::WriteFiles { folder: self.location()?.path, files, mirrored };
        self.writes.perform(&task, TIMEOUT)?;
        if stand_in == StandIn::Empty {
            tracing::warn!(
                "NFSv4 clients that came while the state folder could not be read are not recorded in it, and lose \
                 their locks at the next cold start"
            );
        }
        Ok(())
    }

    /// Where statd and nfsdcld keep their files now, in the server's mount namespace.
    pub fn daemon_folder(&self) -> PathBuf {
        match self.stand_in {
            Some(_) => mount_namespace::STATE_STAND_IN.into(),
            None => mount_namespace::path_inside(self.path()),
        }
    }

    /// Without the lists of who held locks before, a cold start would grant those locks to others.
    pub fn ensure_fit_for_a_cold_start(&mut self) -> Result<()> {
        let is_known = match self.stand_in {
            Some(stand_in) => stand_in == StandIn::Copy,
            None => self.read_files(&daemon_files()).map_err(|error| self.fault = Some(format!("{error:#}"))).is_ok(),
        };
        if is_known && self.lock.is_some() {
            return Ok(());
        }
        Err(self.refusal())
    }

    /// Fails early if the faults found so far rule out a cold start. It does not take the lock.
    pub fn ensure_usable(&mut self) -> Result<()> {
        match self.fault.is_none() || self.read_files(&[LOCK_FILE]).is_ok_and(|found| !found.is_empty()) {
            true => Ok(()),
            false => Err(self.refusal()),
        }
    }

    fn refusal(&self) -> anyhow::Error {
        let cause = format!(
            "the state folder {} cannot be read and locked ({}), and a cold start without it would grant locks that \
             clients still hold",
            self.locate.state_dir.display(),
            self.fault.as_deref().unwrap_or("another nfsprep serve uses it")
        );
        Problem::new(cause, CURE).into()
    }

    /// Like [`Self::ensure_usable`], for a folder that may not be there yet. It changes nothing.
    pub fn ensure_it_could_be_made(&mut self) -> Result<()> {
        let probed =
            self.location().and_then(|location| self.writes.perform(&tasks::ProbeNearest(location.path), TIMEOUT));
        self.record_fault(probed);
        self.ensure_usable()
    }

    /// Whether any NFSv3 client may hold a lock.
    pub fn may_have_lock_holders(&mut self, host: &Host) -> bool {
        self.stand_in == Some(StandIn::Empty)
            || self.statd_files(host, &LOCK_HOLDERS).map_or(true, |files| !files.is_empty())
    }

    /// The clients that have taken an NFSv3 lock since the threads started.
    pub fn lock_holders(&mut self, host: &Host) -> Result<Vec<MonitoredHost>> {
        let files = self.statd_files(host, &LOCK_HOLDERS[..1])?;
        Ok(files.values().flat_map(|bytes| statd::parse(&String::from_utf8_lossy(bytes))).collect())
    }

    /// Replaces these files, and then removes every other one of the folder `emptied`.
    pub fn write_statd_files(&mut self, host: &Host, files: Files, emptied: Option<&str>) -> Result<()> {
        let mirrored = Vec::from_iter(emptied.map(str::to_owned));
        if self.stand_in.is_some() {
            return tasks::WriteFiles { folder: self.daemon_folder(), files, mirrored }.perform(host);
        }
        let task = tasks::WriteFiles { folder: self.location()?.path, files, mirrored };
        self.writes.perform(&task, TIMEOUT)
    }

    pub fn statd_files(&mut self, host: &Host, names: &[&str]) -> Result<Files> {
        match self.stand_in {
            Some(_) => {
                let names = names.iter().map(|&name| name.to_owned()).collect();
                tasks::ReadFiles { folder: self.daemon_folder(), names }.perform(host)
            }
            None => self.read_files(names).context("the state folder"),
        }
    }
}

fn daemon_files() -> Vec<&'static str> {
    [&DAEMON_FOLDERS[..], &[STATD_COUNTER]].concat()
}

fn fill_the_stand_in(host: &Host, files: Files) -> Result<()> {
    let folder = PathBuf::from(mount_namespace::STATE_STAND_IN);
    files::if_present(fs::remove_dir_all(&folder), &folder)?;
    DAEMON_FOLDERS.into_iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    tasks::WriteFiles { folder, files, mirrored: Vec::new() }.perform(host)
}
