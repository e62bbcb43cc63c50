//! Implements `exports::Kernel` for the running server.

use std::path::Path;

use anyhow::Result;

use super::running::{Running, holders};
use crate::adapters::nfsd::open_files::Holders;
use crate::adapters::nfsd::{caches, statistics};
use crate::serve::daemons::{self, Daemon};
use crate::serve::exports::Kernel;
use crate::serve::exports::traffic::Traffic;
use crate::serve::nfsd::threads;
use crate::serve::state::StateFolder;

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
        holders(&self.running.launcher, self.state)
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
