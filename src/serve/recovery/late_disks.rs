//! Keeps a late disk from costing locks. It looks at the kernel and the exports for the machine of
//! `lifecycle/late_disks.rs`, and carries out its actions.

use anyhow::Result;

use crate::adapters::lockd;
use crate::adapters::tcp_connections::{self, Connection};
use crate::serve::daemons::Launcher;
use crate::serve::exports::Exports;
use crate::serve::lifecycle::late_disks::{Action, LONGEST_WAIT, Look, Stage};
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::threads;
use crate::serve::volumes::Volumes;

/// What is served, as far as the grace period is concerned.
pub trait Awaited {
    /// What is missing, for the log.
    fn late_disks(&self) -> Option<String>;

    fn refuse_waiting_clients(&mut self);

    /// Returns whether clients were being refused.
    fn stop_awaiting_late_disks(&mut self) -> bool;
}

impl Awaited for Exports {
    fn late_disks(&self) -> Option<String> {
        Exports::late_disks(self)
    }

    fn refuse_waiting_clients(&mut self) {
        Exports::refuse_waiting_clients(self);
    }

    fn stop_awaiting_late_disks(&mut self) -> bool {
        Exports::stop_awaiting_late_disks(self)
    }
}

impl Awaited for Volumes {
    fn late_disks(&self) -> Option<String> {
        self.late_volumes()
    }

    fn refuse_waiting_clients(&mut self) {
        self.set_refusing(true);
    }

    fn stop_awaiting_late_disks(&mut self) -> bool {
        self.set_refusing(false)
    }
}

/// Returns whether the exports must be applied again. The grace period may be one that an earlier `serve` began.
pub fn follow(
    stage: &mut Stage,
    launcher: &Launcher,
    changes: &KernelChanges,
    exports: &mut dyn Awaited,
) -> Result<bool> {
    let Launcher { host, control, config, .. } = *launcher;
    if *stage == Stage::Over {
        return Ok(false);
    }
    let Some(long) = changes.long_grace_period(host)? else {
        *stage = Stage::Over;
        return Ok(false);
    };
    let late = exports.late_disks();
    let look = Look {
        elapsed: long.elapsed()?,
        a_disk_is_missing: late.is_some(),
        can_be_reached: !config.is_behind_a_service
            || tcp_connections::to_port(host, config.ports.nfs)?.iter().any(Connection::is_in_use),
        grace_period_runs: threads::grace_period_runs(host, control)?,
    };
    let (actions, mut has_changed);
    ((*stage, actions), has_changed) = (stage.after(look, long.usual), false);
    for action in actions {
        match action {
            Action::EndV4Period => threads::end_v4_grace_period(control),
            Action::EndLockdPeriod => lockd::end_grace(host)?,
            Action::Refuse => {
                tracing::warn!(
                    "{} did not come within {} s, so clients lose any locks that they held there. Until the grace \
                     period ends they get \"Stale file handle\" for it, so that they reclaim their other locks.",
                    late.as_deref().unwrap_or_default(),
                    LONGEST_WAIT.as_secs()
                );
                exports.refuse_waiting_clients();
                has_changed = true;
            }
            Action::Finish => has_changed |= exports.stop_awaiting_late_disks(),
        }
    }
    Ok(has_changed)
}
