//! Pinning lockd's port.

use anyhow::Result;

use crate::engine::{Plan, Setting};
use crate::host::sockets::{self, Protocol};
use crate::host::{Host, process, sysctl};
use crate::settings::Settings;

/// Each is a parameter of the module and, once that is loaded, a sysctl under `fs.nfs`.
pub const PARAMETERS: [&str; 2] = ["nlm_tcpport", "nlm_udpport"];

pub fn step(_: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let Some(port) = settings.lockd_port else { return Ok(()) };
    for name in PARAMETERS.map(|parameter| format!("fs.nfs.{parameter}")) {
        match sysctl::read(&name)? {
            Some(seen) => plan.want(Setting::Sysctl { name }, seen, port),
            None => plan.unknown(&Setting::Sysctl { name }, port),
        }
    }
    // lockd reads the pin only when it starts, so the sysctl says nothing of the port that it has now.
    let listens_there = sockets::listeners_on(port)?.iter().any(|listener| listener.protocol == Protocol::Tcp);
    if !listens_there && process::all()?.any(|process| process.name == "lockd") {
        plan.warn(format!(
            "lockd is already running on another port. It moves to {port} once every NFS server and NFSv3 mount on this node has stopped, \
             or at reboot with --persist."
        ));
    }
    Ok(())
}
