//! The folder behind an exported path, and what its file system allows. This runs in the disk worker.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use name_to_handle_at::{AT_EMPTY_PATH, MountId, name_to_handle_at};
use nix::libc::{O_DIRECTORY, O_PATH};
use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};
use serde::{Deserialize, Serialize};

use crate::host::disks;
use crate::host::mounts::{self, MountInfo};
use crate::problem::{Cure, Problem};

/// How many entries of a re-export are asked for their file handles.
const ENTRIES_SAMPLED: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Its path in the caller's mount namespace, with symlinks resolved.
    pub folder: PathBuf,
    pub identity: Identity,
    pub file_system: String,
    /// The device as `MAJOR:MINOR`, as the kernel's tables name the file system. On Btrfs, `identity.device` differs.
    pub device: String,
    /// The mount point of the mount that contains it.
    pub mount_point: PathBuf,
    /// The folder of the file system that is mounted there. `/` is its root, or that of a Btrfs subvolume.
    pub mount_root: PathBuf,
    pub is_mounted_writable: bool,
    /// The file system's `statfs` ID, as 16 hexadecimal digits, if that survives a move to another device.
    pub statfs_id: Option<String>,
    /// Whether mountd can open its block device, and so names it by the UUID there.
    pub device_is_visible: bool,
    /// That UUID, as 32 hexadecimal digits, for ext4 and XFS.
    pub uuid: Option<String>,
    pub handle_bytes: usize,
    /// The longest file handle seen. A re-export's files can have longer handles than its root.
    pub longest_handle_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub device: u64,
    pub inode: u64,
}

/// Tells a folder from a new one of the same name, which may get the same inode number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderId {
    pub inode: u64,
    pub birth: (i64, u32),
}

/// The facts that are cheap enough to poll. While they stay the same, the `Volume` needs no new inspection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub identity: Identity,
    entry_handle_bytes: usize,
}

/// The size and free space of a disk, or of a folder's project quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    pub size_bytes: u64,
    /// `None` if it is read-only. An image such as an ISO has no free block, and yet is not filling up.
    pub available_bytes: Option<u64>,
}

impl Space {
    pub fn of(folder: &Path) -> Option<Self> {
        let found = rustix::fs::statvfs(folder).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(found.f_frsize);
        let is_writable = !found.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY);
        Some(Self { size_bytes: bytes(found.f_blocks), available_bytes: is_writable.then(|| bytes(found.f_bavail)) })
    }
}

impl Identity {
    pub fn of(file: &fs::Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }
}

impl Volume {
    pub fn is_nfs(&self) -> bool {
        ["nfs", "nfs4"].contains(&self.file_system.as_str())
    }

    /// A unique ID of its file system, if there is one.
    pub fn disk_id(&self) -> Option<&String> {
        self.statfs_id.as_ref().or(self.uuid.as_ref())
    }

    /// The folder's path from the root of its file system.
    pub fn path_on_disk(&self) -> PathBuf {
        self.mount_root
            .join(self.folder.strip_prefix(&self.mount_point).unwrap_or(Path::new("")))
            .components()
            .collect()
    }
}

/// Checks a folder as a client's first requests would, from the kernel's caches. It blocks while the disk hangs.
pub fn fingerprint_of(path: &Path) -> io::Result<Fingerprint> {
    let opened = open(path)?;
    let (found, is_nfs) = (opened.metadata()?, fstatfs(&opened)?.filesystem_type() == NFS_SUPER_MAGIC);
    // A container's volume keeps its mount when its folder is deleted on the node.
    if found.nlink() == 0 {
        return Err(ErrorKind::NotFound.into());
    }
    disks::ensure_alive(path)?;
    let entry_handle_bytes = if is_nfs { longest_handle_inside(path, &opened) } else { 0 };
    Ok(Fingerprint { identity: Identity::of(&found), entry_handle_bytes })
}

/// `O_PATH` needs no permission on the folder, which a re-export's server may deny to root. This triggers an automount.
fn open(folder: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(O_PATH | O_DIRECTORY).open(folder)
}

fn longest_handle_inside(folder: &Path, opened: &File) -> usize {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(ENTRIES_SAMPLED);
    let handles = entries.filter_map(|entry| name_to_handle_at(opened, Path::new(&entry.file_name()), 0).ok());
    handles.map(|(handle, _)| handle.handle.len()).max().unwrap_or(0)
}

/// `written` is the export's path under `root`, and `fingerprint` what [`fingerprint_of`] gave for it.
pub fn inspect(
    root: &Path,
    written: &Path,
    fingerprint: io::Result<Fingerprint>,
    mounts: &[MountInfo],
) -> Result<Volume> {
    let shown = written.display();
    let fingerprint = match fingerprint {
        Err(error) if error.kind() == ErrorKind::NotFound && written.is_dir() => bail!(Problem::new(
            format!("{shown} was deleted on the host"),
            "Make it again, and restart the container. Bind its parent folder to do without the restart."
        )),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(Problem::new(
                format!("{shown} does not exist"),
                format!("Create it, or correct the path. If only the host has it, mount a volume at {shown}.")
            ))
        }
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            bail!(Problem::new(format!("{shown} is not a folder"), "Export the folder that holds it."))
        }
        found => found
            .with_context(|| format!("the disk of {shown} does not work"))
            .cure("Read `dmesg`. Unmount the disk, check it, and mount it again.")?,
    };
    let folder = fs::canonicalize(written)?;
    if folder.to_str().is_none() || !folder.starts_with(fs::canonicalize(root)?) {
        bail!(Problem::new(
            format!("{shown} is a link out of --export-root, or to a name that is not UTF-8"),
            "Mount that folder there instead."
        ));
    }
    let opened = open(&folder)?;
    let handle = name_to_handle_at(&opened, Path::new(""), AT_EMPTY_PATH);
    let by_id =
        mounts.iter().find(|mount| matches!(handle, Ok((_, MountId::Reusable(id))) if id == mount.mnt_id as u32));
    let mount =
        by_id.or_else(|| mounts::containing(mounts, &folder)).with_context(|| format!("{shown} lies on no mount"))?;
    let handle_bytes = match handle {
        Err(error) if error.kind() == ErrorKind::Unsupported => bail!(Problem::new(
            format!("{shown} is on {}, a file system that cannot be exported", mount.fs_type),
            format!("{} In a container, mount a volume at {shown}.", cure_for_unexportable(mount))
        )),
        handle => {
            let handle = handle.with_context(|| format!("cannot get a file handle for {shown}"));
            handle.cure("In a pod, set `securityContext.privileged: true`.")?.0.handle.len()
        }
    };
    if mount.mount_options.contains_key("idmapped") {
        bail!(Problem::new(
            format!("{shown} is an ID-mapped mount, which the kernel does not export"),
            "Run serve outside a user namespace: in a pod, leave out `hostUsers: false`."
        ));
    }
    let device = fingerprint.identity.device;
    let device_file = visible_device(device).filter(|_| mount.fs_type != "squashfs");
    Ok(Volume {
        identity: fingerprint.identity,
        file_system: mount.fs_type.clone(),
        device: mount.majmin.clone(),
        mount_point: mount.mount_point.clone(),
        mount_root: root_of(mount),
        is_mounted_writable: mount.mount_options.contains_key("rw"),
        statfs_id: stable_statfs_id(&mount.fs_type, rustix::fs::fstatvfs(&opened)?.f_fsid, device),
        device_is_visible: device_file.is_some(),
        uuid: device_file.and_then(|file| cached_uuid(&file, mount, device)),
        handle_bytes,
        longest_handle_bytes: handle_bytes.max(fingerprint.entry_handle_bytes),
        folder,
    })
}

fn cure_for_unexportable(mount: &MountInfo) -> &'static str {
    match mount.fs_type.as_str() {
        "overlay" if mounts::option(mount, "upperdir").is_none() => {
            "Mount the overlay with the options nfs_export=on,redirect_dir=nofollow, or export another file system."
        }
        "overlay" => "Mount the overlay with the options index=on,nfs_export=on, or export another file system.",
        _ => "Export a folder on another, such as ext4, XFS or Btrfs.",
    }
}

/// The folder of its file system that a mount shows.
pub fn root_of(mount: &MountInfo) -> PathBuf {
    let root = mounts::unescape(&mount.root);
    let subvolume = mounts::option(mount, "subvol").map(mounts::unescape).unwrap_or_else(|| "/".into());
    Path::new("/").join(root.strip_prefix(subvolume).unwrap_or(&root)).components().collect()
}

/// The `statfs` ID, if it is stable, with its digits in the order in which mountd writes them.
fn stable_statfs_id(file_system: &str, id: u64, device: u64) -> Option<String> {
    // tmpfs and overlay get a new ID at each mount, and the others have none.
    let has_none = ["tmpfs", "overlay", "nfs", "nfs4", "squashfs"].contains(&file_system);
    (!has_none && id != 0 && id != device).then(|| format!("{:016x}", id.rotate_left(32)))
}

fn visible_device(device: u64) -> Option<File> {
    File::open(Path::new("/dev").join(disks::device_name(device)?)).ok()
}

/// Reading the superblock may spin the disk up, so the UUID is cached. Another file system on the same device is
/// recognised by the birth time of its root folder.
fn cached_uuid(device_file: &File, mount: &MountInfo, device: u64) -> Option<String> {
    type BirthAndUuid = (Option<SystemTime>, Option<String>);
    static UUID_CACHE: Mutex<BTreeMap<(u64, i32), BirthAndUuid>> = Mutex::new(BTreeMap::new());
    let known = || UUID_CACHE.lock().unwrap_or_else(PoisonError::into_inner);

    let (key, birth) = ((device, mount.mnt_id), fs::metadata(&mount.mount_point).and_then(|top| top.created()).ok());
    if let Some((_, uuid)) = known().get(&key).filter(|(cached_birth, _)| *cached_birth == birth) {
        return uuid.clone();
    }
    let offset = match mount.fs_type.as_str() {
        "ext2" | "ext3" | "ext4" => 1024 + 104,
        "xfs" => 32,
        _ => return None,
    };
    let mut bytes = [0; 16];
    device_file.read_exact_at(&mut bytes, offset).ok()?;
    let uuid = Some(u128::from_be_bytes(bytes)).filter(|uuid| *uuid != 0).map(|uuid| format!("{uuid:032x}"));
    known().insert(key, (birth, uuid.clone()));
    uuid
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subvolume_counts_as_the_top_of_a_file_system() {
        for (root, rest, expected) in [
            ("/", "ext4 /dev/sda1 rw", "/"),
            ("/srv/my\\040disk", "ext4 /dev/sda1 rw", "/srv/my disk"),
            ("/@data", "btrfs /dev/sda1 rw,subvol=/@data", "/"),
            ("/@/srv/usb", "btrfs /dev/sda1 rw,subvol=/@", "/srv/usb"),
        ] {
            let mount = MountInfo::from_line(&format!("2 1 8:1 {root} /mnt rw - {rest}")).unwrap();
            assert_eq!(root_of(&mount).to_str(), Some(expected));
        }
    }

    #[test]
    fn only_an_id_that_outlasts_the_device_is_stable() {
        assert_eq!(stable_statfs_id("ext4", 0x1111_1111_0000_0002, 7).as_deref(), Some("0000000211111111"));
        assert_eq!([stable_statfs_id("xfs", 7, 7), stable_statfs_id("tmpfs", 9, 7)], [None, None]);
    }
}
