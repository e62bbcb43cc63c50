//! The NFS server of the host's own packages.

use std::path::Path;

use anyhow::Result;

use crate::adapters::systemd::Systemd;
use crate::host::{Host, program};

pub const UNIT: &str = "nfs-server.service";
const STATD: &str = "rpc-statd.service";

/// Whether `folder` is where it keeps the lists of its clients.
pub fn shares_its_state(folder: &Path) -> bool {
    folder == Path::new("/var/lib/nfs")
}

/// Disables and stops it, so that its clients can reclaim their locks from the next server. Says whether it was in use.
pub fn retire(host: &Host) -> Result<bool> {
    let Some(systemd) = Systemd::of(host)? else { return Ok(false) };
    if !is_in_use(host)? {
        return Ok(false);
    }
    systemd.disable(UNIT)?;
    // A server that stops has statd forget who holds NFSv3 locks, unless statd has gone first.
    for unit in [STATD, UNIT] {
        if systemd.unit(unit)?.is_running() {
            systemd.stop(unit)?;
        }
    }
    Ok(true)
}

pub fn is_installed(host: &Host) -> Result<bool> {
    Ok(program::find(host, "rpc.nfsd")?.is_some())
}

/// A unit that is starting or stopping counts as running.
pub fn is_running(host: &Host) -> Result<bool> {
    Systemd::of(host)?.map_or(Ok(false), |systemd| Ok(systemd.unit(UNIT)?.is_running()))
}

/// Whether it is running or enabled. Some distributions install it with the client, so being installed is enough only
/// on a host without systemd.
pub fn is_in_use(host: &Host) -> Result<bool> {
    Ok(is_installed(host)?
        && match Systemd::of(host)? {
            Some(systemd) => systemd.active_or_enabled(&systemd.unit(UNIT)?)?.is_some(),
            None => true,
        })
}
