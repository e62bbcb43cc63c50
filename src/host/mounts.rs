//! Mount tables.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use procfs::process::MountInfo;

use super::process::Process;
use super::{Host, files, preflight};

/// `/proc/self` would name the process, and so show the caller's mounts.
pub const HOST_TABLE: &str = "/proc/thread-self/mountinfo";

/// The mounts in `table` whose file system type passes `is_wanted`. The others are not parsed: a node may have
/// thousands.
pub fn read(host: &Host, table: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<MountInfo>> {
    parse(&files::read_if_present(host, table)?.unwrap_or_default(), is_wanted)
}

/// The mounts that `process` sees.
pub fn of_process(host: &Host, process: &Process, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<MountInfo>> {
    parse(&process.read(host, "mountinfo")?, is_wanted)
}

pub fn parse(text: &str, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<MountInfo>> {
    let wanted =
        |line: &&str| line.split_once(" - ").and_then(|(_, rest)| rest.split(' ').next()).is_some_and(&is_wanted);
    let mount = |line: &str| {
        let mut mount = MountInfo::from_line(line).with_context(|| format!("reading the mount {line:?}"))?;
        mount.mount_point = unescape(&mount.mount_point.to_string_lossy());
        Ok(mount)
    };
    let mut mounts = text.lines().filter(wanted).map(mount).collect::<Result<Vec<_>>>()?;
    mounts.retain(|mount| is_wanted(&mount.fs_type));
    Ok(mounts)
}

pub fn unescape(path: &str) -> PathBuf {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}

pub fn option<'a>(mount: &'a MountInfo, name: &str) -> Option<&'a str> {
    mount.super_options.get(name)?.as_deref()
}

/// The mount that `path` lies on, judged by its components alone, with no symlink followed.
pub fn containing<'a>(mounts: &'a [MountInfo], path: &Path) -> Option<&'a MountInfo> {
    mounts
        .iter()
        .filter(|mount| path.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len())
}

/// Where the host has NFSv3 mounted with locks, which need rpcbind and statd.
pub fn nfs3_with_locks(host: &Host) -> Result<Vec<PathBuf>> {
    // The kernel's short list of NFS volumes spares reading the whole table on the many nodes that have no such mount.
    let volumes = files::read_if_present(host, "/proc/fs/nfsfs/volumes")?.unwrap_or_default();
    if !volumes.lines().any(|line| line.starts_with("v3")) {
        return Ok(Vec::new());
    }
    Ok(read(host, HOST_TABLE, |kind| kind == "nfs")?
        .into_iter()
        .filter(uses_lockd)
        .map(|mount| mount.mount_point)
        .collect())
}

/// A device as mount tables write it: `MAJOR:MINOR`.
pub fn device_name(device: u64) -> String {
    format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device))
}

pub fn uses_lockd(mount: &MountInfo) -> bool {
    option(mount, "vers") == Some("3") && !mount.super_options.contains_key("nolock")
}

/// Whether `path`, or the nearest folder above it that exists, lies on another mount than `/`.
pub fn is_on_a_volume(host: &Host, path: &Path) -> Result<bool> {
    let mount_id = |path: &Path| -> Result<Option<String>> {
        let opened = File::open(path).with_context(|| format!("opening {}", path.display()))?;
        let details = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", opened.as_raw_fd()))?;
        Ok(details.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned))
    };
    for folder in path.ancestors() {
        if files::is_folder(host, folder)? {
            return Ok(mount_id(folder)? != mount_id(Path::new("/"))?);
        }
    }
    Ok(false)
}

/// Whether the host forgets `/etc` at reboot, as a netbooted Pi under a tmpfs overlay does.
pub fn root_is_volatile(host: &Host) -> Result<bool> {
    // A node that is a container also has an overlay whose upper layer it cannot see, but that layer is persistent.
    Ok(etc_is_in_memory(&read(host, HOST_TABLE, |_| true)?) && preflight::node_owns_its_kernel(host)?)
}

fn etc_is_in_memory(mounts: &[MountInfo]) -> bool {
    let in_memory = |mount: &MountInfo| ["tmpfs", "ramfs", "rootfs"].contains(&mount.fs_type.as_str());
    containing(mounts, Path::new("/etc")).is_some_and(|etc| match option(etc, "upperdir") {
        // An upper layer that seems to lie in an overlay was left behind in the initramfs.
        Some(upper) => {
            containing(mounts, &unescape(upper)).is_none_or(|under| in_memory(under) || under.fs_type == "overlay")
        }
        None => in_memory(etc),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn only_nfs3_without_nolock_uses_lockd() {
        let table = "\
40 1 0:40 / /mnt/my\\040data rw shared:9 - nfs s:/a rw,vers=3,hard,local_lock=none
41 1 0:41 / /mnt/boot rw - nfs s:/b rw,vers=3,nolock,local_lock=all
42 1 0:42 / /mnt/four rw - nfs4 s:/c rw,vers=4.2
43 1 0:43 / /proc/fs/nfsd rw - nfsd nfsd rw";
        let mounts = parse(table, |kind| kind == "nfs").unwrap();
        let found: Vec<_> =
            mounts.iter().map(|mount| (mount.mount_point.to_str().unwrap(), uses_lockd(mount))).collect();
        assert_eq!(found, [("/mnt/my data", true), ("/mnt/boot", false)]);
    }

    #[test]
    fn volatile_roots() {
        let overlay = "2 1 0:2 / / rw - overlay overlay rw,lowerdir=/ro,upperdir=/rw/upper,workdir=/rw/work";
        for (table, expected) in [
            ("2 1 8:1 / / rw - ext4 /dev/sda1 rw".to_owned(), false),
            ("2 1 0:2 / / rw - nfs s:/root rw,vers=3".to_owned(), false),
            ("2 1 0:2 / / rw - tmpfs none rw".to_owned(), true),
            ("2 1 8:1 / / rw - ext4 /dev/sda1 rw\n3 2 0:3 / /etc rw - tmpfs none rw".to_owned(), true),
            (overlay.to_owned(), true),
            (format!("{overlay}\n3 2 0:3 / /rw rw - tmpfs none rw"), true),
            (format!("{overlay}\n3 2 8:2 / /rw rw - ext4 /dev/sda2 rw"), false),
        ] {
            assert_eq!(etc_is_in_memory(&parse(&table, |_| true).unwrap()), expected, "{table}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn a_fuzzed_table_gives_each_wanted_mount_with_its_path_as_it_was_made(
            mounts in prop::collection::vec((fuzz::path(), "nfs|nfs4|nfsd|ext4", "( shared:[0-9]){0,2}"), 0..8),
        ) {
            let row = |(path, kind, optional): &(String, String, String)| {
                format!("40 1 0:40 / {} rw{optional} - {kind} nfs rw,vers=3\n", fuzz::escaped(path))
            };
            let found = parse(&mounts.iter().map(row).collect::<String>(), |kind| kind == "nfs").unwrap();
            let found: Vec<_> = found.iter().map(|mount| mount.mount_point.to_str().unwrap()).collect();
            let wanted = mounts.iter().filter(|(_, kind, _)| kind == "nfs").map(|(path, _, _)| path.as_str());
            prop_assert_eq!(found, wanted.collect::<Vec<_>>());
        }
    }
}
