//! The folder of records, and a copy of them in memory, so that a new claim does not read the files of all others.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::folder::Folder;
use super::record::Record;
use crate::crash;

#[derive(Clone, Default)]
pub struct AllRecords {
    pub by_volume: BTreeMap<String, Arc<Record>>,
    /// An error for each volume whose record is damaged, or of a later release.
    pub unreadable: BTreeMap<String, String>,
    /// The folder's device, inode and modification time when this copy was last up to date.
    stamp: Option<(u64, u64, SystemTime)>,
}

pub struct Records<'a> {
    pub folder: Folder,
    pub copy: &'a Mutex<AllRecords>,
}

impl Records<'_> {
    /// Reads the record from its file, and never from the copy in memory.
    pub fn get(&self, volume: &str) -> Result<Option<Record>> {
        let name = Record::file_name(volume);
        // The name may be that of a forged volume.
        if name.contains('/') || name.len() > 255 {
            return Ok(None);
        }
        let read = || self.folder.read(&name)?.map(|bytes| Record::parse(&name, &bytes)).transpose();
        read().with_context(|| format!("reading the record {name}"))
    }

    /// All records, which are read again if another process has changed the folder.
    pub fn all(&self) -> Result<MutexGuard<'_, AllRecords>> {
        let mut copy = self.copy.lock().unwrap_or_else(PoisonError::into_inner);
        let stamp = self.stamp()?;
        if copy.stamp != stamp {
            *copy = AllRecords::default();
            for name in self.folder.names()? {
                let name = name?;
                let Some(volume) = name.to_str().unwrap_or_default().strip_suffix(".json") else { continue };
                match self.get(volume) {
                    Ok(record) => copy.by_volume.extend(record.map(|record| (volume.to_owned(), record.into()))),
                    Err(error) => _ = copy.unreadable.insert(volume.to_owned(), format!("{error:#}")),
                }
            }
            copy.stamp = stamp;
        }
        Ok(copy)
    }

    /// The caller has the disk's lock.
    pub fn save(&self, record: &Record) -> Result<()> {
        let (mut copy, volume) = (self.all()?, record.order.volume());
        let saved = self.folder.replace(&Record::file_name(&volume), serde_json::to_string(record)?.as_bytes());
        saved.context("writing its record")?;
        copy.by_volume.insert(volume, record.clone().into());
        self.note_a_change(&mut copy)
    }

    /// The caller has the disk's lock.
    pub fn remove(&self, record: &Record) -> Result<()> {
        let (mut copy, volume) = (self.all()?, record.order.volume());
        self.folder.remove(&Record::file_name(&volume)).context("removing its record")?;
        copy.by_volume.remove(&volume);
        self.note_a_change(&mut copy)
    }

    /// Has a `serve` look at the volumes again. The caller has the disk's lock.
    pub fn touch(&self) -> Result<()> {
        self.note_a_change(&mut *self.all()?)
    }

    /// Sets the folder's modification time explicitly: the kernel's own timestamp is coarse, and could be the same
    /// after another process's next change.
    fn note_a_change(&self, copy: &mut AllRecords) -> Result<()> {
        crash::point();
        self.folder.0.set_modified(SystemTime::now())?;
        copy.stamp = self.stamp()?;
        Ok(())
    }

    fn stamp(&self) -> Result<Option<(u64, u64, SystemTime)>> {
        let found = self.folder.0.metadata()?;
        Ok(Some((found.dev(), found.ino(), found.modified()?)))
    }
}
