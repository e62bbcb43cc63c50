//! The folder behind each exported path, and what its file system allows.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use name_to_handle_at::{AT_EMPTY_PATH, name_to_handle_at};
use nix::libc::O_PATH;
use nix::sys::stat::{major, minor};

use super::tree;
use crate::adapters::exports::Export;
use crate::host::mounts::{self, MountInfo};
use crate::problem::{Cure, Problem};
use crate::serve::{patience, view};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// As clients know it.
    pub path: String,
    /// Where it is here, links followed.
    pub folder: PathBuf,
    /// Device and inode.
    pub identity: (u64, u64),
    pub file_system: String,
    pub has_uuid: bool,
    pub handle_bytes: usize,
}

/// Fails on the first path that cannot be exported, or does not answer.
pub fn inspect(root: &Path, exports: &[Export]) -> Result<Vec<Volume>> {
    let mut mounts = view::mounts()?;
    mounts.retain(|mount| !mount.mount_point.starts_with(view::EXPORT_ROOT));
    let mut by_path = BTreeMap::<&Path, Export>::new();
    for export in exports {
        by_path.entry(Path::new(&export.path)).or_insert_with(|| export.clone()).options.extend(export.options.clone());
    }
    let root = root.to_owned();
    let answers = patience::in_turn(by_path.values().cloned().collect(), move |export| look(&root, &export, &mounts))?;
    let volume = |export: &Export| {
        let hung =
            || Problem::new(format!("{} does not answer", export.path), "Look for a hung mount or disk under it.");
        answers.recv_timeout(PATIENCE).map_err(|_| hung().into()).flatten().with_context(|| export.origin.clone())
    };
    by_path.values().map(volume).collect()
}

fn look(root: &Path, export: &Export, mounts: &[MountInfo]) -> Result<Volume> {
    let written = root.join(&export.path[1..]);
    let shown = written.components().as_path().display();
    let add_a_volume = format!("In a container, mount a volume at {shown}.");
    let folder = match fs::canonicalize(&written) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!(Problem::new(
                format!("{shown} does not exist"),
                format!("Create it, or correct the path. {add_a_volume}")
            ))
        }
        found => found.with_context(|| format!("cannot reach {shown}")).cure("Correct the path, or mount it again.")?,
    };
    if !folder.is_dir() {
        bail!(Problem::new(format!("{shown} is not a folder"), "Export the folder that holds it."));
    }
    if !folder.starts_with(fs::canonicalize(root)?) {
        bail!(Problem::new(format!("{shown} is a link out of --export-root"), "Mount that folder there instead."));
    }
    let mount = mounts::containing(mounts, &folder).with_context(|| format!("{shown} lies on no mount"))?;
    let opened = open(&folder)?;
    let handle_bytes = match handle_bytes(&opened) {
        Err(error) if error.kind() == ErrorKind::Unsupported => bail!(Problem::new(
            format!("{shown} is on {}, a file system that cannot be exported", mount.fs_type),
            format!("Export a folder on another, such as ext4, XFS or Btrfs. {add_a_volume}")
        )),
        handle => handle
            .with_context(|| format!("cannot get a file handle for {shown}"))
            .cure("In a pod, set `securityContext.privileged: true`.")?,
    };
    if mount.mount_options.contains_key("idmapped") {
        bail!(Problem::new(
            format!("{shown} is an ID-mapped mount, which the kernel does not export"),
            "Run serve outside a user namespace: in a pod, leave out `hostUsers: false`."
        ));
    }
    ensure_mounted(export, &folder, mounts)?;
    let found = opened.metadata()?;
    let has_uuid = has_uuid(&mount.fs_type, rustix::fs::fstatvfs(&opened)?.f_fsid, found.dev());
    let (path, file_system) = (export.path.clone(), mount.fs_type.clone());
    Ok(Volume { path, folder, identity: (found.dev(), found.ino()), file_system, has_uuid, handle_bytes })
}

/// The option `mountpoint` is judged here, since to mountd every export is a mount.
fn ensure_mounted(export: &Export, folder: &Path, mounts: &[MountInfo]) -> Result<()> {
    let named = export.value("mountpoint").or(export.value("mp")).map(Path::new);
    match named.or((export.has("mountpoint") || export.has("mp")).then_some(folder)) {
        Some(point) if !mounts.iter().any(|mount| mount.mount_point == point) => bail!(Problem::new(
            format!("nothing is mounted at {}, which the option mountpoint asks for", point.display()),
            "Mount it first."
        )),
        _ => Ok(()),
    }
}

/// Whether mountd will find a name for the file system that stays when it moves. It reads the UUID from the block
/// device if that is in sight, and otherwise takes the ID from `statfs`, which for some is only the device's number.
fn has_uuid(file_system: &str, id: u64, device: u64) -> bool {
    match file_system {
        // The first two draw a new one at each mount, and the others have none.
        "tmpfs" | "overlay" | "nfs" | "nfs4" | "squashfs" => false,
        _ => (id != 0 && id != device) || block_device_is_in_sight(device),
    }
}

fn block_device_is_in_sight(device: u64) -> bool {
    let in_sysfs = fs::read_link(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    in_sysfs.is_ok_and(|link| link.file_name().is_some_and(|name| File::open(Path::new("/dev").join(name)).is_ok()))
}

/// Needs no permission on the folder, which the server of a re-export may refuse to root.
fn open(folder: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(O_PATH).open(folder)
}

fn handle_bytes(folder: &File) -> io::Result<usize> {
    Ok(name_to_handle_at(folder, Path::new(""), AT_EMPTY_PATH)?.0.handle.len())
}

impl Volume {
    pub fn is_nfs(&self) -> bool {
        ["nfs", "nfs4"].contains(&self.file_system.as_str())
    }

    /// Asks of the exported folder what a mount asks. It blocks for as long as the volume does.
    pub fn probe(&self) -> Result<()> {
        let exported = open(&tree::place_of(&self.path))?;
        rustix::fs::fstatvfs(&exported)?;
        handle_bytes(&exported)?;
        let (served, named) = (exported.metadata()?, fs::metadata(&self.folder)?);
        if (served.dev(), served.ino()) != (named.dev(), named.ino()) {
            bail!("it was replaced or unmounted; SIGHUP exports what is there now");
        }
        // A container's volume keeps its mount when its folder is deleted on the node.
        if served.nlink() == 0 {
            bail!("it was deleted");
        }
        Ok(())
    }
}
