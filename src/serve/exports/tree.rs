//! The root under which mountd finds the exports: a tmpfs, with each folder bound at the path that clients know.
//! NFSv4 clients walk down to an export from the root, and a container's overlay cannot be walked over NFS.
//!
//! Each mount in it is made explicitly, with private propagation, so no mount or unmount on the host reaches a client
//! before it has been checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::volume::{FolderId, Identity};
use super::wanted::Wanted;
use crate::adapters::nfsd::caches;
use crate::host::Host;
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

/// Restoring an inode number takes a `mkdir` and an `rmdir` for each lower number, so higher ones are not restored.
const HIGHEST_INODE_NUMBER: u64 = 200_000;

/// The place of one mount. Slots sort in the order in which they are mounted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    /// As clients know it.
    pub path: PathBuf,
    pub layer: Layer,
}

/// A disk inside an export is mounted on top of its cover, so the folder beneath never shows, not even for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layer {
    Cover,
    Folder,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// An empty read-only tmpfs. It hides the folder beneath a disk from the clients of the export around it. A client
    /// can remove that folder, and the cover with it, so a new folder needs a new cover.
    Cover { over: Option<FolderId> },
    Folder {
        folder: PathBuf,
        identity: Identity,
        is_writable: bool,
        /// The path of the cover in which its mount point must be made.
        in_cover: Option<PathBuf>,
    },
}

pub type Mounts = BTreeMap<Slot, Content>;

impl Slot {
    pub fn new(path: &Path, layer: Layer) -> Self {
        Self { path: path.to_owned(), layer }
    }
}

pub fn path_in_tree(path: &Path) -> PathBuf {
    Path::new(EXPORT_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

/// The tmpfs's own folders. None is ever removed, so none changes its inode number, which file handles contain.
#[derive(Default)]
pub struct Folders(BTreeSet<PathBuf>);

impl Folders {
    /// Makes the folders that an earlier server had, with the same inode numbers. A tmpfs counts those up from 1.
    pub fn restore(numbers: &BTreeMap<PathBuf, u64>) -> Result<Self> {
        let mut folders = Self::default();
        let mut in_order: Vec<_> = numbers
            .iter()
            .filter(|(path, number)| is_valid_export_path(path) && **number <= HIGHEST_INODE_NUMBER)
            .collect();
        in_order.sort_by_key(|(_, number)| **number);
        let (spacer, mut last) = (Path::new(EXPORT_ROOT).join("\u{1}"), fs::metadata(EXPORT_ROOT)?.ino());
        for (path, &number) in in_order {
            let is_possible =
                path.parent().is_some_and(|parent| parent == Path::new("/") || folders.0.contains(parent));
            if is_possible && number > last {
                (last + 1..number).try_for_each(|_| fs::create_dir(&spacer).and_then(|()| fs::remove_dir(&spacer)))?;
                folders.make(path)?;
                last = fs::metadata(path_in_tree(path))?.ino();
            }
        }
        Ok(folders)
    }

    /// Makes `path` and its ancestors, and records the ancestors' inode numbers. Nothing may be mounted above `path`.
    pub fn make_with_ancestors(&mut self, path: &Path, numbers: &mut BTreeMap<PathBuf, u64>) -> Result<()> {
        for folder in Vec::from_iter(path.ancestors()).into_iter().rev().skip(1) {
            self.make(folder)?;
            if folder != path && !numbers.contains_key(folder) {
                numbers.insert(folder.to_owned(), fs::metadata(path_in_tree(folder))?.ino());
            }
        }
        Ok(())
    }

    fn make(&mut self, path: &Path) -> Result<()> {
        if !self.0.contains(path) {
            fs::create_dir(path_in_tree(path))?;
            self.0.insert(path.to_owned());
        }
        Ok(())
    }
}

fn is_valid_export_path(path: &Path) -> bool {
    path.to_str().is_some_and(|text| crate::adapters::exports::words::path(text).is_ok_and(|checked| checked == text))
}

/// The inode numbers of the folders above the exports, for a state folder that does not give them. The kernel's caches
/// have those that clients have used recently.
pub fn recover_inode_numbers(host: &Host, wanted: &Wanted) -> Result<BTreeMap<PathBuf, u64>> {
    let in_the_tree =
        |(place, number): (PathBuf, u64)| Some((Path::new("/").join(place.strip_prefix(EXPORT_ROOT).ok()?), number));
    let is_above_an_export = |path: &PathBuf| !path.ancestors().any(|above| wanted.contains_key(above));
    let used: BTreeMap<_, _> = caches::inode_numbers(host)?
        .into_iter()
        .filter_map(in_the_tree)
        .filter(|(path, _)| is_above_an_export(path))
        .collect();
    // Each folder is made right after its missing parents, so guess consecutive numbers for those.
    let mut numbers = used.clone();
    for (path, number) in used {
        for (above, guess) in
            path.ancestors().skip(1).zip((2..number).rev()).filter(|(above, _)| above.parent().is_some())
        {
            numbers.entry(above.to_owned()).or_insert(guess);
        }
    }
    Ok(numbers)
}
