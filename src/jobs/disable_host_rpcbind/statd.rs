//! An rpc.statd that belongs to no unit. `mount.nfs` starts one when the unit will not start, and a pod's cannot start beside it.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::engine::{Action, Plan};
use crate::host::process::Process;
use crate::host::{Host, files};
use crate::settings::Settings;

/// statd always writes this, which spares a search through every process.
const PID_FILE: &str = "/run/rpc.statd.pid";

pub fn stop_stray(_: &Host, _: &Settings, plan: &mut Plan) -> Result<()> {
    if let Some(statd) = find()? {
        plan.act(Action::new(format!("the host's {statd}"), "running", "stopped", move |host| stop(host, &statd)));
    }
    Ok(())
}

fn find() -> Result<Option<Process>> {
    let named = files::read_if_present(PID_FILE)?.and_then(|text| Process::with_pid(text.trim().parse().ok()?));
    Ok(named.filter(|process| {
        process.name == "rpc.statd" && process.is_the_hosts() && !process.is_in_unit("rpc-statd.service")
    }))
}

fn stop(host: &Host, statd: &Process) -> Result<()> {
    match kill(Pid::from_raw(statd.pid), Signal::SIGTERM) {
        Ok(()) | Err(Errno::ESRCH) => {
            host.wait_for(&format!("{statd} to stop"), || Ok(find()?.is_none().then_some(())))
        }
        Err(error) => Err(error).with_context(|| format!("stopping {statd}")),
    }
}
