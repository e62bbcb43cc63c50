//! Host-wide locks in `/run/nfsprep`. They are `flock`s, so each dies with its holder.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::host::{Host, RUN_DIR};

/// Held until it is dropped.
pub struct Lock {
    _file: File,
}

/// Only root may open a lock, since whoever can open it can hold it.
pub fn open(job: &str, kind: &str) -> Result<File> {
    let path = Path::new(RUN_DIR).join(format!("{job}.{kind}"));
    let opened = fs::create_dir_all(RUN_DIR)
        .and_then(|()| File::options().read(true).append(true).create(true).mode(0o600).open(&path));
    opened.with_context(|| {
        format!("cannot take the lock {}, and changes nothing without it. Make {RUN_DIR} writable", path.display())
    })
}

fn is_taken(attempt: Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("taking a lock"),
    }
}

impl Lock {
    pub fn on_job(host: &Host, job: &str) -> Result<Self> {
        Self::wait(host, job, open(job, "lock")?)
    }

    /// `file` is the job's open lock file.
    pub fn wait(host: &Host, job: &str, mut file: File) -> Result<Self> {
        let holder = || fs::read_to_string(format!("{RUN_DIR}/{job}.lock")).unwrap_or_default();
        let mut named = String::new();
        while !is_taken(file.try_lock())? {
            let what = format!(
                "the lock on {job}, held by {}",
                if named.is_empty() { "another nfsprep" } else { named.trim() }
            );
            if !named.is_empty() {
                tracing::info!("{}: waiting for {what}", host.name);
            }
            host.wait_for(&what, || Ok((holder() != named || is_taken(file.try_lock())?).then_some(())))?;
            named = holder();
        }
        // The name is a courtesy to those who wait, and a full /run must not cost the lock.
        file.set_len(0).and_then(|()| file.write_all(describe_self(host).as_bytes())).ok();
        Ok(Self { _file: file })
    }

    /// Shared by every `watch` of the job, so that `revert` can tell that one is running.
    pub fn announce_watch(job: &str) -> Result<Self> {
        let file = open(job, "watch")?;
        file.lock_shared().context("taking a lock")?;
        Ok(Self { _file: file })
    }
}

pub fn is_watched(job: &str) -> bool {
    File::open(format!("{RUN_DIR}/{job}.watch"))
        .is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

fn describe_self(host: &Host) -> String {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let place = if host.caller_is_contained { "in a container" } else { "on the host" };
    format!("`nfsprep {}` (PID {}, {place})\n", arguments.join(" ").escape_debug(), std::process::id())
}
