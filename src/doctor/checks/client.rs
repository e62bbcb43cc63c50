//! Judges a node that mounts NFS.

use crate::adapters::rpc::PORTMAPPER_PORT;
use crate::doctor::facts::client::{Client, HostStatd, UNIQUE_ID};
use crate::doctor::facts::ports::Owner;
use crate::doctor::facts::remotes::MountedServer;
use crate::report::finding::{Status, Verdict};
use crate::report::text::counted;

/// The default host names of OS images.
const DEFAULT_NAMES: [&str; 7] = ["raspberrypi", "ubuntu", "localhost", "debian", "fedora", "archlinux", "(none)"];

pub fn kernel_support(client: &Client) -> Option<Verdict> {
    Some(match client.missing_modules.as_slice() {
        [] => Verdict::ok("the kernel can mount NFSv3 and NFSv4"),
        [("nfsv3" | "nfsv4", reason)] => Verdict::of(Status::Warning, reason),
        [(_, reason), ..] => Verdict::of(Status::Problem, reason),
    })
}

pub fn kernel_faults(client: &Client) -> Option<Verdict> {
    let release = &client.kernel_release;
    let is = |version: &str| {
        release.strip_prefix(version).is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    // Debian calls every 6.5 kernel 6.5.0, and gives the real version with the build.
    let cure = if is("6.5.6") || client.kernel_build.contains("Debian 6.5.6-") {
        "boot 6.5.7 or later"
    } else if is("5.15.0-94") {
        "upgrade Ubuntu's kernel package, and reboot"
    } else {
        return Some(Verdict::ok(format!("Linux {release} is not on the list of kernels with NFS faults")));
    };
    Some(Verdict::warning(
        format!(
            "Linux {release} fails NFSv4.1 mounts from nfs-ganesha, such as Longhorn's, with \"Protocol not supported\""
        ),
        cure,
    ))
}

/// Cilium replaces a Service's address as a socket connects. An older kernel keeps that pod's address for the mount.
pub fn cilium(client: &Client) -> Option<Verdict> {
    let release = &client.kernel_release;
    let version = Vec::from_iter(release.split('.').take(2).map_while(|number| number.parse::<u32>().ok()));
    client.has_cilium.then(|| match version[..] < [6, 6][..] {
        true => Verdict::warning(
            format!("Cilium runs on Linux {release}, where a mount through a Service may hang once the server's pod is replaced"),
            "use Linux 6.6, or a kernel that has the commit 0bdf399342c5, or turn Cilium's socket load balancing off",
        ),
        false => Verdict::ok(format!("on Linux {release}, a mount follows a Service under Cilium too")),
    })
}

pub fn locks(client: &Client) -> Option<Verdict> {
    let in_use = !client.nfs3_mounts_with_locks.is_empty();
    let daemons = || [("rpcbind", client.portmapper.first()), ("statd", client.statd.first())].into_iter();
    let in_a_pod =
        daemons().any(|(_, socket)| socket.is_some_and(|socket| matches!(socket.owner, Owner::Container { .. })));
    let otherwise = "mount with NFSv4, or with `-o vers=3,nolock`";
    let verdict = if !client.statd.is_empty() && in_a_pod && in_use {
        Verdict::warning("NFSv3 locks work only while a container keeps running rpcbind and statd", otherwise)
    } else if !client.statd.is_empty() {
        Verdict::ok("NFSv3 locks can work: rpcbind and statd answer")
    } else if client.host_statd == HostStatd::CanStart && !in_use {
        Verdict::ok("NFSv3 locks can work: mount.nfs starts statd when it first needs it")
    } else if client.settings.no_rpcbind && !in_use {
        Verdict::ok("NFSv3 locks are off, as --no-rpcbind asks")
    } else {
        let absent = if client.portmapper_answers { "statd does not answer" } else { "no rpcbind answers" };
        let cure = match client.host_statd {
            HostStatd::CanStart => "run `systemctl start rpc-statd`".to_owned(),
            HostStatd::NotInstalled => format!("run `{}`", client.settings.apply_command("ensure-nfs", &[])),
            HostStatd::Masked => "run `nfsprep revert disable-host-rpcbind --unmask-rpcbind`".to_owned(),
            HostStatd::MaskedForAServer => {
                "start this node's NFS server: port 111 is kept free for its rpcbind, and it has a statd".to_owned()
            }
        };
        let status = if in_use { Status::Problem } else { Status::Warning };
        Verdict::fault(status, format!("NFSv3 locks cannot work: {absent}"), format!("{cure}; or {otherwise}"))
    };
    let owners = daemons().filter_map(|(name, socket)| socket.map(|socket| format!("{name}: {}", socket.owner)));
    let mounts = client.nfs3_mounts_with_locks.iter().map(|path| format!("mounted with locks: {}", path.display()));
    Some(verdict.with(owners).with(mounts))
}

pub fn port_111_open(client: &Client) -> Option<Verdict> {
    Some(match client.portmapper.iter().find(|socket| socket.is_exposed) {
        None => Verdict::ok(format!("nothing listens to the network on port {PORTMAPPER_PORT}")),
        Some(_) if client.serves_nfs => {
            Verdict::ok(format!("port {PORTMAPPER_PORT} is open for this node's NFS server"))
        }
        Some(socket) => Verdict::warning(
            format!("port {PORTMAPPER_PORT} is open to the network, which only NFSv3 locks need"),
            format!(
                "if all mounts are NFSv4, run `{}`; if not, let only the NFS servers through the firewall",
                client.settings.apply_command("ensure-nfs", &[("no-rpcbind", "true")])
            ),
        )
        .with([format!("held by {}", socket.owner)]),
    })
}

pub fn identity(client: &Client) -> Option<Verdict> {
    client.servers.iter().find(|server| server.remote.version == 4)?;
    let name = &client.host_name;
    let is_common = DEFAULT_NAMES.contains(&name.split('.').next().unwrap_or_default().to_lowercase().as_str());
    Some(if is_common && !client.has_unique_id {
        Verdict::warning(
            format!(
                "NFSv4 servers know this client only as \"{name}\", an identity that it may share with other hosts, which \
                 then cancel each other's leases and locks"
            ),
            format!(
                "give this host a name of its own. Until its next boot, `tr -d '\\n' </proc/sys/kernel/random/uuid \
                 >{UNIQUE_ID}` will do. Then unmount every NFSv4 mount, and mount them again; on a \
                 Kubernetes node, drain it instead"
            ),
        )
    } else {
        Verdict::ok("this client has a name or an nfs4_unique_id of its own")
    })
}

pub fn mounted_servers(client: &Client) -> Option<Verdict> {
    client.servers.first()?;
    let describe = |server: &MountedServer| {
        let outcome = server.outcome.as_ref().map_or_else(ToString::to_string, |_| "answers".to_owned());
        let mount_points: Vec<_> = server.mount_points.iter().map(|path| path.to_string_lossy()).collect();
        format!(
            "{} NFSv{}: {outcome}; mounted at {}",
            server.remote.address,
            server.remote.version,
            mount_points.join(", ")
        )
    };
    let verdict = match client.servers.iter().find(|server| server.outcome.is_err()) {
        None => Verdict::ok(format!(
            "this node has mounts of {}, and each answers",
            counted(client.servers.len(), "server")
        )),
        Some(MountedServer { remote, .. }) => Verdict::problem(
            format!("the server {} does not answer, so whatever touches its mounts hangs or fails", remote.address),
            format!(
                "run `nfsprep doctor --server {}`; if it is gone for good, `mount-hung` says how to let go of each mount",
                remote.address
            ),
        ),
    };
    Some(verdict.with(client.servers.iter().map(describe)))
}
