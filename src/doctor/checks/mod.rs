//! The tables of checks. Each runs from top to bottom.

mod client;
mod inotify;
mod mount;
mod readiness;
mod server;
mod services;
#[cfg(test)]
mod tests;

pub use self::readiness::{NotGathered, judge_report};
use super::facts::client::Client;
use super::facts::inotify::Inotify;
use super::facts::mount_trial::MountTrial;
use super::facts::ports::HeldPort;
use super::facts::server::Server;
use super::facts::survey::Survey;
use crate::report::finding::Check;

/// Stands in for a table whose facts could not be read.
pub const GATHERING: &[Check<NotGathered>] = &[Check { id: "gathering", judge: readiness::gathering }];

pub const INOTIFY: &[Check<Inotify>] = &[
    Check { id: "inotify-instances", judge: inotify::instances },
    Check { id: "inotify-watches", judge: inotify::watches },
];

pub const RPCBIND: &[Check<Vec<HeldPort>>] = &[Check { id: "host-rpcbind", judge: |held| server::host_rpcbind(held) }];

/// For any server, be it this node or another.
pub const SERVICES: &[Check<Survey>] = &[
    Check { id: "portmapper", judge: services::portmapper },
    Check { id: "only-portmapper", judge: services::only_portmapper },
    Check { id: "dead-registration", judge: services::dead_registration },
    Check { id: "nfs-versions", judge: services::nfs_versions },
    Check { id: "nfs-registered", judge: services::nfs_registered },
    Check { id: "exports", judge: services::exports },
];

pub const SERVER: &[Check<Server>] = &[
    Check { id: "ports", judge: server::ports },
    Check { id: "orphans", judge: server::orphans },
    Check { id: "host-nfsd-mount", judge: server::host_nfsd_mount },
    Check { id: "versions-overwritten", judge: server::versions_overwritten },
    Check { id: "lock-services", judge: server::lock_services },
    Check { id: "lockd-port", judge: server::lockd_port },
    Check { id: "nfs-udp", judge: server::nfs_udp },
    Check { id: "re-export", judge: server::re_export },
];

pub const CLIENT: &[Check<Client>] = &[
    Check { id: "client-kernel", judge: client::kernel_support },
    Check { id: "kernel-faults", judge: client::kernel_faults },
    Check { id: "client-locks", judge: client::locks },
    Check { id: "port-111-open", judge: client::port_111_open },
    Check { id: "mounted-servers", judge: client::mounted_servers },
];

pub const NAME: &[Check<anyhow::Error>] = &[Check { id: "server-name", judge: services::server_name }];

/// For another machine's server. On its own node, more can be told about the same things.
pub const FROM_AFAR: &[Check<Survey>] = &[Check { id: "lock-services", judge: services::lock_services }];

pub const MOUNT: &[Check<MountTrial>] =
    &[Check { id: "mount-v3", judge: mount::v3 }, Check { id: "mount-v4", judge: mount::v4 }];
