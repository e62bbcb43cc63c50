//! An open folder. Every call takes one name in it, and none follows a link, so whoever writes to the folder cannot
//! lead nfsprep out of it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::{
    AtFlags, Dir, DirEntry, IFlags, Mode, OFlags, Stat, ioctl_getflags, mkdirat, openat, renameat, statat, unlinkat,
};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::host::new_file::NewFile;

/// A tree can be deep enough to overflow the stack, so whatever lies below this depth is moved to the top and removed
/// from there.
const MAX_DEPTH: usize = 32;
/// No new round begins after this, since a client may be adding files as fast as they are removed.
const MOVE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_FILE_BYTES: u64 = 64 << 10;
/// One for all files, since a volume's name may leave no room for a suffix.
const TEMPORARY: &str = ".new";

pub struct Folder(pub File);

impl Folder {
    /// Opens the path that the administrator gave. This alone follows symlinks.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    /// Fails if `name` is anything but a folder.
    pub fn child(&self, name: impl Arg) -> io::Result<Option<Self>> {
        Ok(self.open_file(name, OFlags::DIRECTORY)?.map(Self))
    }

    /// Opens the folder `name`, and first creates it with mode 0700 if it is missing.
    pub fn ensure_child(&self, name: &str) -> io::Result<Self> {
        if let Some(child) = self.child(name)? {
            return Ok(child);
        }
        match mkdirat(&self.0, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => self.0.sync_all()?,
            Err(error) => return Err(error.into()),
        }
        self.child(name)?.ok_or(Errno::NOENT.into())
    }

    /// A file that `flags` has made is root's alone.
    pub fn open_file(&self, name: impl Arg, flags: OFlags) -> io::Result<Option<File>> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(unless_missing(openat(&self.0, name, flags, Mode::RUSR | Mode::WUSR))?.map(File::from))
    }

    pub fn has(&self, name: impl Arg) -> io::Result<bool> {
        Ok(self.stat(name)?.is_some())
    }

    pub fn stat(&self, name: impl Arg) -> io::Result<Option<Stat>> {
        unless_missing(statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// The disk's size, and what is free for any user.
    pub fn space(&self) -> io::Result<(u64, u64)> {
        let found = rustix::fs::fstatvfs(&self.0)?;
        Ok((found.f_blocks.saturating_mul(found.f_frsize), found.f_bavail.saturating_mul(found.f_frsize)))
    }

    /// A path that leads here for as long as this is open.
    pub fn path(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<CString>> + use<>> {
        let names = Dir::read_from(&self.0)?.map(|entry| Ok(entry?.file_name().to_owned()));
        Ok(names.filter(|name| !matches!(name, Ok(name) if [c".", c".."].contains(&CString::as_c_str(name)))))
    }

    /// The inode of each entry, by its name.
    pub fn inodes(&self) -> io::Result<BTreeMap<String, u64>> {
        let with_inode = |entry: DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.ino());
        Dir::read_from(&self.0)?.map(|entry| Ok(with_inode(entry?))).collect()
    }

    pub fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.open_file(name, OFlags::RDONLY)? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    /// After a power cut, the file has its old contents or its new ones. The caller has a lock on the folder.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        NewFile::with(bytes, 0o600).put_in(&self.0, name.as_ref(), TEMPORARY)
    }

    /// In this order, since a change of owner may clear the set-group-ID bit.
    pub fn set_owner_and_mode(&self, uid: u32, gid: u32, mode: u32) -> Result<()> {
        fchown(&self.0, Some(uid), Some(gid)).context("setting its owner")?;
        self.0.set_permissions(Permissions::from_mode(mode & 0o7777)).context("setting its mode")
    }

    /// The rename is synced to disk before this returns.
    pub fn rename(&self, name: &str, to: &Folder, new_name: &str) -> io::Result<()> {
        renameat(&self.0, name, &to.0, new_name)?;
        to.0.sync_all()
    }

    /// Removes anything but a folder with contents, and says whether it is gone. It fails on a mount point.
    pub fn remove(&self, name: impl Arg + Copy) -> io::Result<bool> {
        let removed = match unlinkat(&self.0, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlinkat(&self.0, name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) | Err(Errno::NOENT) => Ok(true),
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
            Err(error) => Err(self.explain(name, error)),
        }
    }

    /// Even root may neither remove nor move what is immutable or append-only, or lies in a folder that is.
    fn explain(&self, name: impl Arg, error: Errno) -> io::Error {
        let (Errno::PERM, Ok(folder)) = (error, std::fs::read_link(self.path())) else { return error.into() };
        let is_locked = ioctl_getflags(&self.0).is_ok_and(|flags| flags.intersects(IFlags::IMMUTABLE | IFlags::APPEND));
        let locked = if is_locked { folder } else { folder.join(&*name.to_string_lossy()) };
        let shown = crate::input::quote(&locked.to_string_lossy());
        io::Error::other(format!("{shown} is immutable or append-only. Run `chattr -ia {shown}`"))
    }

    pub fn remove_tree(&self, name: &str) -> io::Result<()> {
        self.empty_and_remove(name, |top| top.remove_contents(top, 0))
    }

    /// Moves what is in the folder `name` into `destination`, and removes the folder.
    pub fn move_tree(&self, name: &str, destination: &Folder) -> io::Result<()> {
        self.empty_and_remove(name, |top| {
            top.names()?.try_for_each(|entry| top.move_entry(&entry?, destination))?;
            destination.0.sync_all()
        })
    }

    fn empty_and_remove(&self, name: &str, empty: impl Fn(&Folder) -> io::Result<()>) -> io::Result<()> {
        let mut first_round_ended = None;
        while !self.remove(name)? {
            if first_round_ended.is_some_and(|ended: Instant| ended.elapsed() > MOVE_TIMEOUT) {
                return Err(io::Error::other("files keep appearing in it"));
            }
            self.child(name)?.as_ref().map(&empty).transpose()?;
            first_round_ended.get_or_insert_with(Instant::now);
            crate::crash::point();
        }
        self.0.sync_all()
    }

    fn remove_contents(&self, top: &Folder, depth: usize) -> io::Result<()> {
        for name in self.names()? {
            let name = name?;
            if self.remove(&name)? {
                continue;
            }
            if depth == MAX_DEPTH {
                self.move_entry(&name, top)?;
            } else if let Some(child) = self.child(&name)? {
                child.remove_contents(top, depth + 1)?;
                self.remove(&name)?;
            }
        }
        Ok(())
    }

    /// Never overwrites: if the name is taken in `destination`, the entry gets a random one.
    fn move_entry(&self, name: &CStr, destination: &Folder) -> io::Result<()> {
        let mut new_name = name.to_owned();
        while destination.has(&new_name)? {
            new_name = CString::new(format!("moved-{:016x}", fastrand::u64(..)))?;
        }
        match renameat(&self.0, name, &destination.0, &new_name) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(self.explain(name, error)),
        }
    }
}

fn unless_missing<T>(result: rustix::io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// With `outside/file`, and `claim` with links to both.
    fn site() -> (tempfile::TempDir, Folder) {
        let site = tempfile::tempdir().unwrap();
        let path = |name: &str| site.path().join(name);
        ["outside", "claim/inner", "trash"].iter().for_each(|name| fs::create_dir_all(path(name)).unwrap());
        fs::write(path("outside/file"), "kept").unwrap();
        symlink(path("outside"), path("claim/inner/folder")).unwrap();
        symlink(path("outside/file"), path("claim/file")).unwrap();
        let folder = Folder::open(site.path()).unwrap();
        (site, folder)
    }

    #[test]
    fn a_tree_of_any_depth_goes_and_no_link_is_followed() {
        let (site, folder) = site();
        let mut deep = folder.child("claim").unwrap().unwrap();
        for _ in 0..5000 {
            mkdirat(&deep.0, "a", Mode::RWXU).unwrap();
            deep = deep.child("a").unwrap().unwrap();
        }
        drop(deep);
        symlink("outside", site.path().join("link")).unwrap();
        assert!(folder.child("link").is_err() && folder.ensure_child("link").is_err());
        ["claim", "link", "missing"].iter().for_each(|name| folder.remove_tree(name).unwrap());
        assert_eq!(folder.names().unwrap().count(), 2);
        assert_eq!(fs::read_to_string(site.path().join("outside/file")).unwrap(), "kept");
    }

    #[test]
    fn a_move_replaces_nothing() {
        let (site, folder) = site();
        let trash = folder.child("trash").unwrap().unwrap();
        trash.replace("file", b"earlier").unwrap();
        folder.move_tree("claim", &trash).unwrap();
        assert_eq!((folder.has("claim").unwrap(), trash.names().unwrap().count()), (false, 3));
        assert_eq!(trash.read("file").unwrap().unwrap(), b"earlier");
        assert!(site.path().join("trash/inner/folder").is_symlink());
    }
}
