//! What the server's thread tells the main thread, which answers `health`, HTTP and systemd from it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::metrics::Figures;

/// Every wait of the supervisor's is far shorter.
const LONGEST_TURN: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Nothing has been started.
    Checking,
    Waiting,
    Starting,
    Serving,
    HandingOver,
    HandedOver,
    Stopping,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub phase: Phase,
    /// Why a mount would not work.
    pub faults: Vec<String>,
    /// When the check began that found them.
    pub checked: Instant,
    pub a_volume_hangs: bool,
    pub restarts: BTreeMap<&'static str, u64>,
    pub exports: usize,
    pub reloads: u64,
    pub failed_reloads: u64,
    pub figures: Figures,
}

impl Status {
    pub fn new() -> Self {
        Self {
            phase: Phase::Checking,
            faults: Vec::new(),
            checked: Instant::now(),
            a_volume_hangs: false,
            restarts: BTreeMap::new(),
            exports: 0,
            reloads: 0,
            failed_reloads: 0,
            figures: Figures::default(),
        }
    }

    /// Why it is not ready, in words that anybody may read.
    pub fn summary(&self) -> Option<&'static str> {
        Some(match self.phase {
            Phase::Serving if self.is_wedged() => "the supervisor is stuck",
            Phase::Serving if self.faults.is_empty() => return None,
            Phase::Serving => "a check fails",
            Phase::Checking | Phase::Starting => "starting",
            Phase::Waiting => "waiting for its predecessor to hand over",
            Phase::HandingOver => "handing over",
            Phase::HandedOver => "it has handed over",
            Phase::Stopping => "stopping",
        })
    }

    /// Why it is not ready, in full.
    pub fn obstacles(&self) -> Vec<String> {
        if self.phase == Phase::Serving && !self.faults.is_empty() {
            return self.faults.clone();
        }
        self.summary().map(str::to_owned).into_iter().collect()
    }

    /// The one fault that a restart cures: `serve` replaces a daemon itself, and exits if it cannot.
    pub fn is_wedged(&self) -> bool {
        self.phase == Phase::Serving && !self.a_volume_hangs && self.checked.elapsed() > LONGEST_TURN
    }
}
