//! The state that the actions of the server's thread work on.

use std::fs::File;
use std::sync::mpsc::Sender;
use std::time::Instant;

use tokio::sync::watch;

use super::running::Running;
use super::served::Served;
use crate::adapters::tcp_connections::ClosedConnections;
use crate::serve::control::inbox::Request;
use crate::serve::control::refusals::Refusals;
use crate::serve::control::status::Status;
use crate::serve::daemons::Launcher;
use crate::serve::exports::traffic::Traffic;
use crate::serve::handover::ownership::Ownership;
use crate::serve::handover::predecessor::Predecessor;
use crate::serve::handover::successors::Successors;
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::state::StateFolder;
use crate::stop::Stop;

/// What the main thread and the server's thread share.
pub struct Shared {
    pub stop: Stop,
    pub status: watch::Sender<Status>,
    pub requests: Sender<Request>,
    /// The control socket's name.
    pub socket: String,
}

#[derive(Clone, Copy)]
pub struct DueRecord {
    /// Whether the pod of the last record never takes over again.
    pub retires: bool,
}

/// The fields are dropped in this order, so the daemons end before the locks are released.
pub struct Server<'a> {
    pub launcher: Launcher<'a>,
    pub shared: &'a Shared,
    pub pod: Option<String>,
    pub running: Option<Running<'a>>,
    pub served: Served,
    pub state: StateFolder,
    pub ownership: Option<Ownership>,
    pub kernel_changes: KernelChanges,
    /// Set from when this `serve` serves until its record is written or queued.
    pub due_record: Option<DueRecord>,
    /// The cold starts in a row at which the kernel did not reach nfsdcld.
    pub untracked_starts: u32,
    /// Why the last action failed.
    pub error: Option<anyhow::Error>,

    pub predecessor: Option<Predecessor>,
    /// The file lock that marks this process as a successor, while it waits for the ownership lock.
    pub successor_role: Option<File>,
    /// Since when a process other than a predecessor has held the server's lock or the state folder's.
    pub refused_since: Option<Instant>,
    pub successors: Successors,

    pub next_check: Instant,
    /// From when a check also calls the services.
    pub next_calls: Instant,
    pub traffic: Traffic,
    pub refusals: Refusals,
    /// Reports closed TCP connections. `None` until the server serves, and where the kernel cannot report them.
    pub ended_connections: Option<ClosedConnections>,
}

impl<'a> Server<'a> {
    pub fn new(
        launcher: Launcher<'a>,
        shared: &'a Shared,
        state: StateFolder,
        served: Served,
        pod: Option<String>,
    ) -> Self {
        Self {
            launcher,
            shared,
            pod,
            running: None,
            served,
            state,
            ownership: None,
            kernel_changes: KernelChanges::default(),
            due_record: None,
            untracked_starts: 0,
            error: None,
            predecessor: None,
            successor_role: None,
            refused_since: None,
            successors: Successors::default(),
            next_check: Instant::now(),
            next_calls: Instant::now(),
            traffic: Traffic::default(),
            refusals: Refusals::default(),
            ended_connections: None,
        }
    }
}
