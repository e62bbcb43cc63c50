//! Finds the state folder, reads and writes the files of `serve` in it, and notices when it breaks or works again.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format;
use super::lock::{Lock, LockAttempt};
use super::tasks::{self, Files, LOCK_FILE, Locate, Location};
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::lifecycle::stand_in::Place;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker, Task};
use crate::serve::sys::mount_namespace;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Longer for a cold start: no client is waiting for this server yet, and a disk may have to spin up.
const COLD_START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct StateFolder {
    pub locate: Locate,
    pub worker: DiskWorker,
    /// `None` until the folder has answered.
    pub(super) location: Option<Location>,
    /// Reads and writes have separate queues, since a frozen disk can still be read.
    reads: DiskQueue,
    writes: DiskQueue,
    lock: Lock,
    /// Why nothing can be written there.
    pub(super) fault: Option<String>,
    unwritten: BTreeMap<&'static str, Vec<u8>>,
    pub(super) daemon_place: Place,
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
            lock: Lock::default(),
            fault: None,
            unwritten: BTreeMap::new(),
            daemon_place: Place::StateFolder,
        };
        let found = state.reads.perform(&state.locate, if threads_may_run { TIMEOUT } else { COLD_START_TIMEOUT });
        state.location = state.record_fault(found);
        state
    }

    pub(super) fn record_fault<T>(&mut self, result: Result<T>) -> Option<T> {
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

    /// Makes the folder if it is new.
    pub fn create(&mut self) {
        let created = self.location().and_then(|location| self.perform_write(&tasks::Create(location)));
        self.record_fault(created);
        if self.location.as_ref().is_some_and(|location| location.ends_with_the_container) {
            tracing::warn!(
                "the state folder {} ends with this container, so clients lose their locks when it is replaced. Mount a \
                 volume there.",
                self.path().display()
            );
        }
    }

    pub fn is_locked(&self) -> bool {
        self.lock.is_held()
    }

    pub fn try_lock(&mut self) -> LockAttempt {
        match self.take_lock() {
            Ok(true) => LockAttempt::Acquired,
            Ok(false) => LockAttempt::Taken,
            Err(error) => {
                self.fault.get_or_insert(format!("{error:#}"));
                LockAttempt::Failed
            }
        }
    }

    fn take_lock(&mut self) -> Result<bool> {
        let Location { path, is_shared, .. } = self.location()?;
        self.lock.take(mount_namespace::path_inside(&path.join(LOCK_FILE)), is_shared, TIMEOUT)
    }

    /// Also discards the queued writes, since another `serve` may now own the folder.
    pub fn unlock(&mut self) {
        self.unwritten.clear();
        self.lock.release();
    }

    /// Runs a task that waits if the disk is frozen.
    pub(super) fn perform_write<T: Task>(&mut self, task: &T) -> Result<T::Answer> {
        self.writes.perform(task, TIMEOUT)
    }

    pub(super) fn read_files(&mut self, names: &[&str]) -> Result<Files> {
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
            Some(bytes) => Ok(Some(bytes.clone())),
            None => Ok(self.read_files(&[name])?.remove(name)),
        }
    }

    /// Writes the file now, or queues it until the folder works again.
    pub fn write(&mut self, name: &'static str, value: &impl Serialize) {
        if let Ok(text) = format::encode(value) {
            self.write_bytes(name, text.into_bytes());
        }
    }

    pub fn write_bytes(&mut self, name: &'static str, bytes: Vec<u8>) {
        self.unwritten.insert(name, bytes);
        // Try even if the disk counts as full, since a small file may still fit.
        let written = self.flush_unwritten();
        self.record_fault(written);
    }

    fn flush_unwritten(&mut self) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        ensure!(self.is_locked(), "it is not locked");
        let files = self.unwritten.iter().map(|(name, bytes)| ((*name).to_owned(), bytes.clone())).collect();
        let task = tasks::WriteFiles { folder: self.location()?.path, files, mirrored: Vec::new() };
        self.perform_write(&task)?;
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
            if !had_fault || self.is_locked() {
                self.perform_write(&tasks::Probe(location.path.clone()))?;
            }
            if had_fault {
                self.perform_write(&tasks::Create(location))?;
            }
            ensure!(self.take_lock()?, "another nfsprep serve uses it");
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
}
