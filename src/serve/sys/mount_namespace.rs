//! The mount namespace of the server's thread and its daemons. The daemons hard-code `/etc/nfs.conf` and files in
//! `/run`, so both folders are replaced by a tmpfs of symlinks to the original entries. Nothing is written to the real
//! folders.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, umask};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use serde::{Deserialize, Serialize};

use crate::adapters::modules;
pub use crate::adapters::nfsd::exports::{SERVE_ROOT as EXPORT_ROOT, SERVE_TABLES as TABLES};
use crate::adapters::nfsd::{Control, MOUNT_POINT};
use crate::host::{Host, files};
use crate::problem::Cure;

const PRIVATE: &str = "/run/nfsprep-serve";
pub const PIPES: &str = "/run/nfsprep-serve/rpc_pipefs";
pub const PIPES_STAND_IN: &str = "/run/nfsprep-serve/pipes";
pub const STATE_STAND_IN: &str = "/run/nfsprep-serve/state";
pub const VOLUMES: &str = "/run/nfsprep-serve/volumes";

/// The server's thread, as a folder of `/proc`.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServerThread(PathBuf);

impl ServerThread {
    pub fn current() -> Self {
        Self(format!("/proc/{}/task/{}", std::process::id(), nix::unistd::gettid()).into())
    }

    /// Moves the calling thread into the server's mount namespace for good.
    pub fn enter(&self) -> Result<()> {
        let namespace = File::open(self.0.join("ns/mnt")).context("opening the server's mount namespace")?;
        unshare(CloneFlags::CLONE_FS)
            .and_then(|()| setns(namespace, CloneFlags::CLONE_NEWNS))
            .context("entering the server's mount namespace")
    }

    /// How another process reaches a path of that namespace.
    pub fn path_from_outside(&self, path: &Path) -> PathBuf {
        self.0.join("root").join(path.strip_prefix("/").unwrap_or(path))
    }
}

/// Translates a path from the caller's mount namespace to this one.
pub fn path_inside(path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(relative) if path.starts_with("/run") || path.starts_with("/etc") => Path::new(PRIVATE).join(relative),
        _ => path.to_owned(),
    }
}

/// Moves the calling thread into a new such namespace. Threads and programs that it then starts inherit it.
pub fn enter() -> Result<()> {
    build().context("cannot make the server's own mounts").cure(
        "In a pod, set `securityContext.privileged: true`; with Docker, --privileged. It also takes Linux 5.2, and \
         the folders /etc and /run.",
    )
}

fn build() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).context("unshare")?;
    umask(Mode::from_bits_truncate(0o022));
    std::env::set_current_dir("/")?;
    // The host's mounts and unmounts propagate into this namespace, and nothing propagates back.
    propagate("/", MsFlags::MS_SLAVE)?;
    // Except below `/proc`, where nfsd is mounted: its last unmount would stop the server.
    propagate("/proc", MsFlags::MS_PRIVATE)?;

    // Disable syslog. The daemons would duplicate each line there, and mountd would log every refusal with no rate
    // limit.
    mount(Some("/dev/null"), "/dev/log", None::<&str>, MsFlags::MS_BIND, None::<&str>).ok();

    let (etc, run) = (clone_mount_tree("/etc")?, clone_mount_tree("/run")?);
    mount_new("tmpfs", "/run")?;
    mount_new("tmpfs", "/etc")?;
    link_entries(&run, "run", &["rpcbind", "rpc.statd", "blkid", "nfsprep"])?;
    link_entries(&etc, "etc", &["nfs.conf", "mtab"])?;
    // mountd reads it for `crossmnt`.
    symlink("/proc/self/mounts", "/etc/mtab")?;
    // From nfs-utils 2.9.1, mountd would answer the kernel over netlink, where it ignores `rootdir`. With
    // `debug=auth` it says whom it refuses.
    let sections = format!(
        "[general]\npipefs-directory={PIPES}\n[exports]\nrootdir={EXPORT_ROOT}\n[mountd]\nno-netlink=1\ndebug=auth\n"
    );
    fs::write("/etc/nfs.conf", sections)?;
    for folder in [EXPORT_ROOT, TABLES, PIPES, "/run/rpcbind"] {
        fs::create_dir(folder)?;
    }
    File::create(Path::new(TABLES).join("rmtab"))?;
    // A separate tmpfs, so that inode numbers count up from 1: the file handles of the folders above an export contain
    // them.
    mount_new("tmpfs", EXPORT_ROOT)
}

/// Mounts the `nfsd` and `rpc_pipefs` file systems.
pub fn mount_nfsd(host: &Host) -> Result<Control> {
    let errno = |mounted: &Result<()>| mounted.as_ref().err().and_then(|error| error.downcast_ref::<Errno>().copied());
    // A mount has the kernel load the module, if the host has a modprobe.
    let mut mounted = mount_new("nfsd", MOUNT_POINT);
    if errno(&mounted) == Some(Errno::ENODEV) && files::exists(host, "/lib/modules")? {
        mounted = modules::load(host, "nfsd").and_then(|()| mount_new("nfsd", MOUNT_POINT));
    }
    // `EBUSY` means that this namespace has inherited the mount.
    if errno(&mounted) != Some(Errno::EBUSY) {
        mounted
            .map_err(|error| anyhow::anyhow!("the kernel's module nfsd is not loaded, or cannot be used: {error:#}"))
            .cure("Run `nfsprep load-nfsd` on the node or in an init container, or add --prepare.")?;
    }
    mount_new("rpc_pipefs", PIPES)?;
    Control::at(host, Path::new(MOUNT_POINT))?.with_context(|| format!("something else is mounted on {MOUNT_POINT}"))
}

pub fn mount_new(file_system: &str, place: &str) -> Result<()> {
    let options = (file_system == "tmpfs").then_some("mode=755");
    mount(Some(file_system), place, Some(file_system), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, options)
        .with_context(|| format!("mounting {file_system} on {place}"))
}

fn propagate(place: &str, kind: MsFlags) -> Result<()> {
    mount(None::<&str>, place, None::<&str>, MsFlags::MS_REC | kind, None::<&str>)
        .with_context(|| format!("changing the propagation of {place}"))
}

fn clone_mount_tree(folder: &str) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(CWD, folder, flags).with_context(|| format!("binding {folder}"))
}

/// Fills the empty `/NAME` with symlinks into `copy`, except for the entries that start with one of `hidden`.
fn link_entries(copy: &OwnedFd, name: &str, hidden: &[&str]) -> Result<()> {
    let real = Path::new(PRIVATE).join(name);
    fs::create_dir_all(&real)?;
    move_mount(copy, "", CWD, &real, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    for entry in fs::read_dir(real)? {
        let entry = entry?;
        if !hidden.iter().any(|start| files::name_of(&entry.path()).starts_with(start)) {
            // Copy a symlink instead of linking to it, since a relative target resolves correctly only from its
            // original folder.
            let target = fs::read_link(entry.path()).unwrap_or_else(|_| entry.path());
            symlink(target, Path::new("/").join(name).join(entry.file_name()))?;
        }
    }
    Ok(())
}
