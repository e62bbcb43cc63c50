//! What the disk worker does in the state folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::adapters::fstab;
use crate::host::new_file::NewFile;
use crate::host::{Host, disks, files, mounts};
use crate::serve::sys::disk_worker::Task;

pub const LOCK_FILE: &str = "serve.lock";
/// statd's lists of the clients that hold locks, and of those that have yet to be notified of a restart.
pub const LOCK_HOLDERS: [&str; 2] = ["sm", "sm.bak"];
pub const DAEMON_FOLDERS: [&str; 3] = ["sm", "sm.bak", "nfsdcld"];
/// statd's count of restarts.
pub const STATD_COUNTER: &str = "state";
/// On a volume that several nodes share, each node has its state in a subfolder of this folder.
pub const NODES: &str = "nodes";
const NAME_FILE: &str = "server-name";
/// File systems that several nodes may have mounted at once.
const SHARED_FILE_SYSTEMS: [&str; 9] =
    ["nfs", "nfs4", "ceph", "cifs", "smb3", "gfs2", "ocfs2", "lustre", "fuse.glusterfs"];
/// nfsdcld's database and its journal need about half of this for one change.
const MIN_FREE_BYTES: u64 = 128 << 10;
const MAX_FILE_BYTES: u64 = 32 << 20;

/// Finds this server's own folder, and changes nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Locate {
    pub state_dir: PathBuf,
    pub node_name: String,
    pub host_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Location {
    pub path: PathBuf,
    /// What NFSv4.1 clients know the server by: the host name at its first start.
    pub server_name: String,
    pub is_shared: bool,
    pub ends_with_the_container: bool,
    /// As `MAJOR:MINOR`.
    pub device: String,
    /// The nearest existing ancestor, if the state folder does not exist yet and that ancestor is empty.
    pub empty_folder_above: Option<PathBuf>,
}

impl Task for Locate {
    const KIND: &'static str = "locate-state";
    type Answer = Location;

    fn perform(self, host: &Host) -> Result<Location> {
        let folder = canonical(&self.state_dir)?;
        fstab::ensure_no_disk_is_missing(host, &folder)?;
        let mounts = mounts::read(host, mounts::HOST_TABLE, |_| true)?;
        let mount = mounts::containing(&mounts, &folder);
        let (file_system, device) = mount.map_or(("", ""), |mount| (&mount.fs_type, &mount.majmin));
        let nearest = folder.ancestors().find(|above| above.exists()).filter(|above| *above != folder);
        let is_empty = |above: &&Path| fs::read_dir(above).is_ok_and(|mut entries| entries.next().is_none());
        let empty_folder_above = nearest.filter(is_empty).map(Path::to_owned);
        let is_shared = SHARED_FILE_SYSTEMS.contains(&file_system);
        let path = if is_shared { folder.join(NODES).join(self.node_name) } else { folder };
        let name = files::read_if_present(host, path.join(NAME_FILE))?.map(|name| name.trim().to_owned());
        let server_name = name.filter(|name| (1..=64).contains(&name.len())).unwrap_or(self.host_name);
        let (ends_with_the_container, device) = (file_system == "overlay", device.to_owned());
        Ok(Location { path, server_name, is_shared, ends_with_the_container, device, empty_folder_above })
    }
}

/// Like `fs::canonicalize`, but the end of the path need not exist.
fn canonical(path: &Path) -> Result<PathBuf> {
    match (fs::canonicalize(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == ErrorKind::NotFound => Ok(canonical(parent)?.join(name)),
        (found, _) => Ok(found?),
    }
}

/// Makes what is missing, and proves that the folder takes writes.
#[derive(Serialize, Deserialize)]
pub struct Create(pub Location);

impl Task for Create {
    const KIND: &'static str = "create-state";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        let Location { path, server_name, .. } = self.0;
        for name in DAEMON_FOLDERS {
            fs::create_dir_all(path.join(name)).with_context(|| format!("creating {name}"))?;
        }
        if !files::exists(host, path.join(LOCK_FILE))? {
            let created = File::options().append(true).create(true).mode(0o600).open(path.join(LOCK_FILE));
            created.with_context(|| format!("creating {LOCK_FILE}"))?;
        }
        let name_file = path.join(NAME_FILE);
        if files::read_if_present(host, &name_file)?.is_none_or(|name| name.trim() != server_name) {
            files::replace(host, &name_file, &server_name, 0o644)?;
        }
        Probe(path).perform(host)
    }
}

/// Fails if a write would. It writes nothing, so an idle disk can sleep.
#[derive(Serialize, Deserialize)]
pub struct Probe(pub PathBuf);

impl Task for Probe {
    const KIND: &'static str = "probe-state";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = ();

    fn perform(self, _: &Host) -> Result<()> {
        disks::ensure_alive(&self.0)?;
        let space = rustix::fs::statvfs(&self.0)?;
        ensure!(disks::accepts_writes(&self.0), "it is read-only");
        // Some file systems count neither blocks nor files.
        let has_no_blocks = space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < MIN_FREE_BYTES;
        ensure!(!has_no_blocks && (space.f_files == 0 || space.f_ffree > 0), "it is full");
        Ok(())
    }
}

/// Like [`Probe`], on the nearest folder that exists.
#[derive(Serialize, Deserialize)]
pub struct ProbeNearest(pub PathBuf);

impl Task for ProbeNearest {
    const KIND: &'static str = "probe-nearest";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        let nearest = self.0.ancestors().find(|folder| folder.exists()).context("it lies in no folder")?;
        ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
        Probe(nearest.to_owned()).perform(host)
    }
}

/// File contents, by their path in the state folder.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Reads each of `names` that exists: a file, or the files in a folder.
#[derive(Serialize, Deserialize)]
pub struct ReadFiles {
    pub folder: PathBuf,
    pub names: Vec<String>,
}

impl Task for ReadFiles {
    const KIND: &'static str = "read-state";
    type Answer = Files;

    fn perform(self, host: &Host) -> Result<Files> {
        let mut found = Files::new();
        for name in self.names {
            let path = self.folder.join(&name);
            for file in if files::is_folder(host, &path)? { files::list(host, &path)? } else { vec![path] } {
                let Some(metadata) = files::metadata(host, &file)?.filter(fs::Metadata::is_file) else { continue };
                if metadata.len() > MAX_FILE_BYTES {
                    bail!("{} is larger than {} MiB", file.display(), MAX_FILE_BYTES >> 20);
                }
                let name = file.strip_prefix(&self.folder)?.to_string_lossy().into_owned();
                found.extend(files::if_present(fs::read(&file), &file)?.map(|bytes| (name, bytes)));
            }
        }
        Ok(found)
    }
}

/// Replaces each file atomically, and then removes every other file from the folders in `mirrored`.
#[derive(Serialize, Deserialize)]
pub struct WriteFiles {
    pub folder: PathBuf,
    pub files: Files,
    pub mirrored: Vec<String>,
}

impl Task for WriteFiles {
    const KIND: &'static str = "write-state";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        for (name, bytes) in &self.files {
            let path = self.folder.join(name);
            replace(&path, bytes, !name.ends_with(".json")).with_context(|| format!("writing {name}"))?;
        }
        for folder in &self.mirrored {
            for file in files::list(host, self.folder.join(folder))? {
                if !self.files.contains_key(&format!("{folder}/{}", files::name_of(&file))) {
                    fs::remove_file(&file).with_context(|| format!("removing {}", file.display()))?;
                }
            }
        }
        Ok(())
    }
}

/// statd runs as the owner of its folders, so a daemon's file keeps its owner, or else gets that of its folder.
fn replace(path: &Path, bytes: &[u8], is_daemon_file: bool) -> Result<()> {
    let model = fs::metadata(path).or_else(|_| fs::metadata(path.with_file_name(".")))?;
    let owner = is_daemon_file.then(|| (model.uid(), model.gid()));
    Ok(NewFile { owner, ..NewFile::with(bytes, 0o600) }.put_at(path)?)
}
