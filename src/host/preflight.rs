//! Whether this process may and can reach the host. Each refusal names the pod field or the `sudo` that cures it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use caps::{CapSet, Capability};

use super::{EntryMethod, Host, files};
use crate::problem::{Cure, Problem};

const INITIAL_PID_NAMESPACE: u64 = 4_026_531_836;

const TO_JOIN_NAMESPACES: &[Capability] =
    &[Capability::CAP_SYS_ADMIN, Capability::CAP_SYS_CHROOT, Capability::CAP_SYS_PTRACE];
const TO_INSTALL_IN_A_CHROOT: &[Capability] = &[
    Capability::CAP_SYS_CHROOT,
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_SETUID,
    Capability::CAP_SETGID,
];

/// `needs_network` names the jobs that only make sense in the host's network namespace.
pub fn check(approach: &EntryMethod, needs_network: &[&str]) -> Result<()> {
    let user = nix::unistd::geteuid();
    ensure!(
        user.is_root(),
        Problem::new(
            format!("nfsprep needs root, and runs as user {user}"),
            "Run it with sudo; in a pod, set `securityContext.runAsUser: 0` and `securityContext.privileged: true`."
        )
    );
    if let EntryMethod::Chroot(_) = approach {
        return require(TO_INSTALL_IN_A_CHROOT);
    }
    require(TO_JOIN_NAMESPACES)?;
    let namespace = |name: &str| {
        files::identity(format!("/proc/1/ns/{name}"))
            .context("PID 1 is out of reach")
            .cure("In a pod, set `securityContext.privileged: true` and `hostPID: true`.")
    };
    ensure!(
        is_a_hosts_pid_1(
            namespace("pid")?.1,
            Path::new("/proc/1/root/run/systemd/system").try_exists().context("looking for PID 1's systemd")?,
            std::process::id()
        ),
        Problem::new(
            "PID 1 is this container's, not the host's",
            "Set `hostPID: true` in the pod's spec (with Docker, --pid=host)."
        )
    );
    if !needs_network.is_empty() && namespace("net")? != files::identity("/proc/thread-self/ns/net")? {
        bail!(Problem::new(
            format!("this is not the host's network, which {} must see", needs_network.join(" and ")),
            "Set `hostNetwork: true` in the pod's spec (with Docker, --network=host)."
        ));
    }
    Ok(())
}

pub fn require(needed: &[Capability]) -> Result<()> {
    let held = caps::read(None, CapSet::Effective).context("reading capabilities")?;
    let missing: Vec<String> =
        needed.iter().filter(|capability| !held.contains(capability)).map(ToString::to_string).collect();
    ensure!(
        missing.is_empty(),
        Problem::new(
            format!("nfsprep lacks {}", missing.join(", ")),
            "In a pod, set `securityContext.privileged: true`; on a host, run it with sudo."
        )
    );
    Ok(())
}

/// Whether the node is a machine, real or virtual, and not itself a container.
pub fn node_owns_its_kernel(_: &Host) -> Result<bool> {
    Ok(files::identity("/proc/1/ns/pid").context("reading PID 1's namespace")?.1 == INITIAL_PID_NAMESPACE)
}

/// Whether this process shares the node's PID namespace: it runs on the bare host, or in a container with `hostPID`.
pub fn is_in_host_pid_namespace(_: &Host) -> bool {
    let has_systemd = Path::new("/proc/1/root/run/systemd/system").is_dir();
    files::identity("/proc/1/ns/pid").is_ok_and(|(_, inode)| is_a_hosts_pid_1(inode, has_systemd, std::process::id()))
}

/// False also if the host's PID 1 is not visible.
pub fn is_in_the_hosts_network(host: &Host) -> bool {
    let network_of = |process: &str| files::identity(format!("/proc/{process}/ns/net")).ok();
    is_in_host_pid_namespace(host) && network_of("1") == network_of("thread-self")
}

/// Whether this is the machine's first network namespace. Only that has this setting.
pub fn is_in_the_first_network() -> bool {
    std::path::Path::new("/proc/sys/net/core/netdev_max_backlog").exists()
}

/// Whether this process runs in no container at all.
pub fn is_on_a_bare_host(host: &Host) -> bool {
    let root_of = |process: &str| files::identity(format!("/proc/{process}/root")).ok();
    is_in_host_pid_namespace(host) && root_of("1") == root_of("self")
}

/// A node that is itself a container (kind, LXC) has a PID namespace of its own, and is known by its systemd.
/// A pod that mounts the host's `/run` shows that folder too, but there nfsprep itself is PID 1.
fn is_a_hosts_pid_1(pid_namespace: u64, has_systemd: bool, own_pid: u32) -> bool {
    pid_namespace == INITIAL_PID_NAMESPACE || (has_systemd && own_pid != 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whose_pid_1_it_is() {
        for (case, namespace, systemd, pid, expected) in [
            ("a machine without systemd", INITIAL_PID_NAMESPACE, false, 900, true),
            ("a kind node", 4_026_532_200, true, 900, true),
            ("a pod without hostPID", 4_026_532_200, false, 1, false),
            ("a pod that shares its processes with pause", 4_026_532_200, false, 7, false),
            ("a pod with the host's /run", 4_026_532_200, true, 1, false),
        ] {
            assert_eq!(is_a_hosts_pid_1(namespace, systemd, pid), expected, "{case}");
        }
    }
}
