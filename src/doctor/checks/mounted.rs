//! Judges one NFS mount.

use std::path::Path;

use nix::errno::Errno;

use crate::adapters::nfs_mounts::NfsMount;
use crate::adapters::nfs_mounts::prober::TIMEOUT;
use crate::adapters::rpc::mount::Access;
use crate::adapters::rpc::{Error, PORTMAPPER_PORT};
use crate::doctor::facts::mount_state::{CLIENT_WAIT_FUNCTIONS, State};
use crate::doctor::facts::mounted::Mounted;
use crate::doctor::facts::remotes::LockFault;
use crate::host::tasks::STUCK_AFTER;
use crate::input::quote;
use crate::report::finding::Verdict;
use crate::report::text::counted;

const MAX_TASKS_SHOWN: usize = 10;
/// Fewer retransmissions than this are ignored, whatever their percentage.
const MIN_RETRANSMISSIONS: u64 = 10;
const HIGH_PERCENTAGE: u64 = 3;
/// Options that the mount table shows but that `mount` negotiates itself, so a remount command leaves them out.
const DERIVED_OPTIONS: [&str; 9] =
    ["addr", "clientaddr", "mountaddr", "mountvers", "mountport", "mountproto", "namlen", "rsize", "wsize"];

pub fn name(mount: &NfsMount) -> String {
    format!("{} ({})", mount.point().display(), mount.source())
}

fn quoted_point(mount: &NfsMount) -> String {
    quote(&mount.point().to_string_lossy())
}

fn delete_pods_cure(mounted: &Mounted) -> String {
    match Vec::from_iter(mounted.pods.iter().map(String::as_str)).as_slice() {
        [] => "delete each pod of this node that uses the volume".to_owned(),
        pods => format!("delete the pod {}", pods.join(" and ")),
    }
}

/// How to get rid of a mount whose server will never answer.
fn force_unmount_cure(mounted: &Mounted) -> String {
    let mount = &mounted.mount;
    if mount.is_kubelet_managed {
        format!(
            "{}, and leave the unmounting to the kubelet; if that hangs, drain and reboot the node",
            delete_pods_cure(mounted)
        )
    } else if mount.point() == Path::new("/") {
        "boot from another root".to_owned()
    } else {
        format!("run `umount -f -l {}`, which detaches it at once and may take minutes to return", quoted_point(mount))
    }
}

/// How to get a new mount in the place of this one, with `changes` made to its options.
fn remount_cure(mounted: &Mounted, changes: &[(&str, &str)]) -> String {
    let mount = &mounted.mount;
    if mount.is_kubelet_managed {
        return format!("{}, so that the kubelet mounts it anew", delete_pods_cure(mounted));
    }
    if mount.point() == Path::new("/") {
        return "reboot, since it is the root".to_owned();
    }
    let option = |(name, value): (&String, &Option<String>)| {
        let name = changes.iter().find(|(old, _)| old == name).map_or(name.as_str(), |(_, new)| new);
        let is_left_out = DERIVED_OPTIONS.contains(&name) || (name == "rw" && mount.has("ro"));
        (!is_left_out).then(|| value.as_ref().map_or(name.to_owned(), |value| format!("{name}={value}")))
    };
    let mut options: Vec<_> =
        mount.info.super_options.iter().chain(&mount.info.mount_options).filter_map(option).collect();
    options.sort();
    options.dedup();
    let (point, source) = (quoted_point(mount), quote(&mount.source()));
    format!(
        "run `umount -l {point} && mount -t nfs -o {} {source} {point}` where it was mounted, and restart what uses it",
        quote(&options.join(","))
    )
}

fn with_usage_evidence(verdict: Verdict, mounted: &Mounted) -> Verdict {
    let waiting = mounted.waiting.iter().take(MAX_TASKS_SHOWN).map(|waiting| {
        format!("waiting: {}, in {}", waiting.task, waiting.function_with(&CLIENT_WAIT_FUNCTIONS).unwrap_or_default())
    });
    let pods = mounted.pods.iter().map(|pod| format!("used by the pod {pod}"));
    verdict.with(waiting).with(pods).with(mounted.log.iter().map(|line| format!("the kernel said: {line}")))
}

pub fn stale(mounted: &Mounted) -> Option<Verdict> {
    let (server, path) = mounted.mount.server_and_path();
    let again = remount_cure(mounted, &[]);
    let (cause, cure) = match (mounted.state == State::Stale).then_some(mounted.new_mount_access)? {
        Some(Access::Granted) => (format!("{path} was replaced on {server}, or its export's fsid has changed"), again),
        Some(Access::NoSuchPath) => (
            format!("{path} was removed on {server}, or is no longer exported"),
            format!("put that folder and its export back, then {again}"),
        ),
        Some(Access::Denied) => (
            format!("{server} no longer exports {path} to this client"),
            format!("export it to this client again. If it is then still stale, {again}"),
        ),
        _ => (
            format!("{path} was removed, replaced or unexported on {server}"),
            format!("make sure that it is there and exported to this client, then {again}"),
        ),
    };
    Some(with_usage_evidence(Verdict::problem(format!("{} is stale: {cause}", name(&mounted.mount)), cure), mounted))
}

pub fn hung(mounted: &Mounted) -> Option<Verdict> {
    let (mount, (server, _)) = (&mounted.mount, mounted.mount.server_and_path());
    let on_the_server = format!(
        "run `nfsprep doctor server` on {server}: a disk under the export may be frozen or hung, its threads all busy, or \
         its mountd gone. If it finds nothing, look for a link that drops large packets. The programs go on once it answers"
    );
    let (cause, cure) = match (mounted.state, &mounted.server_fault) {
        (State::Silent | State::Stuck, Some(error)) => (
            format!("its server does not answer ({error})"),
            format!(
                "bring {server} back, and the programs go on. {}If it is gone for good, {}",
                if mount.is_kubelet_managed {
                    "If it is a pod that runs, let its NetworkPolicy admit this node. "
                } else {
                    ""
                },
                force_unmount_cure(mounted)
            ),
        ),
        (State::Silent, None) => {
            (format!("its server can be reached, but a stat got no answer in {} s", TIMEOUT.as_secs()), on_the_server)
        }
        (State::Stuck, None) => {
            let tasks = counted(mounted.waiting.len(), "task");
            (format!("its server answers, but has kept {tasks} waiting for {} s", STUCK_AFTER.as_secs()), on_the_server)
        }
        _ => return None,
    };
    let counters = &mount.statistics;
    let transport = format!(
        "the transport has sent {} requests and got {} answers, over {}",
        counters.sent,
        counters.answered,
        counted(counters.connections as usize, "connection")
    );
    Some(
        with_usage_evidence(Verdict::problem(format!("{} is hung: {cause}", name(mount)), cure), mounted)
            .with([transport]),
    )
}

pub fn refused(mounted: &Mounted) -> Option<Verdict> {
    let State::Refused(errno) = mounted.state else { return None };
    let has_kerberos = mounted.mount.option("sec").is_some_and(|flavour| flavour.starts_with("krb5"));
    let cure = match (errno, mounted.new_mount_access) {
        (Errno::EACCES | Errno::EPERM | Errno::EKEYEXPIRED, _) if has_kerberos => {
            "get a Kerberos ticket or renew the host's key, and check that rpc.gssd runs".to_owned()
        }
        (_, Some(Access::Granted)) => format!(
            "a new mount would be granted, so the export may have lost `insecure` or changed its `sec=`. Undo that, or {}",
            remount_cure(mounted, &[])
        ),
        (Errno::EACCES | Errno::EPERM, _) => {
            "export it to this client again, with the `sec=` and the `insecure` that it had. An address that has changed \
             needs adding"
                .to_owned()
        }
        _ => format!("read the server's log and `dmesg` here, then {}", remount_cure(mounted, &[])),
    };
    let summary = format!("{} is refused by its server: {}", name(&mounted.mount), errno.desc());
    Some(with_usage_evidence(Verdict::problem(summary, cure), mounted))
}

pub fn locks(mounted: &Mounted) -> Option<Verdict> {
    let server = mounted.mount.server_and_path().0;
    let cure_at = |port: u16, error: &Error| match error {
        Error::Refused | Error::NotServed => {
            format!("restart the NFS server on {server}, or open port {port} to this client")
        }
        _ => format!("open port {port} of {server} to this client, TCP and UDP. lockd's port must be pinned for that"),
    };
    let (cause, cure) = match mounted.lock_fault.as_ref()? {
        LockFault::Portmapper(error) => {
            (format!("the server's portmapper does not answer ({error})"), cure_at(PORTMAPPER_PORT, error))
        }
        LockFault::NotRegistered => {
            ("the server has no lockd registered".to_owned(), format!("run `nfsprep doctor server` on {server}"))
        }
        LockFault::Lockd(port, error) => {
            (format!("the server's lockd does not answer on port {port} ({error})"), cure_at(*port, error))
        }
    };
    let summary = format!("locks on {} will hang: {cause}", name(&mounted.mount));
    Some(Verdict::problem(summary, format!("{cure}; or mount with NFSv4, or with `-o vers=3,nolock`")))
}

pub fn soft(mounted: &Mounted) -> Option<Verdict> {
    let mount = &mounted.mount;
    let option = ["soft", "softerr"].into_iter().find(|option| mount.has(option))?;
    // Longhorn chooses it, so that a node can still shut down once a volume's server has gone.
    if mount.has("ro") || mount.is_longhorn_mount() {
        return None;
    }
    let cure = match mount.is_kubelet_managed {
        true => format!("take `{option}` out of the volume's mountOptions, and delete its pods"),
        false => remount_cure(mounted, &[(option, "hard")]),
    };
    Some(Verdict::warning(
        format!("{} is soft and writable, so a slow server can cost it written data", name(mount)),
        cure,
    ))
}

pub fn retransmissions(mounted: &Mounted) -> Option<Verdict> {
    let (mount, counters) = (&mounted.mount, &mounted.mount.statistics);
    let percentage = counters.retransmissions.saturating_mul(100) / counters.requests.max(1);
    (counters.retransmissions >= MIN_RETRANSMISSIONS && percentage >= HIGH_PERCENTAGE).then(|| {
        Verdict::warning(
            format!("{} has had {percentage} retransmissions for every 100 requests since it was mounted", name(mount)),
            "look for lost packets, an overloaded server, or too short a `timeo`. Prefer TCP to UDP",
        )
        .with([format!(
            "{} requests, {} sent again, {} ms a round trip",
            counters.requests,
            counters.retransmissions,
            counters.round_trip_milliseconds / counters.requests.max(1)
        )])
    })
}

/// One summary finding for all the mounts that work.
pub fn working(all: &[Mounted]) -> Option<Verdict> {
    let with = |state| all.iter().filter(move |mounted| mounted.state == state).map(|mounted| name(&mounted.mount));
    let summary = format!(
        "{} of {} a statfs and a stat",
        with(State::Fine).count(),
        match all.len() {
            0 => return None,
            1 => "1 NFS mount answers".to_owned(),
            count => format!("{count} NFS mounts answer"),
        }
    );
    Some(Verdict::ok(summary).with(with(State::Inaccessible).map(|name| format!("covered, or out of reach: {name}"))))
}
