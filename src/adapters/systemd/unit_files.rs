//! What the files say of a unit. systemd's API sums them up in one word, which is too little to restore them exactly.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::host::files;

pub const ETC: &str = "/etc/systemd/system";
const RUN: &str = "/run/systemd/system";
const VENDOR_FOLDERS: [&str; 3] = ["/usr/lib/systemd/system", "/lib/systemd/system", "/usr/local/lib/systemd/system"];

/// A link that enables a unit, or gives it another name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

pub fn is_masked(unit: &str) -> bool {
    is_masked_in(ETC, unit)
}

pub fn is_masked_until_reboot(unit: &str) -> bool {
    is_masked_in(RUN, unit)
}

/// To systemd, an empty file is as much a mask as a link to `/dev/null`.
fn is_masked_in(folder: &str, unit: &str) -> bool {
    fs::metadata(Path::new(folder).join(unit)).is_ok_and(|file| file.file_type().is_char_device() || file.len() == 0)
}

/// An admin's own copy of the unit, which lies where the mask would go.
pub fn own_copy(unit: &str) -> Option<PathBuf> {
    let path = Path::new(ETC).join(unit);
    path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() > 0).then_some(path)
}

pub fn is_installed(unit: &str) -> bool {
    VENDOR_FOLDERS.iter().any(|folder| Path::new(folder).join(unit).exists())
}

/// The links that disabling the unit removes.
pub fn links(unit: &str) -> Result<Vec<Link>> {
    let mut candidates = files::list(ETC)?;
    for folder in candidates.clone() {
        if folder
            .extension()
            .is_some_and(|extension| ["wants", "requires", "upholds"].iter().any(|kind| extension == *kind))
        {
            candidates.extend(files::list(folder)?);
        }
    }
    let links = candidates.into_iter().filter_map(|path| Some(Link { target: fs::read_link(&path).ok()?, path }));
    Ok(links
        .filter(|link| {
            (link.path.ends_with(unit) || link.target.ends_with(unit)) && link.target != Path::new("/dev/null")
        })
        .collect())
}
