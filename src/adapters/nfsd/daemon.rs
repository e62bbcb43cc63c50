//! The user-space half of a kernel server, be it the host's or a container's.

use std::path::Path;

use anyhow::Result;

use super::control::MOUNT_POINT;
use crate::host::Host;
use crate::host::process::{self, Process};

/// Where nfs-utils keeps its state.
pub const USUAL_STATE_DIR: &str = "/var/lib/nfs";

/// The one in this network. Anything can take its name. What makes it the daemon is that it is root's, and answers the
/// kernel's questions about exports.
pub fn server_daemon(host: &Host) -> Result<Option<Process>> {
    let is_the_channel = |file: &Path| file.starts_with("/proc") && file.ends_with("net/rpc/nfsd.export/channel");
    process::find(host, |process| {
        Ok(["rpc.mountd", "nfsv4.exportd"].contains(&process.name.as_str())
            && process.is_roots(host)?
            && process.is_in_our_network(host)?
            && process.has_open(host, is_the_channel)?)
    })
}

/// On a bare host, the daemons of `nfsprep serve` have the host's root, and are still none of the host's own.
pub fn is_a_child_of_serve(host: &Host, process: &Process) -> Result<bool> {
    let Some(parent) = process.parent(host)? else { return Ok(false) };
    let owners_lock = Path::new(MOUNT_POINT).join("threads");
    Ok(parent.is_roots(host)? && parent.has_open(host, |file| file == owners_lock)?)
}
