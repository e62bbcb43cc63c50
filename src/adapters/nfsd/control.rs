//! The `nfsd` file system. Its last unmount in a network namespace stops that namespace's server, and a short-lived
//! mount is no exception. So while threads run, a mount that exists is borrowed, and none is made.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;
use nix::sys::statfs::fstatfs;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::Versions;
use crate::host::process::{self, Process};
use crate::host::{files, mounts, sockets};

pub const MOUNT_POINT: &str = "/proc/fs/nfsd";
const NFSD_MAGIC: i64 = 0x6e66_7364;
const NFS_PORT: u16 = 2049;

/// An open mount of the file system, which keeps it alive.
pub struct Control(OwnedFd);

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

pub fn is_mounted_on_host() -> bool {
    Control::at(Path::new(MOUNT_POINT)).is_some()
}

/// The user-space half of a kernel server in this network, be it the host's or a container's.
pub fn server_daemon() -> Result<Option<Process>> {
    Ok(process::all()?.find(|process| {
        ["rpc.mountd", "nfsv4.exportd"].contains(&process.name.as_str()) && process.is_in_our_network()
    }))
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

fn has_threads_in_any_network() -> Result<bool> {
    let statistics = files::read_if_present("/proc/net/rpc/nfsd")?.unwrap_or_default();
    Ok(statistics.lines().any(|line| line.starts_with("th ") && !line.starts_with("th 0 ")))
}

fn borrow_any_mount() -> Result<Option<Control>> {
    let mut seen = HashSet::new();
    let mut candidates = process::all()?.filter(|process| {
        process.is_in_our_network()
            && files::identity(process.path("ns/mnt")).is_ok_and(|namespace| seen.insert(namespace))
    });
    Ok(candidates.find_map(|process| {
        let found = mounts::read(process.path("mountinfo"), |kind| kind == "nfsd").ok()?;
        found
            .iter()
            .find_map(|mount| Control::at(&process.path("root").join(mount.mount_point.strip_prefix("/").ok()?)))
    }))
}

pub fn mount_on_host() -> Result<()> {
    mount(Some("nfsd"), MOUNT_POINT, Some("nfsd"), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("mounting {MOUNT_POINT}"))
}

/// Removes every mount that is stacked there, unless a server has started since the plan was made.
pub fn unmount_from_host() -> Result<()> {
    while let Some(control) = Control::at(Path::new(MOUNT_POINT)) {
        ensure!(
            !control.is_serving()?,
            "a server has just started, so {MOUNT_POINT} stays mounted. Run nfsprep again."
        );
        drop(control);
        umount2(MOUNT_POINT, MntFlags::empty()).map_err(|error| {
            anyhow!("cannot unmount {MOUNT_POINT}: {error}. End whatever has it open, and run nfsprep again.")
        })?;
    }
    Ok(())
}

impl Control {
    /// `None` unless nfsd is mounted there.
    pub fn at(path: &Path) -> Option<Self> {
        let folder = open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        (fstatfs(&folder).ok()?.filesystem_type().0 == NFSD_MAGIC).then_some(Self(folder))
    }

    /// A mount that no namespace sees, and that ends with this value even if the process is killed.
    /// Only for when no threads run, or they are to be stopped.
    pub fn detached() -> Result<Self> {
        let mounted = fsopen("nfsd", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        mounted.map(Self).map_err(|error| {
            anyhow!("cannot mount nfsd detached: {error}. That takes Linux 5.2; on an older one, first run `mount -t nfsd nfsd {MOUNT_POINT}`.")
        })
    }

    pub fn read(&self, name: &str) -> Result<String> {
        let mut text = String::new();
        self.open(name, OFlag::O_RDONLY)
            .and_then(|mut file| file.read_to_string(&mut text))
            .with_context(|| format!("reading nfsd's {name}"))?;
        Ok(text)
    }

    fn write(&self, name: &str, text: &str) -> std::io::Result<()> {
        self.open(name, OFlag::O_WRONLY)?.write_all(text.as_bytes())
    }

    fn open(&self, name: &str, mode: OFlag) -> std::io::Result<File> {
        Ok(openat(&self.0, name, mode | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub fn threads(&self) -> Result<u32> {
        self.read("threads")?.trim().parse().context("reading nfsd's threads")
    }

    /// A server that is starting has its listeners before its threads, and one listener is enough for EBUSY.
    pub fn is_serving(&self) -> Result<bool> {
        Ok(self.threads()? > 0 || !self.read("portlist")?.trim().is_empty())
    }

    pub fn versions(&self) -> Result<Versions> {
        self.read("versions")?.parse().map_err(|error| anyhow!("reading nfsd's versions: {error}"))
    }

    pub fn set_versions(&self, versions: Versions) -> Result<()> {
        self.write("versions", &versions.to_kernel_command()).map_err(|error| match error.kind() {
            std::io::ErrorKind::ResourceBusy => anyhow!("an NFS server has just started, and must stop before its versions can change"),
            _ => anyhow!("the kernel refuses the versions {versions}: {error}. Leave out of --nfs-versions what it was built without, as most are version 2."),
        })
    }

    pub fn stop_threads(&self) -> Result<()> {
        self.write("threads", "0\n").context("stopping nfsd's threads")
    }
}
