//! The report for programs. Its field names and status words are a released interface.

use std::time::SystemTime;

use serde::Serialize;

use super::{JobReport, JobStatus, Mode, Report};
use crate::exit::Exit;
use crate::settings::Settings;

/// What every report says of the run that made it.
#[derive(Serialize)]
pub struct Stamp {
    version: &'static str,
    time: String,
    settings: serde_json::Value,
}

impl Stamp {
    pub fn now(settings: &Settings) -> Self {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Self { version: env!("CARGO_PKG_VERSION"), time, settings: settings.in_force.to_json() }
    }
}

impl Report {
    /// `exit` is the code that the process ends with, which `--on-failure` may have changed.
    pub fn to_json(&self, exit: Exit, settings: &Settings) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Json<'a> {
            command: &'static str,
            dry_run: bool,
            status: JobStatus,
            changed: bool,
            exit_code: u8,
            #[serde(flatten)]
            stamp: Stamp,
            #[serde(flatten)]
            report: &'a Report,
        }
        let (command, dry_run) = match self.mode {
            Mode::Check => ("check", false),
            Mode::Apply { dry_run } => ("apply", dry_run),
            Mode::Revert { dry_run, .. } => ("revert", dry_run),
        };
        let status = self.status();
        let changed = self.jobs.iter().any(JobReport::has_changed);
        serde_json::to_string_pretty(&Json {
            command,
            dry_run,
            status,
            changed,
            exit_code: exit as u8,
            stamp: Stamp::now(settings),
            report: self,
        })
    }
}
