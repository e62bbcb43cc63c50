//! `serve --prepare`: the jobs that get a node ready for nfsprep's own server.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Name, Role, load_nfsd, select, stop_host_nfs_daemons};
use crate::adapters::nfsd::{self, host_server};
use crate::engine::Engine;
use crate::host::{Host, preflight};
use crate::report::Mode;
use crate::settings::{NfsdMount, Settings, VersionChoice};
use crate::stop::Stop;

/// Applies them, and logs the report.
pub async fn apply(settings: &Settings, stop: &Stop) -> Result<()> {
    let settings = Arc::new(Settings {
        nfsd_mount: NfsdMount::Transient,
        lockd_port: None,
        nfs_versions: Some(VersionChoice::Keep),
        is_applied_at_each_start: true,
        ..settings.clone()
    });
    if settings.serve.take_over {
        // This thread must go on answering signals and systemd's watchdog.
        let (settings, stop) = (Arc::clone(&settings), stop.clone());
        tokio::task::spawn_blocking(move || take_over_from_the_hosts_server(&settings, &stop)).await??;
    }
    let mut jobs = select(&[Name::Role(Role::Server), Name::Job(&stop_host_nfs_daemons::JOB)], &settings);
    // If nfsd has threads, its modules are loaded, and `load-nfsd` would report the threads that `serve` is about to
    // adopt as orphans.
    if nfsd::may_have_threads(&Host::here(stop, settings.timeout)?)? {
        jobs.retain(|job| job.name != load_nfsd::JOB.name);
    }
    let report = Engine::enter(&settings, &jobs, stop).await?.pass(Mode::Apply { dry_run: false }, &jobs).await;
    for line in report.to_string().lines().filter(|line| !line.is_empty()) {
        tracing::info!("{}", anstream::adapter::strip_str(line));
    }
    ensure!(report.failures().is_empty(), "--prepare: {}", report.failures().join("; "));
    Ok(())
}

fn take_over_from_the_hosts_server(settings: &Settings, stop: &Stop) -> Result<()> {
    let host = &Host::here(stop, settings.timeout)?;
    if !preflight::is_on_a_bare_host(host) || !host_server::shares_its_state(&settings.state_dir) {
        return Ok(());
    }
    if host.on_the_node(settings.timeout, host_server::retire)? {
        tracing::info!("stopped and disabled {}, whose clients reclaim their locks here", host_server::UNIT);
    }
    Ok(())
}
