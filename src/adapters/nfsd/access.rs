//! Reaching nfsd without harm. Its last unmount in a network namespace stops that namespace's server, and a
//! short-lived mount is no exception. So while threads run, a mount that exists is borrowed, and none is made.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Control, MOUNT_POINT};
use crate::adapters::rpc::NFS_PORT;
use crate::host::process::{self, Process};
use crate::host::{files, mounts, sockets};

pub enum Access {
    /// The module is not loaded. Mounting would load it.
    NoModule,
    Open(Control),
    /// Threads serve this network, and no mount of theirs can be found: a new one might be the last.
    ThreadsWithoutMount,
}

/// Whether the kernel has the file system, from a module or built in.
pub fn is_registered() -> bool {
    Path::new("/proc/net/rpc/nfsd").exists()
}

/// The user-space half of a kernel server in this network, be it the host's or a container's.
pub fn server_daemon() -> Result<Option<Process>> {
    process::find(|process| {
        ["rpc.mountd", "nfsv4.exportd"].contains(&process.name.as_str()) && process.is_in_our_network()
    })
}

/// `daemon`, if one is known, is where a container's mount is looked for first.
pub fn access(daemon: Option<&Process>) -> Result<Access> {
    if !is_registered() {
        return Ok(Access::NoModule);
    }
    let daemons_mount = || Control::at(&daemon?.path("root/proc/fs/nfsd"));
    if let Some(control) = Control::at(Path::new(MOUNT_POINT)).or_else(daemons_mount) {
        return Ok(Access::Open(control));
    }
    if has_threads_in_any_network()? {
        if let Some(control) = borrow_any_mount()? {
            return Ok(Access::Open(control));
        }
        if !sockets::listeners_on(NFS_PORT)?.is_empty() {
            return Ok(Access::ThreadsWithoutMount);
        }
    }
    Control::detached().map(Access::Open)
}

pub fn has_threads_in_any_network() -> Result<bool> {
    let statistics = files::read_if_present("/proc/net/rpc/nfsd")?.unwrap_or_default();
    Ok(statistics.lines().any(|line| line.starts_with("th ") && !line.starts_with("th 0 ")))
}

fn borrow_any_mount() -> Result<Option<Control>> {
    Ok(mounts_in_our_network()?
        .find_map(|(process, path)| Control::at(&process.path("root").join(path.strip_prefix("/").ok()?))))
}

/// A container has a `/proc` of its own, so a mount under it is none that it inherited from the host.
pub fn is_mounted_in_a_container() -> Result<bool> {
    Ok(mounts_in_our_network()?.any(|(process, path)| path == Path::new(MOUNT_POINT) && !process.is_the_hosts()))
}

/// Each mount of nfsd, with a process that sees it there. They are found in the mount tables: looking for them under
/// every process's root would block on a root that is a hung NFS mount.
fn mounts_in_our_network() -> Result<impl Iterator<Item = (Process, PathBuf)>> {
    let mut views = HashSet::new();
    let one_of_each_view = process::all()?.filter(move |process| {
        let view = ["ns/mnt", "root"].map(|entry| files::identity(process.path(entry)).ok());
        process.is_in_our_network() && views.insert(view)
    });
    Ok(one_of_each_view.flat_map(|process| {
        let found = mounts::read(process.path("mountinfo"), |kind| kind == "nfsd").unwrap_or_default();
        found.into_iter().map(move |mount| (process.clone(), mount.mount_point))
    }))
}
