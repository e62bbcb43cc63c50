//! Makes a file under a temporary name and then renames it, so that neither a reader nor a crash nor a power cut finds
//! it half made.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

use crate::crash;

pub struct NewFile<'a> {
    pub content: Content<'a>,
    pub mode: u32,
    /// User and group, which it has before it has its name. `None` leaves it to the caller's user.
    pub owner: Option<(u32, u32)>,
    pub if_present: IfPresent,
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Bytes(&'a [u8]),
    EmptyFolder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfPresent {
    Replace,
    Keep,
}

impl<'a> NewFile<'a> {
    pub fn with(bytes: &'a [u8], mode: u32) -> Self {
        Self { content: Content::Bytes(bytes), mode, owner: None, if_present: IfPresent::Replace }
    }

    /// Like [`Self::put_in`], by way of [`temporary_name`].
    pub fn put_at(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        let folder = rustix::fs::open(Path::new(".").join(folder), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        self.put_in(&folder.into(), name, &temporary_name(name))
    }

    /// Follows no link, so whoever else writes to `folder` cannot lead it elsewhere. The caller holds the lock that
    /// covers `temporary`, so that name can be fixed and leftovers cannot pile up.
    pub fn put_in(&self, folder: &File, name: &OsStr, temporary: &str) -> io::Result<()> {
        let put = || {
            remove(folder, temporary)?;
            self.create(folder, temporary)?;
            crash::point();
            // Not RENAME_NOREPLACE, which NFS refuses.
            if self.if_present == IfPresent::Keep && is_present(folder, name)? {
                return remove(folder, temporary);
            }
            renameat(folder, temporary, folder, name)?;
            folder.sync_all()
        };
        put().inspect_err(|_| drop(remove(folder, temporary)))
    }

    fn create(&self, folder: &File, name: &str) -> io::Result<()> {
        let mode = Mode::from_raw_mode(self.mode);
        let open = |flags| openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode).map(File::from);
        let file = match self.content {
            Content::Bytes(bytes) => {
                let mut file = open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                file.write_all(bytes)?;
                file
            }
            Content::EmptyFolder => {
                mkdirat(folder, name, mode)?;
                open(OFlags::DIRECTORY)?
            }
        };
        // A squashed root may not chown, even to the user that the file has.
        if let Some((user, group)) = self.owner
            && file.metadata()?.uid() != user
        {
            fchown(&file, Some(user), Some(group))?;
        }
        file.sync_all()
    }
}

pub fn temporary_name(name: &OsStr) -> String {
    format!(".{}.new", name.display())
}

fn is_present(folder: &File, name: &OsStr) -> io::Result<bool> {
    match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(false),
        found => Ok(found.map(|_| true)?),
    }
}

fn remove(folder: &File, name: &str) -> io::Result<()> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => Ok(unlinkat(folder, name, AtFlags::REMOVEDIR)?),
        removed => Ok(removed?),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_at_either_name_is_replaced_and_not_followed() {
        let site = tempfile::tempdir().unwrap();
        let path = |name: &str| site.path().join(name);
        fs::write(path("outside"), "kept").unwrap();
        ["file", ".file.new"].iter().for_each(|name| symlink("outside", path(name)).unwrap());
        NewFile::with(b"new", 0o600).put_at(&path("file")).unwrap();
        assert_eq!(["outside", "file"].map(|name| fs::read_to_string(path(name)).unwrap()), ["kept", "new"]);
        assert_eq!(fs::symlink_metadata(path("file")).unwrap().mode(), 0o100_600);
        assert_eq!(fs::read_dir(site.path()).unwrap().count(), 2);
    }

    #[test]
    fn what_is_kept_or_cannot_be_replaced_stays_and_nothing_is_left_over() {
        let site = tempfile::tempdir().unwrap();
        let path = |name: &str| site.path().join(name);
        let folder = NewFile { content: Content::EmptyFolder, mode: 0o700, owner: None, if_present: IfPresent::Keep };
        fs::write(path("file"), "kept").unwrap();
        ["file", "folder"].iter().for_each(|name| folder.put_at(&path(name)).unwrap());
        assert_eq!(NewFile::with(b"new", 0o600).put_at(&path("folder")).unwrap_err().kind(), ErrorKind::IsADirectory);
        assert_eq!(fs::read_to_string(path("file")).unwrap(), "kept");
        assert_eq!(fs::read_dir(site.path()).unwrap().count(), 2);
    }
}
