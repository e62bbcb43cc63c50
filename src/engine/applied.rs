//! When a job was last applied, and with which settings. The record is stored beside the job's journal, and `revert`
//! does not depend on it.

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
    /// `time` and `version` are those of the first run with these settings.
    pub time: String,
    pub version: String,
    pub settings: InForce,
    /// The role through which the job was named, if that changes what the job does.
    pub role: Option<String>,
    /// Whether the run was in a container, to which the settings' paths then refer.
    pub in_a_container: bool,
    /// Entries that have been removed from a list setting, and so are no longer enforced.
    pub dropped: Vec<String>,
}

/// The record's possible paths. The one in `/run` exists only if the disk could not be written, and takes precedence.
fn record_paths(records: &Records, job: &str) -> [PathBuf; 2] {
    [&records.run, &records.disk].map(|folder| folder.join(format!("{job}.applied")))
}

pub fn of_the_node(host: &Host, job: &str) -> Result<Option<Applied>> {
    read(host, &Records::of_the_node(), job)
}

/// Whether the job has a journal, whether or not it has an [`Applied`] record.
pub fn has_a_journal(host: &Host, job: &str) -> Result<bool> {
    let Records { disk, run, .. } = Records::of_the_node();
    let files = [files::list(host, disk)?, files::list(host, run)?].concat();
    Ok(files.iter().any(|file| store::number_of(file, job).is_some()))
}

/// A damaged record counts as missing, and the next `apply` replaces it.
pub(super) fn read(host: &Host, records: &Records, job: &str) -> Result<Option<Applied>> {
    for path in record_paths(records, job) {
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
    let [in_memory, on_disk] = record_paths(records, job.name);
    match write(&on_disk) {
        Ok(()) => remove(host, &in_memory),
        Err(_) => write(&in_memory),
    }
}

pub(super) fn forget(host: &Host, records: &Records, job: &str) -> Result<()> {
    record_paths(records, job).iter().try_for_each(|path| remove(host, path))
}

/// Checks first, because on a read-only file system even unlinking a missing file fails.
fn remove(host: &Host, path: &Path) -> Result<()> {
    let is_there = files::exists(host, path)? || files::exists(host, files::unfinished(path))?;
    if is_there { files::remove(host, path) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    /// `tests/fixtures/applied-1` is as a release wrote it. Never regenerate it.
    #[test]
    fn the_frozen_records_open_with_their_settings() {
        let open = |text| serde_json::from_str::<Applied>(text).unwrap();
        let inotify = open(include_str!("../../tests/fixtures/applied-1/tune-inotify.applied"));
        assert_eq!((inotify.time.as_str(), inotify.version.as_str()), ("2026-12-31T12:32:45Z", "0.1.0"));
        let settings = Settings::with(&[]).as_recorded(&["inotify-instances", "persist"], &inotify.settings).unwrap();
        assert_eq!((settings.inotify_instances, settings.persist), (600, true));

        let extras = open(include_str!("../../tests/fixtures/applied-1/extras.applied"));
        assert_eq!(extras.dropped, ["sysctls: vm.max_map_count>=262144"]);
        assert_eq!(Settings::with(&[]).as_recorded(&["modules"], &extras.settings).unwrap().extras.modules, ["loop"]);
    }
}
