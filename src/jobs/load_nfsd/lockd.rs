//! lockd's port: pinning it, and keeping it known to rpcbind.

use anyhow::Result;

use crate::adapters::lockd::{self, PARAMETERS};
use crate::adapters::rpc::Program;
use crate::adapters::rpc::portmap::Registration;
use crate::engine::{Action, Plan, Setting};
use crate::host::sockets::{self, Protocol};
use crate::host::{Host, process, sysctl};
use crate::settings::Settings;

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
    if !listens_there && process::find(|process| process.name == "lockd")?.is_some() {
        plan.warn(format!(
            "lockd is already running on another port. It moves to {port} once every NFS server and NFSv3 mount on this node has stopped, \
             or at reboot with --persist."
        ));
    }
    Ok(())
}

/// An NFSv3 mount on this node keeps lockd running while the server restarts, so the server's new rpcbind never hears
/// of it. New clients then mount, and their locks hang.
pub fn keep_registered(registrations: &[Registration], plan: &mut Plan) -> Result<()> {
    let lists = |program| registrations.iter().any(|entry| entry.program == program);
    if lists(Program::NFS) && !lists(Program::LOCKD) {
        let sockets = lockd::find()?;
        if !sockets.is_empty() {
            plan.act(Action::new("lockd in rpcbind", "not registered", "registered", move |_| {
                lockd::register(&sockets)
            }));
        }
    }
    Ok(())
}
