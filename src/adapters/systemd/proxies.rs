//! The part of systemd's D-Bus interface that nfsprep calls.

use std::collections::HashMap;

use zbus::wire::{OwnedObjectPath, OwnedVariant, Variant};
use zbus::{Result, proxy};

/// Name, description, load state, active state, substate, what it follows, path, and its job's id, type and path.
pub type UnitRow = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);
/// What was done to a link, its path, and its target.
type Changes = Vec<(String, String, String)>;
pub type Settings<'a> = Vec<(&'a str, Variant<'a>)>;

#[proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
pub trait Manager {
    fn list_units_by_names(&self, names: &[&str]) -> Result<Vec<UnitRow>>;
    fn get_unit_file_state(&self, name: &str) -> Result<String>;
    fn disable_unit_files(&self, names: &[&str], runtime: bool) -> Result<Changes>;
    fn mask_unit_files(&self, names: &[&str], runtime: bool, force: bool) -> Result<Changes>;
    fn unmask_unit_files(&self, names: &[&str], runtime: bool) -> Result<Changes>;
    fn preset_unit_files_with_mode(
        &self,
        names: &[&str],
        mode: &str,
        runtime: bool,
        force: bool,
    ) -> Result<(bool, Changes)>;
    fn reload(&self) -> Result<()>;
    fn subscribe(&self) -> Result<()>;
    fn start_unit(&self, name: &str, mode: &str) -> Result<OwnedObjectPath>;
    fn stop_unit(&self, name: &str, mode: &str) -> Result<OwnedObjectPath>;
    fn start_transient_unit(
        &self,
        name: &str,
        mode: &str,
        settings: Settings<'_>,
        auxiliary: Vec<(&str, Settings<'_>)>,
    ) -> Result<OwnedObjectPath>;
}

/// A unit's properties are read in one call, and no one release of systemd has all that are looked for.
#[proxy(interface = "org.freedesktop.DBus.Properties", default_service = "org.freedesktop.systemd1")]
pub trait Object {
    fn get_all(&self, interface: &str) -> Result<HashMap<String, OwnedVariant>>;
    fn get(&self, interface: &str, name: &str) -> Result<OwnedVariant>;
}
