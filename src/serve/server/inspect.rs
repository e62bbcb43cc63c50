//! The look at the kernel's threads that decides how a server starts.

use anyhow::Result;

use super::context::Server;
use crate::crash;
use crate::serve::daemons::{self, Launcher, ports};
use crate::serve::lifecycle::{Event, StopReason, Threads};
use crate::serve::nfsd::kernel_changes::KernelChanges;
use crate::serve::nfsd::threads;
use crate::serve::recovery::hosts_nfsdcld;
use crate::serve::state::Record;

/// Inspects the kernel's threads, and checks that no other server uses them or the ports.
pub fn threads(server: &mut Server) -> Result<Event> {
    let Launcher { host, control, config, .. } = server.launcher;
    crash::point();
    server.state.check();
    server.state.move_daemons(host);
    if let Ok(stored) = server.state.read(KernelChanges::FILE) {
        server.kernel_changes = stored;
    }
    // Without a record, the threads count as another server's until that is ruled out.
    let last: Record = server.state.read(Record::FILE).unwrap_or_default();
    let threads_run = control.threads()? > 0;
    // A statd that is blocked on a frozen state folder keeps its port, even after SIGKILL.
    let excused = Vec::from_iter((threads_run && server.state.has_fault()).then_some(daemons::STATD.name));
    ports::ensure_free(host, config, threads_run, &excused)?;
    if threads_run && last.socket.is_none() && server.predecessor.is_none() {
        ports::ensure_no_hidden_server(host, config.ports.nfs)?;
    }
    if !threads_run {
        hosts_nfsdcld::ensure_none_at_the_first_start(host, config, &mut server.state)?;
    }
    let threads = match threads_run {
        true => obstacle_to_adoption(server, &last)?.map_or(Threads::Adoptable, Threads::Unsuitable),
        false => Threads::None,
    };
    let can_start_cold = threads != Threads::Adoptable && can_start_cold(server);
    Ok(Event::Inspected { threads, can_start_cold })
}

fn can_start_cold(server: &mut Server) -> bool {
    server.error = server.state.ensure_fit_for_a_cold_start().err();
    server.error.is_none()
}

fn obstacle_to_adoption(server: &mut Server, last: &Record) -> Result<Option<StopReason>> {
    let Launcher { control, config, .. } = server.launcher;
    if let Some(difference) = threads::difference(control, config)? {
        return Ok(Some(StopReason::OtherSettings(difference)));
    }
    if config.has_v3() && last.ports.is_some_and(|ports| ports.lockd != config.ports.lockd) {
        return Ok(Some(StopReason::OtherSettings("lockd's port has changed".to_owned())));
    }
    Ok(None)
}
