//! `serve --dry-run`: reports what a start with these settings would serve, and what would prevent it. It takes no
//! lock, leaves no mount behind and writes nothing, so it can run beside any server.

mod differences;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::adapters::nfsd::nfs_conf::NfsConf;
use crate::adapters::nfsd::{self, Access, host_server, other_daemons};
use crate::adapters::serve_socket::Warning;
use crate::adapters::{modules, rpcbind};
use crate::host::{Host, preflight};
use crate::problem::Problem;
use crate::report::listings::DryRun;
use crate::serve::config::Config;
use crate::serve::daemons;
use crate::serve::daemons::ports;
use crate::serve::exports::Exports;
use crate::serve::handover::predecessor::Predecessor;
use crate::serve::recovery::hosts_nfsdcld;
use crate::serve::state::{Record, StateFolder, exports_memory};
use crate::serve::sys::disk_worker::DiskWorker;
use crate::serve::volumes::Volumes;
use crate::stop::Stop;

const HOST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn run(config: &Config) -> Result<DryRun> {
    let (host, worker) = (&Host::resident(&Stop::never())?, DiskWorker::start()?);
    let (mut report, mut checks) = (DryRun::default(), vec![daemons::ensure_installed(host, config)]);
    let mut state = StateFolder::find(host, config, &worker, true);
    checks.push(match &config.volumes {
        Some(source) => {
            Volumes::load(host, source, &worker, || ()).map(|it| report.exports.exports = it.describe(|_| None))
        }
        None => examine_the_exports(host, config, &worker, &mut state, &mut report),
    });
    match nfsd::access(host, None)? {
        Access::Open(control) if control.has_owner()? => {
            let record = state.read(Record::FILE).unwrap_or_default();
            checks.push(ensure_it_could_take_over(host, config, &record, &report));
        }
        access => {
            let threads_run = match &access {
                Access::Open(control) => control.is_serving()?,
                Access::NoModule => false,
                Access::ThreadsWithoutMount => true,
            };
            checks.push(if matches!(access, Access::NoModule) { ensure_nfsd_would_load(host) } else { Ok(()) });
            checks.push(if threads_run { Ok(()) } else { state.ensure_it_could_be_made() });
            checks.extend(
                obstacles_on_the_node(host, config, threads_run)?.into_iter().map(|problem| Err(problem.into())),
            );
            if !config.prepares && !threads_run {
                checks.push(hosts_nfsdcld::ensure_none_at_the_first_start(host, config, &mut state));
            }
            if !config.prepares {
                report.exports.warnings.extend(other_daemons::warnings(host)?.into_iter().map(Warning));
            }
        }
    }
    match on_the_host(host, |node| NfsConf::read(node).map(|conf| (conf.settings(), conf.versions()))) {
        Ok((settings, versions)) => report.differences = differences::differences(&settings, versions, config),
        Err(error) => {
            report.exports.warnings.push(Warning(Problem::of(&error.context("the host's nfs.conf is not compared"))))
        }
    }
    report.obstacles = checks.into_iter().filter_map(Result::err).map(|error| Warning(Problem::of(&error))).collect();
    report.would_start = report.obstacles.is_empty();
    Ok(report)
}

fn examine_the_exports(
    host: &Host,
    config: &Config,
    worker: &DiskWorker,
    state: &mut StateFolder,
    report: &mut DryRun,
) -> Result<()> {
    let (source, stored) = ((&config.source, config.export_rules()), exports_memory::read(state));
    let exports = Exports::load(host, source, worker, Arc::new(|| false), stored, true)?;
    report.exports.exports = exports.describe(|_| None);
    report.exports.warnings = exports.warnings().into_iter().map(Warning).collect();
    exports.ensure_something_to_serve()?;
    state.ensure_disk_is_mounted(|folder| exports.has_waiting_export_in(folder))
}

fn on_the_host<T: Send + 'static>(host: &Host, work: impl FnOnce(&Host) -> Result<T> + Send + 'static) -> Result<T> {
    ensure!(
        preflight::is_in_host_pid_namespace(host),
        Problem::new("this container cannot see the host", "Give it the host's PID namespace, as with --pid=host.")
    );
    host.on_the_node(HOST_TIMEOUT, work)
}

fn ensure_it_could_take_over(host: &Host, config: &Config, record: &Record, report: &DryRun) -> Result<()> {
    if !config.take_over {
        bail!(Problem::new(
            "another nfsprep serve runs the NFS server of this network",
            "Stop it, or add --take-over to take its place."
        ));
    }
    match Predecessor::find(host, config, record, &report.exports.exports)? {
        Some(_) => Ok(()),
        None => bail!(Problem::new(
            "the nfsprep serve that runs here cannot be reached",
            "Give this one the same state folder."
        )),
    }
}

/// Skipped without the host's PID namespace, where only a real start can tell.
fn ensure_nfsd_would_load(host: &Host) -> Result<()> {
    if preflight::is_in_host_pid_namespace(host) {
        on_the_host(host, |node| modules::ensure_loadable(node, &["nfsd"]))
    } else {
        Ok(())
    }
}

/// Reports the host's own NFS server if that runs, or else the holder of each port that is taken.
fn obstacles_on_the_node(host: &Host, config: &Config, threads_run: bool) -> Result<Vec<Problem>> {
    if preflight::is_in_the_hosts_network(host) && on_the_host(host, host_server::is_running).unwrap_or(false) {
        let cause = format!("the host's own NFS server runs ({})", host_server::UNIT);
        let could_replace_it = preflight::is_on_a_bare_host(host) && host_server::shares_its_state(&config.state_dir);
        return Ok(match (could_replace_it, config.prepares && config.take_over) {
            (true, true) => Vec::new(),
            (true, false) => vec![Problem::new(cause, "Add --prepare and --take-over, and serve takes its place.")],
            (false, _) => vec![Problem::new(cause, "Stop and disable it.")],
        });
    }
    // `--prepare` stops the host's rpcbind and statd.
    let is_freed = config.prepares && on_the_host(host, rpcbind::is_running).unwrap_or(false);
    let excused: &[&str] = if is_freed { &[daemons::RPCBIND.name, daemons::STATD.name] } else { &[] };
    ports::obstacles(host, config, threads_run, excused)
}
