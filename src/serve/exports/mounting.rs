//! The disk worker's mounts and unmounts in the export tree. Clients can rename the folders inside an export and put
//! links in their place. So each end of a mount is opened once, with no link followed, and used by its descriptor.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, mkdirat, open, openat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen, mount_change, mount_remount, move_mount,
    open_tree, unmount,
};
use serde::{Deserialize, Serialize};

use super::tree::{Content, Slot, path_in_tree};
use super::volume::Identity;
use crate::host::{Host, disks};
use crate::problem::Problem;
use crate::serve::sys::disk_worker::Task;
use crate::serve::sys::mount_namespace::{EXPORT_ROOT, ServerThread};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub type Results = Vec<Result<(), String>>;

/// Moves the calling thread into the server's mount namespace for good, and opens the tree's root.
fn enter_the_tree(server: &ServerThread) -> Result<OwnedFd> {
    server.enter()?;
    Ok(open(EXPORT_ROOT, FOLDER, Mode::empty())?)
}

/// Opens the folder `path` under `top`, and follows no link. `None` if no folder is there.
pub fn open_beneath(top: impl AsFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    let mut folder = top.as_fd().try_clone_to_owned()?;
    for name in path.strip_prefix("/").unwrap_or(path) {
        folder = match openat(&folder, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
            opened => opened?,
        };
    }
    Ok(Some(folder))
}

fn by_descriptor(opened: &OwnedFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", opened.as_raw_fd()).into()
}

/// Makes these mounts in order, and answers for each. None may lie inside another.
#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub server: ServerThread,
    pub mounts: Vec<(Slot, Content)>,
}

impl Task for Mount {
    const KIND: &'static str = "mount";
    type Answer = Results;

    fn perform(self, _: &Host) -> Result<Self::Answer> {
        // A folder can be bound only from the mount namespace that has it.
        let sources = Vec::from_iter(self.mounts.iter().map(|(_, content)| detached_mount(content)));
        let root = enter_the_tree(&self.server)?;
        let attached =
            self.mounts.iter().zip(sources).map(|((slot, content), source)| attach(&root, slot, content, &source?));
        Ok(attached.map(|result| result.map_err(|error| format!("{error:#}"))).collect())
    }
}

fn detached_mount(content: &Content) -> Result<OwnedFd> {
    match content {
        Content::Cover { .. } => {
            let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            for (key, value) in [("source", "cover"), ("mode", "555"), ("size", "4k")] {
                fsconfig_set_string(&context, key, value)?;
            }
            fsconfig_create(&context)?;
            Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
        }
        Content::Folder { folder, identity, .. } => copy_of_mount(folder, *identity),
    }
}

/// A detached bind mount of `folder`, without the mounts inside it. Fails if that is no longer the same folder.
pub fn copy_of_mount(folder: &Path, identity: Identity) -> Result<OwnedFd> {
    let opened = File::from(open(folder, FOLDER, Mode::empty())?);
    ensure!(Identity::of(&opened.metadata()?) == identity, "it has just changed");
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(opened, "", flags)?)
}

fn attach(root: &OwnedFd, slot: &Slot, content: &Content, source: &OwnedFd) -> Result<()> {
    if let Content::Folder { in_cover: Some(cover), .. } = content {
        let inside = slot.path.strip_prefix(cover)?;
        make_folders_in_cover(&open_beneath(root, cover)?.context("its cover is gone")?, inside)?;
    }
    let no_folder = || Problem::new("a link or a file stands in the way", "Make it a folder again.");
    let target = open_beneath(root, &slot.path)?.ok_or_else(no_folder)?;
    move_mount(
        source,
        "",
        target,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?;
    // The copy of a shared mount would get whatever the host mounts inside it.
    let made_private = mount_change(by_descriptor(source), MountPropagationFlags::PRIVATE);
    Ok(made_private.inspect_err(|_| _ = unmount(by_descriptor(source), UnmountFlags::DETACH))?)
}

fn make_folders_in_cover(cover: &OwnedFd, path: &Path) -> Result<()> {
    mount_remount(by_descriptor(cover), MountFlags::BIND, "")?;
    let mut made_so_far = PathBuf::new();
    let made = path.iter().try_for_each(|name| {
        made_so_far.push(name);
        match mkdirat(cover, &made_so_far, Mode::from_raw_mode(0o555)) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        }
    });
    mount_remount(by_descriptor(cover), MountFlags::BIND | MountFlags::RDONLY, "")?;
    Ok(made?)
}

/// Detaches the topmost mount at each path, with all that is mounted inside it. It waits for no open file. The answer
/// has a result for each, up to the first error.
#[derive(Serialize, Deserialize)]
pub struct Unmount {
    pub server: ServerThread,
    pub paths: Vec<PathBuf>,
}

impl Task for Unmount {
    const KIND: &'static str = "unmount";
    type Answer = Results;

    fn perform(self, _: &Host) -> Result<Results> {
        let (root, mut results) = (enter_the_tree(&self.server)?, Results::new());
        for path in &self.paths {
            results.push(detach(&root, path).map_err(|error| format!("unmounting {}: {error}", path.display())));
            if results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        Ok(results)
    }
}

fn detach(root: &OwnedFd, path: &Path) -> io::Result<()> {
    // The mount itself is not opened, since its disk may hang.
    let Some(parent) = open_beneath(root, path.parent().unwrap_or(path))? else { return Ok(()) };
    let place = path.file_name().map_or(EXPORT_ROOT.into(), |name| by_descriptor(&parent).join(name));
    // Deleting a folder also removes the mounts on it, so the mount may be gone already.
    match unmount(place, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Err(Errno::NOENT | Errno::INVAL) => Ok(()),
        unmounted => Ok(unmounted?),
    }
}

/// Whether the file system that is served at this path has failed. It is asked through the tree, since the host may
/// have unmounted it.
#[derive(Serialize, Deserialize)]
pub struct HasFailed {
    pub server: ServerThread,
    pub paths: Vec<PathBuf>,
}

impl Task for HasFailed {
    const KIND: &'static str = "has-failed";
    type Answer = Vec<bool>;

    fn perform(self, _: &Host) -> Result<Vec<bool>> {
        self.server.enter()?;
        let has_failed = |path: &PathBuf| {
            disks::ensure_alive(&path_in_tree(path)).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
        };
        Ok(self.paths.iter().map(has_failed).collect())
    }
}
