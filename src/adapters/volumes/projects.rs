//! Brings a folder that was copied or moved into a volume's place under that volume's project quota.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, chmod, mknodat, readlinkat, renameat, symlinkat, unlinkat};

use super::folder::Folder;
use super::walk::{self, Entry, Visitor};
use crate::host::project_quota;

const TEMPORARY: &std::ffi::CStr = c".nfsprep-new";

struct Assignment(u32);

/// Gives `project` to the folder `name` of `parent`, and to all that is in it.
pub fn assign(parent: &Folder, name: &str, project: u32) -> Result<()> {
    walk::walk(parent, name, &mut Assignment(project))
}

impl Visitor for Assignment {
    fn visit(&mut self, entry: &Entry) -> Result<()> {
        match entry.kind() {
            FileType::Directory | FileType::RegularFile => Ok(project_quota::set_project(&entry.open()?, self.0)?),
            // One that has several names would be parted from the others, and a device takes a right that `provision` lacks.
            FileType::Symlink | FileType::Fifo | FileType::Socket if entry.stat.st_nlink == 1 => make_again(entry),
            _ => Ok(()),
        }
    }

    fn leave(&mut self, entry: &Entry) -> Result<()> {
        entry.give_its_times_to(entry.folder, entry.name)
    }
}

/// What cannot be opened cannot be given a project, and with another than its folder's it could not be renamed. A new one
/// inherits that.
fn make_again(entry: &Entry) -> Result<()> {
    let folder = &entry.folder.0;
    unlinkat(folder, TEMPORARY, AtFlags::empty()).ok();
    if entry.name == TEMPORARY {
        return Ok(());
    }
    match entry.kind() {
        FileType::Symlink => symlinkat(readlinkat(folder, entry.name, [])?, folder, TEMPORARY)?,
        kind => {
            mknodat(folder, TEMPORARY, kind, Mode::empty(), 0)?;
            // A tenant may put a link there meanwhile, so the mode goes to what has been opened.
            let made = entry.folder.open_file(TEMPORARY, OFlags::PATH)?.context("it has vanished")?;
            ensure!(FileType::from_raw_mode(made.metadata()?.mode()) == kind, "it was replaced meanwhile");
            chmod(format!("/proc/thread-self/fd/{}", made.as_raw_fd()), Mode::from_raw_mode(entry.stat.st_mode))?;
        }
    }
    entry.give_its_owner_to(entry.folder, TEMPORARY)?;
    entry.give_its_times_to(entry.folder, TEMPORARY)?;
    Ok(renameat(folder, TEMPORARY, folder, entry.name)?)
}
