//! `disable-host-rpcbind`: frees port 111 for the rpcbind of a pod.

mod port;
mod statd;
mod units;

use anyhow::Result;

use super::ensure_nfs;
use crate::adapters::rpcbind::{SERVICE, SOCKET};
use crate::adapters::systemd::Systemd;
use crate::engine::{Job, Plan};
use crate::host::{Host, mounts};
use crate::settings::Settings;

pub static JOB: Job = Job {
    name: "disable-host-rpcbind",
    about: "Stop and mask the host's rpcbind",
    steps: &[free_the_port, statd::stop_stray, warn_of_nfs3_locks],
    needs_host_network: true,
    admit: refuse_beside_a_host_server,
    // Unmasking in the middle of an install would leave the package's units half enabled.
    before_revert: ensure_nfs::wait_for_install,
    masks: &[SOCKET, SERVICE],
    ..Job::PLAIN
};

const HOST_SERVERS: [&str; 2] = ["nfs-server.service", "nfs-ganesha.service"];

fn refuse_beside_a_host_server(host: &Host, settings: &Settings) -> Result<()> {
    let Some(systemd) = Systemd::of(host).filter(|_| !settings.force) else { return Ok(()) };
    // If systemd cannot be asked, the job's own step fails on that, and the other jobs go on.
    let Ok(servers) = systemd.units(&HOST_SERVERS) else { return Ok(()) };
    units::refuse_if_in_use(&systemd, &servers)
}

/// Units and port are one step, so that nothing is masked where that would not free the port.
fn free_the_port(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let Some(systemd) = Systemd::of(host) else {
        plan.note("the host runs no systemd, so there is no unit to mask");
        return port::judge(host, plan, false);
    };
    let seen = units::observe(&systemd, settings.force)?;
    units::plan(&seen, plan)?;
    port::judge(host, plan, seen.rpcbind_is_running())
}

fn warn_of_nfs3_locks(_: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    if settings.no_rpcbind {
        plan.note("without rpcbind, NFSv3 mounts need the option nolock, and their locks stay on this node; NFSv4 and its locks are not affected");
    }
    let mounts = mounts::nfs3_with_locks()?;
    if let Some(first) = mounts.first() {
        let others = if mounts.len() > 1 { format!(" and {} more", mounts.len() - 1) } else { String::new() };
        plan.warn(format!(
            "NFSv3 is mounted with locks at {}{others}. Those locks need rpcbind and rpc.statd, and work only while a pod \
             on this node runs both. Mount with nolock, or with NFSv4.",
            first.display()
        ));
    }
    Ok(())
}
