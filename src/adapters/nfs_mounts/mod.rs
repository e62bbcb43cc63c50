//! The NFS mounts of this node. Any of them may be hung, so only [`probe`] and [`shutdown`] ever touch one.

pub mod kubelet;
mod longhorn;
pub mod operations;
pub mod probe;
pub mod prober;
pub mod shutdown;
mod statistics;

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use self::statistics::Statistics;
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, files};

/// The kernel's own limit on symlinks in one path lookup.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct NfsMount {
    pub info: MountInfo,
    /// An automounter unmounts it once nobody has touched it for a while.
    pub is_automounted: bool,
    /// It is a pod's volume, which the kubelet alone mounts and unmounts.
    pub is_kubelet_managed: bool,
    pub statistics: Statistics,
}

pub fn is_nfs(file_system: &str) -> bool {
    file_system == "nfs" || file_system == "nfs4"
}

/// The NFS mounts, without any that a later NFS mount hides at the same mount point.
pub fn list(host: &Host) -> Result<Vec<NfsMount>> {
    let table = mounts::read(host, mounts::HOST_TABLE, |kind| is_nfs(kind) || kind == "autofs")?;
    let (mut nfs_mounts, automounters): (Vec<_>, Vec<_>) = table.into_iter().partition(|mount| is_nfs(&mount.fs_type));
    let mut mount_points = HashSet::new();
    nfs_mounts.reverse();
    nfs_mounts.retain(|mount| mount_points.insert(mount.mount_point.clone()));
    nfs_mounts.reverse();
    let mount = |info: MountInfo| NfsMount {
        is_automounted: automounters.iter().any(|above| above.mnt_id == info.pid),
        is_kubelet_managed: kubelet::is_in_the_kubelets_folder(&info.mount_point),
        statistics: Statistics::default(),
        info,
    };
    let mut mounts: Vec<_> = nfs_mounts.into_iter().map(mount).collect();
    read_statistics(host, &mut mounts)?;
    Ok(mounts)
}

pub fn read_statistics(host: &Host, mounts: &mut [NfsMount]) -> Result<()> {
    if !mounts.is_empty() {
        let mut by_mount_point = statistics::read(host)?;
        mounts.iter_mut().for_each(|mount| mount.statistics = by_mount_point.remove(mount.point()).unwrap_or_default());
    }
    Ok(())
}

/// `path` with its symlinks resolved up to where it enters an NFS mount, and the mount that contains it.
pub fn locate(host: &Host, path: &Path) -> Result<(PathBuf, MountInfo)> {
    let table = mounts::read(host, mounts::HOST_TABLE, |_| true)?;
    let is_on_nfs = |path: &Path| mounts::containing(&table, path).is_some_and(|mount| is_nfs(&mount.fs_type));
    let (mut walked, mut rest, mut links) = (PathBuf::new(), std::path::absolute(path)?, 0);
    while let Some(step) = rest.clone().components().next() {
        rest = rest.components().skip(1).collect();
        match step {
            Component::ParentDir => _ = walked.pop(),
            step => walked.push(step),
        }
        if !is_on_nfs(&walked) && files::link_metadata(host, &walked)?.is_some_and(|found| found.is_symlink()) {
            links += 1;
            ensure!(links <= MAX_SYMLINKS, "{} has too many links", path.display());
            rest = files::link_target(host, &walked)?.unwrap_or_default().join(rest);
            walked.pop();
        }
    }
    let mount = mounts::containing(&table, &walked).with_context(|| format!("{} lies on no mount", path.display()))?;
    Ok((walked, mount.clone()))
}

impl NfsMount {
    pub fn point(&self) -> &Path {
        &self.info.mount_point
    }

    /// `SERVER:/PATH`, as it was mounted.
    pub fn source(&self) -> String {
        let source = mounts::unescape(self.info.mount_source.as_deref().unwrap_or_default());
        source.display().to_string()
    }

    /// The server's name, and the path on it.
    pub fn server_and_path(&self) -> (String, String) {
        let source = self.source();
        let (server, path) = source.split_once(":/").unwrap_or((&source, ""));
        (server.to_owned(), format!("/{path}"))
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        mounts::option(&self.info, name)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.info.super_options.contains_key(flag) || self.info.mount_options.contains_key(flag)
    }
}
