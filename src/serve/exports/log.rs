//! Logs the exports' changes of state, and new warnings.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::compare::Outcome;
use super::observed::{Departures, HeldFiles};
use super::status::Status;
use crate::problem::Problem;

/// The most messages that are logged for one batch of changes.
pub const MOST_LOGGED: usize = 20;

#[derive(Default)]
pub struct Log {
    /// The causes of the warnings that are in the log, and still hold.
    warnings: HashSet<String>,
}

pub fn changes(earlier: &BTreeMap<PathBuf, Status>, now: &BTreeMap<PathBuf, Status>) {
    let mut logged = 0;
    for (path, status) in now.iter().filter(|(path, status)| earlier.get(*path) != Some(status)) {
        match (earlier.get(path), status) {
            (None | Some(Status::Serving(_)), Status::Serving(_)) => continue,
            _ if logged == MOST_LOGGED => {
                return tracing::warn!("more exports have changed; `nfsprep exports` lists them");
            }
            (_, Status::Waiting(reason)) => tracing::warn!("{} waits: {reason}", path.display()),
            (Some(Status::Waiting(_)), Status::Serving(_)) => tracing::info!("{} is served again", path.display()),
        }
        logged += 1;
    }
}

impl Log {
    pub fn new_warnings(&mut self, warnings: &[Problem]) {
        let new = warnings.iter().filter(|warning| !self.warnings.contains(&warning.cause));
        new.take(MOST_LOGGED).for_each(|warning| tracing::warn!("{warning}"));
        self.warnings = warnings.iter().map(|warning| warning.cause.clone()).collect();
    }
}

/// Says what the failure of a disk has cost. `held_now` tells what is left once its locks are dropped.
pub fn failed_disks(earlier: &Outcome, departures: &Departures, held_now: impl FnOnce() -> HeldFiles) {
    if departures.failed.is_empty() {
        return;
    }
    let (held_now, mut failed) = (held_now(), departures.failed.clone());
    let served = earlier.statuses.iter().filter_map(|(path, status)| Some((path.display(), &status.served()?.volume)));
    for (path, volume) in served.filter(|(_, volume)| failed.remove(&volume.device)) {
        if let Some(holders) = departures.held.on(volume) {
            tracing::warn!("the disk of {path} has failed, so these have lost their locks there: {holders}");
        }
        if let Some(holders) = held_now.on(volume) {
            tracing::warn!(
                "this kernel keeps the failed file system of {path} for the open files of {holders}. If the same device \
                 fails again when it is mounted, stop serve with SIGINT, and start it."
            );
        }
    }
}

/// `served` lists the paths that are served now.
pub fn reload(refusals: &[Problem], faults: &[Problem], served: &str) {
    refusals.iter().take(MOST_LOGGED).chain(faults).for_each(|problem| tracing::error!("not reloaded: {problem}"));
    if faults.is_empty() {
        let which = if refusals.is_empty() { "the exports" } else { "the other exports" };
        tracing::info!("reloaded {which}: {served}");
    }
}
