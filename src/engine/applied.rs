//! When a job was last applied, and with which settings. It lies beside the job's journal, and `revert` needs none of it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::store::{self, Records};
use crate::host::{Host, files};
use crate::input;
use crate::settings::InForce;

/// A later release may add fields, and changes none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    /// These two are of the run that first had these settings.
    pub time: String,
    pub version: String,
    pub settings: InForce,
    /// Only where it makes a difference to the job.
    pub role: Option<String>,
    /// So the settings' paths are that container's.
    pub in_a_container: bool,
    /// The entries that were once in a list, and are enforced no more.
    pub dropped: Vec<String>,
}

/// One in `/run` is there because the disk could not be written, and goes first.
fn places(records: &Records, job: &str) -> [PathBuf; 2] {
    [&records.run, &records.disk].map(|folder| folder.join(format!("{job}.applied")))
}

pub fn of_the_node(host: &Host, job: &str) -> Result<Option<Applied>> {
    read(host, &Records::of_the_node(), job)
}

/// Whether the job has a journal, with a record or without.
pub fn has_a_journal(host: &Host, job: &str) -> Result<bool> {
    let Records { disk, run, .. } = Records::of_the_node();
    let files = [files::list(host, disk)?, files::list(host, run)?].concat();
    Ok(files.iter().any(|file| store::number_of(file, job).is_some()))
}

/// A damaged one counts as none, and the next `apply` replaces it.
pub(super) fn read(host: &Host, records: &Records, job: &str) -> Result<Option<Applied>> {
    for path in places(records, job) {
        if files::exists(host, &path)? {
            return Ok(input::read_bounded(&path).ok().and_then(|text| serde_json::from_str(&text).ok()));
        }
    }
    Ok(None)
}

/// Writes nothing if the settings are those on record.
pub(super) fn remember(host: &Host, records: &Records, job: &Job) -> Result<()> {
    let (last, role) = (read(host, records, job.name)?, job.role.map(str::to_owned));
    if last.as_ref().is_some_and(|last| last.settings == job.remembered && (role.is_none() || last.role == role)) {
        return Ok(());
    }
    let Applied { settings, mut dropped, .. } = last.unwrap_or_default();
    dropped.retain(|entry| !job.remembered.has_entry(entry));
    dropped.extend(settings.entries_not_in(&job.remembered));
    let record = Applied {
        time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        settings: job.remembered.clone(),
        in_a_container: host.caller_is_contained,
        role,
        dropped,
    };
    let text = serde_json::to_string_pretty(&record)? + "\n";
    let write = |path: &Path| {
        files::create_folder(host, path.parent().unwrap_or(path))?;
        files::replace(host, path, &text, 0o644)
    };
    let [in_memory, on_disk] = places(records, job.name);
    match write(&on_disk) {
        Ok(()) => remove(host, &in_memory),
        Err(_) => write(&in_memory),
    }
}

pub(super) fn forget(host: &Host, records: &Records, job: &str) -> Result<()> {
    places(records, job).iter().try_for_each(|path| remove(host, path))
}

/// Even removing nothing fails on a read-only disk.
fn remove(host: &Host, path: &Path) -> Result<()> {
    let is_there = files::exists(host, path)? || files::exists(host, files::unfinished(path))?;
    if is_there { files::remove(host, path) } else { Ok(()) }
}
