//! Plans the nfsd mount and the NFS versions, taking any running server into account.

use anyhow::{Result, bail};

use super::hold::Hold;
use super::{lockd, orphans};
use crate::adapters::nfsd::orphans::{confirm, confirm_under_successor, only_mountd_registered, registrations};
use crate::adapters::nfsd::{self, Access, MOUNT_POINT, Versions, host_server};
use crate::engine::{Plan, Step};
use crate::host::Host;
use crate::problem::Problem;
use crate::resources::nfsd_mount::{MOUNTED, NOT_MOUNTED, NfsdMount};
use crate::resources::nfsd_versions::NfsdVersions;
use crate::resources::state_folder;
use crate::resources::words::either;
use crate::settings::{self, Settings};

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
    /// The server is an `nfsprep serve`, which looks after itself.
    has_owner: bool,
}

pub fn step(is_for_the_hosts_server: bool, hold: Option<Hold>) -> impl Step {
    move |host: &Host, settings: &Settings, plan: &mut Plan| {
        let Some(seen) = observe(host, settings, hold.as_ref(), plan)? else { return Ok(()) };
        plan_mount(seen, settings, is_for_the_hosts_server, plan);
        plan_versions(seen, settings, host_server::is_the_server(host, is_for_the_hosts_server)?, plan)
    }
}

/// Skipped under a running `nfsprep serve`, which has already made what it needs in its state folder. Other servers
/// need different entries.
pub fn prepare_state_folder(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    if settings.skips_state_folder {
        plan.ok("state folder", "kept by the server's container");
        return Ok(());
    }
    if nfsd::may_have_threads(host)? && nfsd::access(host, None)?.has_owner()? {
        plan.ok("state folder", "kept by nfsprep serve");
        return Ok(());
    }
    state_folder::prepared(host, settings, plan)
}

/// `None` if there are orphans, since nothing else can be put right until they are gone.
fn observe(host: &Host, settings: &Settings, hold: Option<&Hold>, plan: &mut Plan) -> Result<Option<Seen>> {
    let mounted_on_host = nfsd::is_mounted_on_host(host)?;
    // Searching for the daemon reads every process. Without threads, it matters only if the mount is due to change.
    let mount_is_due = mounted_on_host != (settings.nfsd_mount == settings::NfsdMount::Host);
    let daemon_matters = nfsd::may_have_threads(host)? || (mount_is_due && nfsd::is_registered(host)?);
    let daemon = if daemon_matters { nfsd::server_daemon(host)? } else { None };
    // An open nfsd mount would keep the threads of a server that dies meanwhile, so it is closed before any wait.
    let (is_serving, versions, has_owner) = match nfsd::access(host, daemon.as_ref())? {
        Access::NoModule => (false, None, false),
        Access::Open(control) => (control.is_serving()?, Some(control.versions()?), control.has_owner()?),
        Access::ThreadsWithoutMount => (true, None, false),
    };
    if let Some(hold) = hold {
        hold.plan_mount(host, plan)?;
        if hold.plan_threads(host, is_serving && !has_owner && daemon.is_none(), plan)? {
            return Ok(None);
        }
    }
    if is_serving && !has_owner {
        if daemon.is_none() && confirm(host)? {
            return orphans::plan(settings, plan).map(|()| None);
        }
        // NFSv4 needs no rpcbind, so a missing registration means something only if NFSv3 is on.
        if versions.is_some_and(|versions| versions.has_any(Versions::V3)) {
            let registrations = registrations(host)?;
            if let Some(daemon) = &daemon
                && only_mountd_registered(&registrations)
                && !daemon.belongs_to_host(host)?
                && confirm_under_successor(host)?
            {
                return orphans::plan_under_successor(settings, plan).map(|()| None);
            }
            lockd::keep_registered(host, &registrations, plan)?;
        }
    }
    let server = match (is_serving, has_owner || daemon.is_some()) {
        (true, _) => Server::Serving,
        (false, true) => Server::Starting,
        (false, false) => Server::None,
    };
    Ok(Some(Seen { server, mounted_on_host, versions, has_owner }))
}

fn plan_mount(seen: Seen, settings: &Settings, is_for_the_hosts_server: bool, plan: &mut Plan) {
    let mounted = either(seen.mounted_on_host, MOUNTED, NOT_MOUNTED);
    let is_wanted = settings.nfsd_mount == settings::NfsdMount::Host;
    if seen.server == Server::None {
        plan.want(NfsdMount {}, mounted, either(is_wanted, MOUNTED, NOT_MOUNTED));
    } else {
        // Leave the mount as it is: a new one would keep the threads alive after their server, and removing the last
        // one would stop them.
        plan.ok(MOUNT_POINT, format!("{mounted}, beside a running server"));
        if seen.mounted_on_host && !is_wanted {
            plan.warn(
                format!("the host's mount of {MOUNT_POINT} stays while a server runs, and will orphan its threads if it is killed"),
                "Run nfsprep with --stop-orphans when the server next stops.",
            );
        }
    }
    let stays_mounted = is_wanted && (seen.mounted_on_host || seen.server == Server::None);
    if stays_mounted && !is_for_the_hosts_server && !seen.has_owner {
        plan.note(format!(
            "with {MOUNT_POINT} mounted on the host, a server in a container does not come back once it is killed, \
             unless it is `nfsprep serve`. For any other image, give --nfsd-mount transient."
        ));
    }
}

fn plan_versions(seen: Seen, settings: &Settings, is_the_hosts_server: bool, plan: &mut Plan) -> Result<()> {
    let Some(wanted) = settings.versions_to_set(seen.has_owner || is_the_hosts_server) else { return Ok(()) };
    match (seen.versions, seen.server) {
        (None, Server::Serving) => bail!(Problem::new(
            "cannot tell nfsd's versions: a server runs without any nfsd mount, and removing a short-lived one would stop it",
            format!("Run `mount -t nfsd nfsd {MOUNT_POINT}` on the host, and leave it there."),
        )),
        (None, _) => plan.unknown(&NfsdVersions {}, wanted),
        // While a server exists every write fails with EBUSY, even one that changes nothing.
        (Some(versions), Server::Serving) if versions != wanted => bail!(Problem::not_ready(
            format!("an NFS server is running with the versions {versions}, not {wanted}"),
            "The server must stop first, and nfsprep leaves it running. If it is to keep them, give `--nfs-versions keep`. \
             If not, make its own setting agree (for the host's server, --persist does): it sets them again when it starts.",
        )),
        (Some(versions), _) => plan.want(NfsdVersions {}, versions, wanted),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(mode: &str, server: Server, mounted_on_host: bool, versions: &str) -> Result<Vec<String>> {
        let mut plan = Plan::default();
        let seen = Seen { server, mounted_on_host, versions: versions.parse().ok(), has_owner: false };
        let settings = Settings::with(&["--nfsd-mount", mode]);
        plan_mount(seen, &settings, false, &mut plan);
        plan_versions(seen, &settings, false, &mut plan).map(|()| plan.describe_changes())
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
    fn the_versions_are_left_when_that_is_asked_and_by_default_to_our_server_or_the_hosts() {
        for (flags, has_owner, is_the_hosts, is_ready) in [
            (&["--nfs-versions=KEEP"][..], false, false, true),
            (&[], true, false, true),
            (&[], false, true, true),
            (&[], false, false, false),
            (&["--nfs-versions=3"], true, false, false),
            (&["--nfs-versions=3"], false, true, false),
        ] {
            let seen =
                Seen { server: Server::Serving, mounted_on_host: false, versions: "3,4".parse().ok(), has_owner };
            let planned = plan_versions(seen, &Settings::with(flags), is_the_hosts, &mut Plan::default());
            assert_eq!(planned.is_ok(), is_ready, "{flags:?} {has_owner} {is_the_hosts}");
        }
    }

    #[test]
    fn a_server_with_other_versions_must_stop_first() {
        let error = changes("host", Server::Serving, true, "3,4").unwrap_err();
        assert!(Problem::is_a_verdict(&error) && error.to_string().contains("must stop first"), "{error}");
    }
}
