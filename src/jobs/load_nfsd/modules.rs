//! The modules of an NFS server: the right to load them, and loading them at boot.

use anyhow::Result;
use caps::Capability;

use crate::adapters::modules::config::Config;
use crate::adapters::modules::{self, Presence};
use crate::engine::Plan;
use crate::host::{Host, preflight};
use crate::resources::drop_in;
use crate::settings::Settings;

pub const NAMES: [&str; 3] = ["nfsd", "nfs", "lockd"];
const DROP_IN: &str = "/etc/modules-load.d/nfsprep.conf";

/// A node that is a container has no such right, and needs none once its machine has loaded the modules.
pub fn require_the_right_to_load(host: &Host, _: &Settings) -> Result<()> {
    for name in NAMES {
        if modules::presence(host, name)? == Presence::Absent && preflight::node_owns_its_kernel(host)? {
            return preflight::require(&[Capability::CAP_SYS_MODULE]);
        }
    }
    Ok(())
}

pub fn persist(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    if !settings.persist {
        return Ok(());
    }
    drop_in::want(host, plan, DROP_IN, &(NAMES.join("\n") + "\n"))?;
    let config = Config::read(host)?;
    for name in NAMES {
        if let Some(file) = config.blacklisted_in(name) {
            drop_in::warn_of_override(plan, file, &format!("blacklists {name}"), DROP_IN);
        }
    }
    Ok(())
}
