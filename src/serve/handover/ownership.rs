//! Ensures one owner for the NFS server of a network namespace, and one for a state folder. Each is a `flock`, which is
//! released when its process dies.

use std::fs::File;
use std::time::Duration;

use anyhow::Result;

use crate::adapters::nfsd::Control;
use crate::adapters::nfsd::caches::OpenChannels;
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::state::{LockAttempt, StateFolder};
use crate::serve::sys::wait;

/// How long to retry a lock: other processes test it by taking it briefly, and an exiting process still holds it.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Ownership {
    /// Keeps the kernel's upcall channels open, so that clients wait, and get no error, while no mountd runs.
    _channels: OpenChannels,
    _lock: File,
}

pub enum Attempt {
    Owned(Ownership),
    /// Another process has the server's lock and, as far as can be told, the state folder's: a `serve` with this state
    /// folder.
    Taken,
    ServerTaken,
    StateTaken,
}

impl Ownership {
    /// Tries both locks. An I/O error on the state folder's lock is no obstacle, since running threads do not need the
    /// folder.
    pub fn attempt(host: &Host, control: &Control, state: &mut StateFolder) -> Result<Attempt> {
        let (lock, folder) = (control.try_to_own()?, state.try_lock());
        Ok(match (lock, folder) {
            (Some(lock), LockAttempt::Acquired | LockAttempt::Failed) => Attempt::Owned(Self::new(host, lock)?),
            (Some(_), LockAttempt::Taken) => Attempt::StateTaken,
            (None, LockAttempt::Taken | LockAttempt::Failed) => Attempt::Taken,
            (None, LockAttempt::Acquired) => {
                state.unlock();
                Attempt::ServerTaken
            }
        })
    }

    /// Retakes the locks after a yield. It succeeds even without the state folder's lock.
    pub fn take_back(host: &Host, control: &Control, state: &mut StateFolder) -> Result<Option<Self>> {
        let Some(lock) = control.try_to_own()? else { return Ok(None) };
        wait::poll(LOCK_TIMEOUT, || Ok((!matches!(state.try_lock(), LockAttempt::Taken)).then_some(())))?;
        Self::new(host, lock).map(Some)
    }

    fn new(host: &Host, lock: File) -> Result<Self> {
        Ok(Self { _channels: OpenChannels::open(host)?, _lock: lock })
    }

    /// Releases the state folder's lock first, so that whoever gets the server's lock finds both free.
    pub fn release(self, state: &mut StateFolder) {
        state.unlock();
    }
}

impl Attempt {
    /// The error to report if this result persists.
    pub fn refusal(&self, take_over: bool, state: &StateFolder) -> Option<Problem> {
        match self {
            Self::Owned(_) => None,
            Self::Taken if take_over => None,
            Self::Taken => Some(Problem::new(
                "another nfsprep serve runs the NFS server of this network",
                "Stop it, or add --take-over to take its place.",
            )),
            Self::ServerTaken => Some(Problem::new(
                "another nfsprep serve runs the NFS server of this network, with another state folder",
                "Stop it, or give this one the same state folder and --take-over.",
            )),
            Self::StateTaken => Some(Problem::new(
                format!("another nfsprep serve uses the state folder {}", state.path().display()),
                "Give each server a state folder of its own.",
            )),
        }
    }
}
