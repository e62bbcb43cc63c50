//! The folders beneath the disks that lie inside an export. A client that had such a folder before its disk was known
//! keeps a valid file handle for it, and nothing can take that away. So the client is made to look the name up again,
//! and the folder is watched for new files.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Statx, StatxFlags, chownat, openat, statx};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::inner_disks::InnerDisk;
use super::mounting::{copy_of_mount, open_beneath};
use super::volume::{FolderId, Identity};
use crate::host::Host;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker, Task};

const TIMEOUT: Duration = Duration::from_secs(3);
/// A health check looks at this many, in turns, so that an idle server's work does not grow with its disks.
const FOLDERS_PER_CHECK: usize = 16;
/// How many entries beneath one disk are looked at. Old data may lie there.
const MAX_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BareFolder {
    /// There is none, or a link or a file has its name.
    Absent,
    Present {
        id: FolderId,
        /// The latest `ctime` of what lies in it, in nanoseconds since 1970. 0 if it is empty.
        newest_change: i64,
    },
}

pub struct BareFolders {
    worker: DiskWorker,
    /// By the export around them, so that a hung disk holds up only its own.
    queues: HashMap<PathBuf, DiskQueue>,
    /// By the disk's mount point. One that could not be looked at is missing.
    pub found: HashMap<PathBuf, BareFolder>,
    /// The mount points whose clients have yet to be made to look again.
    pub newly_covered: Vec<PathBuf>,
    next_in_turn: usize,
}

impl BareFolders {
    pub fn new(worker: &DiskWorker) -> Self {
        Self {
            worker: worker.clone(),
            queues: HashMap::new(),
            found: HashMap::new(),
            newly_covered: Vec::new(),
            next_in_turn: 0,
        }
    }

    /// Returns whether anything has changed.
    pub fn look_beneath<'a>(&mut self, disks: impl Iterator<Item = &'a InnerDisk>) -> bool {
        let mut tasks = BTreeMap::new();
        for InnerDisk { export_folder, export_identity, folder, .. } in disks {
            let new = || LookBeneath {
                export_folder: export_folder.clone(),
                identity: *export_identity,
                folders: Vec::new(),
            };
            tasks.entry(export_folder).or_insert_with(new).folders.push(folder.clone());
        }
        let mut has_changed = false;
        for (export_folder, task) in tasks {
            let queue = self.queues.entry(export_folder.clone()).or_insert_with(|| DiskQueue::new(&self.worker));
            // The survey reports a disk that fails or hangs.
            let Ok(answers) = queue.perform(&task, TIMEOUT) else { continue };
            for (folder, bare) in task.folders.into_iter().zip(answers) {
                has_changed |= bare.is_some_and(|bare| self.found.insert(folder, bare) != Some(bare));
            }
        }
        has_changed
    }

    pub fn look_beneath_the_next_few(&mut self, disks: &[&InnerDisk]) -> bool {
        let first = self.next_in_turn % disks.len().max(1);
        self.next_in_turn = first + FOLDERS_PER_CHECK;
        self.look_beneath(disks.iter().copied().cycle().skip(first).take(FOLDERS_PER_CHECK.min(disks.len())))
    }

    pub fn keep_only(&mut self, is_in_use: impl Fn(&Path) -> bool) {
        self.found.retain(|folder, _| is_in_use(folder));
    }

    /// A client trusts its cached look-up of a name until the folder that holds the name changes.
    pub fn have_clients_look_again(&mut self) {
        if !self.newly_covered.is_empty() {
            self.worker.submit(&TouchParents(std::mem::take(&mut self.newly_covered)));
        }
    }
}

/// Looks past whatever is mounted at each of `folders`. The answer for one that cannot be read is `None`.
#[derive(Serialize, Deserialize)]
pub struct LookBeneath {
    export_folder: PathBuf,
    identity: Identity,
    folders: Vec<PathBuf>,
}

impl Task for LookBeneath {
    const KIND: &'static str = "look-beneath";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Vec<Option<BareFolder>>;

    fn perform(self, _: &Host) -> Result<Self::Answer> {
        // A copy of one mount has none of the mounts inside it.
        let export = copy_of_mount(&self.export_folder, self.identity)?;
        let look = |folder: &PathBuf| match open_beneath(&export, folder.strip_prefix(&self.export_folder).ok()?) {
            Ok(Some(bare)) => describe(bare).ok(),
            Ok(None) => Some(BareFolder::Absent),
            Err(_) => None,
        };
        Ok(self.folders.iter().map(look).collect())
    }
}

fn describe(bare: OwnedFd) -> io::Result<BareFolder> {
    let changed =
        |found: &Statx| found.stx_ctime.tv_sec.saturating_mul(1_000_000_000) + i64::from(found.stx_ctime.tv_nsec);
    let top = statx(&bare, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME | StatxFlags::CTIME)?;
    let id = FolderId { inode: top.stx_ino, birth: (top.stx_btime.tv_sec, top.stx_btime.tv_nsec) };
    let (mut newest_change, mut entries_seen, mut folders) = (0, 0, VecDeque::from([bare]));
    while let Some(folder) = folders.pop_front() {
        for entry in list(&folder)? {
            let name = entry?.file_name().to_owned();
            if [c".", c".."].contains(&name.as_c_str()) {
                continue;
            }
            entries_seen += 1;
            if entries_seen > MAX_ENTRIES {
                // The folder's own time shows a new entry among those that are left out.
                return Ok(BareFolder::Present { id, newest_change: newest_change.max(changed(&top)) });
            }
            let found = statx(&folder, &name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE | StatxFlags::CTIME)?;
            newest_change = newest_change.max(changed(&found));
            if FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory {
                folders.push_back(openat(
                    &folder,
                    &name,
                    OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )?);
            }
        }
    }
    Ok(BareFolder::Present { id, newest_change })
}

/// A new access time would wake the disk. Leaving it alone takes `CAP_FOWNER`, unless the folder is root's.
fn list(folder: &OwnedFd) -> io::Result<Dir> {
    let open = |flags| openat(folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC | flags, Mode::empty());
    let opened = match open(OFlags::NOATIME) {
        Err(Errno::PERM) => open(OFlags::empty()),
        opened => opened,
    };
    Ok(Dir::new(opened?)?)
}

/// Gives the folder above each of these a new `ctime`, and changes nothing else.
#[derive(Serialize, Deserialize)]
pub struct TouchParents(Vec<PathBuf>);

impl Task for TouchParents {
    const KIND: &'static str = "touch-parents";
    type Answer = ();

    fn perform(self, _: &Host) -> Result<()> {
        for parent in self.0.iter().filter_map(|folder| folder.parent()) {
            // On a read-only disk this fails, and no file can land beneath either.
            chownat(CWD, parent, None, None, AtFlags::SYMLINK_NOFOLLOW).ok();
        }
        Ok(())
    }
}
