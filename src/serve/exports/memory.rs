//! What the state folder stores about the exports. Clients' file handles depend on it, so it is never recomputed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::handles::Naming;
use super::volume::Volume;

/// Exports that have been removed stay remembered, until there are more entries than this.
const MAX_DISKS: usize = 20_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// By exported path.
    pub disks: BTreeMap<PathBuf, RememberedDisk>,
    /// The inode numbers of the folders above the exports, which NFSv4 clients have in their handles.
    pub folders: BTreeMap<PathBuf, u64>,
    /// The last addresses of each client that is given by its name.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    /// The disks inside exports, by their mount point.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inner_disks: BTreeMap<PathBuf, RememberedInnerDisk>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RememberedInnerDisk {
    /// It was seen mounted, and is expected back when it goes.
    pub is_lasting: bool,
    /// The latest change beneath it when it became known, in nanoseconds since 1970. A later one is a fault.
    pub newest_change_beneath: i64,
    /// `nfsprep exports --forget` has said that no disk belongs here, whatever fstab and `mountpoint` say.
    pub is_forgotten: bool,
}

/// The file system that an export was on when it was last served.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RememberedDisk {
    pub file_system: String,
    pub id: Option<String>,
    /// Only a hint, for a file system with no id: it may change at a reboot.
    pub device: u64,
    pub mount_point: PathBuf,
    pub mount_root: PathBuf,
    pub path_on_disk: PathBuf,
    pub naming: Naming,
    /// `nfsprep exports --forget` has said that this is the right folder, whatever fstab and `mountpoint` say.
    #[serde(default)]
    pub is_confirmed: bool,
    /// The disk is away, and no client holds a file there, so a grace period need not wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unheld: bool,
}

impl Memory {
    pub const FILE: &str = "exports.json";
    /// Where a damaged file is kept, once a new one takes its place.
    pub const DAMAGED_FILE: &str = "exports.damaged";

    pub fn trim(&mut self, is_wanted: impl Fn(&PathBuf) -> bool) {
        if self.disks.len() > MAX_DISKS {
            self.disks.retain(|path, _| is_wanted(path));
        }
    }
}

impl RememberedDisk {
    pub fn of(volume: &Volume, naming: Naming, is_confirmed: bool) -> Self {
        Self {
            file_system: volume.file_system.clone(),
            id: volume.disk_id().cloned(),
            device: volume.identity.device,
            mount_point: volume.mount_point.clone(),
            mount_root: volume.mount_root.clone(),
            path_on_disk: volume.path_on_disk(),
            naming,
            is_confirmed,
            is_unheld: false,
        }
    }

    /// Whether the volume is known to be on this file system.
    pub fn holds(&self, volume: &Volume) -> bool {
        match (&self.id, volume.disk_id()) {
            (Some(remembered), Some(found)) => remembered == found,
            _ => (&self.file_system, self.device) == (&volume.file_system, volume.identity.device),
        }
    }

    /// Whether the volume is known to be on another file system. This is not the negation of `holds`: the UUID of an
    /// XFS is unknown wherever its block device cannot be opened.
    pub fn differs_from(&self, volume: &Volume) -> bool {
        let ids_differ = self.id.as_ref().zip(volume.disk_id()).is_some_and(|(remembered, found)| remembered != found);
        ids_differ || self.file_system.trim_end_matches('4') != volume.file_system.trim_end_matches('4')
    }
}
