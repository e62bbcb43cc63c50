//! The tables of checks. Each runs from top to bottom.

mod capacity;
mod claims;
mod client;
mod daemons;
mod inotify;
mod longhorn;
mod mount;
mod mounted;
mod netboot;
mod path;
mod readiness;
mod server;
mod services;
mod serving;
#[cfg(test)]
mod tests;
mod times;

pub use self::readiness::{NotGathered, judge_job, judge_refusal};
use super::facts::client::Client;
use super::facts::inotify::Inotify;
use super::facts::longhorn::Longhorn;
use super::facts::mount_trial::MountTrial;
use super::facts::mounted::Mounted;
use super::facts::netboot::Netboot;
use super::facts::path_trial::PathTrial;
use super::facts::ports::HeldPort;
use super::facts::server::Server;
use super::facts::survey::Survey;
use super::facts::times::Times;
use crate::doctor::facts::claims::Claims;
use crate::report::finding::{Check, Finding, Verdict, judge};

/// The most findings for one check id. When a server is down, all its mounts fail the same check.
const MAX_MOUNTS_SHOWN: usize = 10;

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
    Check { id: "export-file-system", judge: serving::export_file_system },
    Check { id: "nfs4-root", judge: serving::nfs4_root },
    Check { id: "stuck-threads", judge: serving::stuck_threads },
    Check { id: "busy-threads", judge: capacity::busy_threads },
    Check { id: "disk-space", judge: capacity::disk_space },
    Check { id: "group-limit", judge: capacity::group_limit },
    Check { id: "state-folder", judge: serving::state_folder },
    Check { id: "other-daemons", judge: daemons::other_daemons },
    Check { id: "client-tracking", judge: daemons::client_tracking },
    Check { id: "grace", judge: serving::grace },
    Check { id: "serve", judge: serving::serve },
    Check { id: "serve-warnings", judge: serving::serve_warnings },
    Check { id: "failover", judge: serving::failover },
];

pub const CLIENT: &[Check<Client>] = &[
    Check { id: "client-kernel", judge: client::kernel_support },
    Check { id: "kernel-faults", judge: client::kernel_faults },
    Check { id: "cilium", judge: client::cilium },
    Check { id: "client-locks", judge: client::locks },
    Check { id: "port-111-open", judge: client::port_111_open },
    Check { id: "client-identity", judge: client::identity },
    Check { id: "mounted-servers", judge: client::mounted_servers },
];

pub const LONGHORN: &[Check<Longhorn>] = &[
    Check { id: "multipathd", judge: longhorn::multipathd },
    Check { id: "kubelet-mount", judge: longhorn::kubelet_mount },
    Check { id: "nfs-default-version", judge: longhorn::default_version },
];

pub const ALL_MOUNTS: &[Check<Vec<Mounted>>] = &[Check { id: "mounts", judge: |all| mounted::working(all) }];

pub const EACH_MOUNT: &[Check<Mounted>] = &[
    Check { id: "mount-stale", judge: mounted::stale },
    Check { id: "mount-hung", judge: mounted::hung },
    Check { id: "mount-refused", judge: mounted::refused },
    Check { id: "mount-locks", judge: mounted::locks },
    Check { id: "mount-soft", judge: mounted::soft },
    Check { id: "mount-retransmissions", judge: mounted::retransmissions },
];

/// Also the id of a path that is on no NFS mount.
pub const MOUNT_PATH: &str = "mount-path";

pub const PATH: &[Check<PathTrial>] =
    &[Check { id: MOUNT_PATH, judge: path::reading }, Check { id: "mount-write", judge: path::writing }];

pub const TIMES: &[Check<Times>] =
    &[Check { id: "network-time", judge: times::network }, Check { id: "server-time", judge: times::server }];

pub const NETBOOT: &[Check<Netboot>] = &[
    Check { id: "netboot-kernel", judge: netboot::kernel },
    Check { id: "netboot-klibc", judge: netboot::klibc },
    Check { id: "netboot-root", judge: netboot::root },
    Check { id: "netboot-init", judge: netboot::init },
    Check { id: "netboot", judge: netboot::line },
];

pub const CLAIMS: &[Check<anyhow::Result<Claims>>] = &[
    Check { id: "claims-disk", judge: claims::disk },
    Check { id: "claims-sizes", judge: claims::sizes },
    Check { id: "claims-limits", judge: claims::limits },
    Check { id: "claims-groups", judge: claims::groups },
    Check { id: "claims-room", judge: claims::room },
    Check { id: "claims-folders", judge: claims::folders },
];

pub const NAME: &[Check<anyhow::Error>] = &[Check { id: "server-name", judge: services::server_name }];

/// For a remote server. On the server's own node, [`SERVER`] has a more detailed check with the same id.
pub const REMOTE_SERVER: &[Check<Survey>] = &[Check { id: "lock-services", judge: services::lock_services }];

pub const MOUNT: &[Check<MountTrial>] =
    &[Check { id: "mount-v3", judge: mount::v3 }, Check { id: "mount-v4", judge: mount::v4 }];

/// Runs the checks on each mount. Faulty mounts beyond the limit are listed as evidence of the last finding.
pub fn judge_mounts(all: &Vec<Mounted>) -> Vec<Finding> {
    let mut findings = judge(ALL_MOUNTS, all);
    for &Check { id, judge } in EACH_MOUNT {
        let mut verdicts: Vec<Verdict> = all.iter().filter_map(judge).collect();
        let rest = verdicts.split_off(verdicts.len().min(MAX_MOUNTS_SHOWN));
        if let Some(last) = verdicts.last_mut() {
            last.evidence.extend(rest.into_iter().map(|verdict| format!("also: {}", verdict.summary)));
        }
        findings.extend(verdicts.into_iter().map(|verdict| Finding { id, verdict }));
    }
    findings
}
