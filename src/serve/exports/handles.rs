//! How file handles identify an export's file system. By default, mountd uses the UUID on the block device if it can
//! open that, and otherwise the ID from `statfs`. So a container with other privileges would issue other handles, and
//! all the old ones would be stale. The first naming is therefore remembered, and forced with `fsid=` wherever mountd
//! would choose another.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::volume::Volume;
use crate::adapters::nfsd::caches::CachedExport;
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    /// By a numeric `fsid` derived from the export's path.
    Path,
    StatfsId,
    /// `None` for a file system whose UUID only mountd can read.
    DeviceUuid(Option<String>),
}

/// The numeric `fsid` for a path. Clients keep it in their file handles, so this function must never change. A number
/// gives shorter handles than a UUID, which a re-export needs, and does not tie them to the folder's inode.
pub fn number_of(path: &Path) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(path.as_os_str().as_encoded_bytes());
    (checksum.sum() & 0x7fff_ffff).max(1)
}

impl Naming {
    /// The naming for an export with no remembered disk. Every release has made this same choice.
    pub fn first(volume: &Volume) -> Self {
        match (volume.device_is_visible, &volume.statfs_id) {
            (true, _) => Self::DeviceUuid(volume.uuid.clone()),
            (false, Some(_)) => Self::StatfsId,
            (false, None) => Self::Path,
        }
    }

    /// Whether this naming can still be used on this volume.
    pub fn is_possible(&self, volume: &Volume) -> bool {
        match self {
            Self::Path | Self::DeviceUuid(Some(_)) => true,
            Self::StatfsId => volume.statfs_id.is_some(),
            Self::DeviceUuid(None) => volume.device_is_visible,
        }
    }

    /// The value of `fsid=` that forces this naming. `None` where mountd chooses it anyway: without an `fsid`, mountd
    /// also accepts handles of its other naming.
    pub fn fsid(&self, path: &Path, volume: &Volume) -> Option<String> {
        // With the dash, mountd does not take a UUID of decimal digits for a number.
        let as_uuid = |digits: &String| format!("{}-{:0<24}", &digits[..8], &digits[8..]);
        match self {
            Self::Path => Some(number_of(path).to_string()),
            Self::StatfsId => volume.statfs_id.as_ref().filter(|_| volume.device_is_visible).map(as_uuid),
            Self::DeviceUuid(uuid) => {
                uuid.as_ref().filter(|uuid| !volume.device_is_visible && is_uuid(uuid)).map(as_uuid)
            }
        }
    }
}

/// The UUID comes from the state folder and goes into mountd's table, so it must be validated.
fn is_uuid(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The namings in the running kernel's export cache. The previous server may not have stored them.
#[derive(Default)]
pub struct IssuedHandles {
    by_path: HashMap<PathBuf, CachedExport>,
    /// The cached UUIDs by their corresponding `statfs` ID, for entries whose path vanished with the previous server.
    by_statfs_id: HashMap<String, String>,
    numbers: Vec<u32>,
    /// The inode numbers of the exported folders that are not the top of their file system.
    inodes: HashSet<u64>,
}

impl IssuedHandles {
    pub fn new(cached: Vec<CachedExport>, inodes: HashSet<u64>) -> Self {
        let mut given = Self { inodes, ..Self::default() };
        for export in cached {
            given.numbers.extend(export.number);
            given.by_statfs_id.extend(export.uuid.clone().and_then(|uuid| Some((statfs_id_of(&uuid)?, uuid))));
            let path = export.path.strip_prefix(EXPORT_ROOT).map(|below| Path::new("/").join(below));
            given.by_path.insert(path.unwrap_or_else(|_| export.path.clone()), export);
        }
        given
    }

    /// Whether clients have lately used this very folder as an export.
    pub fn are_of(&self, volume: &Volume) -> bool {
        let is_its_disk = volume.statfs_id.as_ref().is_some_and(|id| self.by_statfs_id.contains_key(id));
        is_its_disk && self.inodes.contains(&volume.identity.inode)
    }

    pub fn naming(&self, path: &Path, volume: &Volume) -> Option<Naming> {
        if self.numbers.contains(&number_of(path)) {
            return Some(Naming::Path);
        }
        let uuid = match &volume.statfs_id {
            Some(id) => self.by_statfs_id.get(id)?,
            None if volume.file_system == "xfs" && path != Path::new("/") => self.by_path.get(path)?.uuid.as_ref()?,
            None => return None,
        };
        let is_the_statfs_id = volume.statfs_id.as_ref().is_some_and(|id| uuid.starts_with(id.as_str()));
        Some(if is_the_statfs_id { Naming::StatfsId } else { Naming::DeviceUuid(Some(uuid.clone())) })
    }
}

/// mountd pads a `statfs` ID with zeros to make a UUID. ext4 makes that ID by folding its real UUID in half.
fn statfs_id_of(uuid: &str) -> Option<String> {
    let half = |digits: Option<&str>| u64::from_str_radix(digits?, 16).ok();
    let (first, second) = (half(uuid.get(..16))?, half(uuid.get(16..))?);
    let id = if second == 0 { first } else { (first ^ second).swap_bytes().rotate_left(32) };
    Some(format!("{id:016x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "01020304050607080000000000000010";
    /// What `statfs` gives for an ext4 with that UUID.
    const ID: &str = "0403020118070605";

    fn volume(file_system: &str, device_is_visible: bool) -> Volume {
        Volume {
            file_system: file_system.to_owned(),
            statfs_id: (file_system == "ext4").then(|| ID.to_owned()),
            uuid: device_is_visible.then(|| UUID.to_owned()),
            device_is_visible,
            ..Volume::default()
        }
    }

    #[test]
    fn an_fsid_is_forced_only_where_mountd_would_now_choose_another() {
        // The number is the CRC-32 of the path, without its highest bit. Mounted clients depend on this very number.
        for (file_system, was_visible, is_visible, expected) in [
            ("ext4", true, true, None),
            ("ext4", false, false, None),
            ("ext4", true, false, Some("01020304-050607080000000000000010")),
            ("ext4", false, true, Some("04030201-180706050000000000000000")),
            ("xfs", true, true, None),
            ("xfs", false, false, Some("73055860")),
            ("xfs", true, false, Some("01020304-050607080000000000000010")),
            ("xfs", false, true, Some("73055860")),
        ] {
            let naming = Naming::first(&volume(file_system, was_visible));
            let fsid = naming.fsid(Path::new("/mnt/nfsshare"), &volume(file_system, is_visible));
            assert_eq!(fsid.as_deref(), expected, "{file_system} {was_visible} {is_visible}");
        }
    }

    #[test]
    fn the_kernel_tells_what_a_predecessor_gave_out() {
        let by_uuid = Some(Naming::DeviceUuid(Some(UUID.to_owned())));
        let in_the_tree = format!("{EXPORT_ROOT}/mnt/nfsshare");
        for (file_system, path, number, uuid, expected) in [
            ("ext4", "/", None, Some(UUID.to_owned()), by_uuid.clone()),
            ("ext4", "/", None, Some(format!("{ID:0<32}")), Some(Naming::StatfsId)),
            ("ext4", &in_the_tree, None, Some("f".repeat(32)), None),
            ("xfs", &in_the_tree, None, Some(UUID.to_owned()), by_uuid.clone()),
            ("xfs", "/other", None, Some(UUID.to_owned()), None),
            ("xfs", "/", Some(73_055_860), None, Some(Naming::Path)),
        ] {
            let given = IssuedHandles::new(vec![CachedExport { path: path.into(), number, uuid }], HashSet::new());
            assert_eq!(given.naming(Path::new("/mnt/nfsshare"), &volume(file_system, false)), expected, "{path}");
        }
    }
}
