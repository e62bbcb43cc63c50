//! The root under which mountd finds the exports: a tmpfs, with each folder bound at the path that clients know.
//! NFSv4 clients walk down to an export from the root, and a container's overlay cannot be walked over NFS.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{UnmountFlags, mount_bind_recursive, unmount};

use super::Volume;
use crate::serve::view;
use crate::serve::view::EXPORT_ROOT;

/// What is bound at each place, by device and inode.
#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, (u64, u64)>);

pub fn place_of(path: &str) -> PathBuf {
    Path::new(EXPORT_ROOT).join(&path[1..])
}

/// The file systems in the tree, as `MAJOR:MINOR`.
pub fn devices() -> Result<HashSet<String>> {
    let mounts = view::mounts()?.into_iter();
    Ok(mounts.filter(|mount| mount.mount_point.starts_with(EXPORT_ROOT)).map(|mount| mount.majmin).collect())
}

/// An export inside another comes with it. `volumes` are in order of path.
fn outermost(volumes: &[Volume]) -> Vec<(PathBuf, &Volume)> {
    let mut places: Vec<_> = volumes.iter().map(|volume| (place_of(&volume.path), volume)).collect();
    places.dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
    places
}

impl Tree {
    pub fn root(&self) -> Option<(u64, u64)> {
        self.0.get(Path::new(EXPORT_ROOT)).copied()
    }

    /// What is bound already stays as it is, so its clients notice nothing.
    pub fn add(&mut self, volumes: &[Volume]) -> Result<()> {
        for (place, volume) in outermost(volumes) {
            if self.0.get(&place) == Some(&volume.identity) {
                continue;
            }
            let above = place.ancestors().skip(1).filter(|above| self.0.contains_key(*above));
            let below = self.0.range(place.clone()..).map(|(below, _)| below.as_path());
            let in_the_way: Vec<PathBuf> =
                above.chain(below.take_while(|below| below.starts_with(&place))).map(Path::to_owned).collect();
            in_the_way.iter().try_for_each(|place| self.remove(place))?;
            fs::create_dir_all(&place)
                .and_then(|()| Ok(mount_bind_recursive(&volume.folder, &place)?))
                .with_context(|| format!("binding {}", volume.path))?;
            self.0.insert(place, volume.identity);
        }
        Ok(())
    }

    pub fn keep_only(&mut self, volumes: &[Volume]) -> Result<()> {
        let wanted: HashSet<PathBuf> = outermost(volumes).into_iter().map(|(place, _)| place).collect();
        let gone: Vec<PathBuf> = self.0.keys().filter(|place| !wanted.contains(*place)).cloned().collect();
        gone.iter().try_for_each(|place| self.remove(place))
    }

    fn remove(&mut self, place: &Path) -> Result<()> {
        unmount(place, UnmountFlags::DETACH).with_context(|| format!("unmounting {}", place.display()))?;
        self.0.remove(place);
        // These are all the tmpfs's own, and the first that still leads to an export stays.
        place.ancestors().take_while(|folder| *folder != Path::new(EXPORT_ROOT)).try_for_each(fs::remove_dir).ok();
        Ok(())
    }
}
