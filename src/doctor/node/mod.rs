//! `doctor NAME...`: gathers the facts of this node that bear on the named jobs, and has them judged.

pub mod client;
pub mod inotify;
pub mod ports;
pub mod server;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::checks;
use super::finding::{Check, Finding, judge};
use super::report::Diagnosis;
use crate::adapters::nfsd::{self, USUAL_STATE_DIR};
use crate::adapters::rpc::PORTMAPPER_PORT;
use crate::engine::{Engine, Job};
use crate::host::mounts;
use crate::jobs::{disable_host_rpcbind, ensure_nfs, load_nfsd, tune_inotify};
use crate::report::{Mode, Report};
use crate::settings::Settings;
use crate::stop::Stop;

/// `--timeout` allows for a package to be installed. Doctor only reads, and somebody is waiting for it.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub async fn examine_node(jobs: &[&'static Job], settings: &Settings, stop: &Stop) -> Diagnosis {
    // A chroot shows none of the host's processes.
    let settings = Settings { host_root: None, timeout: settings.timeout.min(LONGEST_WAIT), ..settings.clone() };
    examine(jobs, settings, stop).await.unwrap_or_else(|refusal| {
        let mut report = Report::new(Mode::Check, None);
        report.refuse(&refusal);
        Diagnosis { subject: "this node".to_owned(), findings: checks::judge_report(&report), survey: None }
    })
}

async fn examine(jobs: &[&'static Job], mut settings: Settings, stop: &Stop) -> Result<Diagnosis> {
    let gatherer = Engine::enter(&Arc::new(settings.clone()), jobs, stop).await?;
    if jobs.contains(&&load_nfsd::JOB)
        && settings.state_dir == Path::new(USUAL_STATE_DIR)
        && let Ok(Some(volume)) =
            gatherer.on_host(&load_nfsd::JOB, gatherer.deadline(), |_, _| servers_state_volume()).await
    {
        settings.state_dir = volume;
    }
    // Each has a host thread of its own, so that one that is stuck costs only its own findings.
    let checker = Engine::enter(&Arc::new(settings), jobs, stop).await?;
    let (report, mut diagnosis) = tokio::join!(checker.pass(Mode::Check, jobs), gather(&gatherer, jobs));
    diagnosis.findings.splice(..0, checks::judge_report(&report));
    Ok(diagnosis)
}

/// The state folder that matters beside a pod's server is that pod's volume, wherever doctor itself runs.
fn servers_state_volume() -> Result<Option<PathBuf>> {
    let Some(daemon) = nfsd::server_daemon()?.filter(|daemon| !daemon.is_the_hosts()) else { return Ok(None) };
    let mounts = mounts::read(daemon.path("mountinfo"), |_| true)?;
    let has_volume = mounts.iter().any(|mount| mount.mount_point == Path::new(USUAL_STATE_DIR));
    Ok(has_volume.then(|| daemon.path(&format!("root{USUAL_STATE_DIR}"))))
}

async fn gather(engine: &Engine, jobs: &[&'static Job]) -> Diagnosis {
    let deadline = engine.deadline();
    let mut diagnosis = Diagnosis { subject: engine.host_name.clone(), findings: Vec::new(), survey: None };
    for &job in jobs {
        let findings = if job == &tune_inotify::JOB {
            judge_gathered(checks::INOTIFY, engine.on_host(job, deadline, |_, _| inotify::gather()).await)
        } else if job == &disable_host_rpcbind::JOB {
            let holders = engine.on_host(job, deadline, |_, _| ports::held(&[PORTMAPPER_PORT]));
            judge_gathered(checks::RPCBIND, holders.await)
        } else if job == &load_nfsd::JOB {
            let server = engine.on_host(job, deadline, server::gather).await;
            diagnosis.survey = server.as_ref().ok().map(|server| server.survey.clone());
            diagnosis.findings.extend(diagnosis.survey.iter().flat_map(|survey| judge(checks::SERVICES, survey)));
            judge_gathered(checks::SERVER, server)
        } else if job == &ensure_nfs::JOB {
            judge_gathered(checks::CLIENT, engine.on_host(job, deadline, client::gather).await)
        } else {
            Vec::new()
        };
        diagnosis.findings.extend(findings);
    }
    diagnosis
}

fn judge_gathered<Facts>(table: &[Check<Facts>], facts: Result<Facts>) -> Vec<Finding> {
    match facts {
        Ok(facts) => judge(table, &facts),
        Err(error) => {
            let skipped = table.iter().map(|check| check.id).collect();
            judge(checks::GATHERING, &checks::NotGathered { error, skipped })
        }
    }
}
