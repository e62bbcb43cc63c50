//! The `flock` that keeps two servers from one state folder. It must be this process's own, so a thread takes it, and not
//! the disk worker.

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::tasks::LOCK_FILE;
use crate::host::files;
use crate::serve::sys::wait;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub enum LockAttempt {
    Acquired,
    Taken,
    /// An I/O error or a timeout: it is unknown who has the lock.
    Failed,
}

#[derive(Default)]
pub struct Lock {
    file: Option<File>,
    stuck_attempt: Option<Receiver<Result<Option<File>>>>,
}

impl Lock {
    pub fn is_held(&self) -> bool {
        self.file.is_some()
    }

    /// Returns false if another process has it.
    pub fn take(&mut self, path: PathBuf, is_on_a_shared_disk: bool, timeout: Duration) -> Result<bool> {
        if self.is_held() {
            return Ok(true);
        }
        self.stuck_attempt.take_if(|attempt| attempt.try_recv().is_ok());
        ensure!(self.stuck_attempt.is_none(), "it does not answer");
        let attempt = wait::run_on_a_thread(move || {
            // NFS locks only a file that is open for writing. Elsewhere that would fail on a read-only disk.
            let opened = File::options().read(true).write(is_on_a_shared_disk).open(path);
            let file = opened.with_context(|| format!("opening {LOCK_FILE}"))?;
            Ok(files::got_lock(file.try_lock())?.then_some(file))
        })?;
        let Ok(answer) = attempt.recv_timeout(timeout) else {
            self.stuck_attempt = Some(attempt);
            bail!("it does not answer");
        };
        self.file = answer?;
        Ok(self.is_held())
    }

    pub fn release(&mut self) {
        // On a hung NFS mount, closing a locked file waits.
        if let Some(Ok(closed)) = self.file.take().map(|file| wait::run_on_a_thread(|| drop(file))) {
            closed.recv_timeout(CLOSE_TIMEOUT).ok();
        }
    }
}
