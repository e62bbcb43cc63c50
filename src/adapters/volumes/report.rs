//! What `serve` tells `provision` about each private volume. The two share nothing but the disk.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::host::new_file::NewFile;
use crate::host::project_quota::Amount;

pub const FOLDER: &str = "reports";
/// A second change within this time may leave a folder's modification time as it is.
const CLOCK_TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The claim's size for which its file system is large enough. It is 0 until the volume has been served.
    pub served_bytes: u64,
    pub usage: Option<Usage>,
    /// Why it waits, or what is wrong with it.
    pub fault: Option<String>,
}

/// As `df` shows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub used: Amount,
    pub available: Amount,
}

impl Report {
    /// A report that is damaged counts as none, since `serve` writes it again.
    pub(super) fn read(folder: &Folder, volume: &str) -> Result<Option<Self>> {
        Ok(folder.read(volume)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub(super) fn write(&self, folder: &Folder, volume: &str) -> Result<()> {
        Ok(NewFile::with(&serde_json::to_vec(self)?, 0o600).put_at(&folder.path().join(volume))?)
    }
}

/// A copy in memory, so that an idle `provision` reads none of them.
#[derive(Default)]
pub struct AllReports {
    by_volume: Arc<BTreeMap<String, Report>>,
    modified: Option<SystemTime>,
}

pub(super) fn all(folder: &Folder, copy: &Mutex<AllReports>) -> Result<Arc<BTreeMap<String, Report>>> {
    let mut copy = copy.lock().unwrap_or_else(PoisonError::into_inner);
    let modified = folder.0.metadata()?.modified()?;
    if copy.modified != Some(modified) {
        let is_settled = modified.elapsed().is_ok_and(|age| age > CLOCK_TICK);
        let mut by_volume = BTreeMap::new();
        for name in folder.names()? {
            let volume = name?.to_string_lossy().into_owned();
            by_volume.extend(Report::read(folder, &volume)?.map(|report| (volume, report)));
        }
        *copy = AllReports { by_volume: by_volume.into(), modified: is_settled.then_some(modified) };
    }
    Ok(Arc::clone(&copy.by_volume))
}
