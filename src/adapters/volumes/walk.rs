//! Visits every entry of a tree of any depth. It follows no link, and has only one folder open at a time.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    AtFlags, FileType, Gid, OFlags, Stat, Timespec, Timestamps, Uid, chownat, fstat, lgetxattr, llistxattr,
    llistxattr_query, utimensat,
};
use rustix::io::Errno;

use super::folder::Folder;
use crate::problem::Problem;

/// The kernel's limit on the list of a file's extended attributes, and on each value.
const MOST_ATTRIBUTE_BYTES: usize = 64 << 10;
/// XFS lists each ACL a second time under its own name, and Btrfs lists its own settings.
const FOREIGN_ATTRIBUTES: [&[u8]; 2] = [b"trusted.SGI_ACL_", b"btrfs."];

pub struct Entry<'a> {
    pub folder: &'a Folder,
    pub name: &'a CStr,
    pub stat: Stat,
}

pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

impl Entry<'_> {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    /// Short at any depth.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join(std::ffi::OsStr::from_bytes(self.name.to_bytes()))
    }

    /// Reading it leaves its time of access as it is.
    pub fn open(&self) -> Result<File> {
        self.folder.open_file(self.name, OFlags::RDONLY | OFlags::NOATIME)?.context("it has vanished")
    }

    pub fn give_its_owner_to(&self, folder: &Folder, name: &CStr) -> Result<()> {
        let (owner, group) = (Uid::from_raw(self.stat.st_uid), Gid::from_raw(self.stat.st_gid));
        Ok(chownat(&folder.0, name, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn give_its_times_to(&self, folder: &Folder, name: &CStr) -> Result<()> {
        let times = Timestamps {
            last_access: Timespec { tv_sec: self.stat.st_atime, tv_nsec: self.stat.st_atime_nsec as _ },
            last_modification: Timespec { tv_sec: self.stat.st_mtime, tv_nsec: self.stat.st_mtime_nsec as _ },
        };
        Ok(utimensat(&folder.0, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Its extended attributes, with its ACLs, by name.
    pub fn attributes(&self) -> Result<Attributes> {
        let path = self.path();
        match llistxattr_query(&path) {
            Ok(0) | Err(Errno::OPNOTSUPP) => return Ok(Vec::new()),
            length => length?,
        };
        let (mut names, mut value, mut all) =
            (vec![0; MOST_ATTRIBUTE_BYTES], vec![0; MOST_ATTRIBUTE_BYTES], Vec::new());
        let length = llistxattr(&path, &mut names[..])?;
        for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            if !FOREIGN_ATTRIBUTES.iter().any(|start| name.starts_with(start)) {
                let length = lgetxattr(&path, name, &mut value[..])?;
                all.push((name.to_vec(), value[..length].to_vec()));
            }
        }
        all.sort();
        Ok(all)
    }
}

pub trait Visitor {
    /// For every entry. What is in a folder follows it.
    fn visit(&mut self, entry: &Entry) -> Result<()>;

    /// For a folder, after what is in it.
    fn leave(&mut self, entry: &Entry) -> Result<()>;
}

/// A folder that is being walked.
struct Level {
    name: CString,
    stat: Stat,
    names_left: Vec<CString>,
}

/// Walks the folder `name` of `parent`, itself first and last.
pub fn walk(parent: &Folder, name: &str, visitor: &mut impl Visitor) -> Result<()> {
    let mut here = Folder(parent.0.try_clone()?);
    let mut levels =
        vec![Level { name: CString::default(), stat: fstat(&here.0)?, names_left: vec![CString::new(name)?] }];
    loop {
        let Some(level) = levels.last_mut() else { return Ok(()) };
        let (device, next) = (level.stat.st_dev, level.names_left.pop());
        let step = match &next {
            Some(name) => visit(&mut here, name, device, visitor).map(|inner| levels.extend(inner)),
            None => leave(&mut here, &mut levels, visitor),
        };
        step.with_context(|| {
            let names =
                Vec::from_iter(levels.iter().skip(1).map(|it| &it.name).chain(&next).map(|it| it.to_string_lossy()));
            format!("at {:?}", crate::input::shorten(&names[names.len().saturating_sub(3)..].join("/")))
        })?;
    }
}

fn visit(here: &mut Folder, name: &CStr, device: u64, visitor: &mut impl Visitor) -> Result<Option<Level>> {
    let entry = Entry { folder: here, name, stat: here.stat(name)?.context("it has vanished")? };
    let stat = entry.stat;
    if entry.kind() != FileType::Directory {
        return visitor.visit(&entry).map(|()| None);
    }
    ensure!(stat.st_dev == device, Problem::new("another file system is mounted there", "Unmount it."));
    visitor.visit(&entry)?;
    *here = Folder(entry.open()?);
    Ok(Some(Level { name: name.to_owned(), stat, names_left: here.names()?.collect::<Result<_, _>>()? }))
}

fn leave(here: &mut Folder, levels: &mut Vec<Level>, visitor: &mut impl Visitor) -> Result<()> {
    let (Some(left), Some(above)) = (levels.pop(), levels.last()) else { return Ok(()) };
    *here = up(here)?;
    ensure!(fstat(&here.0)?.st_ino == above.stat.st_ino, "it was moved meanwhile");
    visitor.leave(&Entry { folder: here, name: &left.name, stat: left.stat })
}

pub fn up(folder: &Folder) -> Result<Folder> {
    folder.child("..")?.context("it was removed meanwhile")
}
