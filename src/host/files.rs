//! Reading files, and replacing them so that a crash or a power cut leaves the old one or the new one.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use crate::crash;

const SIZE_LIMIT: u64 = 1 << 20;

/// Device and inode, links followed. No file server is asked: a process may have its root on a hung NFS mount.
pub fn identity(path: impl AsRef<Path>) -> Result<(u64, u64)> {
    let path = path.as_ref();
    let found = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::INO)
        .with_context(|| format!("reading {}", path.display()))?;
    Ok((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino))
}

/// `None` where the path does not exist.
pub fn if_present<T>(result: io::Result<T>, path: impl AsRef<Path>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).with_context(|| path.as_ref().display().to_string()),
    }
}

/// For files of the host's, whose stray bytes are not nfsprep's to refuse.
pub fn read_if_present(path: impl AsRef<Path>) -> Result<Option<String>> {
    Ok(if_present(fs::read(&path), &path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// For nfsprep's own formats: UTF-8, and at most 1 MiB.
pub fn read_bounded(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is larger than 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// The folder's entries in order of name, or none if there is no such folder.
pub fn list(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = if_present(listed, &folder)?.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// The `*.conf` files of a family such as `sysctl.d`, in the order in which they are applied.
/// A file hides those of the same name in the folders that follow its own.
pub fn drop_ins(family: &str) -> Result<Vec<PathBuf>> {
    let mut by_name = BTreeMap::new();
    for parent in ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"] {
        for path in list(Path::new(parent).join(family))? {
            if path.extension().is_some_and(|extension| extension == "conf") && !path.is_dir() {
                by_name.entry(name_of(&path)).or_insert(path);
            }
        }
    }
    Ok(by_name.into_values().collect())
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The caller holds the lock that covers `path`, so the temporary name can be fixed and leftovers cannot pile up.
pub fn replace(path: &Path, content: &str, mode: u32) -> Result<()> {
    let unfinished = unfinished(path);
    let write = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&unfinished)?;
        file.write_all(content.as_bytes())?;
        file.sync_all()?;
        crash::point();
        fs::rename(&unfinished, path)?;
        crash::point();
        sync_parent(path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&unfinished))).with_context(|| format!("writing {}", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    remove_unfinished(path)?;
    remove_if_present(path)
}

/// Removes what a [`replace`] that was killed left behind.
pub fn remove_unfinished(path: &Path) -> Result<()> {
    remove_if_present(&unfinished(path))
}

fn remove_if_present(path: &Path) -> Result<()> {
    // On a read-only disk, unlinking fails even where there is nothing to unlink.
    if if_present(path.symlink_metadata(), path)?.is_some() {
        fs::remove_file(path)
            .and_then(|()| sync_parent(path))
            .with_context(|| format!("removing {}", path.display()))?;
    }
    Ok(())
}

pub fn create_folder(path: &Path) -> Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)
            .and_then(|()| sync_parent(path))
            .with_context(|| format!("creating {}", path.display()))?;
    }
    Ok(())
}

fn unfinished(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.new", name_of(path)))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
