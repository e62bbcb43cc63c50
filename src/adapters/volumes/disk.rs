//! Opens the volumes' folder, and makes sure that it is not the empty mount point of a disk that is not mounted.
//! Nothing stays open between two tasks, so the disk can be unmounted.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};
use rustix::io::Errno;

use super::folder::Folder;
use super::records::{AllRecords, Records};
use super::report::AllReports;
use crate::adapters::fstab;
use crate::host::{Host, disks};
use crate::input::quote;
use crate::problem::{Cure, Problem};

pub const HOME: &str = ".nfsprep";
pub const TRASH: &str = "trash";
pub(super) const RECORDS: &str = "records";
const CHECK_THE_DISK: &str = "Read `dmesg`. Unmount the disk, check it, and mount it again.";

pub struct Disk {
    pub path: PathBuf,
    /// Once there have been volumes, a folder without them is the wrong one.
    had_volumes: AtomicBool,
    records: Mutex<AllRecords>,
    pub(super) reports: Mutex<AllReports>,
}

impl Disk {
    pub fn new(path: PathBuf) -> Self {
        Self { path, had_volumes: false.into(), records: Mutex::default(), reports: Mutex::default() }
    }

    pub fn expect_volumes(&self) {
        self.had_volumes.store(true, Ordering::Relaxed);
    }

    pub fn does_not_answer(&self) -> Problem {
        Problem::new(
            format!("the disk of {} does not answer", self.path.display()),
            "Bring it back, or if it is frozen, run `fsfreeze --unfreeze`.",
        )
    }

    /// The volumes' folder and, unless it has never had a volume, the `.nfsprep` folder in it.
    pub(super) fn open(&self, host: &Host) -> Result<(Folder, Option<Folder>)> {
        let opened = self.open_for_reading(host)?;
        let read_only = || Problem::new(format!("{} is read-only", self.path.display()), CHECK_THE_DISK);
        ensure!(disks::accepts_writes(&self.path), read_only());
        Ok(opened)
    }

    /// Like `open`, and it does not wait for a frozen disk.
    pub(super) fn open_for_reading(&self, host: &Host) -> Result<(Folder, Option<Folder>)> {
        let shown = self.path.display();
        let top = Folder::open(&self.path)
            .with_context(|| format!("opening {shown}"))
            .cure("Mount its disk, or make the folder.")?;
        fstab::ensure_no_disk_is_missing(host, &self.path.canonicalize()?).cure("Mount it.")?;
        ensure!(
            fstatfs(&top.0)?.filesystem_type() != OVERLAYFS_SUPER_MAGIC,
            Problem::new(format!("{shown} ends with its container"), "Mount a volume there.")
        );
        disks::ensure_alive(&self.path)
            .with_context(|| format!("the disk of {shown} does not work"))
            .cure(CHECK_THE_DISK)?;

        let own_folder = quote(&self.path.join(HOME).to_string_lossy());
        let Some(home) = top.child(HOME).map_err(|error| is_no_folder(&own_folder, &error))? else {
            ensure!(
                !self.had_volumes.load(Ordering::Relaxed),
                Problem::new(
                    format!("{shown} had volumes and has no {HOME}, so its disk may not be mounted"),
                    format!(
                        "Mount it, or restore {HOME} from a backup. To start afresh in the folder that is there now, run \
                         `mkdir -m 700 {own_folder}`."
                    )
                )
            );
            return Ok((top, None));
        };
        let (found, user) = (home.0.metadata()?, nix::unistd::geteuid().as_raw());
        ensure!(
            found.uid() == user && found.mode() & 0o022 == 0,
            Problem::new(
                format!("others than nfsprep's user can write to {own_folder}, which has the volumes' records"),
                format!(
                    "Run `chown {user} {own_folder} && chmod 700 {own_folder}`. If it is an NFS mount, its server must not squash root."
                )
            )
        );
        self.expect_volumes();
        Ok((top, Some(home)))
    }

    /// Like `open`, and makes nfsprep's own folders.
    pub(super) fn open_for_changes(&self, host: &Host) -> Result<(Folder, Folder, Records<'_>)> {
        let (top, home) = self.open(host)?;
        let home = home.map_or_else(|| top.ensure_child(HOME), Ok).with_context(|| format!("making {HOME}"))?;
        if home.0.metadata()?.mode() & 0o077 != 0 {
            home.0.set_permissions(Permissions::from_mode(0o700))?;
        }
        let shown = || quote(&self.path.join(HOME).join(RECORDS).to_string_lossy());
        let folder = home.ensure_child(RECORDS).map_err(|error| is_no_folder(&shown(), &error))?;
        Ok((top, home, Records { folder, copy: &self.records }))
    }

    pub(super) fn records_in(&self, home: &Folder) -> Result<Option<Records<'_>>> {
        let shown = || quote(&self.path.join(HOME).join(RECORDS).to_string_lossy());
        Ok(home
            .child(RECORDS)
            .map_err(|error| is_no_folder(&shown(), &error))?
            .map(|folder| Records { folder, copy: &self.records }))
    }
}

/// No link is followed there, since whoever can write beside it could lead nfsprep anywhere.
fn is_no_folder(shown: &str, error: &std::io::Error) -> anyhow::Error {
    match Errno::from_io_error(error) {
        Some(Errno::NOTDIR | Errno::LOOP) => Problem::new(
            format!("{shown} is a link or a file, and not a folder"),
            "Put the folder itself in its place. If there never was one, move it away.",
        )
        .into(),
        _ => anyhow::anyhow!("opening {shown}: {error}"),
    }
}
