//! Project quotas: a limit on all the files that have one project id, which new files inherit from their folder.
//!
//! No crate wraps these calls, so they are made here.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use linux_raw_sys::general::{FS_XFLAG_PROJINHERIT, fsxattr};
use linux_raw_sys::ioctl::{FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR};
use nix::errno::Errno;
use nix::libc;
use serde::{Deserialize, Serialize};

// `linux-raw-sys` binds neither <linux/quota.h> nor <linux/dqblk_xfs.h>. `libc` has `dqblk` and its commands, and
// lacks these four and `fs_quota_stat`.
const PRJQUOTA: u32 = 2;
const Q_XGETQSTAT: u32 = 0x5805;
const FS_QUOTA_PDQ_ACCT: u16 = 1 << 4;
const FS_QUOTA_PDQ_ENFD: u16 = 1 << 5;
/// The unit of `dqblk`'s limit. Its usage is in bytes.
const BLOCK_BYTES: u64 = 1024;

/// `struct fs_quota_stat`, of which only the flags are read. It has 80 bytes.
#[repr(C)]
#[derive(Default)]
struct State {
    version: i8,
    flags: u16,
    rest: [u64; 9],
}

/// Whether a file system has project quota accounting, and enforcement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Off,
    Counted,
    Enforced,
}

/// As a limit, 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub files: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub used: Amount,
    pub limit: Amount,
}

/// `disk` is any open file of the file system. Before Linux 5.14 this is always `Off`.
pub fn mode(disk: &File) -> io::Result<Mode> {
    let mut state = State::default();
    // SAFETY: this command writes one `fs_quota_stat`.
    match unsafe { quotactl(disk, Q_XGETQSTAT, 0, &mut state) } {
        Err(Errno::ENOSYS | Errno::EINVAL | Errno::ESRCH) => Ok(Mode::Off),
        Err(error) => Err(error.into()),
        Ok(()) if state.flags & FS_QUOTA_PDQ_ENFD != 0 => Ok(Mode::Enforced),
        Ok(()) if state.flags & FS_QUOTA_PDQ_ACCT != 0 => Ok(Mode::Counted),
        Ok(()) => Ok(Mode::Off),
    }
}

/// Needs CAP_SYS_ADMIN.
pub fn read(disk: &File, project: u32) -> io::Result<Quota> {
    let mut block = quota_block(Amount::default());
    // SAFETY: this command writes one `dqblk`.
    match unsafe { quotactl(disk, libc::Q_GETQUOTA as u32, project, &mut block) } {
        // XFS has no entry for a project with no file and no limit.
        Err(Errno::ENOENT) => Ok(Quota::default()),
        Err(error) => Err(error.into()),
        Ok(()) => Ok(Quota {
            used: Amount { bytes: block.dqb_curspace, files: block.dqb_curinodes },
            limit: Amount { bytes: block.dqb_bhardlimit.saturating_mul(BLOCK_BYTES), files: block.dqb_ihardlimit },
        }),
    }
}

/// Needs CAP_SYS_ADMIN.
pub fn set_limit(disk: &File, project: u32, limit: Amount) -> io::Result<()> {
    // SAFETY: this command reads one `dqblk`.
    Ok(unsafe { quotactl(disk, libc::Q_SETQUOTA as u32, project, &mut quota_block(limit)) }?)
}

/// The project id that new files in `folder` inherit, if any.
pub fn project_of(folder: &File) -> io::Result<Option<u32>> {
    match attributes_of(folder) {
        Err(Errno::ENOTTY | Errno::EOPNOTSUPP | Errno::EINVAL | Errno::ENOSYS) => Ok(None),
        Err(error) => Err(error.into()),
        Ok(found) => Ok(Some(found.fsx_projid).filter(|&id| id != 0 && found.fsx_xflags & FS_XFLAG_PROJINHERIT != 0)),
    }
}

/// Files that are already in `folder` keep their project.
pub fn set_project(folder: &File, project: u32) -> io::Result<()> {
    let mut attributes = attributes_of(folder)?;
    attributes.fsx_projid = project;
    if folder.metadata()?.is_dir() {
        attributes.fsx_xflags |= FS_XFLAG_PROJINHERIT;
    }
    Ok(ioctl(folder, FS_IOC_FSSETXATTR, &mut attributes)?)
}

fn attributes_of(folder: &File) -> nix::Result<fsxattr> {
    let mut attributes =
        fsxattr { fsx_xflags: 0, fsx_extsize: 0, fsx_nextents: 0, fsx_projid: 0, fsx_cowextsize: 0, fsx_pad: [0; 8] };
    ioctl(folder, FS_IOC_FSGETXATTR, &mut attributes).map(|()| attributes)
}

fn quota_block(limit: Amount) -> libc::dqblk {
    libc::dqblk {
        dqb_bhardlimit: limit.bytes.div_ceil(BLOCK_BYTES),
        dqb_bsoftlimit: 0,
        dqb_curspace: 0,
        dqb_ihardlimit: limit.files,
        dqb_isoftlimit: 0,
        dqb_curinodes: 0,
        dqb_btime: 0,
        dqb_itime: 0,
        dqb_valid: libc::QIF_LIMITS,
    }
}

/// For `FS_IOC_FSGETXATTR` and `FS_IOC_FSSETXATTR`.
fn ioctl(folder: &File, request: u32, attributes: &mut fsxattr) -> nix::Result<()> {
    let request = libc::Ioctl::from(request);
    // SAFETY: the descriptor is open, and both requests take one `fsxattr`.
    Errno::result(unsafe { libc::ioctl(folder.as_raw_fd(), request, std::ptr::from_mut(attributes)) }).map(drop)
}

/// # Safety
///
/// `T` must be the structure that `command` takes.
unsafe fn quotactl<T>(disk: &File, command: u32, project: u32, data: &mut T) -> nix::Result<()> {
    let (command, data) = (command << 8 | PRJQUOTA, std::ptr::from_mut(data));
    // SAFETY: the descriptor is open, and the caller vouches for the structure.
    Errno::result(unsafe { libc::syscall(libc::SYS_quotactl_fd, disk.as_raw_fd(), command, project, data) }).map(drop)
}

const _: () = assert!(size_of::<State>() == 80);
