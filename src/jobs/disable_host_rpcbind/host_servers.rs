//! An NFS server of the host's own needs the host's rpcbind.

use anyhow::{Result, bail};

use crate::adapters::nfsd::host_server;
use crate::adapters::systemd::{Systemd, Unit};
use crate::host::Host;
use crate::problem::Problem;
use crate::settings::Settings;

pub const UNITS: [&str; 2] = [host_server::UNIT, "nfs-ganesha.service"];

pub fn admit(host: &Host, settings: &Settings) -> Result<()> {
    let Some(systemd) = Systemd::of(host)?.filter(|_| !settings.force) else { return Ok(()) };
    // If systemd cannot be asked, the job's own step fails on that, and the other jobs go on.
    let Ok(servers) = systemd.units(&UNITS) else { return Ok(()) };
    refuse_if_in_use(&systemd, &servers)
}

pub fn refuse_if_in_use(systemd: &Systemd, servers: &[Unit]) -> Result<()> {
    for server in servers {
        if let Some(state) = systemd.active_or_enabled(server)? {
            bail!(Problem::new(
                format!("the host's own NFS server ({}) is {state}, and needs the host's rpcbind", server.name),
                "Use the role host-server, which keeps it as it is, or disable that server. \
                 --force masks rpcbind all the same.",
            ));
        }
    }
    Ok(())
}
