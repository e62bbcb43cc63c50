//! The caller's mount table and, if the host's PID namespace is visible, the host's mount table and fstab.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::volume::{self, Volume};
use crate::adapters::fstab;
use crate::host::mounts::MountInfo;

/// These hold no files of a user's. A diskless client mounts its own `/proc` and `/dev` on the very folders, and would
/// lose those mounts if the folders were covered.
const PSEUDO_FILE_SYSTEMS: [&str; 17] = [
    "proc",
    "sysfs",
    "devtmpfs",
    "devpts",
    "cgroup",
    "cgroup2",
    "nsfs",
    "nfsd",
    "rpc_pipefs",
    "mqueue",
    "debugfs",
    "tracefs",
    "securityfs",
    "efivarfs",
    "binfmt_misc",
    "bpf",
    "hugetlbfs",
];

#[derive(Default)]
pub struct MountTables {
    /// The topmost mount at each mount point.
    callers: HashMap<PathBuf, MountInfo>,
    /// `None` in a container without the host's PID namespace.
    hosts: Option<HostMounts>,
    fstab: Vec<PathBuf>,
    /// Whether the caller's mounts are the host's own.
    pub is_bare: bool,
}

struct HostMounts {
    by_place: HashMap<PathBuf, MountInfo>,
    /// For each device, its mounts as (mount point, mounted folder of the file system).
    by_device: HashMap<String, Vec<(PathBuf, PathBuf)>>,
}

/// Where a volume is on the host.
pub struct HostLocation {
    pub path: PathBuf,
    /// The mount point of the host's mount through which `path` was found.
    pub mount_point: PathBuf,
}

pub fn is_pseudo(file_system: &str) -> bool {
    PSEUDO_FILE_SYSTEMS.contains(&file_system)
}

fn by_place(mounts: Vec<MountInfo>) -> HashMap<PathBuf, MountInfo> {
    // An automount point is there whether or not its disk is.
    let real = mounts.into_iter().filter(|mount| mount.fs_type != "autofs");
    real.map(|mount| (mount.mount_point.clone(), mount)).collect()
}

impl MountTables {
    pub fn new(callers: Vec<MountInfo>, hosts: Option<Vec<MountInfo>>, fstab: &str, is_bare: bool) -> Self {
        let hosts = hosts.map(|mounts| {
            let mut by_device = HashMap::<_, Vec<_>>::new();
            for mount in &mounts {
                by_device
                    .entry(mount.majmin.clone())
                    .or_default()
                    .push((mount.mount_point.clone(), volume::root_of(mount)));
            }
            HostMounts { by_place: by_place(mounts), by_device }
        });
        Self {
            callers: by_place(callers),
            hosts,
            fstab: fstab::mount_points(fstab, |file_system| !is_pseudo(file_system)),
            is_bare,
        }
    }

    /// The caller's mount that contains `path`, by path prefix alone: symlinks are not followed.
    pub fn containing(&self, path: &Path) -> Option<&MountInfo> {
        path.ancestors().find_map(|above| self.callers.get(above))
    }

    pub fn at(&self, place: &Path) -> Option<&MountInfo> {
        self.callers.get(place)
    }

    /// Whether the volume's disk is still mounted where it was.
    pub fn has(&self, volume: &Volume) -> bool {
        self.at(&volume.mount_point).is_some_and(|mount| mount.majmin == volume.device)
    }

    pub fn of_the_caller(&self) -> impl Iterator<Item = &MountInfo> {
        self.callers.values()
    }

    /// Empty on a bare host, where the host's mounts are the caller's.
    pub fn of_the_host(&self) -> impl Iterator<Item = &MountInfo> {
        self.hosts.iter().filter(|_| !self.is_bare).flat_map(|hosts| hosts.by_place.values())
    }

    /// The mount points of the host's fstab, as the host names them.
    pub fn in_fstab(&self) -> impl Iterator<Item = &Path> {
        self.fstab.iter().map(PathBuf::as_path)
    }

    /// `None` if the host's mounts are not visible, or do not include that file system.
    pub fn on_the_host(&self, volume: &Volume) -> Option<HostLocation> {
        self.find_on_the_host(&volume.folder, &volume.mount_point)
    }

    fn find_on_the_host(&self, folder: &Path, mount_point: &Path) -> Option<HostLocation> {
        if self.is_bare {
            return Some(HostLocation { path: folder.to_owned(), mount_point: mount_point.to_owned() });
        }
        let mount = self.at(mount_point)?;
        let on_disk = volume::root_of(mount).join(folder.strip_prefix(mount_point).ok()?);
        let places = self.hosts.as_ref()?.by_device.get(&mount.majmin)?.iter();
        let candidates =
            places.filter_map(|(place, root)| Some((root, place, place.join(on_disk.strip_prefix(root).ok()?))));
        // Prefer the same path, which is most likely the bind mount's source, and else the mount nearest the file
        // system's root.
        let (_, _, path) = candidates.clone().min_by_key(|(root, _, path)| (path != folder, root.as_os_str().len()))?;
        // A folder that is bound onto itself leads to the same files, so it hides nothing.
        let (_, place, _) = candidates.filter(|(_, _, other)| *other == path).max_by_key(|(_, place, _)| *place)?;
        Some(HostLocation { path: path.components().collect(), mount_point: place.clone() })
    }

    /// Whether the host has a disk mounted at the caller's `place`. In a container every volume is a mount, so there it
    /// must be the root of a file system, or a mount point on the host too.
    pub fn is_a_mounted_disk(&self, place: &Path) -> bool {
        let Some(mount) = self.at(place) else { return false };
        volume::root_of(mount) == Path::new("/")
            || self.find_on_the_host(place, place).is_some_and(|found| found.path == found.mount_point)
    }

    /// Finds a folder between the volume and its mount point on the host, at which the host has another mount or its
    /// fstab lists one. The flag says whether that is mounted.
    pub fn disk_above(&self, volume: &Volume) -> Option<(PathBuf, bool)> {
        let HostLocation { path, mount_point } = self.on_the_host(volume)?;
        path.ancestors().take_while(|above| *above != mount_point).find_map(|above| {
            let is_mounted =
                !self.is_bare && self.hosts.as_ref().is_some_and(|hosts| hosts.by_place.contains_key(above));
            (is_mounted || self.fstab.iter().any(|place| place == above)).then(|| (above.to_owned(), is_mounted))
        })
    }
}
