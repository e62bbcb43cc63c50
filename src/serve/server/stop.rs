//! The actions that stop the kernel's threads, and record that.

use anyhow::Result;

use super::context::Server;
use crate::serve::daemons::Launcher;
use crate::serve::lifecycle::StopReason;
use crate::serve::nfsd::left_locks::LeftLocks;
use crate::serve::nfsd::threads;
use crate::serve::recovery::moves;
use crate::serve::state::Record;

pub fn threads(server: &mut Server, reason: &StopReason) -> Result<()> {
    let Launcher { host, control, .. } = server.launcher;
    match reason {
        StopReason::Requested => {}
        StopReason::FailedStart | StopReason::DaemonFailedAndNoHolder => {
            tracing::warn!("stopping nfsd's threads, since {reason}")
        }
        _ => tracing::warn!("restarting nfsd's threads, since {reason}. Clients reclaim their locks."),
    }
    let left_locks = LeftLocks::find(host, control, server.state.may_have_lock_holders(host));
    if let Some(running) = &mut server.running {
        running.prepare_for_a_stop();
    }
    left_locks.release(host, control);
    threads::stop(host, control, &server.kernel_changes)?;
    if let Some(running) = server.running.as_ref().filter(|_| *reason == StopReason::Requested) {
        moves::forget_closed_connections(host, &running.tcp_ports());
    }
    Ok(())
}

pub fn clear_record(server: &mut Server) {
    if let Ok(record) = server.state.read::<Record>(Record::FILE) {
        server.state.write(Record::FILE, &record.ended());
    }
}
