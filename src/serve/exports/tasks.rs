//! What the disk worker does for the exports.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::volume::{self, Fingerprint, Identity, Space, Volume};
use crate::host::{Host, disks, files, mounts};
use crate::input;
use crate::problem::{Problem, SerializedProblem};
use crate::serve::sys::disk_worker::Task;

/// Where ZFS, Cockpit and others put their exports.
pub const EXPORTS_D: &str = "/etc/exports.d";

#[derive(Serialize, Deserialize)]
pub struct Inspect {
    pub root: PathBuf,
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    /// `None` where there is no folder that works.
    pub fingerprint: Option<Fingerprint>,
    pub verdict: Verdict,
    pub space: Option<Space>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Verdict {
    Exportable(Volume),
    Refused(#[serde(with = "SerializedProblem")] Problem),
}

impl Inspection {
    pub fn volume(&self) -> Option<&Volume> {
        match &self.verdict {
            Verdict::Exportable(volume) => Some(volume),
            Verdict::Refused(_) => None,
        }
    }
}

impl Task for Inspect {
    const KIND: &'static str = "inspect";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Vec<Inspection>;

    fn perform(self, host: &Host) -> Result<Vec<Inspection>> {
        // Open the folders before reading the mount table, since that may trigger an automount.
        let fingerprints: Vec<_> = self.folders.iter().map(|folder| volume::fingerprint_of(folder)).collect();
        let mounts = mounts::read(host, mounts::HOST_TABLE, |_| true)?;
        let inspect = |(folder, fingerprint): (&PathBuf, std::io::Result<Fingerprint>)| Inspection {
            fingerprint: fingerprint.as_ref().ok().copied(),
            space: Space::of(folder),
            verdict: match volume::inspect(&self.root, folder, fingerprint, &mounts) {
                Ok(volume) => Verdict::Exportable(volume),
                Err(error) => Verdict::Refused(Problem::of(&error)),
            },
        };
        Ok(self.folders.iter().zip(fingerprints).map(inspect).collect())
    }
}

/// Returns the space of each of these folders of one disk, or `None` if any differs from its last `Fingerprint`. Only the
/// first gets the full check, and the others a `stat`.
#[derive(Serialize, Deserialize)]
pub struct Probe(pub Vec<(PathBuf, Option<Fingerprint>)>);

impl Task for Probe {
    const KIND: &'static str = "probe";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Option<Vec<Option<Space>>>;

    fn perform(self, _: &Host) -> Result<Self::Answer> {
        let is_the_same = self.0.iter().enumerate().all(|(index, (folder, seen))| match seen {
            Some(seen) if index > 0 => {
                fs::metadata(folder).is_ok_and(|found| Identity::of(&found) == seen.identity && found.nlink() > 0)
            }
            _ => volume::fingerprint_of(folder).ok() == *seen,
        });
        Ok(is_the_same.then(|| self.0.iter().map(|(folder, _)| Space::of(folder)).collect()))
    }
}

/// Returns whether this folder's file system would accept a write. It blocks while the file system is frozen.
#[derive(Serialize, Deserialize)]
pub struct WriteProbe(pub PathBuf);

impl Task for WriteProbe {
    const KIND: &'static str = "begin-change";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = bool;

    fn perform(self, _: &Host) -> Result<bool> {
        Ok(disks::accepts_writes(&self.0))
    }
}

/// Reads the exports files. Each path is a file, or a folder of `*.exports` files.
#[derive(Serialize, Deserialize)]
pub struct ReadFiles(pub Vec<PathBuf>);

#[derive(Debug, Serialize, Deserialize)]
pub struct ExportsFile {
    pub path: PathBuf,
    pub place: FileOrigin,
    pub text: Result<String, String>,
    /// For a file that is itself a bind mount, the mount's source path. That changes if the host replaces the file.
    pub bound_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileOrigin {
    Named,
    InANamedFolder,
    /// In `/etc/exports.d`, though no setting names it. It is not served, and only causes a warning.
    Unread,
    /// In a named folder, with another ending. It too only causes a warning.
    Skipped,
}

fn files_in(host: &Host, folder: &Path) -> Result<Vec<(PathBuf, FileOrigin)>> {
    let with_origin = |file: PathBuf| match files::name_of(&file) {
        name if name.starts_with('.') => None,
        name if name.ends_with(".exports") => Some((file, FileOrigin::InANamedFolder)),
        _ => file.is_file().then_some((file, FileOrigin::Skipped)),
    };
    Ok(files::list(host, folder)?.into_iter().filter_map(with_origin).collect())
}

/// A folder that cannot be listed is returned as if it were a file, so that reading it reports the error.
fn list(host: &Host, places: &[PathBuf]) -> Vec<(PathBuf, FileOrigin)> {
    let mut listed = Vec::new();
    for place in places {
        match place.is_dir().then(|| files_in(host, place)) {
            Some(Ok(files)) => listed.extend(files),
            // Most hosts have it only once a program has written to it.
            None if place == Path::new(EXPORTS_D) && !place.exists() => {}
            None | Some(Err(_)) => listed.push((place.clone(), FileOrigin::Named)),
        }
    }
    let usual = files_in(host, Path::new(EXPORTS_D)).unwrap_or_default();
    listed.extend(
        usual
            .into_iter()
            .filter(|(_, origin)| *origin != FileOrigin::Skipped)
            .map(|(file, _)| (file, FileOrigin::Unread)),
    );
    // A file that is named by itself is read, whatever its ending.
    listed.retain(|(file, origin)| *origin != FileOrigin::Skipped || !places.contains(file));
    let mut seen = std::collections::HashSet::new();
    listed.retain(|(file, _)| file.to_str().is_some() && seen.insert(file.clone()));
    listed
}

impl Task for ReadFiles {
    const KIND: &'static str = "read-exports";
    type Answer = Vec<ExportsFile>;

    fn perform(self, host: &Host) -> Result<Vec<ExportsFile>> {
        let mounts = mounts::read(host, mounts::HOST_TABLE, |_| true)?;
        let read = |(path, place): (PathBuf, FileOrigin)| ExportsFile {
            text: input::read_bounded(&path).map_err(|error| error.to_string()),
            bound_from: mounts.iter().rfind(|mount| mount.mount_point == path).map(|mount| mount.root.clone()),
            path,
            place,
        };
        Ok(list(host, &self.0).into_iter().map(read).collect())
    }
}

/// Returns a fingerprint that changes whenever one of the files does. They are polled, since a node may have no inotify
/// instance left.
#[derive(Serialize, Deserialize)]
pub struct StampFiles(pub Vec<PathBuf>);

impl Task for StampFiles {
    const KIND: &'static str = "stamp-exports";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = String;

    fn perform(self, host: &Host) -> Result<String> {
        let stamp = |(path, _): (PathBuf, FileOrigin)| {
            let found = fs::metadata(&path).ok();
            let facts = found.map(|file| (file.ino(), file.len(), file.nlink(), file.ctime(), file.ctime_nsec()));
            format!("{} {facts:?}\n", path.display())
        };
        Ok(list(host, &self.0).into_iter().map(stamp).collect())
    }
}
