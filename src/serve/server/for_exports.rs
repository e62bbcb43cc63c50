//! Joins the exports to the running server.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::context::{Server, Shared};
use super::running::Running;
use crate::adapters::nfsd::open_files::{self, Holders};
use crate::adapters::nfsd::{caches, statistics};
use crate::adapters::serve_socket::ExportDescription;
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::daemons::{self, Daemon, Launcher};
use crate::serve::exports::traffic::Traffic;
use crate::serve::exports::{Exports, Kernel, Memory, Reload};
use crate::serve::nfsd::threads;
use crate::serve::state::StateFolder;
use crate::serve::sys::disk_worker::DiskWorker;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn load(host: &Host, config: &Config, worker: &DiskWorker, state: &mut StateFolder, _: &Shared) -> Result<Exports> {
    let memory = state.read::<Memory>(Memory::FILE).ok();
    let has_loaded_memory = memory.is_some();
    let mut exports = Exports::load(
        host,
        &config.source,
        config.export_rules(),
        worker,
        memory.unwrap_or_default(),
        config.take_over,
    )?;
    exports.has_loaded_memory = has_loaded_memory;
    Ok(exports)
}

/// Applies changes of the exports files and the mounts.
pub fn turn(server: &mut Server) {
    let (host, generation) = (server.launcher.host, server.exports.generation);
    let is_requested = std::mem::take(&mut server.exports.reload_is_requested);
    let is_due = is_requested || server.exports.next_poll <= Instant::now();
    let Some(running) = server.running.as_mut().filter(|_| is_due) else { return };
    let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
    if is_requested || server.exports.files_have_changed() {
        server.refusals.reset_deduplication();
        let outcome = server.exports.reload(host, kernel, is_requested);
        server.shared.status.send_modify(|status| match outcome {
            Reload::Done => status.reloads += 1,
            Reload::Refused => status.failed_reloads += 1,
        });
    } else if server.next_check > Instant::now() {
        server.exports.follow(host, kernel, false).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
    server.exports.next_poll = Instant::now() + POLL_INTERVAL;
    if server.exports.generation != generation {
        server.next_check = Instant::now();
    }
}

/// The exports' part of the health check. Returns their faults.
pub fn check(server: &mut Server) -> Vec<String> {
    let Some(running) = &mut server.running else { return Vec::new() };
    let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
    let followed = server.exports.follow(server.launcher.host, kernel, true);
    remember(server);
    let mut faults = server.exports.summary.faults.clone();
    faults.extend(followed.err().map(|error| format!("cannot follow the exports: {error:#}")));
    faults
}

pub fn remember(server: &mut Server) {
    if !server.exports.has_loaded_memory {
        let Ok(stored) = server.state.read(Memory::FILE) else { return };
        server.exports.recall(stored);
        server.exports.has_loaded_memory = true;
    }
    // Write nothing during a take-over: a successor that gives the server back must leave the stored memory unchanged.
    if server.predecessor.is_none() && std::mem::take(&mut server.exports.memory_has_changed) {
        server.state.write(Memory::FILE, &server.exports.memory);
    }
}

pub fn describe<'a>(server: &Server, paths: impl Iterator<Item = &'a PathBuf>) -> Vec<ExportDescription> {
    let is_an_export = |path: &Path| server.exports.wanted.contains_key(path);
    server.exports.describe_these(paths, |path| server.traffic.of_export(path, is_an_export))
}

pub struct RunningKernel<'a, 'b> {
    pub running: &'b mut Running<'a>,
    pub state: &'b mut StateFolder,
    pub traffic: &'b mut Traffic,
}

impl RunningKernel<'_, '_> {
    /// A cache flush resets the kernel's per-export byte counts, so read them first.
    fn flush(&mut self) -> Result<()> {
        self.traffic.count_exports(statistics::export_bytes(self.running.launcher.control));
        self.traffic.forget_cache_entries();
        caches::flush(self.running.launcher.host)
    }
}

fn is_mountd(daemon: &Daemon) -> bool {
    daemon.name == daemons::MOUNTD.name
}

impl Kernel for RunningKernel<'_, '_> {
    fn holders(&mut self) -> Holders {
        let Launcher { host, control, .. } = self.running.launcher;
        let found = open_files::holders(host, control, self.state.may_have_lock_holders(host));
        found.map_err(|error| tracing::warn!("cannot tell which files clients hold: {error:#}")).unwrap_or_default()
    }

    fn pause(&mut self) {
        self.running.supervisor.end(is_mountd);
        self.flush().unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    fn resume(&mut self) -> Result<()> {
        self.flush()?;
        // If it fails, the supervisor goes on trying.
        self.running.restart(self.state, is_mountd).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        Ok(())
    }

    fn drop_locks(&mut self, folder: &Path) {
        self.running.launcher.control.unlock_file_system(folder).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    fn is_in_grace(&self) -> bool {
        threads::are_in_grace(self.running.launcher.host, self.running.launcher.control)
    }
}
