//! The things on a node that have a value: how each is named, read and written. Journals store these, so the
//! serialised names and the value words are a released format.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::adapters::nfsd::{self, Access};
use crate::adapters::systemd::{Systemd, unit_files};
use crate::host::{Host, files, sysctl};

pub const ABSENT: &str = "absent";
pub const PRESENT: &str = "present";
pub const ENABLED: &str = "enabled";
pub const DISABLED: &str = "disabled";
pub const MASKED: &str = "masked";
pub const UNMASKED: &str = "unmasked";
/// Unmasked, and with no unit file either.
pub const NOT_INSTALLED: &str = "not installed";
pub const RUNNING: &str = "running";
pub const STOPPED: &str = "stopped";
pub const MOUNTED: &str = "mounted";
pub const NOT_MOUNTED: &str = "not mounted";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Setting {
    /// A number.
    Sysctl { name: String },
    /// [`ENABLED`] while `path` is a link to `target`, [`DISABLED`] while there is nothing.
    UnitLink { unit: String, path: PathBuf, target: PathBuf },
    /// [`MASKED`], [`UNMASKED`] or [`NOT_INSTALLED`].
    UnitMask { unit: String },
    /// [`RUNNING`] or [`STOPPED`].
    UnitRun { unit: String },
    /// [`MOUNTED`] or [`NOT_MOUNTED`], on the host.
    NfsdMount,
    /// In the kernel's form.
    NfsdVersions,
    /// [`PRESENT`] or [`ABSENT`].
    Folder { path: PathBuf },
    /// The file's text, or [`ABSENT`].
    DropIn { path: PathBuf },
}

pub fn either(condition: bool, yes: &str, no: &str) -> String {
    (if condition { yes } else { no }).to_owned()
}

impl Setting {
    /// What a report calls it.
    pub fn item(&self) -> String {
        match self {
            Self::Sysctl { name } => name.clone(),
            Self::UnitLink { unit, path, .. } => match path.parent() {
                Some(folder) if folder != Path::new(unit_files::ETC) => format!("{unit} in {}", files::name_of(folder)),
                _ => format!("{unit} as {}", files::name_of(path)),
            },
            Self::UnitMask { unit } => format!("{unit} unit file"),
            Self::UnitRun { unit } => unit.clone(),
            Self::NfsdMount => nfsd::MOUNT_POINT.to_owned(),
            Self::NfsdVersions => "nfsd versions".to_owned(),
            Self::Folder { path } | Self::DropIn { path } => path.display().to_string(),
        }
    }

    /// The value on one line.
    pub fn show(&self, value: &str) -> String {
        value.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("; ").escape_debug().to_string()
    }

    /// Whether a reboot forgets the value. A stopped unit counts, though a mask keeps it stopped.
    pub fn is_volatile(&self) -> bool {
        matches!(self, Self::Sysctl { .. } | Self::UnitRun { .. } | Self::NfsdMount | Self::NfsdVersions)
    }

    pub fn is_unit_file(&self) -> bool {
        matches!(self, Self::UnitLink { .. } | Self::UnitMask { .. })
    }

    /// Installing a unit's package does not make it any more or less masked.
    pub fn same(&self, one: &str, other: &str) -> bool {
        match self {
            Self::UnitMask { .. } => (one == MASKED) == (other == MASKED),
            _ => one == other,
        }
    }

    /// Whether it lies where nfsprep makes changes. A journal that names anything else is damaged.
    pub fn is_within_bounds(&self) -> bool {
        let under = |path: &Path, folder: &str| {
            path.starts_with(folder) && !path.components().any(|part| part == Component::ParentDir)
        };
        match self {
            Self::Sysctl { name } => name.starts_with("fs.") && !name.contains('/'),
            Self::UnitLink { unit, path, .. } => !unit.contains('/') && under(path, unit_files::ETC),
            Self::UnitMask { unit } | Self::UnitRun { unit } => !unit.contains('/'),
            Self::NfsdMount | Self::NfsdVersions => true,
            Self::Folder { path } => under(path, "/etc"),
            Self::DropIn { path } => under(path, "/etc") && files::name_of(path).contains("nfsprep"),
        }
    }

    pub fn read(&self, host: &Host) -> Result<String> {
        Ok(match self {
            Self::Sysctl { name } => sysctl::read(name)?.unwrap_or(ABSENT.to_owned()),
            Self::UnitLink { path, target, .. } => match fs::read_link(path) {
                Ok(found) if found == *target => ENABLED.to_owned(),
                _ => either(path.symlink_metadata().is_ok(), "replaced", DISABLED),
            },
            Self::UnitMask { unit } => mask_state(unit),
            Self::UnitRun { unit } => either(systemd(host)?.unit(unit)?.is_running(), RUNNING, STOPPED),
            Self::NfsdMount => either(nfsd::is_mounted_on_host(), MOUNTED, NOT_MOUNTED),
            Self::NfsdVersions if !nfsd::is_registered() => ABSENT.to_owned(),
            Self::NfsdVersions => nfsd_control()?.versions()?.to_string(),
            Self::Folder { path } => either(path.is_dir(), PRESENT, ABSENT),
            Self::DropIn { path } => files::read_if_present(path)?.unwrap_or(ABSENT.to_owned()),
        })
    }

    pub(super) fn write(&self, host: &Host, value: &str) -> Result<()> {
        match (self, value) {
            (Self::Sysctl { name }, _) => sysctl::write(name, value),
            // Enabling would choose its own links, and those of every unit in `Also=`.
            (Self::UnitLink { path, target, .. }, ENABLED) => {
                files::create_folder(path.parent().unwrap_or(path))?;
                std::os::unix::fs::symlink(target, path).with_context(|| format!("linking {}", path.display()))
            }
            // One call removes all of a unit's links.
            (Self::UnitLink { path, .. }, _) if path.symlink_metadata().is_err() => Ok(()),
            (Self::UnitLink { unit, path, .. }, _) if unit_files::is_installed(unit) && path.exists() => {
                systemd(host)?.disable(unit)
            }
            // systemd refuses to disable a unit whose file is gone.
            (Self::UnitLink { path, .. }, _) => files::remove(path),
            (Self::UnitMask { unit }, MASKED) => systemd(host)?.mask(unit),
            (Self::UnitMask { unit }, _) => systemd(host)?.unmask(unit),
            (Self::UnitRun { unit }, RUNNING) => systemd(host)?.start(unit),
            // Stopping one unit may have stopped this one, and systemd forgets a masked unit once it has stopped.
            (Self::UnitRun { .. }, _) if self.read(host)? == STOPPED => Ok(()),
            (Self::UnitRun { unit }, _) => systemd(host)?.stop(unit),
            (Self::NfsdMount, MOUNTED) => nfsd::mount_on_host(),
            (Self::NfsdMount, _) => nfsd::unmount_from_host(),
            (Self::NfsdVersions, _) => nfsd_control()?.set_versions(value.parse().map_err(|error| anyhow!("{error}"))?),
            (Self::Folder { path }, PRESENT) => files::create_folder(path),
            (Self::Folder { path }, _) => fs::remove_dir(path).with_context(|| format!("removing {}", path.display())),
            (Self::DropIn { path }, ABSENT) => files::remove(path),
            (Self::DropIn { path }, text) => files::replace(path, text, 0o644),
        }
    }
}

pub fn mask_state(unit: &str) -> String {
    if unit_files::is_masked(unit) {
        MASKED.to_owned()
    } else {
        either(unit_files::is_installed(unit), UNMASKED, NOT_INSTALLED)
    }
}

pub(super) fn systemd(host: &Host) -> Result<Systemd<'_>> {
    Systemd::of(host).context("the host no longer runs systemd")
}

fn nfsd_control() -> Result<nfsd::Control> {
    match nfsd::access(None)? {
        Access::Open(control) => Ok(control),
        Access::NoModule => bail!("the nfsd module is no longer loaded"),
        Access::ThreadsWithoutMount => bail!("an NFS server runs, and must stop first"),
    }
}
