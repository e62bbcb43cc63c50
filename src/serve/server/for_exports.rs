//! Joins the exports to the running server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::context::{Server, Shared};
use super::kernel::RunningKernel;
use crate::adapters::serve_socket::ExportDescription;
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::control::inbox::Request;
use crate::serve::exports::{Exports, Reload};
use crate::serve::recovery::late_disks;
use crate::serve::state::{StateFolder, exports_memory};
use crate::serve::sys::disk_worker::DiskWorker;

pub fn load(
    host: &Host,
    config: &Config,
    worker: &DiskWorker,
    state: &mut StateFolder,
    shared: &Shared,
) -> Result<Exports> {
    let requests = shared.requests.clone();
    let wake = Arc::new(move || requests.send(Request::Wake).is_ok());
    let stored = exports_memory::read(state);
    Exports::load(host, (&config.source, config.export_rules()), worker, wake, stored, config.take_over)
}

/// Applies changes of the exports files and the mounts.
pub fn turn(server: &mut Server) {
    let Some(running) = &mut server.running else { return };
    let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
    let generation = server.exports.generation;
    if let Some(outcome) = server.exports.turn(server.launcher.host, kernel) {
        server.refusals.reset_deduplication();
        server.shared.status.send_modify(|status| match outcome {
            Reload::Done => status.reloads += 1,
            Reload::Refused => status.failed_reloads += 1,
        });
    }
    if server.exports.generation != generation {
        server.next_check = Instant::now();
    }
}

/// The exports' part of the health check. Returns their faults.
pub fn check(server: &mut Server) -> Vec<String> {
    let Some(running) = &mut server.running else { return Vec::new() };
    if server.exports.remembered.is_unread() {
        server.exports.recall(exports_memory::read(&mut server.state));
    }
    let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
    let (launcher, exports) = (server.launcher, &mut server.exports);
    let followed = exports.check(launcher.host, kernel).and_then(|()| {
        match late_disks::follow(&mut kernel.running.late_disks, &launcher, &server.kernel_changes, exports)? {
            true => exports.check(launcher.host, kernel),
            false => Ok(()),
        }
    });
    remember(server);
    let mut faults = server.exports.summary.faults.clone();
    faults.extend(followed.err().map(|error| format!("cannot follow the exports: {error:#}")));
    faults
}

pub fn remember(server: &mut Server) {
    // Write nothing during a take-over: a successor that gives the server back must leave the stored memory unchanged.
    if server.predecessor.is_none()
        && let Some(to_save) = server.exports.remembered.take_what_to_save()
    {
        exports_memory::save(&mut server.state, to_save);
    }
}

pub fn describe<'a>(server: &Server, paths: impl Iterator<Item = &'a PathBuf>) -> Vec<ExportDescription> {
    server.exports.describe_these(paths, |path| server.traffic.of_export(path))
}
