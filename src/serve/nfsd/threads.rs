//! The kernel's threads: starting them, adopting those that run, and stopping them.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc::{EAFNOSUPPORT, SOMAXCONN};
use nix::sched::{CloneFlags, unshare};
use socket2::{Domain, Socket, Type};

use super::kernel_changes::{GRACE, KernelChanges, LEASE, LOCKD_GRACE, VERSIONS};
use crate::adapters::lockd;
use crate::adapters::nfsd::{Control, caches, cld_pipe};
use crate::adapters::rpc::Protocol;
use crate::host::{Host, sysctl};
use crate::problem::Cure;
use crate::serve::config::Config;
use crate::serve::lifecycle::late_disks::Periods;

const V4_GRACE_HAS_ENDED: &str = "v4_end_grace";
/// The kernel's limits, and what lockd takes if it is given no time.
const LONGEST_V4_GRACE: Duration = Duration::from_secs(3600);
const LONGEST_LOCKD_GRACE: Duration = Duration::from_secs(240);
const DEFAULT_LOCKD_GRACE: Duration = Duration::from_secs(50);

/// NFSv4.1 clients reclaim nothing from a server of another name. The kernel takes that name from the host name of the
/// task that sets the thread count, so this writes it from a thread in a new UTS namespace.
pub fn set_count(control: &Control, count: u32, server_name: &str) -> Result<()> {
    let set = || {
        let named = unshare(CloneFlags::CLONE_NEWUTS).and_then(|()| nix::unistd::sethostname(server_name));
        named.context("naming the server")?;
        control.set("threads", &count.to_string())
    };
    let set = std::thread::scope(|scope| scope.spawn(set).join());
    set.unwrap_or_else(|cause| std::panic::resume_unwind(cause)).cure("`dmesg` on the node may say why.")
}

/// A listener's name, as in nfsd's `portlist`.
fn listener_name(protocol: Protocol, port: u16) -> String {
    format!("{protocol} {port}")
}

fn wanted_listeners(config: &Config) -> BTreeSet<String> {
    config.protocols().iter().map(|&protocol| listener_name(protocol, config.ports.nfs)).collect()
}

/// Adds the listeners that are missing. This also works while the threads run.
pub fn listen(control: &Control, config: &Config) -> Result<()> {
    let (present, port) = (control.listeners()?, config.ports.nfs);
    for &protocol in config.protocols() {
        let name = listener_name(protocol, port);
        match protocol {
            _ if present.contains(&name) => {}
            Protocol::Tcp => listen_on_tcp(control, port)?,
            Protocol::Udp => control.set("portlist", &name)?,
        }
    }
    Ok(())
}

/// The kernel can create these sockets itself, but then does not report when their connections close. A client that is
/// refused for its source port disconnects at once, and would go unnoticed.
fn listen_on_tcp(control: &Control, port: u16) -> Result<()> {
    for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), IpAddr::from(Ipv6Addr::UNSPECIFIED)] {
        let address = SocketAddr::new(any, port);
        match tcp_listener(address) {
            Ok(socket) => control.set("portlist", &socket.as_raw_fd().to_string())?,
            Err(error) if any.is_ipv6() && error.raw_os_error() == Some(EAFNOSUPPORT) => {}
            Err(error) => return Err(error).with_context(|| format!("listening on {address}")),
        }
    }
    Ok(())
}

fn tcp_listener(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    socket.listen(SOMAXCONN)?;
    Ok(socket)
}

/// Describes a difference from `config` that cannot be changed without stopping the threads.
pub fn difference(control: &Control, config: &Config) -> Result<Option<String>> {
    let running = control.versions()?;
    if running != config.versions {
        return Ok(Some(format!("they serve the versions {running}, and {} are wanted", config.versions)));
    }
    let (wanted, present) = (wanted_listeners(config), control.listeners()?);
    Ok(present.difference(&wanted).next().map(|other| format!("they listen on {other}, which is not wanted")))
}

/// What a cold start with these settings will change.
pub fn plan_changes(host: &Host, control: &Control, config: &Config, has_long_grace: bool) -> Result<KernelChanges> {
    let usual = has_long_grace.then(|| usual_grace_periods(host, control, config)).transpose()?;
    let long = usual.map(Periods::lengthened);
    let times = [
        (GRACE, long.map(|long| long.of_v4.min(LONGEST_V4_GRACE)).or(config.grace)),
        (LOCKD_GRACE, long.map(|long| long.of_lockd.min(LONGEST_LOCKD_GRACE)).or(config.grace)),
        // An idle client notices a restart only when it renews its lease, so the lease must not exceed the grace period.
        (LEASE, config.lease.or(config.grace)),
    ];
    let mut wanted = vec![(VERSIONS, config.versions.to_kernel_command().trim().to_owned())];
    wanted.extend(times.into_iter().filter_map(|(name, time)| Some((name, time?.as_secs().to_string()))));
    let changes = KernelChanges::plan(host, control, &wanted)?;
    match usual {
        Some(usual) => changes.with_a_long_grace_period(usual),
        None => Ok(changes),
    }
}

fn usual_grace_periods(host: &Host, control: &Control, config: &Config) -> Result<Periods> {
    if let Some(grace) = config.grace {
        return Ok(Periods { of_v4: grace, of_lockd: grace });
    }
    let of_lockd = sysctl::read_number(host, LOCKD_GRACE)?.filter(|seconds| *seconds > 0).map(Duration::from_secs);
    let of_v4 = Duration::from_secs(control.read(GRACE)?.trim().parse().context("reading the grace time")?);
    Ok(Periods { of_v4, of_lockd: of_lockd.unwrap_or(DEFAULT_LOCKD_GRACE) })
}

/// The kernel refuses this if the grace period is over already.
pub fn end_v4_grace_period(control: &Control) {
    control.set(V4_GRACE_HAS_ENDED, "Y").ok();
}

pub fn start(host: &Host, control: &Control, config: &Config, changes: &KernelChanges, name: &str) -> Result<()> {
    changes.apply(host, control, VERSIONS).cure("Leave out of --nfs-versions what this kernel was built without.")?;
    changes.apply(host, control, GRACE)?;
    changes.apply(host, control, LEASE)?;
    // A container that is not privileged cannot set lockd's parameters, and can serve without.
    let warn = |error: anyhow::Error| tracing::warn!("{error:#}");
    if config.has_v3() {
        lockd::forget_the_settings_of_nfsdctl(host).unwrap_or_else(warn);
        for (parameter, port) in lockd::PARAMETERS.into_iter().zip(config.ports.lockd) {
            let (parameter, port) = (format!("fs.nfs.{parameter}"), port.to_string());
            if sysctl::read(host, &parameter)?.is_some_and(|before| before != port) {
                sysctl::write(host, &parameter, &port).unwrap_or_else(warn);
            }
        }
    }
    // lockd reads its grace period once, when it starts, and the parameter is the whole node's.
    changes.apply(host, control, LOCKD_GRACE).unwrap_or_else(warn);
    let started = listen(control, config).and_then(|()| set_count(control, config.threads.least, name));
    changes.undo(host, control, LOCKD_GRACE).unwrap_or_else(warn);
    started?;
    if !config.has_v4() {
        // No NFSv4 client can come to reclaim.
        end_v4_grace_period(control);
    }
    Ok(())
}

/// Fits running threads to `config`. Without the server's name their number stays as it is.
pub fn adopt(host: &Host, control: &Control, config: &Config, name: Option<&str>) -> Result<()> {
    listen(control, config)?;
    // The thread pool removes surplus threads later, when none is busy.
    let (count, least) = (control.threads()?, config.threads.least);
    if let Some(name) = name.filter(|_| count < least || (count > least && config.threads.is_fixed())) {
        set_count(control, least, name)?;
    }
    caches::flush(host)
}

/// Stops the threads, closes any listeners of a failed start, releases the exported disks, and undoes `changes`.
pub fn stop(host: &Host, control: &Control, changes: &KernelChanges) -> Result<()> {
    if control.is_serving()? {
        cld_pipe::stop_threads(host, control)?;
    }
    caches::flush(host)?;
    changes.undo_all(host, control)
}

/// Whether lockd's grace period or NFSv4's still runs.
pub fn grace_period_runs(host: &Host, control: &Control) -> Result<bool> {
    let of_v4 = match control.read(V4_GRACE_HAS_ENDED) {
        // A kernel without NFSv4 has no such file.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound) => false,
        answer => answer?.starts_with('N'),
    };
    Ok(of_v4 || lockd::is_in_grace(host)?)
}

/// Like [`grace_period_runs`], and true if that cannot be told.
pub fn are_in_grace(host: &Host, control: &Control) -> bool {
    grace_period_runs(host, control).unwrap_or(true)
}
