//! Tells the state folder and the log that this `serve` runs the server.

use anyhow::Result;

use super::context::Server;
use super::for_exports;
use super::running::Running;
use crate::adapters::nfsd::Versions;
use crate::adapters::tcp_connections::ClosedConnections;
use crate::serve::control::mount_lines;
use crate::serve::daemons::{self, Launcher};
use crate::serve::handover::linger;
use crate::serve::lifecycle::State;
use crate::serve::state::Record;

/// Writes the record if one is due. It stays due until the last record can be read, whose retired pods it must keep.
pub fn write_record(server: &mut Server) -> Result<()> {
    let Some(due) = server.due_record else { return Ok(()) };
    let last: Record = server.state.read(Record::FILE)?;
    let record = last.followed_by(&server.shared.socket, server.pod.as_deref(), server.launcher.config, due.retires);
    let lockd = server.running.as_ref().and_then(Running::lockd_ports);
    server.state.write(Record::FILE, &Record { lockd, ..record });
    server.due_record = None;
    Ok(())
}

pub fn serving(server: &mut Server) {
    let Launcher { host, control, config, .. } = server.launcher;
    if let Some(error) = server.error.take() {
        tracing::warn!("{error:#}");
    }
    for_exports::remember(server);
    server.ended_connections = ClosedConnections::watch(host, config.ports.nfs).ok();
    linger::arrange(host, control, config, &server.kernel_changes);
    server.shared.status.send_modify(|status| {
        daemons::wanted(config).for_each(|daemon| _ = status.restarts.entry(daemon.name).or_default());
    });
    let v3 = config.versions.has_any(Versions::V3).then(|| "3".to_owned());
    let versions: Vec<String> =
        v3.into_iter().chain(config.minor_versions().map(|minor| format!("4.{minor}"))).collect();
    let (port, threads, paths) =
        (config.ports.nfs, control.threads().unwrap_or(config.threads.least), server.served.in_short());
    let advice = server.served.exports().map(|exports| mount_lines::mount_lines(host, exports, config));
    // Publish the state first: whoever reads the next log line may run a health check at once.
    server.shared.status.send_modify(|status| status.state = State::Serving);
    tracing::info!("serving NFS {} on port {port}, with {threads} threads: {paths}", versions.join(", "));
    advice.iter().flatten().for_each(|line| tracing::info!("{line}"));
}
