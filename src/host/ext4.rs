//! An ext4 on a loop device: mounting it, and the calls that it takes while it is mounted.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use linux_raw_sys::ioctl::{EXT4_IOC_RESIZE_FS, EXT4_IOC_SHUTDOWN, FS_IOC_FIEMAP, FS_IOC_GETFSMAP};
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

/// How many records the kernel gives at a time.
const BATCH: usize = 256;

/// `struct fsmap`. `linux-raw-sys` binds neither <linux/fsmap.h> nor <linux/fiemap.h>.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Mapping {
    device: u32,
    flags: u32,
    physical: u64,
    owner: u64,
    offset: u64,
    length: u64,
    reserved: [u64; 3],
}

/// `struct fsmap_head`.
#[repr(C)]
struct Mappings {
    flags: [u32; 2],
    room: u32,
    count: u32,
    reserved: [u64; 6],
    keys: [Mapping; 2],
    records: [Mapping; BATCH],
}

/// The parts of the device that hold nothing.
pub fn free_blocks(top: &File) -> io::Result<Vec<Range<u64>>> {
    const HAS_A_SPECIAL_OWNER: u32 = 0x10;
    const IS_THE_LAST: u32 = 0x20;
    const FREE: u64 = 1;

    let none = Mapping::default();
    let end =
        Mapping { device: u32::MAX, flags: u32::MAX, physical: u64::MAX, owner: u64::MAX, offset: u64::MAX, ..none };
    let mut all = Mappings {
        flags: [0; 2],
        room: BATCH as u32,
        count: 0,
        reserved: [0; 6],
        keys: [none, end],
        records: [none; BATCH],
    };
    let mut free = Vec::new();
    loop {
        // SAFETY: this command reads one `fsmap_head`, and writes it with at most `room` records.
        unsafe { ioctl(top, FS_IOC_GETFSMAP, &raw mut all as usize) }?;
        let records = &all.records[..all.count as usize];
        let is_free = |it: &&Mapping| it.flags & HAS_A_SPECIAL_OWNER != 0 && it.owner == FREE;
        free.extend(records.iter().filter(is_free).map(|it| it.physical..it.physical + it.length));
        match records.last() {
            Some(last) if last.flags & IS_THE_LAST == 0 => all.keys[0] = *last,
            _ => return Ok(free),
        }
    }
}

/// `struct fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

/// `struct fiemap`.
#[repr(C)]
struct Extents {
    start: u64,
    length: u64,
    flags: u32,
    count: u32,
    room: u32,
    reserved: u32,
    records: [Extent; BATCH],
}

/// The parts of the device that hold a file's data, once that has been written out. `None` if some has no place yet.
pub fn written_blocks(file: &File) -> io::Result<Option<Vec<Range<u64>>>> {
    const WRITE_OUT_FIRST: u32 = 0x1;
    const IS_THE_LAST: u32 = 0x1;
    const IS_UNWRITTEN: u32 = 0x800;

    let (mut blocks, mut start) = (Vec::new(), 0);
    loop {
        let (room, records) = (BATCH as u32, [Extent::default(); BATCH]);
        let mut all =
            Extents { start, length: u64::MAX - start, flags: WRITE_OUT_FIRST, count: 0, room, reserved: 0, records };
        // SAFETY: this command reads one `fiemap`, and writes it with at most `room` extents.
        unsafe { ioctl(file, FS_IOC_FIEMAP, &raw mut all as usize) }?;
        let records = &all.records[..all.count as usize];
        if records.iter().any(|extent| extent.flags & !(IS_THE_LAST | IS_UNWRITTEN) != 0) {
            return Ok(None);
        }
        blocks.extend(
            records.iter().filter(|it| it.flags & IS_UNWRITTEN == 0).map(|it| it.physical..it.physical + it.length),
        );
        match records.last() {
            Some(last) if last.flags & IS_THE_LAST == 0 => start = last.logical + last.length,
            _ => return Ok(Some(blocks)),
        }
    }
}
