//! What the server's thread tells the main thread, which answers `health`, HTTP and systemd from it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::adapters::serve_socket::ExportDescription;
use crate::serve::exports::traffic::Bytes;
use crate::serve::lifecycle::State;
use crate::serve::nfsd::figures::Figures;

/// How far the server's thread may overrun a deadline before it counts as stuck. Each of its timeouts is far shorter.
const MAX_DEADLINE_OVERRUN: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Status {
    pub state: State,
    /// When the server entered this state, or last made progress in it.
    pub since: Instant,
    /// Why a mount would not work.
    pub faults: Vec<String>,
    /// Whether the services answer, and one export works.
    pub serves_any: bool,
    /// When the last check that called the services began.
    pub checked: Instant,
    pub a_disk_hangs: bool,
    pub export_count: usize,
    /// Filled only with `--listen`, and only for the exports that have per-export metrics.
    pub exports: Vec<ExportDescription>,
    pub clients: Vec<(String, Bytes)>,
    pub restarts: BTreeMap<&'static str, u64>,
    pub reloads: u64,
    pub failed_reloads: u64,
    /// How many clients of NFSv3 and of NFSv4 have missed a grace period.
    pub missed_grace: [u64; 2],
    pub figures: Figures,
}

impl Status {
    pub fn new() -> Self {
        Self {
            state: State::Starting,
            since: Instant::now(),
            faults: Vec::new(),
            serves_any: false,
            checked: Instant::now(),
            a_disk_hangs: false,
            export_count: 0,
            exports: Vec::new(),
            clients: Vec::new(),
            restarts: BTreeMap::new(),
            reloads: 0,
            failed_reloads: 0,
            missed_grace: [0; 2],
            figures: Figures::default(),
        }
    }

    /// Why the server is not ready, with no details that an unauthenticated reader should not see.
    pub fn summary(&self) -> Option<&'static str> {
        let stuck = self.is_stuck().then_some("the supervisor is stuck");
        stuck.or(self.state.obstacle()).or((!self.faults.is_empty()).then_some("a check fails"))
    }

    /// Why it is not ready, in full.
    pub fn obstacles(&self) -> Vec<String> {
        if self.state.obstacle().is_none() && !self.faults.is_empty() {
            return self.faults.clone();
        }
        self.summary().map(str::to_owned).into_iter().collect()
    }

    /// Empty while one export can be used.
    pub fn obstacles_to_every_export(&self) -> Vec<String> {
        if self.serves_any && self.state.obstacle().is_none() && !self.is_stuck() {
            Vec::new()
        } else {
            self.obstacles()
        }
    }

    /// Whether the server's thread is stuck. Only this fault needs a restart: `serve` replaces a daemon itself, and
    /// exits if it cannot.
    pub fn is_stuck(&self) -> bool {
        !self.a_disk_hangs
            && self.state.deadline().is_some_and(|deadline| self.since.elapsed() > deadline + MAX_DEADLINE_OVERRUN)
    }
}
