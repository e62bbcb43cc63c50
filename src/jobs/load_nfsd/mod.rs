//! `load-nfsd`: gets the kernel ready for an NFS server.

mod lockd;
pub mod orphans;
mod persist;
mod server;
mod state_folder;

use anyhow::Result;
use caps::Capability;

use crate::adapters::modules::{self, Presence};
use crate::engine::journal::Kept;
use crate::engine::{Action, Job, Plan};
use crate::host::{Host, preflight};
use crate::settings::Settings;

/// The server comes before the steps that write files, so that one with the wrong versions leaves the host as it was.
pub static JOB: Job = Job {
    name: "load-nfsd",
    about: "Load nfsd, pin its versions and prepare the state folder",
    steps: &[load_modules, server::step, lockd::step, state_folder::step, persist::step],
    needs_host_network: true,
    admit: require_the_right_to_load,
    follows_mounts: true,
    ..Job::PLAIN
};

const MODULES: [&str; 3] = ["nfsd", "nfs", "lockd"];

/// A node that is a container has no such right, and needs none once its machine has loaded the modules.
fn require_the_right_to_load(_: &Host, _: &Settings) -> Result<()> {
    for name in MODULES {
        if modules::presence(name)? == Presence::Absent && preflight::node_owns_its_kernel()? {
            return preflight::require(&[Capability::CAP_SYS_MODULE]);
        }
    }
    Ok(())
}

fn load_modules(_: &Host, _: &Settings, plan: &mut Plan) -> Result<()> {
    let mut absent = Vec::new();
    for name in MODULES {
        let item = format!("module {name}");
        match modules::presence(name)? {
            Presence::Loaded => plan.ok(item, "loaded"),
            Presence::BuiltIn => plan.ok(item, "built in"),
            Presence::Absent => {
                let load = Action::new(item, "not loaded", "loaded", move |host| modules::load(host, name));
                plan.act(load.leaving(Kept::Module { name: name.to_owned() }));
                absent.push(name);
            }
        }
    }
    if absent.is_empty() { Ok(()) } else { modules::ensure_loadable(&absent) }
}
