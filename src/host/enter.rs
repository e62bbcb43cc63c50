//! Takes the calling thread, and no other, into the host.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{chroot, fchdir, gethostname};

use super::{Host, files};
use crate::problem::{Cure, Problem};
use crate::stop::Stop;

/// The mount namespace comes last, since joining it changes what `/proc/1` means. Some sysctls, such as `kernel.sem`,
/// are those of the IPC namespace.
const NAMESPACES: [(&str, CloneFlags); 4] = [
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("pid", CloneFlags::CLONE_NEWPID),
    ("mnt", CloneFlags::CLONE_NEWNS),
];

/// How a thread gets into the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Approach {
    /// Join PID 1's namespaces.
    Namespaces,
    /// Change root to this folder, and join no namespace.
    Chroot(PathBuf),
}

pub(super) fn enter(approach: &Approach, stop: Stop) -> Result<Host> {
    let outside = without_moving(stop)?;
    let caller_identity = files::identity("/")?;
    let name = match approach {
        Approach::Namespaces => join_pid_1()?,
        Approach::Chroot(path) => {
            chroot_into(&outside, path).with_context(|| format!("--host-root {}", path.display()))?
        }
    };
    umask(Mode::from_bits_truncate(0o022));
    Ok(Host {
        name,
        caller_is_contained: files::identity("/")? != caller_identity,
        chrooted: *approach != Approach::Namespaces,
        ..outside
    })
}

pub(super) fn without_moving(stop: Stop) -> Result<Host> {
    Ok(Host {
        name: gethostname()?.to_string_lossy().into_owned(),
        caller_is_contained: false,
        chrooted: false,
        bus: RefCell::new(None),
        caller_root: Arc::new(File::open("/").context("opening /")?),
        runtime: OnceCell::new(),
        deadline: Cell::new(Instant::now()),
        stop,
        bound_to_its_thread: PhantomData,
    })
}

fn join_pid_1() -> Result<String> {
    let root = File::open("/proc/1/root").context("opening PID 1's root")?;
    unshare(CloneFlags::CLONE_FS).context("giving the thread a root of its own")?;
    for (name, kind) in NAMESPACES {
        let namespace = match File::open(format!("/proc/1/ns/{name}")) {
            // A kernel that was built without them has only the one.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && name == "ipc" => continue,
            opened => opened?,
        };
        setns(namespace, kind).with_context(|| {
            format!("joining PID 1's {name} namespace, which needs `securityContext.privileged: true`")
        })?;
    }
    // PID 1's root is not always the root of its mount namespace.
    change_root(&root)?;
    Ok(gethostname()?.to_string_lossy().into_owned())
}

fn chroot_into(host: &Host, path: &std::path::Path) -> Result<String> {
    const CURE: &str = "Mount the host's / there as a hostPath volume, or leave --host-root out.";
    let root = File::open(path).cure(CURE)?;
    ensure!(
        files::is_folder(host, path.join("etc"))?,
        Problem::new("this is no system's root, since it has no etc", CURE)
    );
    change_root(&root)?;
    let configured = files::read_if_present(host, "/etc/hostname")?.unwrap_or_default();
    match configured.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#')) {
        Some(name) => Ok(name.to_owned()),
        None => Ok(gethostname()?.to_string_lossy().into_owned()),
    }
}

pub(super) fn change_root(root: &File) -> Result<()> {
    unshare(CloneFlags::CLONE_FS).and_then(|()| fchdir(root)).and_then(|()| chroot(".")).context("changing root")
}
