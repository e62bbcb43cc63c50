//! `unmount-at-shutdown`: has the node write out and drop its pods' NFS mounts before it goes down.

use anyhow::Result;

use super::recipe::Recipe;
use crate::adapters::systemd::Systemd;
use crate::engine::{Plan, Resource};
use crate::host::{Host, preflight};
use crate::resources::shutdown_unit::{ShutdownUnit, UNIT, recent_failure};
use crate::resources::unit::RUNNING;
use crate::settings::Settings;

pub static JOB: Recipe = Recipe {
    name: "unmount-at-shutdown",
    about: "At a shutdown, write out and unmount pods' NFS volumes first",
    settings: &[],
    unrecorded_settings: &[],
    packages: None,
    build: |job, _| job.step(arrange),
};

/// A node on which this cannot work still mounts NFS, so that is only a warning.
fn arrange(host: &Host, _: &Settings, plan: &mut Plan) -> Result<()> {
    let obstacle = match recent_failure() {
        Some(failure) => format!("{UNIT} cannot be started: {failure}"),
        None if !preflight::is_in_host_pid_namespace(host) => {
            "this container lacks the host's PID namespace".to_owned()
        }
        None if Systemd::of(host)?.is_none() => "this host runs no systemd".to_owned(),
        None => {
            plan.want(ShutdownUnit {}, ShutdownUnit {}.read(host)?, RUNNING);
            return Ok(());
        }
    };
    plan.warn(
        format!("pods' NFS volumes are not unmounted at a shutdown, since {obstacle}"),
        "Delete the pods that use them before you shut this node down.",
    );
    Ok(())
}
