//! `doctor NAME...`: says whether each job is ready, and runs the checks that the jobs bring.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::checks::{self, NotGathered};
use super::report::Diagnosis;
use crate::engine::{Checks, Engine, Job};
use crate::problem::Problem;
use crate::report::finding::{Examination, judge};
use crate::report::{Mode, Report};
use crate::settings::Settings;
use crate::stop::Stop;

/// `--timeout` allows for a package to be installed. Doctor only reads, and somebody is waiting for it.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub async fn examine_node(jobs: &[Arc<Job>], settings: &Settings, stop: &Stop) -> Diagnosis {
    // A chroot shows none of the host's processes.
    let settings = Settings { host_root: None, timeout: settings.timeout.min(LONGEST_WAIT), ..settings.clone() };
    examine(jobs, settings.clone(), stop).await.unwrap_or_else(|refusal| {
        let mut report = Report::new(Mode::Check, None);
        report.refuse(&refusal);
        Diagnosis { subject: "this node".to_owned(), findings: checks::judge_report(&report, &settings), rpc: None }
    })
}

fn with_checks(jobs: &[Arc<Job>]) -> impl Iterator<Item = (&Job, Checks)> {
    jobs.iter().filter_map(|job| Some((&**job, job.checks?)))
}

async fn examine(jobs: &[Arc<Job>], mut settings: Settings, stop: &Stop) -> Result<Diagnosis> {
    let scout = Engine::enter(&Arc::new(settings.clone()), jobs, stop).await?;
    for (job, Checks { adapt, .. }) in with_checks(jobs) {
        let mut adapted = settings.clone();
        let work = move |host: &_, _: &_| adapt(host, &mut adapted).map(|()| adapted);
        // What fails here fails again in the job's checks, and is reported there.
        settings = scout.on_host(job, scout.deadline(), work).await.unwrap_or(settings);
    }
    // Each has a host thread of its own, so that one that is stuck costs only its own findings.
    let settings = Arc::new(settings);
    let (checker, gatherer) =
        (Engine::enter(&settings, jobs, stop).await?, Engine::enter(&settings, jobs, stop).await?);
    let (report, mut diagnosis) = tokio::join!(checker.pass(Mode::Check, jobs), gather(&gatherer, jobs));
    diagnosis.findings.splice(..0, checks::judge_report(&report, &settings));
    Ok(diagnosis)
}

async fn gather(engine: &Engine, jobs: &[Arc<Job>]) -> Diagnosis {
    let deadline = engine.deadline();
    let mut diagnosis = Diagnosis { subject: engine.host_name.clone(), findings: Vec::new(), rpc: None };
    for (job, Checks { ids, examine, .. }) in with_checks(jobs) {
        let Examination { findings, rpc } = engine.on_host(job, deadline, examine).await.unwrap_or_else(|error| {
            let failure = NotGathered { problem: Problem::of(&error), skipped: ids() };
            Examination { findings: judge(checks::GATHERING, &failure), rpc: None }
        });
        diagnosis.findings.extend(findings);
        diagnosis.rpc = diagnosis.rpc.or(rpc);
    }
    diagnosis
}
