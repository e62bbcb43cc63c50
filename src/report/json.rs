//! The report for programs. Its field names and status words are a released interface.

use serde::Serialize;

use super::{JobReport, JobStatus, Mode, Report};
use crate::exit::Exit;

impl Report {
    /// `exit` is the code that the process ends with, which `--on-failure` may have changed.
    pub fn to_json(&self, exit: Exit) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Json<'a> {
            command: &'static str,
            dry_run: bool,
            status: JobStatus,
            changed: bool,
            exit_code: u8,
            #[serde(flatten)]
            report: &'a Report,
        }
        let (command, dry_run) = match self.mode {
            Mode::Check => ("check", false),
            Mode::Apply { dry_run } => ("apply", dry_run),
            Mode::Revert { dry_run, .. } => ("revert", dry_run),
        };
        let worst = self.jobs.iter().map(|job| job.status).max();
        let status = worst.filter(|_| self.error.is_none()).unwrap_or(JobStatus::Failed);
        let changed = self.jobs.iter().any(JobReport::has_changed);
        serde_json::to_string_pretty(&Json { command, dry_run, status, changed, exit_code: exit as u8, report: self })
    }
}
