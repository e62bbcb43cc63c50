//! Who holds port 111, on TCP and UDP. A pod that holds it is the goal, not drift.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{SERVICE, SOCKET};
use crate::engine::Plan;
use crate::exit::NotReady;
use crate::host::process::Process;
use crate::host::{Host, sockets};

pub const PORT: u16 = 111;
const ITEM: &str = "port 111";

/// A killed process loses its descriptors before its sockets close, and a dying NFS server can stall between the two.
const PATIENCE_WITH_THE_DYING: Duration = Duration::from_secs(60);

pub fn holders_of_the_port(host: &Host) -> Result<Vec<Process>> {
    let started = Instant::now();
    host.wait_for(&format!("a socket on port {PORT} that no process holds to close"), || {
        let listeners = sockets::listeners_on(PORT)?;
        let found = sockets::holders(&listeners, &["rpcbind"])?;
        if let Some(unheld) = listeners.iter().find(|listener| !found.contains_key(&listener.inode)) {
            ensure!(
                started.elapsed() < PATIENCE_WITH_THE_DYING,
                "cannot tell who holds port {PORT} ({}): no process in sight has that socket. \
                 Look with `ss -lntup` on the host or, if the node is a container, on the machine that runs it.",
                unheld.protocol
            );
            return Ok(None);
        }
        let mut holders: Vec<Process> = found.into_values().collect();
        holders.sort_by_key(|holder| holder.pid);
        holders.dedup();
        Ok(Some(holders))
    })
}

/// PID 1 holds the port on behalf of the socket unit.
pub fn is_the_hosts_rpcbind(holder: &Process) -> bool {
    holder.is_the_hosts() && (holder.pid == 1 || holder.is_in_unit(SERVICE) || holder.is_in_unit(SOCKET))
}

/// While the units run, their own hold on the port is no finding: stopping them is in the plan.
pub fn judge(host: &Host, plan: &mut Plan, units_are_running: bool) -> Result<()> {
    let holders = holders_of_the_port(host)?;
    let (ours, others): (Vec<_>, Vec<_>) =
        holders.iter().partition(|holder| units_are_running && is_the_hosts_rpcbind(holder));
    if let Some(holder) = others.iter().find(|holder| holder.is_the_hosts()) {
        return Err(NotReady::because(format!(
            "the host's {holder} holds port {PORT}, which a pod's rpcbind needs. Stop it and whatever starts it, then run nfsprep again."
        )));
    }
    match (ours.first(), others.first()) {
        (Some(_), _) => {}
        (None, Some(holder)) => plan.ok(ITEM, format!("held by a pod's {holder}")),
        (None, None) => plan.ok(ITEM, "free"),
    }
    Ok(())
}
