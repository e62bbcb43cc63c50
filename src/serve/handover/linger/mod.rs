//! `--linger`: the kernel's threads run for as long as anything has nfsd mounted. So between one `serve` and the next,
//! a holder keeps it mounted, and stops the threads if no new `serve` starts in time. The holder is a second container,
//! or else the keeper: a copy of nfsprep that the host's systemd runs, outside the container or the unit of `serve`.

pub mod holder;
pub mod keeper;
pub mod unmounts;

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::adapters::nfsd::{Control, Role};
use crate::adapters::systemd::{Systemd, TransientDaemon};
use crate::host::{Host, preflight, program};
use crate::serve::config::Config;
use crate::serve::nfsd::kernel_changes::KernelChanges;

const UNIT: &str = "nfsprep-linger.service";
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(30);

/// Starts the keeper or relies on an existing holder of nfsd's mount, and warns if there is neither.
pub fn arrange(host: &Host, control: &Control, config: &Config, changes: &KernelChanges) {
    if config.linger.is_zero() {
        return;
    }
    let linger = humantime::format_duration(config.linger);
    match start_keeper(host, config, changes) {
        Ok(()) => tracing::info!("when this serve ends, {UNIT} keeps the kernel serving for {linger}"),
        Err(_) if control.has(Role::Holder).is_ok_and(|has| has) => tracing::info!(
            "when this serve ends, another process keeps the kernel serving, for as long as its own --linger says"
        ),
        Err(error) => tracing::warn!(
            "--linger has no effect, and every restart is a cold one, until something holds nfsd's mount: {error:#}. \
             Run `nfsprep watch load-nfsd --nfsd-mount hold --nfs-versions keep --linger {}s` in a second container.",
            config.linger.as_secs()
        ),
    }
}

/// True also if that cannot be told: threads that are left to nobody only end, while a stop costs a cold start for sure.
pub fn may_have_holder(control: &Control) -> bool {
    control.has(Role::Holder).unwrap_or(true)
}

fn start_keeper(host: &Host, config: &Config, changes: &KernelChanges) -> Result<()> {
    let is_bare = preflight::is_on_a_bare_host(host);
    ensure!(is_bare || config.prepares, "without --prepare, a container starts no unit on its host");
    ensure!(preflight::is_in_the_hosts_network(host), "this is not the host's network");
    // The keeper outlives the container and must not pin its file system, so it runs from a copy in a memfd.
    let copy = (!is_bare).then(|| program::copy_of_this_one(keeper::NAME)).transpose().context("copying nfsprep")?;
    let entry = copy.as_ref().map_or("exe".to_owned(), |copy| format!("fd/{}", copy.as_raw_fd()));
    let program = format!("/proc/{}/{entry}", std::process::id());
    let arguments = keeper::arguments(config.linger, changes)?;
    // A keeper with another description is replaced, so this must change with whatever the keeper depends on.
    let mut checksum = flate2::Crc::new();
    checksum.update(format!("{} {arguments:?}", env!("NFSPREP_COMMIT")).as_bytes());
    let linger = humantime::format_duration(config.linger);
    let description = format!("Keeps NFS served for {linger} after nfsprep serve ends ({:08x})", checksum.sum());
    host.on_the_node(SYSTEMD_TIMEOUT, move |node| {
        let Some(systemd) = Systemd::of(node)? else { bail!("the host runs no systemd") };
        // At shutdown, the node's own NFS mounts are unmounted before this target stops, and so before the keeper does.
        let target = "remote-fs-pre.target";
        let keeper = TransientDaemon {
            unit: UNIT,
            description: &description,
            program: &program,
            arguments: &arguments,
            wants: target,
            after: &[],
            before: &[target],
            stop_timeout: None,
        };
        ensure!(systemd.keep_running(&keeper)?, "{UNIT} did not start (see `journalctl -u {UNIT}`)");
        drop(copy);
        Ok(())
    })
}
