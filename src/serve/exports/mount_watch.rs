//! Tells when a mount comes or goes, and whether that can matter to an export. A node with pods mounts all day.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::files::Wake;
use super::mount_tables::MountTables;
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, files, preflight};
use crate::serve::sys::{clock, wait};

/// `/proc/self` is the main thread, which stays in the caller's mount namespace.
const CALLERS_TABLE: &str = "/proc/self/mountinfo";
const HOSTS_TABLE: &str = "/proc/1/mountinfo";
const HOSTS_FSTAB: &str = "/proc/1/root/etc/fstab";

pub struct MountWatch {
    callers: Table,
    /// `None` without the host's PID namespace.
    hosts: Option<Table>,
    fstab_stamp: Option<(u64, i64, i64)>,
}

struct Table {
    file: File,
    text: String,
}

/// The mounts that can matter: those at, above or inside one of `folders`, and those of one of `devices`.
#[derive(Default)]
pub struct Concerns {
    pub folders: BTreeSet<PathBuf>,
    pub devices: BTreeSet<String>,
}

impl Concerns {
    fn include(&self, mount: &MountInfo) -> bool {
        let place = &mount.mount_point;
        place.ancestors().any(|above| self.folders.contains(above))
            || self.folders.range::<PathBuf, _>(place..).next().is_some_and(|folder| folder.starts_with(place))
            || self.devices.contains(&mount.majmin)
    }
}

impl Table {
    fn open(path: &str) -> Result<Self> {
        Ok(Self { file: File::open(path).with_context(|| format!("opening {path}"))?, text: String::new() })
    }

    /// Each open file gets a change signalled once.
    fn is_signalled(&self) -> bool {
        poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
    }

    /// Returns the text that it had before.
    fn read(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.file.rewind().and_then(|()| self.file.read_to_end(&mut bytes)).context("reading a mount table")?;
        Ok(std::mem::replace(&mut self.text, String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn has_changed_for(&mut self, concerns: &Concerns) -> Result<bool> {
        if !self.is_signalled() {
            return Ok(false);
        }
        let earlier = self.read()?;
        let (before, now) = (HashSet::<&str>::from_iter(earlier.lines()), HashSet::from_iter(self.text.lines()));
        let changed = Vec::from_iter(before.symmetric_difference(&now).copied()).join("\n");
        Ok(mounts::parse(&changed, |_| true)?.iter().any(|mount| concerns.include(mount)))
    }

    fn mounts(&mut self) -> Result<Vec<MountInfo>> {
        self.is_signalled();
        self.read()?;
        mounts::parse(&self.text, |_| true)
    }
}

impl MountWatch {
    /// Call this in the caller's mount namespace: its thread would keep the server's alive.
    pub fn start(host: &Host, wake: Wake) -> Result<Self> {
        let open = || {
            let hosts = preflight::is_in_host_pid_namespace(host).then(|| Table::open(HOSTS_TABLE).ok()).flatten();
            Table::open(CALLERS_TABLE).map(|callers| (callers, hosts))
        };
        let (watched, (callers, hosts)) = (open()?, open()?);
        wait::run_on_a_thread(move || {
            let tables = [&watched.0].into_iter().chain(&watched.1);
            let mut signals = Vec::from_iter(tables.map(|table| PollFd::new(table.file.as_fd(), PollFlags::POLLPRI)));
            while poll(&mut signals, PollTimeout::NONE).is_err() || wake() {
                std::thread::sleep(clock::MOUNTS_SETTLE);
            }
        })?;
        Ok(Self { callers, hosts, fstab_stamp: None })
    }

    pub fn read(&mut self, host: &Host) -> Result<MountTables> {
        self.fstab_stamp = fstab_stamp();
        let fstab = files::read_if_present(host, HOSTS_FSTAB).ok().flatten().unwrap_or_default();
        let hosts = self.hosts.as_mut().map(Table::mounts).transpose()?;
        Ok(MountTables::new(self.callers.mounts()?, hosts, &fstab, preflight::is_on_a_bare_host(host)))
    }

    /// Whether a mount that matters has changed since the last call. One that cannot be read may matter.
    pub fn mounts_have_changed(&mut self, concerns: &Concerns) -> bool {
        let mut tables = [&mut self.callers].into_iter().chain(&mut self.hosts);
        tables.any(|table| table.has_changed_for(concerns).unwrap_or(true))
    }

    pub fn fstab_has_changed(&self) -> bool {
        fstab_stamp() != self.fstab_stamp
    }
}

fn fstab_stamp() -> Option<(u64, i64, i64)> {
    fs::metadata(HOSTS_FSTAB).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_matters_at_above_or_inside_an_export_and_for_a_disk_that_the_host_has_lost() {
        let concerns = Concerns { folders: ["/srv/a/b".into(), "/z".into()].into(), devices: ["8:2".into()].into() };
        for (device, place, expected) in [
            ("8:1", "/srv/a/b", true),
            ("8:1", "/srv", true),
            ("8:1", "/srv/a/b/c/d", true),
            ("8:1", "/srv/a/bc", false),
            ("8:1", "/srv/a/a", false),
            ("8:1", "/var/lib/kubelet/pods/1", false),
            ("8:2", "/elsewhere", true),
        ] {
            let mount = MountInfo::from_line(&format!("2 1 {device} / {place} rw - ext4 /dev/sda rw")).unwrap();
            assert_eq!(concerns.include(&mount), expected, "{place}");
        }
    }
}
