//! An ext4 on a loop device: mounting it, and the calls that it takes while it is mounted.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use linux_raw_sys::ioctl::{EXT4_IOC_RESIZE_FS, EXT4_IOC_SHUTDOWN};
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, fsconfig_create, fsconfig_reconfigure, fsconfig_set_flag,
    fsconfig_set_string, fsmount, fsopen, fspick,
};

use super::loop_device::{LoopDevice, ioctl};

pub const BLOCK_BYTES: u64 = 4096;
/// The inode tables are zeros from the start, like all of a new file.
const NO_ZEROING: &str = "noinit_itable";
/// `EXT4_GOING_FLAGS_DEFAULT`, which first writes everything out.
const SHUT_DOWN_CLEANLY: u32 = 0;

/// Also true if the mount is in no namespace any more, and only nfsd still has files open there.
pub fn is_mounted(device_name: &str) -> io::Result<bool> {
    fs::exists(Path::new("/sys/fs/ext4").join(device_name))
}

/// A mount that is in no namespace yet. If the device is mounted already, this is another mount of that same file system.
/// `flags` are mount options without a value.
pub fn mount(device: &LoopDevice, flags: &[&str]) -> io::Result<OwnedFd> {
    let context = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", format!("/proc/thread-self/fd/{}", device.node.as_raw_fd()))?;
    fsconfig_set_string(&context, "errors", "remount-ro")?;
    [NO_ZEROING].iter().chain(flags).try_for_each(|flag| fsconfig_set_flag(&context, *flag))?;
    fsconfig_create(&context)?;
    let attributes = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// The mount's top folder, which the calls below take.
pub fn open_top(mount: &OwnedFd) -> io::Result<File> {
    Ok(openat(mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The file system's length, from its superblock. Only through the device does that show as the kernel has it now.
pub fn length(device: &LoopDevice) -> io::Result<u64> {
    const BLOCK_COUNT_AT: u64 = 1024 + 4;

    let mut blocks = [0; 4];
    device.node.read_exact_at(&mut blocks, BLOCK_COUNT_AT)?;
    Ok(u64::from(u32::from_le_bytes(blocks)) * BLOCK_BYTES)
}

/// This is the one call that `resize2fs` makes for a mounted file system. The journal covers it.
pub fn grow(top: &File, length: u64) -> io::Result<()> {
    // Unless the kernel may zero the new inode tables later, it writes them all now.
    reconfigure(top, "init_itable")?;
    let blocks = length / BLOCK_BYTES;
    // SAFETY: this command reads one `u64`.
    let grown = unsafe { ioctl(top, EXT4_IOC_RESIZE_FS, &raw const blocks as usize) };
    reconfigure(top, NO_ZEROING).and(grown.map_err(Into::into))
}

fn reconfigure(top: &File, flag: &str) -> io::Result<()> {
    let context = fspick(top, "", FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH)?;
    fsconfig_set_flag(&context, flag)?;
    Ok(fsconfig_reconfigure(&context)?)
}

/// From now on, every use of a file that is still open there fails.
pub fn shut_down(top: &File) -> io::Result<()> {
    let manner = SHUT_DOWN_CLEANLY;
    // SAFETY: this command reads one `u32`.
    Ok(unsafe { ioctl(top, EXT4_IOC_SHUTDOWN, &raw const manner as usize) }?)
}
