//! `load-nfsd`: gets the kernel ready for an NFS server.

mod hold;
mod host_server;
mod lockd;
mod modules;
mod orphans;
mod server;

use self::hold::Hold;
use super::recipe::Recipe;
use crate::doctor::examinations;
use crate::engine::Job;
use crate::resources::module;
use crate::settings::NfsdMount;

/// The `server` step comes before the steps that write files, so that no file is written if a running server has the
/// wrong versions.
pub static JOB: Recipe = Recipe {
    name: "load-nfsd",
    about: "Load nfsd, pin its versions and prepare the state folder",
    settings: &["nfs-versions", "state-dir", "nfsd-mount", "lockd-port", "persist"],
    unrecorded_settings: &["stop-orphans"],
    packages: None,
    build: |job, asked| Job {
        needs_host_network: true,
        admit: Box::new(modules::require_the_right_to_load),
        follows_mounts: true,
        role: asked.is_for_the_hosts_server.then_some("host-server"),
        condition: Some("NFSServerReady"),
        checks: Some(if asked.is_for_the_hosts_server { examinations::HOST_SERVER } else { examinations::SERVER }),
        ..job
            .step(module::loaded(&modules::NAMES))
            .step(server::step(
                asked.is_for_the_hosts_server,
                (asked.settings.nfsd_mount == NfsdMount::Hold).then(|| Hold::new(asked.settings)),
            ))
            .step(lockd::pin)
            .step(server::prepare_state_folder)
            .step(module::loaded_at_boot(modules::DROP_IN, &modules::NAMES))
            .step(host_server::persist_versions(asked.is_for_the_hosts_server))
            .step(lockd::persist)
    },
};
