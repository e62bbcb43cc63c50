//! The tables of checks. Each runs from top to bottom.

mod mount;
mod services;
#[cfg(test)]
mod tests;

use super::finding::Check;
use super::remote::MountTrial;
use super::survey::Survey;

/// For any server, be it this node or another.
pub const SERVICES: &[Check<Survey>] = &[
    Check { id: "portmapper", judge: services::portmapper },
    Check { id: "only-portmapper", judge: services::only_portmapper },
    Check { id: "dead-registration", judge: services::dead_registration },
    Check { id: "nfs-versions", judge: services::nfs_versions },
    Check { id: "nfs-registered", judge: services::nfs_registered },
    Check { id: "exports", judge: services::exports },
];

/// For another machine's server. On its own node, more can be told about the same things.
pub const FROM_AFAR: &[Check<Survey>] = &[Check { id: "lock-services", judge: services::lock_services }];

pub const MOUNT: &[Check<MountTrial>] =
    &[Check { id: "mount-v3", judge: mount::v3 }, Check { id: "mount-v4", judge: mount::v4 }];
