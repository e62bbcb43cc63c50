//! What was found on the node, as plain data. `observer.rs` gathers it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::bare_folders::BareFolder;
use super::handles::IssuedHandles;
use super::mount_tables::MountTables;
use super::survey::DiskHealth;
use super::tasks::Inspection;
use super::tree::Slot;
use super::volume::Volume;
use crate::adapters::nfsd::open_files::Holders;
use crate::problem::Problem;

pub struct Observed<'a> {
    pub mounts: &'a MountTables,
    /// These three are by the folder's path in the caller's mount namespace.
    pub folders: &'a HashMap<PathBuf, Inspection>,
    pub ailing_folders: HashMap<PathBuf, DiskHealth>,
    pub bare_folders: &'a HashMap<PathBuf, BareFolder>,
    pub issued_handles: &'a IssuedHandles,
    pub departures: &'a Departures,
    pub failed_mounts: &'a BTreeMap<Slot, Problem>,
}

/// What is known of the disks that were served, and have since been unmounted or stopped working.
#[derive(Default)]
pub struct Departures {
    /// The devices whose file system has failed.
    pub failed: BTreeSet<String>,
    pub held: HeldFiles,
}

#[derive(Default)]
pub struct HeldFiles {
    pub by_device: Holders,
    /// Why clients may hold more than that.
    pub doubt: Option<String>,
}

/// Each client's last addresses, by its host name.
pub type Addresses = BTreeMap<String, Vec<IpAddr>>;

impl Observed<'_> {
    pub fn health(&self, folder: &Path) -> DiskHealth {
        self.ailing_folders.get(folder).copied().unwrap_or(DiskHealth::Works)
    }
}

impl HeldFiles {
    /// The clients that are known to hold files on this volume's disk, as a list for people.
    pub fn on(&self, volume: &Volume) -> Option<String> {
        self.by_device.get(&volume.device).map(listed)
    }
}

pub fn listed(holders: &BTreeSet<String>) -> String {
    Vec::from_iter(holders.iter().map(String::as_str)).join(", ")
}
