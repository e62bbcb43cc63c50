//! The folders that have the private volumes' files. A file's own `flock` is the lock for attaching, moving or removing it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{IFlags, OFlags, ioctl_getflags, ioctl_setflags};

use serde::{Deserialize, Serialize};

use super::{allocation, e2fsprogs, layout};
use crate::adapters::volumes::disk::{HOME, TRASH};
use crate::adapters::volumes::folder::Folder;
use crate::adapters::volumes::record::{Order, Sizes};
use crate::adapters::volumes::report::{self, Report};
use crate::crash;
use crate::host::Host;
use crate::host::new_file::NewFile;

pub(super) const LIVE: &str = "private";
const ENDING: &str = ".ext4";

/// How far `serve` has got with a copy.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CloneProgress {
    pub percent: u64,
    /// `None` until it is finished.
    pub writers_waited: Option<Duration>,
}

impl std::fmt::Display for CloneProgress {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the server has copied {}% of its source", self.percent)
    }
}

impl std::error::Error for CloneProgress {}

pub struct Store {
    pub live: Folder,
    pub trash: Folder,
    pub reports: Folder,
}

impl Store {
    /// `None` on a disk that has never had a private volume.
    pub fn open(home: &Folder) -> io::Result<Option<Self>> {
        home.child(LIVE)?.map(|_| Self::ensure(home)).transpose()
    }

    /// All its folders are made at once, so that a deletion needs no room for one.
    pub fn ensure(home: &Folder) -> io::Result<Self> {
        let (trash, reports) = (home.ensure_child(TRASH)?, home.ensure_child(report::FOLDER)?);
        Ok(Self { trash, reports, live: home.ensure_child(LIVE)? })
    }

    /// The store of the volumes' folder `top`.
    pub fn at(top: &Path) -> Result<Self> {
        let open = || Folder::open(top)?.child(HOME)?.as_ref().map(Self::open).transpose();
        let store = open().with_context(|| format!("opening {}", top.display()))?;
        store.flatten().with_context(|| format!("{} has no private volumes", top.display()))
    }

    pub fn file_name(volume: &str) -> String {
        format!("{volume}{ENDING}")
    }

    pub fn volume_of(file_name: &str) -> Option<&str> {
        file_name.strip_suffix(ENDING).filter(|volume| volume.starts_with("pvc-"))
    }

    /// Where a volume's file lies under the volumes' folder.
    pub fn place_of(volume: &str) -> String {
        format!("{HOME}/{LIVE}/{volume}{ENDING}")
    }

    fn unfinished_name(volume: &str) -> String {
        format!("{volume}.new")
    }

    fn progress_name(volume: &str) -> String {
        format!("{volume}.clone")
    }

    /// Whether the volume has a file, in use or in the trash.
    pub fn has(&self, volume: &str) -> io::Result<bool> {
        Ok(self.live.has(Self::file_name(volume))? || self.trash.has(Self::file_name(volume))?)
    }

    pub fn allocated_bytes(&self, volume: &str) -> io::Result<u64> {
        let name = Self::file_name(volume);
        for (folder, name) in [(&self.live, &name), (&self.trash, &name), (&self.live, &Self::unfinished_name(volume))]
        {
            if let Some(found) = folder.stat(name)? {
                return Ok(found.st_blocks as u64 * 512);
            }
        }
        Ok(0)
    }

    /// Makes the volume's file, with an empty file system, unless it has one. It has its name only once it is whole.
    pub fn make(&self, host: &Host, order: &Order, has_large_attributes: bool) -> Result<()> {
        let (name, unfinished) = (Self::file_name(&order.volume()), Self::unfinished_name(&order.volume()));
        let file = self.live.open_file(&unfinished, OFlags::RDWR | OFlags::CREATE)?.context("its folder is gone")?;
        file.lock()?;
        // Another `provision` may have made it meanwhile.
        let made = match self.live.has(&name)? {
            true => Ok(()),
            false => fill(host, &file, order, has_large_attributes)
                .and_then(|()| Ok(self.live.rename(&unfinished, &self.live, &name)?)),
        };
        self.live.remove(&unfinished)?;
        crash::point();
        made
    }

    /// An empty file for a copy, which is locked. `None` if the volume has its file already.
    pub fn start_a_file(&self, volume: &str) -> Result<Option<File>> {
        let unfinished = Self::unfinished_name(volume);
        let file = self.live.open_file(&unfinished, OFlags::RDWR | OFlags::CREATE)?.context("its folder is gone")?;
        file.lock()?;
        // Whoever had the lock may have finished this very file.
        if self.has(volume)? {
            self.live.remove(&unfinished)?;
            return Ok(None);
        }
        empty(&file)?;
        Ok(Some(file))
    }

    /// It is locked.
    pub fn open_the_unfinished(&self, volume: &str) -> Result<File> {
        let file = self.live.open_file(Self::unfinished_name(volume), OFlags::RDWR)?.context("the copy was removed")?;
        file.lock()?;
        Ok(file)
    }

    /// `copy` is the unfinished file.
    pub fn give_its_name(&self, volume: &str, copy: &File) -> Result<()> {
        copy.sync_all()?;
        Ok(self.live.rename(&Self::unfinished_name(volume), &self.live, &Self::file_name(volume))?)
    }

    pub fn clone_progress(&self, volume: &str) -> Result<Option<CloneProgress>> {
        Ok(self.reports.read(&Self::progress_name(volume))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn write_clone_progress(&self, volume: &str, progress: &CloneProgress) -> Result<()> {
        let path = self.reports.path().join(Self::progress_name(volume));
        Ok(NewFile::with(&serde_json::to_vec(progress)?, 0o600).put_at(&path)?)
    }

    pub fn open_for_reading(&self, volume: &str) -> io::Result<Option<File>> {
        self.live.open_file(Self::file_name(volume), OFlags::RDONLY)
    }

    /// `None` if it has no file, or that is in the trash.
    pub fn open_for_writing(&self, volume: &str) -> io::Result<Option<File>> {
        self.live.open_file(Self::file_name(volume), OFlags::RDWR)
    }

    pub fn take_from_the_trash(&self, volume: &str) -> io::Result<()> {
        let name = Self::file_name(volume);
        match self.trash.has(&name)? && !self.live.has(&name)? {
            true => self.trash.rename(&name, &self.live, &name),
            false => Ok(()),
        }
    }

    /// Removes all of a volume but a file that is in use.
    pub fn remove(&self, volume: &str) -> Result<()> {
        let name = Self::file_name(volume);
        // A device that a client keeps busy would keep the blocks. Another name for the file may be somebody's backup.
        if let Some(file) = self.trash.open_file(&name, OFlags::WRONLY)?
            && file.metadata()?.nlink() == 1
        {
            file.set_len(0)?;
        }
        crash::point();
        for (folder, name) in [
            (&self.trash, name),
            (&self.live, Self::unfinished_name(volume)),
            (&self.reports, volume.into()),
            (&self.reports, Self::progress_name(volume)),
        ] {
            folder.remove(&name)?;
        }
        Ok(self.trash.0.sync_all()?)
    }

    pub fn report(&self, volume: &str) -> Result<Option<Report>> {
        Report::read(&self.reports, volume)
    }

    pub fn write_report(&self, volume: &str, report: &Report) -> Result<()> {
        report.write(&self.reports, volume)
    }
}

fn empty(file: &File) -> io::Result<()> {
    file.set_len(0)?;
    // Btrfs would otherwise write each change to new blocks, which no reservation covers. Other disks refuse the flag.
    ioctl_getflags(file).and_then(|flags| ioctl_setflags(file, flags | IFlags::NOCOW)).ok();
    Ok(())
}

fn fill(host: &Host, file: &File, order: &Order, has_large_attributes: bool) -> Result<()> {
    empty(file)?;
    let reserves = order.sizes == Sizes::Enforced;
    allocation::extend(file, layout::file_bytes(order.bytes), reserves).context("making its file")?;
    crash::point();
    e2fsprogs::format(host, file, order.bytes, has_large_attributes)?;
    if reserves && allocation::missing_bytes(file)? > 0 {
        allocation::fill_holes(file)?;
    }
    file.sync_all()?;
    crash::point();
    Ok(())
}
