//! From a private volume's file to a mounted file system, and back.
//!
//! Two devices on one file are two file systems that write over each other. So under the file's lock, a device that it has
//! already is adopted, and it gets a new one only if it has none.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::OFlags;

use super::allocation;
use super::e2fsprogs::{self, Checked};
use super::store::Store;
use crate::adapters::volumes::folder::Folder;
use crate::crash;
use crate::host::loop_device::{self, LoopDevice};
use crate::host::{Host, ext4};
use crate::problem::Problem;

/// The folder of the file system that clients see, so that `lost+found` is not in it.
pub const DATA: &str = "data";
/// How long the kernel may take to end an unmount, and to close the device's file.
const DETACH_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const READ_AHEAD_KIB: u32 = 2048;

/// The error for a file system that only a person can repair, with what e2fsck has said.
#[derive(Debug)]
pub struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "its file system is damaged ({})", self.0)
    }
}

impl std::error::Error for Damage {}

/// A volume's file, which is locked for as long as this is kept.
pub struct VolumeFile {
    /// Open only for reading.
    pub file: File,
    name: String,
}

/// A mount that is in no namespace yet.
pub struct Mounted {
    pub device: LoopDevice,
    pub mount: OwnedFd,
    pub top: Folder,
    pub was_repaired: bool,
}

impl VolumeFile {
    /// `None` if the volume has no file, or that is in the trash.
    pub fn lock(store: &Store, volume: &str) -> Result<Option<Self>> {
        let name = Store::file_name(volume);
        let Some(file) = store.live.open_file(&name, OFlags::RDONLY).context("opening its file")? else {
            return Ok(None);
        };
        file.lock().context("locking its file")?;
        // Whoever had the lock may have moved it.
        Ok(store.live.has(&name)?.then_some(Self { file, name }))
    }

    /// The device through which it can be written, if it has one. Fails if a program has it open for writing.
    pub fn device(&self, host: &Host) -> Result<Option<LoopDevice>> {
        let started = Instant::now();
        loop {
            let has_a_writer = loop_device::has_a_writer(&self.file);
            if has_a_writer == Some(false) {
                return Ok(None);
            }
            let (all, mut working) = (LoopDevice::all_of(host, &self.file, &self.name)?, Vec::new());
            let is_explained = has_a_writer.is_none() || !all.is_empty();
            for device in all {
                working.extend((!device.is_cut_off()?).then_some(device));
            }
            if let [one, other, ..] = &working[..] {
                let cause = format!("its file has two loop devices, {} and {}", one.name, other.name);
                bail!(Problem::new(cause, "Unmount and detach the one that was made by hand."));
            }
            if is_explained {
                return Ok(working.pop());
            }
            if started.elapsed() > DETACH_TIME {
                bail!(Problem::new("another program has its file open for writing", "Let that program end."));
            }
            sleep(POLL_INTERVAL);
        }
    }

    /// Fails with [`Damage`] if it cannot be repaired unasked. A file that is not `reserved` gives back the room of what is
    /// deleted in it.
    pub fn mount(&self, host: &Host, is_reserved: bool) -> Result<Mounted> {
        let device = match self.device(host)? {
            Some(device) => device,
            None => LoopDevice::attach(host, &self.open_for_writing()?, !is_reserved)?,
        };
        crash::point_in_the_disk_worker();
        // Should this fail, `provision` takes back what a discard gives away.
        is_reserved.then(|| device.forbid_discards().ok());
        device.read_ahead(READ_AHEAD_KIB).ok();
        let checked =
            if ext4::is_mounted(&device.name)? { Checked::Sound } else { e2fsprogs::check(host, &device.node)? };
        if let Checked::Damaged(printed) = checked {
            bail!(Damage(printed));
        }
        crash::point_in_the_disk_worker();
        let mount =
            mount_in_any_condition(&device, if is_reserved { &[] } else { &["discard"] }).context("mounting it")?;
        let top = Folder(ext4::open_top(&mount)?);
        Ok(Mounted { device, mount, top, was_repaired: matches!(checked, Checked::Repaired) })
    }

    /// Moves it to the trash, and if it `is_kept` there, with only the blocks that its files need. Its device has been let go.
    pub fn move_to_the_trash(self, host: &Host, store: &Store, is_kept: bool) -> Result<()> {
        // The end of an unmount still writes.
        let started = Instant::now();
        while self.device(host)?.is_some() {
            ensure!(started.elapsed() < DETACH_TIME, "a loop device still has its file");
            sleep(POLL_INTERVAL);
        }
        // One that is damaged, or on a disk that cannot punch holes, keeps its blocks.
        if is_kept {
            let file = self.open_for_writing()?;
            e2fsprogs::release_free_blocks(host, &file).ok();
            allocation::release_unwritten(&file).ok();
        }
        crash::point_in_the_disk_worker();
        store.live.rename(&self.name, &store.trash, &self.name).context("moving its file to the trash")
    }

    fn open_for_writing(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/thread-self/fd/{}", self.file.as_raw_fd()))
    }
}

/// A file system that has turned read-only after an error can be mounted again only as that.
fn mount_in_any_condition(device: &LoopDevice, flags: &[&str]) -> io::Result<OwnedFd> {
    match ext4::mount(device, flags) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy && ext4::is_mounted(&device.name)? => {
            ext4::mount(device, &["ro"])
        }
        mounted => mounted,
    }
}

/// Parts a device from its file, once the caller has dropped its own mounts. Before Linux 6.9, nothing can take an open file
/// from an NFSv4 client. So a file system that is still held is written out, shut down and cut off. It goes when the client
/// lets go, or the server stops.
pub fn let_go(device: LoopDevice) -> Result<()> {
    let started = Instant::now();
    while ext4::is_mounted(&device.name)? {
        if started.elapsed() > DETACH_TIME {
            // One that has failed takes no shutdown, and has nothing to write either.
            mount_in_any_condition(&device, &[]).and_then(|mount| ext4::shut_down(&ext4::open_top(&mount)?)).ok();
            crash::point_in_the_disk_worker();
            return device.cut_off().context("cutting its device off");
        }
        sleep(POLL_INTERVAL);
    }
    Ok(())
}
