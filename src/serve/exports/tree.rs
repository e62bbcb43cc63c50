//! The root under which mountd finds the exports: a tmpfs, with each folder bound at the path that clients know.
//! NFSv4 clients walk down to an export from the root, and a container's overlay cannot be walked over NFS.
//!
//! Each mount in it is made explicitly, with private propagation, so no mount or unmount on the host reaches a client
//! before it has been checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};

use super::volume::{Identity, Volume};
use crate::problem::Problem;
use crate::serve::sys::mount_namespace::{self, EXPORT_ROOT};

/// Restoring an inode number takes a `mkdir` and an `rmdir` for each lower number, so higher ones are not restored.
const HIGHEST_INODE_NUMBER: u64 = 200_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Folder {
        folder: PathBuf,
        identity: Identity,
        is_writable: bool,
    },
    /// An empty read-only tmpfs. It hides the folder beneath a missing disk from the clients of an enclosing export.
    Cover,
}

impl Content {
    pub fn of(volume: &Volume) -> Self {
        Self::Folder {
            folder: volume.folder.clone(),
            identity: volume.identity,
            is_writable: volume.is_mounted_writable,
        }
    }
}

/// By the path that clients know.
pub type Mounts = BTreeMap<PathBuf, Content>;

#[derive(Default)]
pub struct Tree {
    mounted: Mounts,
    /// The tmpfs's own folders. None is ever removed, so none changes its inode number.
    folders: BTreeSet<PathBuf>,
}

pub fn path_in_tree(path: &Path) -> PathBuf {
    Path::new(EXPORT_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

impl Tree {
    /// Makes the folders that an earlier server had, with the same inode numbers. A tmpfs counts those up from 1.
    pub fn with_folders(numbers: &BTreeMap<PathBuf, u64>) -> Result<Self> {
        let mut tree = Self::default();
        let mut in_order: Vec<_> = numbers
            .iter()
            .filter(|(path, number)| is_valid_export_path(path) && **number <= HIGHEST_INODE_NUMBER)
            .collect();
        in_order.sort_by_key(|(_, number)| **number);
        let (spacer, mut last) = (Path::new(EXPORT_ROOT).join("\u{1}"), fs::metadata(EXPORT_ROOT)?.ino());
        for (path, &number) in in_order {
            let is_possible =
                path.parent().is_some_and(|parent| parent == Path::new("/") || tree.folders.contains(parent));
            if is_possible && number > last {
                (last + 1..number).try_for_each(|_| fs::create_dir(&spacer).and_then(|()| fs::remove_dir(&spacer)))?;
                tree.make_folder(path)?;
                last = fs::metadata(path_in_tree(path))?.ino();
            }
        }
        Ok(tree)
    }

    pub fn mounted(&self) -> &Mounts {
        &self.mounted
    }

    /// Creates `path` and its ancestors in the tmpfs, and records the ancestors' inode numbers. Nothing may be mounted
    /// above `path`.
    fn create_with_ancestors(&mut self, path: &Path, numbers: &mut BTreeMap<PathBuf, u64>) -> Result<()> {
        for folder in Vec::from_iter(path.ancestors()).into_iter().rev().skip(1) {
            self.make_folder(folder)?;
            if folder != path && !numbers.contains_key(folder) {
                numbers.insert(folder.to_owned(), fs::metadata(path_in_tree(folder))?.ino());
            }
        }
        Ok(())
    }

    fn make_folder(&mut self, path: &Path) -> Result<()> {
        if !self.folders.contains(path) {
            fs::create_dir(path_in_tree(path))?;
            self.folders.insert(path.to_owned());
        }
        Ok(())
    }

    fn has_mount_above(&self, path: &Path) -> bool {
        path.ancestors().skip(1).any(|above| self.mounted.contains_key(above))
    }

    /// Unmounts what is not `wanted`. What is mounted already stays as it is, so its clients notice nothing.
    pub fn remove_all_but(&mut self, wanted: &Mounts) -> Result<()> {
        for path in self.mounts_to_remove(wanted).iter().rev() {
            // Deleting a folder also removes the mounts on it, so the mount may be gone already.
            match unmount(path_in_tree(path), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
                Ok(()) | Err(rustix::io::Errno::NOENT | rustix::io::Errno::INVAL) => self.mounted.remove(path),
                Err(error) => return Err(error).with_context(|| format!("unmounting {}", path.display())),
            };
        }
        Ok(())
    }

    /// Whether [`Self::remove_all_but`] would unmount a folder that clients may be using.
    pub fn would_remove_a_folder(&self, wanted: &Mounts) -> bool {
        self.mounts_to_remove(wanted).iter().any(|path| self.mounted[path] != Content::Cover)
    }

    /// The mounts to remove, in path order: those that differ from `wanted`, and all below a changed or new mount.
    fn mounts_to_remove(&self, wanted: &Mounts) -> BTreeSet<PathBuf> {
        let changed = self.mounted.iter().filter(|(path, content)| wanted.get(*path) != Some(content));
        let added = wanted.keys().filter(|path| !self.mounted.contains_key(*path));
        let mut mounts_to_remove = BTreeSet::new();
        for place in changed.map(|(path, _)| path).chain(added) {
            let from_there = self.mounted.range::<PathBuf, _>(place..).map(|(path, _)| path);
            mounts_to_remove.extend(from_there.take_while(|path| path.starts_with(place)).cloned());
        }
        mounts_to_remove
    }

    /// Mounts what is missing of `wanted`, and makes the folders above `paths`. Returns what could not be mounted.
    /// Folders are made in order of path, as every release has made them.
    pub fn add<'a>(
        &mut self,
        wanted: &'a Mounts,
        paths: impl Iterator<Item = &'a PathBuf>,
        numbers: &mut BTreeMap<PathBuf, u64>,
    ) -> BTreeMap<PathBuf, Problem> {
        let mut failures = BTreeMap::new();
        for path in BTreeSet::from_iter(paths.chain(wanted.keys())) {
            let mut added = if self.has_mount_above(path) { Ok(()) } else { self.create_with_ancestors(path, numbers) };
            if let Some(content) = wanted.get(path).filter(|_| !self.mounted.contains_key(path)) {
                added = added.and_then(|()| mount_at(&path_in_tree(path), content));
                self.mounted.extend(added.is_ok().then(|| (path.clone(), content.clone())));
            }
            if let Err(error) = added.with_context(|| format!("cannot bind {}", path.display())) {
                failures.insert(path.clone(), Problem::of(&error));
            }
        }
        failures
    }
}

fn is_valid_export_path(path: &Path) -> bool {
    path.to_str().is_some_and(|text| crate::adapters::exports::words::path(text).is_ok_and(|checked| checked == text))
}

fn mount_at(place: &Path, content: &Content) -> Result<()> {
    // Inside another export, a client may have replaced part of the path with a symlink.
    ensure!(fs::canonicalize(place)? == place.components().collect::<PathBuf>(), "a link leads there");
    let Content::Folder { folder, identity, .. } = content else {
        return Ok(mount(Some("waiting"), place, Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=555,size=4k"))?);
    };
    mount_bind(mount_namespace::path_inside(folder), place)?;
    let verified = mount_change(place, MountPropagationFlags::PRIVATE).map_err(Into::into).and_then(|()| {
        ensure!(
            Identity::of(&fs::metadata(place)?) == *identity,
            Problem::new(
                "it has just changed, or its mount has not reached the server's mount namespace",
                "If this lasts, run `mount --make-rshared /` where serve runs, and restart serve."
            )
        );
        Ok(())
    });
    verified.inspect_err(|_| _ = unmount(place, UnmountFlags::DETACH))
}
