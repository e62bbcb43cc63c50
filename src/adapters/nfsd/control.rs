//! The `nfsd` file system: mounting it, and the files that set up the server.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::Mode;
use nix::sys::statfs::fstatfs;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::versions::Versions;
use crate::host::{Host, files};
use crate::problem::{Cure, Problem};

pub const MOUNT_POINT: &str = "/proc/fs/nfsd";
const NFSD_MAGIC: i64 = 0x6e66_7364;

/// An open mount of the file system, which keeps it alive.
pub struct Control(OwnedFd);

pub fn is_mounted_on_host(host: &Host) -> Result<bool> {
    Ok(Control::at(host, Path::new(MOUNT_POINT))?.is_some())
}

pub fn mount_on_host(_: &Host) -> Result<()> {
    mount(Some("nfsd"), MOUNT_POINT, Some("nfsd"), MsFlags::empty(), None::<&str>)
        .with_context(|| format!("mounting {MOUNT_POINT}"))
}

/// Removes every mount that is stacked there, unless a server has started since the plan was made.
pub fn unmount_from_host(host: &Host) -> Result<()> {
    while let Some(control) = Control::at(host, Path::new(MOUNT_POINT))? {
        ensure!(
            !control.is_serving()?,
            Problem::new(format!("a server has just started, so {MOUNT_POINT} stays mounted"), "Run nfsprep again.")
        );
        drop(control);
        umount2(MOUNT_POINT, MntFlags::empty())
            .with_context(|| format!("cannot unmount {MOUNT_POINT}"))
            .cure("End whatever has it open, and run nfsprep again.")?;
    }
    Ok(())
}

impl Control {
    /// `None` unless nfsd is mounted there.
    pub fn at(_: &Host, path: &Path) -> Result<Option<Self>> {
        let looking = || format!("looking for nfsd at {}", path.display());
        let folder = match open(path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty()) {
            // `ESRCH` comes from a path under `/proc/PID` whose process has just exited.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ESRCH) => return Ok(None),
            folder => folder.with_context(looking)?,
        };
        Ok((fstatfs(&folder).with_context(looking)?.filesystem_type().0 == NFSD_MAGIC).then_some(Self(folder)))
    }

    /// A detached mount: it is in no mount namespace, and goes when its descriptor closes, even if the process is
    /// killed. That can stop the server, so use it only when no threads run, or they are to be stopped.
    pub fn detached(_: &Host) -> Result<Self> {
        let mounted = fsopen("nfsd", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        mounted
            .map(Self)
            .context("cannot mount nfsd detached")
            .cure(format!("That takes Linux 5.2; on an older one, first run `mount -t nfsd nfsd {MOUNT_POINT}`."))
    }

    pub fn read(&self, name: &str) -> Result<String> {
        // With no room at first, a short file would take several reads.
        let mut text = String::with_capacity(1024);
        self.open(name, OFlag::O_RDONLY)
            .and_then(|mut file| file.read_to_string(&mut text))
            .with_context(|| format!("reading nfsd's {name}"))?;
        Ok(text)
    }

    fn write(&self, name: &str, text: &str) -> std::io::Result<()> {
        self.open(name, OFlag::O_WRONLY)?.write_all(text.as_bytes())
    }

    /// Writes one line to one of its files.
    pub fn set(&self, name: &str, line: &str) -> Result<()> {
        self.write(name, &format!("{line}\n")).with_context(|| format!("writing {line:?} to nfsd's {name}"))
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self(self.0.try_clone()?))
    }

    /// Another handle that keeps the mount alive.
    pub fn open_root(&self) -> Result<File> {
        self.open(".", OFlag::O_RDONLY).context("opening nfsd")
    }

    pub(super) fn open(&self, name: &str, mode: OFlag) -> std::io::Result<File> {
        Ok(openat(&self.0, name, mode | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    pub fn threads(&self) -> Result<u32> {
        self.read("threads")?.trim().parse().context("reading nfsd's threads")
    }

    /// A server that is starting has its listeners before its threads, and one listener is enough for EBUSY.
    pub fn is_serving(&self) -> Result<bool> {
        Ok(self.threads()? > 0 || !self.read("portlist")?.trim().is_empty())
    }

    /// Such as `tcp 2049`.
    pub fn listeners(&self) -> Result<BTreeSet<String>> {
        Ok(self.read("portlist")?.lines().map(str::to_owned).collect())
    }

    /// A folder for each NFSv4 client. The kernel lists them from Linux 5.3.
    pub fn client_folders(&self, host: &Host) -> Result<Vec<PathBuf>> {
        files::list(host, format!("/proc/thread-self/fd/{}/clients", self.0.as_raw_fd()))
    }

    /// Drops every NFSv3 lock on the file system of `folder`. From Linux 6.9, it also revokes what NFSv4 clients hold.
    pub fn unlock_file_system(&self, folder: &Path) -> Result<()> {
        let bytes = folder.as_os_str().as_encoded_bytes();
        let in_hexadecimal: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.set("unlock_filesystem", &format!("\\x{in_hexadecimal}"))
    }

    /// The whole length of NFSv4's grace period, while that lasts.
    pub fn grace_in_force(&self) -> Result<Option<Duration>> {
        // A kernel without NFSv4 has neither file.
        if !self.versions()?.has_any(Versions::V4) || !self.read("v4_end_grace")?.starts_with('N') {
            return Ok(None);
        }
        Ok(Some(Duration::from_secs(self.read("nfsv4gracetime")?.trim().parse().context("reading the grace time")?)))
    }

    pub fn versions(&self) -> Result<Versions> {
        self.read("versions")?.parse().map_err(|error| anyhow!("reading nfsd's versions: {error}"))
    }

    pub fn set_versions(&self, versions: Versions) -> Result<()> {
        match self.write("versions", &versions.to_kernel_command()) {
            Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {
                bail!("an NFS server has just started, and must stop before its versions can change")
            }
            written => written
                .with_context(|| format!("the kernel refuses the versions {versions}"))
                .cure("Leave out of --nfs-versions what it was built without, as most are version 2."),
        }
    }

    pub fn stop_threads(&self) -> Result<()> {
        self.write("threads", "0\n").context("stopping nfsd's threads")
    }
}
