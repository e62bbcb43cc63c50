//! The NFS server of the host's own packages.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use crate::adapters::systemd::Systemd;
use crate::crash;
use crate::host::{Host, files, program};

pub const UNIT: &str = "nfs-server.service";
const STATD: &str = "rpc-statd.service";
const LOCK_HOLDERS: &str = "/var/lib/nfs/sm";
const LOCK_HOLDERS_ASIDE: &str = "/var/lib/nfs/sm.taken-over";

/// Whether `folder` is where it keeps the lists of its clients.
pub fn shares_its_state(folder: &Path) -> bool {
    folder == Path::new("/var/lib/nfs")
}

/// Disables and stops it, so that its clients can reclaim their locks from the next server. Says whether it was in use.
///
/// A server that stops has statd forget who holds NFSv3 locks. If statd has gone first, it waits a minute for each of those
/// clients instead. So statd runs on, with its list out of reach, which also keeps it from taking on another client.
pub fn retire(host: &Host) -> Result<bool> {
    let Some(systemd) = Systemd::of(host)? else { return Ok(false) };
    // The last try may have been killed.
    put_the_lock_holders_back(host)?;
    if !is_in_use(host)? {
        return Ok(false);
    }
    systemd.disable(UNIT)?;
    if files::exists(host, Path::new(LOCK_HOLDERS))? {
        fs::rename(LOCK_HOLDERS, LOCK_HOLDERS_ASIDE).with_context(|| format!("moving {LOCK_HOLDERS} aside"))?;
    }
    crash::point();
    let stop = |unit| if systemd.unit(unit)?.is_running() { systemd.stop(unit) } else { Ok(()) };
    let stopped = [UNIT, STATD].into_iter().try_for_each(stop);
    put_the_lock_holders_back(host)?;
    stopped.map(|()| true)
}

fn put_the_lock_holders_back(host: &Host) -> Result<()> {
    if !files::exists(host, Path::new(LOCK_HOLDERS_ASIDE))? {
        return Ok(());
    }
    match fs::rename(LOCK_HOLDERS_ASIDE, LOCK_HOLDERS) {
        // Another server has run since, and granted locks. It is too late to reclaim the older ones.
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => fs::remove_dir_all(LOCK_HOLDERS_ASIDE),
        moved => moved,
    }
    .with_context(|| format!("moving {LOCK_HOLDERS_ASIDE} back to {LOCK_HOLDERS}"))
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

/// Whether the kernel's server is the host's own, or is meant to be.
pub fn is_the_server(host: &Host, is_meant_to_be: bool) -> Result<bool> {
    Ok(is_meant_to_be || is_in_use(host)?)
}
