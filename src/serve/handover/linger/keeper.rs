//! The process of `nfsprep-linger.service`: nfsprep under another `argv[0]`, on the host. It holds nfsd's mount, and
//! exits once no threads are left.

use std::ffi::{CString, OsString};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use sd_notify::NotifyState;

use super::unmounts::Unmounts;
use crate::adapters::nfsd::{self, Control, HeldMount, orphans};
use crate::adapters::systemd::notify;
use crate::host::Host;
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::left_locks::LeftLocks;
use crate::serve::nfsd::threads;
use crate::serve::sys::clock;
use crate::stop::Stop;

pub const NAME: &str = "nfsprep-linger";

enum Wake {
    OwnerGone,
    Terminated,
}

pub fn arguments(linger: Duration, changes: &KernelChanges) -> Result<Vec<String>> {
    Ok(vec![NAME.to_owned(), linger.as_millis().to_string(), serde_json::to_string(changes)?])
}

/// `arguments` excludes `argv[0]`.
pub fn run(arguments: &[OsString]) -> Result<()> {
    nix::sys::prctl::set_name(&CString::new(NAME)?)?;
    nix::sys::prctl::set_thp_disable(true).ok();
    let [linger, changes] = arguments else { bail!("{NAME} is for nfsprep serve to start") };
    let linger = Duration::from_millis(linger.to_string_lossy().parse()?);
    let changes: KernelChanges = serde_json::from_slice(changes.as_encoded_bytes())?;

    let (sender, wakes) = mpsc::channel();
    let (signals, on_a_signal) = (SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]), sender.clone());
    signals.thread_block()?;
    std::thread::Builder::new().spawn(move || signals.wait().map(|_| on_a_signal.send(Wake::Terminated)))?;
    let host = &Host::resident(&Stop::never())?;
    let held = Arc::new(HeldMount::new(host, Control::detached(host)?)?);
    let _unmounts = Unmounts::let_pass(&held.control);
    notify::send(&[NotifyState::Ready]);

    loop {
        let (watched, sender) = (Arc::clone(&held), sender.clone());
        std::thread::Builder::new().spawn(move || {
            watched.control.wait_until_ownerless().ok();
            sender.send(Wake::OwnerGone)
        })?;
        let mut is_terminated = matches!(wakes.recv().context("waiting")?, Wake::Terminated);
        let ownerless_since = Instant::now();
        while !held.control.has_owner()? {
            if !held.control.is_serving()? {
                return Ok(());
            }
            if (is_terminated || ownerless_since.elapsed() >= linger) && stop_threads(host, &held.control, &changes)? {
                return Ok(());
            }
            is_terminated |= !matches!(wakes.recv_timeout(clock::LINGER), Err(RecvTimeoutError::Timeout));
        }
        if is_terminated {
            return Ok(());
        }
    }
}

/// Returns false if a `serve` has just taken the ownership lock.
fn stop_threads(host: &Host, control: &Control, changes: &KernelChanges) -> Result<bool> {
    // At a shutdown, D-Bus has ended by now and systemd cannot be asked. A server still shows by its mountd.
    if orphans::server_is_alive(host).or_else(|_| nfsd::server_daemon(host).map(|daemon| daemon.is_some()))? {
        // An NFS server other than nfsprep has adopted the threads.
        return Ok(!control.has_owner()?);
    }
    let Some(_lock) = control.try_to_own()? else { return Ok(false) };
    tracing::info!("stopping nfsd's threads, since no serve has come to adopt them");
    LeftLocks::find(host, control, true).release(host, control);
    threads::stop(host, control, changes)?;
    Ok(true)
}
