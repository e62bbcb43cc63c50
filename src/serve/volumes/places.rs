//! Where the volumes are mounted, in the server's mount namespace. Each has its whole file system at a place that is no
//! secret, and its folder `data` at its name in the root that clients see.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::adapters::volumes::Record;
use crate::serve::sys::mount_namespace::{EXPORT_ROOT, VOLUMES};

/// A client is squashed in the root, so it can look a name up there, and list nothing.
pub fn prepare() -> Result<()> {
    fs::set_permissions(EXPORT_ROOT, Permissions::from_mode(0o711))?;
    fs::create_dir(VOLUMES).with_context(|| format!("making {VOLUMES}"))
}

pub fn of_the_file_system(volume: &str) -> PathBuf {
    Path::new(VOLUMES).join(volume)
}

pub fn of_the_export(record: &Record) -> PathBuf {
    Path::new(EXPORT_ROOT).join(record.mounted_name())
}

/// A mount of a name that is there waits for its volume, where that of any other fails.
pub fn make_name(record: &Record) -> Result<()> {
    Ok(if record.is_trashed() { Ok(()) } else { make_folder(&of_the_export(record)) }?)
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path).or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
