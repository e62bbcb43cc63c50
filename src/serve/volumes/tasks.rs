//! What the disk worker does for the volumes. A task may be sent twice, and may be cut off anywhere.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::places;
use crate::adapters::nfsd::caches;
use crate::adapters::volumes::private::listing::{self, Listing, Stamp, Stamps};
use crate::adapters::volumes::private::{self, DATA, Damage, Mounted, Store, VolumeFile, layout};
use crate::adapters::volumes::{CloneOf, Disk, Folder, Record, Report, Sizes, Usage};
use crate::crash;
use crate::host::loop_device::LoopDevice;
use crate::host::project_quota::Amount;
use crate::host::{Host, disks, ext4, mounts};
use crate::problem::Problem;
use crate::serve::sys::disk_worker::Task;
use crate::serve::sys::mount_namespace::ServerThread;

/// The volumes' folder.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub folder: PathBuf,
    pub had_records: bool,
}

impl Place {
    fn disk(self) -> Disk {
        let disk = Disk::new(self.folder);
        if self.had_records {
            disk.expect_volumes();
        }
        disk
    }
}

#[derive(Serialize, Deserialize)]
pub struct List(Place, BTreeMap<String, Stamp>);

impl List {
    pub(super) fn of(folder: &Path, board: &Board) -> Self {
        let known = board.volumes.iter().map(|(name, volume)| (name.clone(), volume.stamp)).collect();
        Self(Place { folder: folder.to_owned(), had_records: board.has_records }, known)
    }
}

impl Task for List {
    const KIND: &'static str = "list-volumes";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Listing;

    fn perform(self, host: &Host) -> Result<Listing> {
        listing::list(host, &self.0.disk(), &self.1)
    }
}

/// Waits for a change of the records, and then looks at the disk.
#[derive(Serialize, Deserialize)]
pub struct Watch {
    pub place: Place,
    pub stamps: Stamps,
    pub longest: Duration,
    pub had_room: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Watched {
    pub has_changed: bool,
    pub has_room: bool,
}

impl Task for Watch {
    const KIND: &'static str = "watch-volumes";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Watched;

    fn perform(self, host: &Host) -> Result<Watched> {
        let has_changed = listing::await_a_change(&self.place.folder, self.stamps, self.longest)?;
        Ok(Watched { has_changed, has_room: listing::has_room(host, &self.place.disk(), self.had_room)? })
    }
}

#[derive(Serialize, Deserialize)]
pub struct MakeRoom(pub PathBuf);

impl Task for MakeRoom {
    const KIND: &'static str = "make-room";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        listing::make_room_for_the_state(host, &Disk::new(self.0))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Health {
    pub usage: Option<Usage>,
    pub has_failed: bool,
}

fn health(top: &Path) -> Health {
    let usage = rustix::fs::statvfs(top).ok().map(|found| Usage {
        used: Amount { bytes: (found.f_blocks - found.f_bfree) * found.f_frsize, files: found.f_files - found.f_ffree },
        available: Amount { bytes: found.f_bavail * found.f_frsize, files: found.f_ffree },
    });
    Health { usage, has_failed: disks::ensure_alive(top).is_err() || !disks::accepts_writes(top) }
}

/// Looks at these mounted volumes.
#[derive(Serialize, Deserialize)]
pub struct Probe(pub ServerThread, pub Vec<String>);

impl Task for Probe {
    const KIND: &'static str = "probe-volumes";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = Vec<Option<Health>>;

    fn perform(self, _: &Host) -> Result<Self::Answer> {
        let probe = |volume: &String| {
            let top = mounted_top(&self.0.path_from_outside(&places::of_the_file_system(volume))).ok()??;
            Some(health(&top.path()))
        };
        Ok(self.1.iter().map(probe).collect())
    }
}

/// `None` if nothing is mounted at `place`, whose own folder is on a tmpfs.
fn mounted_top(place: &Path) -> io::Result<Option<Folder>> {
    let top = match Folder::open(place) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    Ok((rustix::fs::major(top.0.metadata()?.dev()) != 0).then_some(top))
}

/// The volume that a step is for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub folder: PathBuf,
    pub server: ServerThread,
    pub record: Record,
}

impl Subject {
    fn place(&self) -> PathBuf {
        places::of_the_file_system(&self.record.order.volume())
    }

    fn lock(&self, store: &Store) -> Result<Option<VolumeFile>> {
        VolumeFile::lock(store, &self.record.order.volume())
    }

    /// Its top folder and its device, if the server has it mounted.
    pub(super) fn mounted(&self, host: &Host) -> Result<Option<(Folder, LoopDevice)>> {
        let Some(top) = mounted_top(&self.server.path_from_outside(&self.place()))? else { return Ok(None) };
        let name = disks::device_name(top.0.metadata()?.dev()).context("its device has no name")?;
        Ok(Some((top, LoopDevice::open(host, &name.to_string_lossy())?.context("its device is gone")?)))
    }

    /// The calling thread is in the server's mount namespace.
    fn unmount(&self) {
        for place in [places::of_the_export(&self.record), self.place()] {
            while unmount(&place, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).is_ok() {}
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Attach {
    pub subject: Subject,
    pub damaged_at: Option<SystemTime>,
}

#[derive(Serialize, Deserialize)]
pub enum Attached {
    Mounted { device: String, file: u64, is_large_enough: bool, health: Health, was_repaired: bool },
    Damaged { cause: String, modified: SystemTime },
    StillDamaged,
}

impl Task for Attach {
    const KIND: &'static str = "attach-volume";
    type Answer = Attached;

    fn perform(self, host: &Host) -> Result<Attached> {
        let Subject { folder, server, record } = &self.subject;
        let file = self.subject.lock(&Store::at(folder)?)?.context("its file is gone")?;
        let modified = || file.file.metadata()?.modified();
        if self.damaged_at == Some(modified()?) {
            return Ok(Attached::StillDamaged);
        }
        let Mounted { device, mount, top, was_repaired } = match file.mount(host, record.order.sizes == Sizes::Enforced)
        {
            Err(error) if error.is::<Damage>() => {
                return Ok(Attached::Damaged { cause: error.to_string(), modified: modified()? });
            }
            mounted => mounted?,
        };
        ensure_data_folder(&top, record)?;
        server.enter()?;
        self.subject.unmount();
        let (place, export) = (self.subject.place(), places::of_the_export(record));
        [&place, &export].into_iter().try_for_each(|folder| places::make_folder(folder))?;
        move_mount(&mount, "", CWD, &place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        crash::point_in_the_disk_worker();
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        let data = open_tree(&top.child(DATA)?.context("its top folder is gone")?.0, "", flags)?;
        move_mount(&data, "", CWD, &export, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        crash::point_in_the_disk_worker();
        Ok(Attached::Mounted {
            device: mounts::device_name(top.0.metadata()?.dev()),
            file: file.file.metadata()?.ino(),
            is_large_enough: ext4::length(&device)? >= layout::file_bytes(record.order.bytes),
            health: health(&top.path()),
            was_repaired,
        })
    }
}

/// Only a new volume gets the folder. In any other, an empty one would hide that its files are gone. A copy has its source's,
/// and gets the owner that its claim asks for.
fn ensure_data_folder(top: &Folder, record: &Record) -> Result<()> {
    const NEW: &str = "new";

    if let Ok(Some(data)) = top.child(DATA) {
        let Some(CloneOf { owner, .. }) = record.clone_of() else { return Ok(()) };
        let found = data.0.metadata()?;
        data.set_owner_and_mode(
            owner.uid.unwrap_or(found.uid()),
            owner.gid.unwrap_or(found.gid()),
            owner.mode.unwrap_or(found.mode()),
        )?;
        return Ok(data.0.sync_all()?);
    }
    ensure!(
        record.is_brand_new() && record.clone_of().is_none(),
        Problem::new(
            format!("its file system has no folder {DATA}"),
            format!("Mount its file by hand, look for its files in lost+found, and put them into a folder {DATA}.")
        )
    );
    let (new, order) = (top.ensure_child(NEW)?, &record.order);
    new.set_owner_and_mode(order.uid, order.gid, order.mode)?;
    crash::point_in_the_disk_worker();
    Ok(top.rename(NEW, top, DATA)?)
}

#[derive(Serialize, Deserialize)]
pub struct Grow(pub Subject);

impl Task for Grow {
    const KIND: &'static str = "grow-volume";
    type Answer = Health;

    fn perform(self, host: &Host) -> Result<Health> {
        let (top, device) = self.0.mounted(host)?.context("it is not mounted")?;
        let length = layout::file_bytes(self.0.record.order.bytes);
        device.follow_the_length()?;
        crash::point_in_the_disk_worker();
        if ext4::length(&device)? < length {
            ext4::grow(&top.0, length).context("growing its file system")?;
            crash::point_in_the_disk_worker();
            rustix::fs::syncfs(&top.0)?;
        }
        Ok(health(&top.path()))
    }
}

/// The kernel asks again about every export, and gets its answer at once for all that are still served.
pub(super) fn have_the_kernel_forget(host: &Host) -> Result<()> {
    caches::flush_handles(host)?;
    caches::flush_exports(host)
}

#[derive(Serialize, Deserialize)]
pub struct Pause(pub Subject);

impl Task for Pause {
    const KIND: &'static str = "pause-volume";
    type Answer = Health;

    fn perform(self, host: &Host) -> Result<Health> {
        have_the_kernel_forget(host)?;
        let (top, _) = self.0.mounted(host)?.context("it is not mounted")?;
        // An error of a file's data is its writer's to hear. ext4 notices one of its own only at its next change.
        rustix::fs::syncfs(&top.0).ok();
        top.0.set_modified(SystemTime::now()).ok();
        Ok(health(&top.path()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Release {
    pub subject: Subject,
    pub to_the_trash: bool,
}

impl Task for Release {
    const KIND: &'static str = "release-volume";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        let Self { subject, to_the_trash } = self;
        let store = Store::at(&subject.folder)?;
        let file = subject.lock(&store)?;
        have_the_kernel_forget(host)?;
        let device = match subject.mounted(host)? {
            Some((_, device)) => Some(device),
            None => file.as_ref().map(|file| file.device(host)).transpose()?.flatten(),
        };
        crash::point_in_the_disk_worker();
        subject.server.enter()?;
        subject.unmount();
        crash::point_in_the_disk_worker();
        device.map(private::let_go).transpose()?;
        let is_kept = subject.record.order.keep_deleted_seconds > 0;
        file.filter(|_| to_the_trash).map_or(Ok(()), |file| file.move_to_the_trash(host, &store, is_kept))
    }
}

#[derive(Serialize, Deserialize)]
pub struct WriteReport {
    pub folder: PathBuf,
    pub volume: String,
    pub report: Report,
}

impl Task for WriteReport {
    const KIND: &'static str = "report-volume";
    const MAY_REUSE_THREAD: bool = true;
    type Answer = ();

    fn perform(self, _: &Host) -> Result<()> {
        let store = Store::at(&self.folder)?;
        match store.report(&self.volume)? {
            Some(written) if written == self.report => Ok(()),
            _ => store.write_report(&self.volume, &self.report),
        }
    }
}
