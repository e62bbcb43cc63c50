//! Reading files, and replacing them so that a crash or a power cut leaves the old one or the new one.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};

use super::Host;
use super::new_file::{self, NewFile};
use crate::crash;

/// Device and inode, links followed. No file server is asked: a process may have its root on a hung NFS mount.
pub(super) fn identity(path: impl AsRef<Path>) -> io::Result<(u64, u64)> {
    let found = statx(CWD, path.as_ref(), AtFlags::STATX_DONT_SYNC, StatxFlags::INO)?;
    Ok((makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino))
}

/// Follows symlinks. Unlike `Path::exists` and the like, the functions here report a failed `stat` as an error, and not
/// as an absent file.
pub fn metadata(_: &Host, path: impl AsRef<Path>) -> Result<Option<Metadata>> {
    if_present(fs::metadata(&path), &path)
}

/// Does not follow a symlink.
pub fn link_metadata(_: &Host, path: impl AsRef<Path>) -> Result<Option<Metadata>> {
    if_present(fs::symlink_metadata(&path), &path)
}

pub fn exists(host: &Host, path: impl AsRef<Path>) -> Result<bool> {
    Ok(metadata(host, path)?.is_some())
}

pub fn is_folder(host: &Host, path: impl AsRef<Path>) -> Result<bool> {
    Ok(metadata(host, path)?.is_some_and(|file| file.is_dir()))
}

/// `None` unless it is a link.
pub fn link_target(_: &Host, path: &Path) -> Result<Option<PathBuf>> {
    match fs::read_link(path) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        target => if_present(target, path),
    }
}

/// `None` where the path does not exist.
pub fn if_present<T>(result: io::Result<T>, path: impl AsRef<Path>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).with_context(|| path.as_ref().display().to_string()),
    }
}

/// Invalid UTF-8 is replaced and not refused, since these are the host's files and not nfsprep's.
pub fn read_if_present(_: &Host, path: impl AsRef<Path>) -> Result<Option<String>> {
    Ok(if_present(fs::read(&path), &path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// The folder's entries in order of name, or none if there is no such folder.
pub fn list(_: &Host, folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = if_present(listed, &folder)?.unwrap_or_default();
    paths.sort();
    Ok(paths)
}

/// The `*.conf` files of a family such as `sysctl.d`, in the order in which they are applied.
/// A file hides those of the same name in the folders that follow its own.
pub fn drop_ins(host: &Host, family: &str) -> Result<Vec<PathBuf>> {
    let mut by_name = BTreeMap::new();
    for parent in ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"] {
        for path in list(host, Path::new(parent).join(family))? {
            if path.extension().is_some_and(|extension| extension == "conf") && !is_folder(host, &path)? {
                by_name.entry(name_of(&path)).or_insert(path);
            }
        }
    }
    Ok(by_name.into_values().collect())
}

/// The result of a `try_lock`: false if the lock is held elsewhere.
pub fn got_lock(attempt: Result<(), TryLockError>) -> Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("taking a lock"),
    }
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The caller holds the lock that covers `path`.
pub fn replace(_: &Host, path: &Path, content: &str, mode: u32) -> Result<()> {
    NewFile::with(content.as_bytes(), mode).put_at(path).with_context(|| format!("writing {}", path.display()))?;
    crash::point();
    Ok(())
}

pub fn remove(host: &Host, path: &Path) -> Result<()> {
    remove_unfinished(host, path)?;
    remove_if_present(host, path)
}

/// Removes what a [`replace`] that was killed left behind.
pub fn remove_unfinished(host: &Host, path: &Path) -> Result<()> {
    remove_if_present(host, &unfinished(path))
}

fn remove_if_present(host: &Host, path: &Path) -> Result<()> {
    // On a read-only disk, unlinking fails even where there is nothing to unlink.
    if link_metadata(host, path)?.is_some() {
        fs::remove_file(path)
            .and_then(|()| sync_parent(path))
            .with_context(|| format!("removing {}", path.display()))?;
    }
    Ok(())
}

pub fn create_folder(host: &Host, path: &Path) -> Result<()> {
    if !is_folder(host, path)? {
        fs::create_dir_all(path)
            .and_then(|()| sync_parent(path))
            .with_context(|| format!("creating {}", path.display()))?;
    }
    Ok(())
}

/// Writes out all that is pending on the file system that holds `path`.
pub fn sync_file_system(_: &Host, path: &str) -> Result<()> {
    File::open(path).and_then(|file| Ok(nix::unistd::syncfs(file)?)).with_context(|| format!("syncing {path}"))
}

/// The temporary path at which the next version of `path` is made, before it is renamed.
pub fn unfinished(path: &Path) -> PathBuf {
    path.with_file_name(new_file::temporary_name(path.file_name().unwrap_or_default()))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
