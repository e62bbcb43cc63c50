//! Turns one job's reports into its status and its log. Only news is logged, so a node that is well is silent.

use std::time::{Duration, Instant, SystemTime};

use super::backoff::{Backoff, REPAIRS_TO_A_FIGHT};
use super::status::JobStatus;
use crate::log::termination;
use crate::report::JobReport;

pub struct Tracker {
    pub status: JobStatus,
    pub backoff: Backoff,
    host: String,
    warnings: Vec<String>,
}

impl Tracker {
    pub fn new(status: JobStatus, host: &str, interval: Duration) -> Self {
        Self { status, backoff: Backoff::new(interval), host: host.to_owned(), warnings: Vec::new() }
    }

    pub fn checked(&mut self, report: &JobReport) {
        let (host, job) = (&self.host, report.job);
        match (self.status.ready, report.is_ready()) {
            (Some(true), false) => {
                tracing::warn!(host, job, event = "drift", "{host}: {job} is no longer ready: {}", report.summary())
            }
            (Some(false), true) => tracing::info!(host, job, event = "ready", "{host}: {job} is ready again"),
            _ => {}
        }
        // While a failed job waits for its next try, the failure says more than the drift does.
        let keeps_failure = self.status.ready == Some(false) && report.error.is_none();
        self.take(report);
        if report.is_ready() {
            self.backoff.seen_ready(Instant::now());
        } else if !keeps_failure {
            self.status.message = report.summary();
        }
    }

    pub fn applied(&mut self, report: &JobReport) {
        self.take(report);
        let (host, job, summary) = (&self.host, report.job, report.summary());
        if !report.is_ready() {
            return self.failed(summary);
        }
        if !report.has_changed() {
            return self.backoff.seen_ready(Instant::now());
        }
        tracing::info!(host, job, event = "repair", "{host}: {job} changed {summary}");
        if let Some(wait) = self.backoff.repaired(Instant::now()).map(humantime::format_duration) {
            tracing::warn!(
                host,
                job,
                event = "backoff",
                "{host}: something keeps undoing {job}: at least {REPAIRS_TO_A_FIGHT} repairs in a row did not hold. Backing off for {wait}. \
                 Find what else manages this: {summary}"
            );
        }
        self.status.repairs += 1;
        self.status.message.clone_from(&summary);
        self.status.last_repair = summary;
    }

    pub fn failed(&mut self, why: String) {
        let (host, job) = (&self.host, self.status.job.name);
        let wait = humantime::format_duration(self.backoff.failed(Instant::now()));
        tracing::error!(host, job, event = "failure", "{host}: {job} failed, and is tried again in {wait}: {why}");
        termination::write(&format!("{job}: {why}"));
        self.status.ready = Some(false);
        self.status.failures += 1;
        self.status.message.clone_from(&why);
        self.status.last_failure = why;
    }

    fn take(&mut self, report: &JobReport) {
        let (host, job) = (&self.host, report.job);
        for warning in report.warnings.iter().chain(&report.notes).filter(|warning| !self.warnings.contains(warning)) {
            tracing::warn!(host, job, event = "warning", "{host}: {job}: {warning}");
        }
        self.warnings = [report.warnings.as_slice(), &report.notes].concat();
        self.status.ready = Some(report.is_ready());
        self.status.last_duration = Some(report.took);
        if report.is_ready() {
            self.status.last_success = Some(SystemTime::now());
            self.status.message.clone_from(&self.status.last_repair);
        }
    }
}
