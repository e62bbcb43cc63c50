//! Loop devices, which make a file a disk.
//!
//! The crates for these attach in two calls, so a kill between them leaves a device that nothing ever detaches. None of
//! them reads a device's file back, or sets its block size. So the calls are made here.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use linux_raw_sys::loop_device::{
    LO_FLAGS_AUTOCLEAR, LO_FLAGS_DIRECT_IO, LOOP_CONFIGURE, LOOP_CTL_ADD, LOOP_GET_STATUS64, LOOP_SET_CAPACITY,
    LOOP_SET_STATUS64, loop_config, loop_info64,
};
use nix::errno::Errno;
use nix::libc;
use rustix::fs::{FileType, Mode, OFlags, makedev, mknodat, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::Host;
use crate::problem::{Cure, Problem};

const DEVICES: &str = "/sys/block";
/// Other programs take the lowest free number. These are far above, since a device's settings outlast its file.
const NUMBERS: std::ops::Range<u32> = 2048..2048 + 20_000;
/// Direct I/O is dropped in silence if the device's blocks are smaller than the disk's.
const BLOCK_BYTES: u32 = 4096;
/// A device that starts here in its file has no block left.
const CUT_OFF: u64 = 1 << 62;

/// The device stays attached for as long as it is open here or mounted, and no longer.
pub struct LoopDevice {
    pub node: File,
    /// Such as `loop2049`.
    pub name: String,
}

impl LoopDevice {
    /// `file` is open for writing. The caller has made sure that it has no device yet. On newer kernels, a device that
    /// has been forbidden discards can never take them again, so those that are to take them have the odd numbers.
    pub fn attach(host: &Host, file: &File, takes_discards: bool) -> Result<Self> {
        let control = open_node(FileType::CharacterDevice, makedev(10, 237))
            .context("opening the control of loop devices")
            .cure("Run the container privileged, on a node whose kernel has the module loop.")?;
        // SAFETY: all its fields are numbers.
        let mut config: loop_config = unsafe { std::mem::zeroed() };
        (config.fd, config.block_size) = (file.as_raw_fd() as u32, BLOCK_BYTES);
        config.info.lo_flags = LO_FLAGS_AUTOCLEAR as u32 | LO_FLAGS_DIRECT_IO as u32;
        for number in NUMBERS.filter(|number| (number % 2 == 1) == takes_discards) {
            let name = format!("loop{number}");
            if fs::exists(in_sysfs(&name, "loop"))? {
                continue;
            }
            // SAFETY: this command takes a number.
            match unsafe { ioctl(&control, LOOP_CTL_ADD, number as usize) } {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(error) => return Err(error).context("adding a loop device"),
            }
            // Another thread may still be adding it.
            let Some(device) = Self::open(host, &name)? else { continue };
            // SAFETY: this command reads one `loop_config`.
            match unsafe { ioctl(&device.node, LOOP_CONFIGURE, &raw const config as usize) } {
                Ok(()) => return Ok(device),
                Err(Errno::EBUSY) => {}
                Err(error) => return Err(error).context("attaching it").cure("That takes Linux 5.8."),
            }
        }
        bail!(Problem::new(
            format!("{} loop devices are in use", NUMBERS.len() / 2),
            "Spread the volumes over more nodes."
        ))
    }

    /// `None` if there is no such device.
    pub fn open(_: &Host, name: &str) -> Result<Option<Self>> {
        let open = || {
            let numbers = fs::read_to_string(in_sysfs(name, "dev"))?;
            let (major, minor) = numbers.trim().split_once(':').ok_or(ErrorKind::InvalidData)?;
            let number = |text: &str| text.parse().map_err(io::Error::other);
            open_node(FileType::BlockDevice, makedev(number(major)?, number(minor)?))
        };
        match open() {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENXIO | libc::ENODEV)) => Ok(None),
            node => Ok(Some(Self { node: node.with_context(|| format!("opening {name}"))?, name: name.to_owned() })),
        }
    }

    /// The devices that have `file`, whose name is `file_name`. Paths differ between mount namespaces, so the name only
    /// narrows the search.
    pub fn all_of(host: &Host, file: &File, file_name: &str) -> Result<Vec<Self>> {
        let (wanted, mut found) = (file.metadata()?, Vec::new());
        for entry in fs::read_dir(DEVICES).with_context(|| format!("listing {DEVICES}"))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let path = fs::read(in_sysfs(&name, "loop/backing_file")).unwrap_or_default();
            if !String::from_utf8_lossy(&path).contains(file_name) {
                continue;
            }
            let Some(device) = Self::open(host, &name)? else { continue };
            if device.status()?.is_some_and(|it| (it.lo_device, it.lo_inode) == (wanted.dev(), wanted.ino())) {
                found.push(device);
            }
        }
        Ok(found)
    }

    /// `None` if it has no file.
    fn status(&self) -> io::Result<Option<loop_info64>> {
        // SAFETY: all its fields are numbers, and this command writes one `loop_info64`.
        let (status, result) = unsafe {
            let mut status: loop_info64 = std::mem::zeroed();
            let result = ioctl(&self.node, LOOP_GET_STATUS64, &raw mut status as usize);
            (status, result)
        };
        match result {
            Err(Errno::ENXIO) => Ok(None),
            other => Ok(other.map(|()| Some(status))?),
        }
    }

    /// The kernel cannot detach a device that is in use. This has it neither read nor write its file ever again.
    pub fn cut_off(&self) -> io::Result<()> {
        let Some(mut status) = self.status()? else { return Ok(()) };
        status.lo_offset = CUT_OFF;
        status.lo_flags |= LO_FLAGS_AUTOCLEAR as u32;
        // SAFETY: this command reads one `loop_info64`.
        Ok(unsafe { ioctl(&self.node, LOOP_SET_STATUS64, &raw const status as usize) }?)
    }

    pub fn is_cut_off(&self) -> io::Result<bool> {
        Ok(self.status()?.is_none_or(|status| status.lo_offset == CUT_OFF))
    }

    /// Has the device take on the present length of its file.
    pub fn follow_the_length(&self) -> io::Result<()> {
        // SAFETY: this command takes no argument.
        Ok(unsafe { ioctl(&self.node, LOOP_SET_CAPACITY, 0) }?)
    }

    /// A discard, as from `fstrim`, would punch a hole into the file.
    pub fn forbid_discards(&self) -> io::Result<()> {
        self.tune("discard_max_bytes", 0)
    }

    /// For reads that come from the device, and never from a cache. Their buffers must be aligned to a block.
    pub fn open_uncached(&self) -> io::Result<File> {
        let path = format!("/proc/thread-self/fd/{}", self.node.as_raw_fd());
        File::options().read(true).custom_flags(libc::O_DIRECT).open(path)
    }

    /// How many sectors have been written to it. `None` while a write is under way.
    pub fn writes(&self) -> io::Result<Option<u64>> {
        let column = |file, index| {
            let text = fs::read_to_string(in_sysfs(&self.name, file))?;
            text.split_whitespace().nth(index).unwrap_or_default().parse::<u64>().map_err(io::Error::other)
        };
        // In this order, no write can end unseen between the two.
        let is_idle = column("inflight", 1)? == 0;
        Ok(Some(column("stat", 6)?).filter(|_| is_idle))
    }

    /// Has the kernel keep the counts that [`Self::writes`] reads.
    pub fn count_writes(&self) -> io::Result<()> {
        self.tune("iostats", 1)
    }

    /// With direct I/O, the disk beneath reads nothing ahead.
    pub fn read_ahead(&self, kibibytes: u32) -> io::Result<()> {
        self.tune("read_ahead_kb", kibibytes)
    }

    fn tune(&self, setting: &str, value: u32) -> io::Result<()> {
        let path = format!("block/{}/queue/{setting}", self.name);
        let file = openat(writable_sysfs()?, path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        File::from(file).write_all(value.to_string().as_bytes())
    }
}

/// In a pod with a network of its own, `/sys` is read-only even if the container is privileged, and so is any new mount of it.
/// Each network namespace has another sysfs, so this one is of a new namespace. It is mounted nowhere.
fn writable_sysfs() -> io::Result<&'static OwnedFd> {
    static MOUNT: OnceLock<OwnedFd> = OnceLock::new();
    let mount = || {
        // A systemd unit may forbid this, and then has the host's sysfs.
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).ok();
        let context = fsopen("sysfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
    };
    if let Some(mounted) = MOUNT.get() {
        return Ok(mounted);
    }
    let mounted =
        std::thread::Builder::new().spawn(mount)?.join().map_err(|_| io::Error::other("mounting sysfs"))??;
    Ok(MOUNT.get_or_init(|| mounted))
}

fn in_sysfs(name: &str, file: &str) -> PathBuf {
    Path::new(DEVICES).join(name).join(file)
}

/// A container's `/dev` lacks the devices that were made after its start. So the node is made in a tmpfs that is mounted
/// nowhere, and ends with the descriptor.
fn open_node(kind: FileType, device: u64) -> io::Result<File> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let folder = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    mknodat(&folder, "node", kind, Mode::RUSR | Mode::WUSR, device)?;
    Ok(openat(&folder, "node", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// # Safety
///
/// `argument` must be what `command` takes: a number, or the address of a value that outlives the call.
pub(super) unsafe fn ioctl(file: &File, command: u32, argument: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), command as _, argument) }).map(drop)
}

/// Whether any program or loop device has the file open for writing. `file` is open only for reading. `None` on a disk
/// that cannot tell.
pub fn has_a_writer(file: &File) -> Option<bool> {
    /// It is missing from `libc`.
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: these commands take a number.
    let fcntl = |command, number: libc::c_int| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, number) });
    // The kernel grants a read lease only on a file that has no writer. One that comes before the lease is given back
    // causes a signal, and SIGURG is ignored.
    fcntl(F_SETSIG, libc::SIGURG).ok()?;
    match fcntl(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(_) => fcntl(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(Errno::EAGAIN) if is_local(file) => Some(true),
        Err(_) => None,
    }
}

/// A network file system grants a lease only if its server has offered one.
fn is_local(file: &File) -> bool {
    use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};
    const SMB: [i64; 2] = [0xff53_4d42, 0xfe53_4d42];

    fstatfs(file).map(|it| it.filesystem_type()).is_ok_and(|kind| kind != NFS_SUPER_MAGIC && !SMB.contains(&kind.0))
}
