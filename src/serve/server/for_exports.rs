//! Joins the exports, or the private volumes, to the running server.

use std::time::Instant;

use super::context::Server;
use super::kernel::RunningKernel;
use super::served::Served;
use crate::adapters::nfsd::open_files;
use crate::serve::daemons::Launcher;
use crate::serve::exports::Reload;
use crate::serve::recovery::late_disks;
use crate::serve::state::exports_memory;

/// Applies changes of the exports files and the mounts.
pub fn turn(server: &mut Server) {
    let (Some(running), Served::Exports(exports)) = (&mut server.running, &mut server.served) else { return };
    let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
    let generation = exports.generation;
    if let Some(outcome) = exports.turn(server.launcher.host, kernel) {
        server.refusals.reset_deduplication();
        server.shared.status.send_modify(|status| match outcome {
            Reload::Done => status.reloads += 1,
            Reload::Refused => status.failed_reloads += 1,
        });
    }
    if exports.generation != generation {
        server.next_check = Instant::now();
    }
}

/// Their part of the health check. Returns their faults.
pub fn check(server: &mut Server) -> Vec<String> {
    let Some(running) = &mut server.running else { return Vec::new() };
    let (launcher @ Launcher { host, control, .. }, changes) = (server.launcher, &server.kernel_changes);
    let (followed, mut faults) = match &mut server.served {
        Served::Exports(exports) => {
            if exports.remembered.is_unread() {
                exports.recall(exports_memory::read(&mut server.state));
            }
            let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
            let followed = exports.check(host, kernel).and_then(|()| {
                match late_disks::follow(&mut kernel.running.late_disks, &launcher, changes, &mut **exports)? {
                    true => exports.check(host, kernel),
                    false => Ok(()),
                }
            });
            (followed, exports.summary.faults.clone())
        }
        Served::Volumes(volumes) => {
            volumes.check(|| open_files::holders(host, control, false));
            (late_disks::follow(&mut running.late_disks, &launcher, changes, volumes).map(drop), volumes.faults())
        }
    };
    remember(server);
    faults.extend(followed.err().map(|error| format!("cannot follow the exports: {error:#}")));
    faults
}

pub fn remember(server: &mut Server) {
    // Write nothing during a take-over: a successor that gives the server back must leave the stored memory unchanged.
    if let (None, Served::Exports(exports)) = (&server.predecessor, &mut server.served)
        && let Some(to_save) = exports.remembered.take_what_to_save()
    {
        exports_memory::save(&mut server.state, to_save);
    }
}
