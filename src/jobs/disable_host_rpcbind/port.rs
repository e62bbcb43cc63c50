//! Whether port 111 is free for a pod. A pod that holds it is the goal, not drift.

use anyhow::Result;

use crate::adapters::rpc::PORTMAPPER_PORT as PORT;
use crate::adapters::rpcbind;
use crate::engine::Plan;
use crate::exit::NotReady;
use crate::host::Host;

const ITEM: &str = "port 111";

/// While the units run, their own hold on the port is no finding: stopping them is in the plan.
pub fn judge(host: &Host, plan: &mut Plan, units_are_running: bool) -> Result<()> {
    let holders = rpcbind::holders_of_the_port(host)?;
    let (ours, others): (Vec<_>, Vec<_>) =
        holders.iter().partition(|holder| units_are_running && rpcbind::is_one_of_the_units(holder));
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
