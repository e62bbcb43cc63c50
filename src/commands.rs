//! From the command line to an exit code.

use std::ffi::OsString;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::adapters::nfs_mounts::shutdown;
use crate::adapters::nfs_mounts::{probe, prober};
use crate::adapters::serve_socket::Message;
use crate::agent::gate;
use crate::cli::{self, Cli, Command, Doctor, DryRun, Invocation, Names, Shorthand, VolumesFlags};
use crate::doctor::{self, Diagnosis, Question};
use crate::engine::{Engine, Job};
use crate::exit::Exit;
use crate::jobs::{self, Name, disable_host_rpcbind};
use crate::log::{self, spinner, termination};
use crate::report::listings::{Evicted, Listing};
use crate::report::{Mode, Report};
use crate::settings::{Format, OnFailure, Settings};
use crate::stop::Stop;
use crate::{agent, provision, secret, serve, status, watch};

enum Task {
    OnePass(Mode, Vec<Arc<Job>>),
    Revert {
        mode: Mode,
        jobs: Vec<Arc<Job>>,
        stay: bool,
    },
    Watch(Vec<Arc<Job>>),
    ExamineNode(Vec<Arc<Job>>),
    /// `check`, or `doctor`, of the jobs that were applied.
    CheckAppliedJobs {
        is_doctor: bool,
    },
    Status,
    Serve(Box<serve::Config>),
    ServeDryRun(Box<serve::Config>),
    Hold,
    Provision(provision::Config),
    Volumes(VolumesFlags),
    EnsureUnused(String),
    Clients {
        evict: Option<IpAddr>,
    },
    Health {
        live: bool,
        any: bool,
    },
    Exports {
        forget: Option<String>,
    },
    ExamineServer {
        host: String,
        export: Option<String>,
        netboot: bool,
    },
    ExamineMount {
        path: PathBuf,
        write: bool,
    },
    ExamineClaims(PathBuf),
}

pub fn run() -> Exit {
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    if let Some(ended) = run_as_a_helper(&name.to_string_lossy(), &Vec::from_iter(arguments)) {
        return ended.map_or(Exit::Failed, |()| Exit::Done);
    }
    let Invocation { cli, configured, warnings } = match cli::load() {
        Ok(invocation) => invocation,
        Err(error) => return usage_error(&error),
    };
    let (task, settings) = match choose_task(cli, configured) {
        Ok(chosen) => chosen,
        Err(error) => return usage_error(&error),
    };
    log::start(settings.log_format);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    perform(task, Arc::new(settings)).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        termination::write(&format!("{error:#}"));
        if error.is::<serve::NothingToExport>() { Exit::Usage } else { Exit::Failed }
    })
}

/// nfsprep starts itself under other names, for work that needs a process of its own.
fn run_as_a_helper(name: &str, arguments: &[OsString]) -> Option<Result<()>> {
    Some(match name {
        probe::PROBER_NAME => prober::run(arguments),
        serve::DISK_WORKER => serve::run_disk_worker(),
        serve::keeper::NAME => {
            log::start(Format::Text);
            serve::keeper::run(arguments).inspect_err(|error| tracing::error!("{error:#}"))
        }
        shutdown::NAME => {
            log::start(Format::Text);
            shutdown::run().inspect_err(|error| tracing::error!("{error:#}"))
        }
        _ => return None,
    })
}

fn choose_task(cli: Cli, configured: Vec<Name>) -> Result<(Task, Settings)> {
    let is_a_revert = matches!(cli.command, Command::Revert { .. });
    let is_unnamed = |names: &Names| names.names.is_empty() && configured.is_empty();
    let select = |names: &[Name]| {
        let names = if names.is_empty() { &configured } else { names };
        ensure!(!names.is_empty(), missing_job_message());
        let jobs = jobs::select(names, &cli.settings);
        // `revert` works from the journals, so contradictory settings do not matter to it.
        if !is_a_revert {
            jobs::ensure_consistent(&jobs, &cli.settings)?;
        }
        Ok(jobs)
    };
    let apply = |names: &[Name], DryRun { dry_run }| anyhow::Ok(Task::OnePass(Mode::Apply { dry_run }, select(names)?));
    let task = match cli.command {
        Command::Apply { names, dry_run } => apply(&names.names, dry_run)?,
        Command::Shorthand(Shorthand { job, dry_run }) => apply(&[Name::Job(job)], dry_run)?,
        Command::Status => Task::Status,
        Command::Check(names) if is_unnamed(&names) => Task::CheckAppliedJobs { is_doctor: false },
        Command::Check(names) => Task::OnePass(Mode::Check, select(&names.names)?),
        Command::Watch(names) => {
            let jobs = select(&names.names)?;
            if cli.settings.node_name.is_some() {
                gate::require_a_role(&jobs)?;
            }
            Task::Watch(jobs)
        }
        Command::Serve { paths, dry_run } => {
            let mut settings = cli.settings.clone();
            if !paths.is_empty() {
                settings.serve.shares = paths;
            }
            let config = serve::load_config(&settings)?.into();
            if dry_run { Task::ServeDryRun(config) } else { Task::Serve(config) }
        }
        Command::Hold => Task::Hold,
        Command::Provision(flags) => Task::Provision(provision::Config::new(flags, &cli.settings.provision)?),
        Command::Volumes(flags) => Task::Volumes(flags),
        Command::EnsureUnused { address } => Task::EnsureUnused(address),
        Command::Health { live, any } => Task::Health { live, any },
        Command::Clients { evict } => Task::Clients { evict },
        Command::Exports { forget } => Task::Exports { forget },
        Command::Doctor(Doctor { server: Some(host), export, netboot, .. }) => {
            Task::ExamineServer { host, export, netboot }
        }
        Command::Doctor(Doctor { mount: Some(path), write, .. }) => Task::ExamineMount { path, write },
        Command::Doctor(Doctor { claims: Some(folder), .. }) => Task::ExamineClaims(folder),
        Command::Doctor(Doctor { names, .. }) if is_unnamed(&names) => Task::CheckAppliedJobs { is_doctor: true },
        Command::Doctor(Doctor { names, .. }) => Task::ExamineNode(select(&names.names)?),
        Command::Revert { names, dry_run: DryRun { dry_run }, unmask_rpcbind, stay } => {
            let mut names = if names.is_empty() { Name::jobs().collect() } else { names };
            names.extend(unmask_rpcbind.then_some(Name::Job(&disable_host_rpcbind::JOB)));
            Task::Revert {
                mode: Mode::Revert { dry_run, include_external: unmask_rpcbind },
                jobs: select(&names)?,
                stay,
            }
        }
    };
    Ok((task, cli.settings))
}

fn missing_job_message() -> String {
    format!("name a job or a role, or set `jobs` in the configuration file. The names are: {}", Name::choices())
}

fn usage_error(error: &anyhow::Error) -> Exit {
    match error.downcast_ref::<clap::Error>() {
        Some(help) if !help.use_stderr() => help.exit(),
        Some(error) => drop(error.print()),
        // If stderr cannot be written, the exit code still reports the usage error.
        None => drop(writeln!(std::io::stderr(), "error: {error:#}")),
    }
    termination::write(&error.chain().take(3).map(ToString::to_string).collect::<Vec<_>>().join(": "));
    Exit::Usage
}

fn perform(task: Task, settings: Arc<Settings>) -> Result<Exit> {
    // Before Linux 6.8, a thread's stack that happens to be aligned takes a whole huge page of 2 MiB.
    nix::sys::prctl::set_thp_disable(true).ok();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("starting the runtime")?;
    let exit = runtime.block_on(async {
        match task {
            Task::Revert { mode, jobs, stay } => revert(mode, &jobs, stay, &settings, &Stop::on_signals()?).await,
            Task::OnePass(mode, jobs) => one_pass(mode, &jobs, &settings, &Stop::on_signals()?).await,
            Task::Watch(jobs) => {
                let publish = |status| agent::start(&settings, status);
                watch::run(&jobs, &settings, &Stop::on_signals()?, publish).await.map(|()| Exit::Done)
            }
            Task::Serve(config) => {
                let stop = &Stop::on_signals()?;
                cli::warn_of_changed_settings_on_sighup(settings.in_force.clone())?;
                serve::run(*config, stop, jobs::before_serving::apply(&settings, stop)).await.map(|()| Exit::Done)
            }
            Task::ServeDryRun(config) => {
                let report = serve::dry_run(*config)?;
                print(&report.render(settings.output)?)?;
                Ok(if report.would_start { Exit::Done } else { Exit::Failed })
            }
            Task::Hold => serve::hold(&Stop::on_signals()?).await.map(|()| Exit::Done),
            Task::Provision(config) => {
                provision::run(config, &settings, &Stop::on_signals()?).await.map(|()| Exit::Done)
            }
            Task::Volumes(flags) => work_on_volumes(flags, settings.output),
            Task::EnsureUnused(address) => provision::ensure_unused(&address).await.map(|()| Exit::Done),
            Task::Exports { forget } => list(&serve::client::exports(forget.as_deref())?, settings.output),
            Task::Clients { evict: None } => list(&serve::clients::list()?, settings.output),
            Task::Clients { evict: Some(address) } => list(
                &Evicted { evicted: address, summary: serve::clients::evict(address.to_canonical())? },
                settings.output,
            ),
            Task::CheckAppliedJobs { is_doctor } => {
                check_applied_jobs(is_doctor, &settings, &Stop::on_signals()?).await
            }
            Task::Status => {
                let status = status::gather(&settings, &Stop::on_signals()?).await;
                print(&match settings.output {
                    Format::Text => status.to_string(),
                    Format::Json => serde_json::to_string_pretty(&status)? + "\n",
                })?;
                Ok(status.exit)
            }
            Task::Health { live, any } => health(live, any, settings.output),
            Task::ExamineNode(jobs) => {
                diagnose(doctor::examine_node(&jobs, &settings, &Stop::on_signals()?), &settings).await
            }
            // These block the main thread, where a signal handler could not run, so signals keep their default action.
            Task::ExamineServer { host, export, netboot } => {
                let question = export.as_deref().map(if netboot { Question::Netboot } else { Question::Mount });
                diagnose(doctor::examine_server(&host, question), &settings).await
            }
            Task::ExamineMount { path, write } => {
                diagnose(async { doctor::examine_mount(&path, write) }, &settings).await
            }
            Task::ExamineClaims(folder) => diagnose(async { doctor::examine_claims(&folder) }, &settings).await,
        }
    });
    runtime.shutdown_background();
    exit
}

async fn check_applied_jobs(is_doctor: bool, settings: &Arc<Settings>, stop: &Stop) -> Result<Exit> {
    match (status::applied_jobs(settings, stop).await, is_doctor) {
        (Ok(jobs), _) if jobs.is_empty() => {
            Ok(usage_error(&anyhow!("nothing has been applied here: {}", missing_job_message())))
        }
        (Ok(jobs), true) => diagnose(doctor::examine_node(&jobs, settings, stop), settings).await,
        (Ok(jobs), false) => one_pass(Mode::Check, &jobs, settings, stop).await,
        (Err(refusal), true) => diagnose(async { doctor::refused(&refusal) }, settings).await,
        (Err(refusal), false) => print_report(&refused(Mode::Check, &refusal), settings),
    }
}

async fn revert(mode: Mode, jobs: &[Arc<Job>], stay: bool, settings: &Arc<Settings>, stop: &Stop) -> Result<Exit> {
    let exit = one_pass(mode, jobs, settings, stop).await?;
    // Also after a revert that failed halfway: the node is then no longer verified either.
    if let (Some(node), Mode::Revert { dry_run: false, .. }) = (&settings.node_name, mode) {
        gate::remove_conditions(node, jobs).await?;
    }
    if stay && exit == Exit::Done {
        stop.requested().await;
    }
    Ok(exit)
}

async fn one_pass(mode: Mode, jobs: &[Arc<Job>], settings: &Arc<Settings>, stop: &Stop) -> Result<Exit> {
    spinner::start();
    let report = match Engine::enter(settings, jobs, stop).await {
        Ok(engine) => engine.pass(mode, jobs).await,
        Err(refusal) => refused(mode, &refusal),
    };
    spinner::stop();
    print_report(&report, settings)
}

fn refused(mode: Mode, refusal: &anyhow::Error) -> Report {
    let mut report = Report::new(mode, None);
    report.refuse(refusal);
    report
}

fn print_report(report: &Report, settings: &Settings) -> Result<Exit> {
    let ignores_failure = settings.on_failure == OnFailure::Warn && matches!(report.mode, Mode::Apply { .. });
    let exit = if ignores_failure { Exit::Done } else { report.exit() };
    let failures = report.failures();
    if !failures.is_empty() {
        termination::write(&failures.join("\n"));
        log::repeat_failures(&failures, settings.output);
    }
    let text = match settings.output {
        Format::Text => report.to_string(),
        Format::Json => report.to_json(exit, settings)? + "\n",
    };
    print(&text)?;
    Ok(exit)
}

fn health(live: bool, any: bool, format: Format) -> Result<Exit> {
    let (question, state) = match (live, any) {
        (true, _) => (Message::IsLive, "live"),
        (_, true) => (Message::ServesAny, "serving"),
        _ => (Message::IsReady, "ready"),
    };
    let obstacles = serve::client::obstacles(question)?;
    print(&match format {
        Format::Json => serde_json::json!({state: obstacles.is_empty(), "obstacles": obstacles}).to_string() + "\n",
        Format::Text if obstacles.is_empty() => format!("{state}\n"),
        Format::Text => format!("not {state}: {}\n", obstacles.join("; ")),
    })?;
    Ok(if obstacles.is_empty() { Exit::Done } else { Exit::NotReady })
}

fn list(listing: &impl Listing, format: Format) -> Result<Exit> {
    print(&listing.render(format)?).map(|()| Exit::Done)
}

async fn diagnose(examination: impl Future<Output = Diagnosis>, settings: &Settings) -> Result<Exit> {
    spinner::start();
    spinner::show_activity("doctor");
    let diagnosis = examination.await;
    spinner::stop();
    print(&match settings.output {
        Format::Text => diagnosis.text(),
        Format::Json => diagnosis.json(settings),
    })?;
    Ok(diagnosis.exit())
}

/// Ignores a broken pipe, as from `| head`, so that it does not change the exit code.
fn print(text: &str) -> Result<()> {
    match anstream::stdout().write_all(secret::hide_names(text).as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("writing the report"),
    }
}

fn work_on_volumes(
    VolumesFlags { folder, convert, purge, republish, dry_run }: VolumesFlags,
    format: Format,
) -> Result<Exit> {
    match purge {
        Some(name) => list(&provision::command::purge(&folder, &name, dry_run)?, format),
        None if convert => list(&provision::command::convert(&folder, dry_run)?, format),
        None if republish => list(&provision::command::republish(&folder, dry_run)?, format),
        None => list(&provision::command::list(&folder)?, format),
    }
}
