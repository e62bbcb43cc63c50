//! A PersistentVolume cannot be edited, only deleted and made again. In between, all that is known of it is a file here.

use anyhow::{Context, Result};
use serde_json::Value;

use super::disk::Disk;
use super::folder::Folder;
use super::ledger::Ledger;
use super::record::Stage;
use crate::host::Host;

const FOLDER: &str = "republish";

pub struct Republishing<'a> {
    ledger: Ledger<'a>,
    folder: Folder,
}

impl<'a> Republishing<'a> {
    /// The volumes for which this was begun, and not finished. It changes nothing.
    pub fn unfinished(host: &Host, disk: &Disk) -> Result<Vec<(String, Value)>> {
        let folder = disk.open(host)?.1.map(|home| home.child(FOLDER)).transpose()?.flatten();
        let (Some(folder), mut found) = (folder, Vec::new()) else { return Ok(Vec::new()) };
        for name in folder.names()? {
            let volume = name?.to_string_lossy().into_owned();
            if let Some(bytes) = folder.read(&volume)?.filter(|_| !volume.starts_with('.')) {
                let object = serde_json::from_slice(&bytes).with_context(|| format!("reading {FOLDER}/{volume}"))?;
                found.push((volume, object));
            }
        }
        Ok(found)
    }

    pub fn open(host: &Host, disk: &'a Disk, is_private: bool) -> Result<Self> {
        let ledger = Ledger::open(host, disk, is_private)?;
        Ok(Self { folder: ledger.home.ensure_child(FOLDER)?, ledger })
    }

    /// `volume` has a record, so it is a plain name.
    pub fn begin(&self, volume: &str, object: &Value) -> Result<()> {
        self.ledger.locked(|| Ok(self.folder.replace(volume, object.to_string().as_bytes())?))
    }

    /// The record goes over to the new PersistentVolume, if it was the former one's.
    pub fn finish(&self, volume: &str, former_uid: &str, new_uid: &str) -> Result<()> {
        self.ledger.locked(|| {
            let published = |uid: &str| Stage::Published { volume_uid: uid.to_owned() };
            if let Some(mut record) = self.ledger.records.get(volume)?.filter(|it| it.stage == published(former_uid)) {
                record.stage = published(new_uid);
                self.ledger.save(&record)?;
            }
            self.folder.remove(volume)?;
            Ok(self.folder.0.sync_all()?)
        })
    }
}
