//! The nfsd mount and the versions, beside whatever server there is.

use anyhow::{Result, bail};

use super::{lockd, orphans};
use crate::adapters::nfsd::{self, Access, MOUNT_POINT, Versions};
use crate::engine::setting::{MOUNTED, NOT_MOUNTED, either};
use crate::engine::{Plan, Setting};
use crate::exit::NotReady;
use crate::host::Host;
use crate::settings::{NfsdMount, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Server {
    None,
    /// Its daemon runs, but nfsd has no listener yet.
    Starting,
    Serving,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    server: Server,
    mounted_on_host: bool,
    /// `None` until the module is loaded.
    versions: Option<Versions>,
}

pub fn step(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let mounted_on_host = nfsd::is_mounted_on_host();
    // With no threads, a daemon matters only in holding back a change of the mount, and finding none reads every process.
    let mount_is_due = mounted_on_host != (settings.nfsd_mount == NfsdMount::Host);
    let daemon_matters = nfsd::has_threads_in_any_network()? || (mount_is_due && nfsd::is_registered());
    let daemon = if daemon_matters { nfsd::server_daemon()? } else { None };
    let (is_serving, versions) = match nfsd::access(daemon.as_ref())? {
        Access::NoModule => (false, None),
        Access::Open(control) => (control.is_serving()?, Some(control.versions()?)),
        Access::ThreadsWithoutMount => (true, None),
    };
    if is_serving && daemon.is_none() && orphans::confirm(host)? {
        return orphans::plan(settings, plan);
    }
    if is_serving && versions.is_none() {
        bail!(
            "cannot tell nfsd's versions: a server runs without any nfsd mount, and removing a short-lived one would stop it. \
             Run `mount -t nfsd nfsd {MOUNT_POINT}` on the host, and leave it there."
        );
    }
    // NFSv4 needs no rpcbind, so it is no sign of anything that rpcbind does not list it.
    let serves_v3 = is_serving && versions.is_some_and(|versions| versions.has_any(Versions::V3));
    let registrations = if serves_v3 { orphans::registrations() } else { Vec::new() };
    if orphans::only_mountd_registered(&registrations)
        && daemon.as_ref().is_some_and(|daemon| !daemon.is_the_hosts())
        && orphans::confirm_under_successor(host)?
    {
        return orphans::plan_under_successor(settings, plan);
    }
    let server = match (is_serving, daemon) {
        (true, _) => Server::Serving,
        (false, Some(_)) => Server::Starting,
        (false, None) => Server::None,
    };
    plan_for(Seen { server, mounted_on_host, versions }, settings, plan)?;
    lockd::keep_registered(&registrations, plan)
}

fn plan_for(seen: Seen, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let wanted = settings.nfs_versions;
    let mounted = either(seen.mounted_on_host, MOUNTED, NOT_MOUNTED);
    match (seen.server, settings.nfsd_mount) {
        (Server::None, NfsdMount::Host) => plan.want(Setting::NfsdMount, mounted, MOUNTED),
        (Server::None, NfsdMount::Transient) => plan.want(Setting::NfsdMount, mounted, NOT_MOUNTED),
        // A new mount would keep the server's threads alive after it, and the present one may be their last.
        (_, mode) => {
            plan.ok(MOUNT_POINT, format!("{mounted}, beside a running server"));
            if seen.mounted_on_host && mode == NfsdMount::Transient {
                plan.warn(format!(
                    "the host's mount of {MOUNT_POINT} stays while a server runs, and will orphan its threads if it is killed. \
                     Run nfsprep with --stop-orphans when the server next stops."
                ));
            }
        }
    }
    match seen.versions {
        None => plan.unknown(&Setting::NfsdVersions, wanted),
        // While a server exists every write fails with EBUSY, even one that changes nothing.
        Some(versions) if seen.server == Server::Serving && versions != wanted => {
            return Err(NotReady::because(format!(
                "an NFS server is running with the versions {versions}, not {wanted}. The server must stop first, and nfsprep \
                 leaves it running. It sets the versions again when it starts, so make its own setting agree \
                 (for the host's server, --persist does), or give --nfs-versions what it serves."
            )));
        }
        Some(versions) => plan.want(Setting::NfsdVersions, versions, wanted),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(mode: &str, server: Server, mounted_on_host: bool, versions: &str) -> Result<Vec<String>> {
        let mut plan = Plan::default();
        let seen = Seen { server, mounted_on_host, versions: versions.parse().ok() };
        plan_for(seen, &Settings::with(&["--nfsd-mount", mode]), &mut plan).map(|()| plan.describe_changes())
    }

    #[test]
    fn the_mount_changes_only_while_no_server_runs() {
        let (mount, unmount) = ("/proc/fs/nfsd: not mounted -> mounted", "/proc/fs/nfsd: mounted -> not mounted");
        let pin = "nfsd versions: -2 +3 +4 +4.1 +4.2 -> -2 +3 -4 -4.1 -4.2";
        for (mode, server, mounted, versions, expected) in [
            ("host", Server::None, false, "3,4", &[mount, pin][..]),
            ("host", Server::None, false, "not loaded", &[mount]),
            ("host", Server::None, true, "3", &[]),
            ("host", Server::Serving, false, "3", &[]),
            ("transient", Server::None, false, "3,4", &[pin]),
            ("transient", Server::None, true, "3", &[unmount]),
            ("transient", Server::Starting, true, "3", &[]),
            ("transient", Server::Serving, true, "3", &[]),
        ] {
            assert_eq!(changes(mode, server, mounted, versions).unwrap(), expected, "{mode} {server:?} {mounted}");
        }
    }

    #[test]
    fn a_server_with_other_versions_must_stop_first() {
        let error = changes("host", Server::Serving, true, "3,4").unwrap_err();
        assert!(error.is::<NotReady>() && error.to_string().contains("must stop first"), "{error}");
    }
}
