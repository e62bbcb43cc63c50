//! The mount namespace of the server's thread and its daemons. The daemons insist on `/etc/nfs.conf` and on files in
//! `/run`, so both folders are replaced by links to their own entries. Nothing is written to the real ones.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, umask};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

pub use crate::adapters::nfsd::exports::{SERVE_ROOT as EXPORT_ROOT, SERVE_TABLES as TABLES};
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, files};
use crate::problem::Cure;
use crate::stop::Stop;

const PRIVATE: &str = "/run/nfsprep-serve";
pub const PIPES: &str = "/run/nfsprep-serve/rpc_pipefs";

/// The calling thread's view, for the adapters. It is made anew for each use, so that its deadline lies ahead.
pub fn host() -> Result<Host> {
    Host::here(&Stop::never(), Duration::from_secs(60))
}

/// Every mount that the calling thread sees.
pub fn mounts() -> Result<Vec<MountInfo>> {
    mounts::read(&host()?, mounts::HOST_TABLE, |_| true)
}

/// Takes the calling thread there, and so the threads and programs that it starts.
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
    // What the host unmounts goes here too, and nothing goes the other way.
    propagate("/", MsFlags::MS_SLAVE)?;
    // Except for nfsd, whose last unmount stops the server.
    propagate("/proc", MsFlags::MS_PRIVATE)?;

    let (etc, run) = (copy_of("/etc")?, copy_of("/run")?);
    mount_new("tmpfs", "/run")?;
    mount_new("tmpfs", "/etc")?;
    link_entries(&run, "run", &["rpcbind", "rpc.statd", "sm-notify", "blkid", "nfsprep"])?;
    link_entries(&etc, "etc", &["nfs.conf", "mtab"])?;
    // mountd reads it for `crossmnt`.
    symlink("/proc/self/mounts", "/etc/mtab")?;
    fs::write("/etc/nfs.conf", format!("[general]\npipefs-directory={PIPES}\n[exports]\nrootdir={EXPORT_ROOT}\n"))?;
    for folder in [EXPORT_ROOT, TABLES, PIPES, "/run/rpcbind"] {
        fs::create_dir(folder)?;
    }
    File::create(Path::new(TABLES).join("rmtab"))?;
    // One of its own: the handles of the folders above an export hold inode numbers, which so come out the same at each start.
    mount_new("tmpfs", EXPORT_ROOT)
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

fn copy_of(folder: &str) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    open_tree(CWD, folder, flags).with_context(|| format!("binding {folder}"))
}

/// Fills the empty `/NAME` from its copy, but for the entries that start with one of `hidden`.
fn link_entries(copy: &OwnedFd, name: &str, hidden: &[&str]) -> Result<()> {
    let real = Path::new(PRIVATE).join(name);
    fs::create_dir_all(&real)?;
    move_mount(copy, "", CWD, &real, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    for entry in fs::read_dir(real)? {
        let entry = entry?;
        if !hidden.iter().any(|start| files::name_of(&entry.path()).starts_with(start)) {
            // A relative link means what it did only from its old place.
            let target = fs::read_link(entry.path()).unwrap_or_else(|_| entry.path());
            symlink(target, Path::new("/").join(name).join(entry.file_name()))?;
        }
    }
    Ok(())
}
