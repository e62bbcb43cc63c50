//! Finds the files of a mounted volume whose blocks can be copied while it is in use. No device says which of its blocks have
//! changed, but a file's blocks are as they were for as long as its change time is.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use name_to_handle_at::{FileHandle, open_by_handle_at};
use rustix::fs::{Dir, FileType, SeekFrom, seek};
use serde::{Deserialize, Serialize};

use crate::host::ext4;

/// A smaller file is copied as fast as it is looked at.
const LEAST_BYTES: u64 = 64 << 10;
/// This bounds the memory. The others are copied with the rest.
const MOST_FILES: usize = 200_000;
/// A write within the same tick of the kernel's clock would leave the change time as it is.
const CLOCK_TICKS: Duration = Duration::from_millis(50);
/// `FILEID_INO32_GEN`. On ext4, the generation 0 matches any.
const INODE_AND_GENERATION: i32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct QuietFile {
    pub inode: u64,
    changed: (i64, i64),
    /// On the device.
    pub blocks: Vec<Range<u64>>,
}

/// This fails on a file that is delegated for writing, whose change time the client keeps.
fn open(top: &File, inode: u64) -> Option<File> {
    let handle = [u32::try_from(inode).ok()?.to_ne_bytes(), [0; 4]].concat();
    let flags = nix::libc::O_RDONLY | nix::libc::O_NONBLOCK | nix::libc::O_NOATIME | nix::libc::O_CLOEXEC;
    open_by_handle_at(top, &FileHandle { handle_type: INODE_AND_GENERATION, handle }, flags).ok().map(File::from)
}

/// The inodes of the large files. Tenants change the tree meanwhile, so whatever fails is left out.
pub fn large_files(top: &File) -> Vec<u64> {
    let (mut folders, mut files) = (Vec::from_iter(top.metadata().map(|it| it.ino())), Vec::new());
    let mut seen = std::collections::HashSet::new();
    while let Some(inode) = folders.pop().filter(|_| files.len() < MOST_FILES) {
        let Some(folder) = open(top, inode) else { continue };
        for entry in Dir::read_from(&folder).into_iter().flatten().map_while(Result::ok) {
            let size = || {
                rustix::fs::statat(&folder, entry.file_name(), rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
                    .map(|it| it.st_size)
            };
            match entry.file_type() {
                FileType::Directory if entry.file_name() != c".." && seen.insert(entry.ino()) => {
                    folders.push(entry.ino())
                }
                FileType::RegularFile
                    if size().is_ok_and(|size| size as u64 >= LEAST_BYTES) && seen.insert(entry.ino()) =>
                {
                    files.push(entry.ino());
                }
                _ => {}
            }
        }
    }
    files
}

impl QuietFile {
    /// `None` if it is being written. All that it holds is on the device when this returns.
    pub fn look_at(top: &File, inode: u64) -> Option<Self> {
        let file = open(top, inode)?;
        let found = file.metadata().ok().filter(|found| found.is_file())?;
        let changed = SystemTime::UNIX_EPOCH + Duration::new(found.ctime().try_into().ok()?, found.ctime_nsec() as u32);
        if changed.elapsed().unwrap_or_else(|in_the_future| in_the_future.duration()) < CLOCK_TICKS {
            return None;
        }
        // This waits for the inode's lock, and so for a write that had set that time and is still under way.
        seek(&file, SeekFrom::Data(0)).ok()?;
        Some(Self { inode, changed: (found.ctime(), found.ctime_nsec()), blocks: ext4::written_blocks(&file).ok()?? })
    }

    pub fn is_unchanged(&self, top: &File) -> bool {
        let found = open(top, self.inode).and_then(|file| file.metadata().ok());
        found.is_some_and(|found| (found.ctime(), found.ctime_nsec()) == self.changed)
    }
}
