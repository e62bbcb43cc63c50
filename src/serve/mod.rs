//! `nfsprep serve`: the kernel's NFS server, with rpcbind and nfs-utils as supervised children.
//!
//! The main thread stays in the caller's mount namespace, handles signals, and answers health and status requests. The
//! server's thread has its own mount namespace, and runs the server. A child process does its disk I/O.

mod commands;
mod config;
mod control;
mod daemons;
mod exports;
mod handover;
mod lifecycle;
mod nfsd;
mod recovery;
mod server;
mod state;
mod sys;
mod volumes;

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use caps::Capability;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

pub use self::commands::{client, clients};
use self::commands::{disk_tasks, dry_run};
pub use self::config::Config;
use self::control::inbox::Request;
use self::control::status::Status;
use self::daemons::ports;
pub use self::exports::NothingToExport;
pub use self::handover::linger::holder::hold;
pub use self::handover::linger::keeper;
pub use self::handover::linger::unmounts::Unmounts;
use self::lifecycle::{State, StopMode};
use self::server::Shared;
pub use self::sys::disk_worker::NAME as DISK_WORKER;
use self::sys::{children, disk_worker, wait};
use crate::adapters::http;
use crate::host::preflight;
use crate::problem::Problem;
use crate::report::listings::DryRun;
use crate::settings::Settings;
use crate::stop::Stop;

/// Needed to mount, and for mountd and the other daemons to drop privileges.
const CAPABILITIES: [Capability; 5] = [
    Capability::CAP_SYS_ADMIN,
    Capability::CAP_SYS_CHROOT,
    Capability::CAP_SETPCAP,
    Capability::CAP_SETUID,
    Capability::CAP_SETGID,
];
/// Some daemons loop over every possible file descriptor, and a container runtime may allow a billion.
const MAX_OPEN_FILES: u64 = 4096;
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Every error here is a usage error.
pub fn load_config(settings: &Settings) -> Result<Config> {
    let config = Config::load(settings)?;
    ports::ensure_distinct(&config)?;
    Ok(config)
}

pub fn dry_run(config: Config) -> Result<DryRun> {
    preflight::require(&CAPABILITIES)?;
    // The dry run resolves names on its own Tokio runtime, which cannot be nested in that of the calling thread.
    wait::run_on_a_thread(move || dry_run::run(&config))?.recv()?
}

pub fn run_disk_worker() -> Result<()> {
    disk_worker::run(disk_tasks::HANDLERS)
}

/// `preparation` gets the node ready. It is awaited only with `--prepare`, and only after the exports have been
/// validated.
pub async fn run(config: Config, stop: &Stop, preparation: impl Future<Output = Result<()>>) -> Result<()> {
    let (status, (requests, inbox)) = (watch::Sender::new(Status::new()), mpsc::channel());
    forward_signals(requests.clone())?;
    preflight::require(&CAPABILITIES)?;
    let socket = control::socket::start(status.subscribe(), requests.clone())?;
    if let Some(address) = config.listen {
        http::start(address, status.subscribe(), config.take_over || config.listen_may_be_shared)?;
    }
    tokio::spawn(control::systemd::keep_informed(status.subscribe()));
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, soft.min(MAX_OPEN_FILES), hard.min(MAX_OPEN_FILES))?;
    nix::sys::prctl::set_child_subreaper(true).context("becoming a subreaper")?;

    let shared = Shared { stop: stop.clone(), status: status.clone(), requests, socket };
    let ((ask_to_prepare, asked_to_prepare), (end, mut ended)) = (oneshot::channel(), oneshot::channel());
    let work = move || {
        let prepare = || {
            let (sender, prepared) = oneshot::channel();
            if config.prepares && ask_to_prepare.send(sender).is_ok() { prepared.blocking_recv()? } else { Ok(()) }
        };
        end.send(server::run(&config, &shared, &inbox, prepare))
    };
    std::thread::Builder::new().spawn(work).context("starting a thread")?;
    if let Some(Ok(sender)) = unless_stopped(stop, asked_to_prepare).await {
        sender.send(preparation.await).ok();
    }

    if let Some(result) = unless_stopped(stop, &mut ended).await {
        result??;
        // After a hand-over the process keeps running, or its container would be restarted.
        if status.borrow().state == State::HandedOver {
            unless_stopped(stop, reap_forever()).await.transpose()?;
        }
        return Ok(());
    }
    if status.borrow().state == State::Starting {
        return Ok(());
    }
    match tokio::time::timeout(STOP_TIMEOUT, ended).await {
        Ok(result) => result?,
        Err(_) => bail!(Problem::new("the server does not stop", "Look for a hung mount or disk under its exports.")),
    }
}

async fn unless_stopped<T>(stop: &Stop, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        done = work => Some(done),
        () = stop.requested() => None,
    }
}

/// SIGINT stops the server even with `--linger`, so Ctrl-C and `systemctl stop` can mean "now".
fn forward_signals(requests: mpsc::Sender<Request>) -> Result<()> {
    let catch = |kind| signal(kind).context("catching signals");
    let (mut hangups, mut child_exits) = (catch(SignalKind::hangup())?, catch(SignalKind::child())?);
    let (mut terminations, mut interrupts) = (catch(SignalKind::terminate())?, catch(SignalKind::interrupt())?);
    tokio::spawn(async move {
        loop {
            let request = tokio::select! {
                _ = hangups.recv() => Request::Reload,
                _ = child_exits.recv() => Request::Wake,
                _ = terminations.recv() => Request::Stop(StopMode::Linger),
                _ = interrupts.recv() => Request::Stop(StopMode::Now),
            };
            requests.send(request).ok();
        }
    });
    Ok(())
}

/// Reaps children after the server's thread, which normally does so, has ended.
async fn reap_forever() -> Result<()> {
    let mut child_exits = signal(SignalKind::child()).context("catching SIGCHLD")?;
    loop {
        children::reap();
        child_exits.recv().await;
    }
}
