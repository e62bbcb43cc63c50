//! Decides whether one export may be served, from its entries, its remembered disk and the current mounts. It is pure.

use std::path::Path;

use super::memory::{Memory, RememberedDisk};
use super::mount_tables::MountTables;
use super::volume::Volume;
use super::wanted::Rules;
use crate::adapters::exports::Export;
use crate::adapters::exports::words::Fsid;
use crate::input::quote;
use crate::problem::Problem;

pub const FOLLOW_THE_HOST: &str = "A container follows the host's mounts only if the disk's parent folder is bound, with \
                                   `rslave` under Docker or `mountPropagation: HostToContainer` in a pod.";
/// NFSv3 allows 64 bytes, of which a header takes 4.
const V3_HANDLE_BYTES: usize = 60;

pub fn forget_command(path: &str) -> String {
    format!("nfsprep exports --forget {}", quote(path))
}

pub struct Case<'a> {
    pub entries: &'a [Export],
    pub volume: &'a Volume,
    pub remembered: Option<&'a RememberedDisk>,
    pub mounts: &'a MountTables,
    pub rules: Rules,
    /// True at a start and on SIGHUP, where a different disk at the same place is accepted.
    pub takes_another_disk: bool,
    pub is_being_forgotten: bool,
    /// The export around it has a place for a disk at or above it, which is empty.
    pub missing_disk: Option<&'a Path>,
    /// What was remembered of it is unknown, and the running kernel does not serve this folder either.
    pub may_be_remembered: bool,
    pub has_exports_inside: bool,
}

impl Case<'_> {
    /// The error is the reason why the export must wait.
    pub fn judge(&self) -> Result<(), Problem> {
        self.ensure_the_options_fit()?;
        if self.is_confirmed() {
            return Ok(());
        }
        self.ensure_mountpoint_is_mounted()?;
        self.ensure_no_disk_belongs_above()?;
        match self.remembered {
            Some(remembered) => self.ensure_as_remembered(remembered)?,
            None => self.ensure_it_can_be_told()?,
        }
        match self.missing_disk {
            Some(place) => {
                Err(self.not_mounted(format!("the disk that belongs at {} is not mounted", place.display())))
            }
            None => Ok(()),
        }
    }

    /// Whether `nfsprep exports --forget` has said that this very folder is the right one.
    pub fn is_confirmed(&self) -> bool {
        self.is_being_forgotten
            || self.remembered.is_some_and(|disk| disk.is_confirmed && self.is_the_same_folder(disk))
    }

    /// A fault that does not stop the export from being served, since it still works over NFSv4.
    pub fn fault(&self) -> Option<Problem> {
        self.exceeds_v3_handle_size(self.volume.longest_handle_bytes)
            .then(|| self.long_handles("the file handles of its files"))
    }

    fn path(&self) -> &str {
        &self.entries[0].path
    }

    fn is_the_same_folder(&self, disk: &RememberedDisk) -> bool {
        disk.holds(self.volume) && disk.path_on_disk == self.volume.path_on_disk()
    }

    fn ensure_the_options_fit(&self) -> Result<(), Problem> {
        if self.volume.is_nfs() && self.entries.iter().any(|export| export.has("subtree_check")) {
            let cause = format!("{} is itself an NFS mount, whose subtrees cannot be checked", self.path());
            return Err(Problem::new(cause, "Remove subtree_check."));
        }
        if self.exceeds_v3_handle_size(self.volume.handle_bytes) {
            return Err(self.long_handles("its file handles"));
        }
        Ok(())
    }

    fn exceeds_v3_handle_size(&self, handle_bytes: usize) -> bool {
        let has_a_uuid = self.entries.iter().any(|export| matches!(export.fsid(), Some(Fsid::Uuid(_))));
        self.rules.has_v3 && handle_bytes + if has_a_uuid { 16 } else { 4 } > V3_HANDLE_BYTES
    }

    fn long_handles(&self, which: &str) -> Problem {
        Problem::new(
            format!("{} is on {}, and {which} are too long for NFSv3", self.path(), self.volume.file_system),
            "Serve it with --nfs-versions 4, or give its own server's export a numeric fsid.",
        )
    }

    fn ensure_mountpoint_is_mounted(&self) -> Result<(), Problem> {
        for export in self.entries {
            let named = export.value("mountpoint").or(export.value("mp")).map(Path::new);
            let own = (export.has("mountpoint") || export.has("mp")).then_some(self.volume.folder.as_path());
            if let Some(place) = named.or(own).filter(|place| !self.mounts.is_a_mounted_disk(place)) {
                let cause = format!("nothing is mounted at {}, which the option mountpoint asks for", place.display());
                return Err(self.not_mounted(cause));
            }
        }
        Ok(())
    }

    fn ensure_no_disk_belongs_above(&self) -> Result<(), Problem> {
        match self.mounts.disk_above(self.volume) {
            None => Ok(()),
            Some((place, true)) => Err(Problem::new(
                format!(
                    "the host has a disk mounted at {}, and this container sees the folder beneath it",
                    place.display()
                ),
                format!("Restart the container. {FOLLOW_THE_HOST}"),
            )),
            Some((place, false)) => {
                Err(self
                    .not_mounted(format!("the host's fstab has a disk for {}, which is not mounted", place.display())))
            }
        }
    }

    /// Without the memory, any plain folder may be the one beneath a disk, and so may one inside an export that is
    /// meant to hold disks.
    fn ensure_it_can_be_told(&self) -> Result<(), Problem> {
        let holds_disks = self.has_exports_inside || self.entries.iter().any(|export| export.has("crossmnt"));
        if !self.may_be_remembered || (self.mounts.is_a_mounted_disk(&self.volume.folder) && !holds_disks) {
            return Ok(());
        }
        Err(Problem::new(
            format!("it cannot be told whether a disk of {} is missing, since {} is unread", self.path(), Memory::FILE),
            format!("If every disk that belongs there is mounted, run `{}`.", self.forget_command()),
        ))
    }

    fn ensure_as_remembered(&self, disk: &RememberedDisk) -> Result<(), Problem> {
        let volume = self.volume;
        if self.is_the_same_folder(disk) {
            return Ok(());
        }
        let has_lost_its_mount =
            disk.mount_point != volume.mount_point && disk.mount_point.starts_with(&volume.mount_point);
        // A container's volume is a mount whether or not the host's disk is mounted. But the bare mount point beneath a
        // disk is never the root of a file system.
        let is_a_folder_of_another =
            !disk.holds(volume) && volume.mount_root != disk.mount_root && volume.mount_root != Path::new("/");
        if has_lost_its_mount || is_a_folder_of_another {
            let (kind, place) = (&disk.file_system, disk.mount_point.display());
            return Err(self.not_mounted(format!("the {kind} that {} lay on is not mounted at {place}", self.path())));
        }
        if disk.differs_from(volume) && volume.disk_id().is_some() && !self.takes_another_disk {
            return Err(Problem::new(
                format!("another disk is mounted at {} than {} lay on", volume.mount_point.display(), self.path()),
                format!("Mount the first again. To serve this one, run `{}`, or send SIGHUP.", self.forget_command()),
            ));
        }
        Ok(())
    }

    fn forget_command(&self) -> String {
        forget_command(self.path())
    }

    fn not_mounted(&self, cause: String) -> Problem {
        let follows = self.mounts.is_bare || self.volume.mount_point != self.volume.folder && self.follows_the_host();
        let in_a_container = if follows { String::new() } else { format!(" {FOLLOW_THE_HOST}") };
        let forget = self.forget_command();
        Problem::new(cause, format!("Mount it.{in_a_container} To serve the folder that is there now, run `{forget}`."))
    }

    fn follows_the_host(&self) -> bool {
        let mount = self.mounts.at(&self.volume.mount_point);
        mount.is_some_and(|mount| !mount.opt_fields.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::super::handles::Naming;
    use super::super::volume::{Identity, root_of};
    use super::super::wanted::{Wanted, from_text};
    use super::*;
    use crate::host::mounts::MountInfo;

    const ROOT: &str = "1 / /";
    const DISK: &str = "2 / /srv/usb";

    /// Each is `MINOR ROOT PLACE`, on an ext4 whose id is its minor number, or on a tmpfs from 10 on.
    fn table(mounts: &[&str]) -> Vec<MountInfo> {
        let mount = |text: &&str| {
            let (minor, rest) = text.split_once(' ').unwrap();
            let kind = if minor.len() > 1 { "tmpfs" } else { "ext4" };
            MountInfo::from_line(&format!("9 1 0:{minor} {rest} rw - {kind} source rw")).unwrap()
        };
        mounts.iter().map(mount).collect()
    }

    fn volume_in(mounts: &[&str]) -> Volume {
        let tables = MountTables::new(table(mounts), None, "", true);
        let mount = tables.containing(Path::new("/srv/usb")).unwrap();
        Volume {
            folder: "/srv/usb".into(),
            identity: Identity { device: mount.majmin[2..].parse().unwrap(), inode: 2 },
            file_system: mount.fs_type.clone(),
            mount_point: mount.mount_point.clone(),
            mount_root: root_of(mount),
            statfs_id: (mount.fs_type == "ext4").then(|| mount.majmin.clone()),
            ..Volume::default()
        }
    }

    #[derive(Default)]
    struct Scenario {
        options: &'static str,
        before: &'static [&'static str],
        now: &'static [&'static str],
        /// The host's mounts. `None` on a bare host, and empty in a container that cannot see the host.
        host: Option<&'static [&'static str]>,
        fstab: &'static str,
        is_a_start: bool,
        is_being_forgotten: bool,
    }

    impl Scenario {
        fn outcome(&self) -> String {
            let wanted = from_text(&format!("/srv/usb x({})", self.options), &Wanted::new()).wanted;
            let hosts = self.host.filter(|mounts| !mounts.is_empty()).map(table);
            let remembered =
                (!self.before.is_empty()).then(|| RememberedDisk::of(&volume_in(self.before), Naming::Path, false));
            let case = Case {
                entries: &wanted[Path::new("/srv/usb")],
                volume: &volume_in(self.now),
                remembered: remembered.as_ref(),
                mounts: &MountTables::new(table(self.now), hosts, self.fstab, self.host.is_none()),
                rules: Rules { has_v3: true, has_v4: true, has_kerberos: false },
                takes_another_disk: self.is_a_start,
                is_being_forgotten: self.is_being_forgotten,
                missing_disk: None,
                may_be_remembered: false,
                has_exports_inside: false,
            };
            case.judge().map_or_else(|problem| problem.to_string(), |()| "served".to_owned())
        }
    }

    #[test]
    fn the_folder_beneath_a_disk_is_never_served() {
        let (lost, beneath) = ("the ext4 that /srv/usb lay on is not mounted", &["1 /srv/usb /srv/usb"][..]);
        let fstab = "UUID=2 /srv/usb ext4 nofail";
        let scene = Scenario::default;
        for (scene, expected) in [
            (Scenario { before: &[ROOT, DISK], now: &[ROOT], is_a_start: true, ..scene() }, lost),
            (Scenario { before: &[ROOT, "1 /data /srv/usb"], now: &[ROOT], is_a_start: true, ..scene() }, lost),
            (
                Scenario { before: &[DISK], now: beneath, host: Some(&[]), is_a_start: true, ..scene() },
                "HostToContainer",
            ),
            (Scenario { options: "mp", now: &[ROOT], ..scene() }, "nothing is mounted at /srv/usb"),
            (Scenario { options: "mountpoint=/srv", now: &[ROOT, DISK], ..scene() }, "nothing is mounted at /srv,"),
            (Scenario { options: "mp", now: beneath, host: Some(&[]), ..scene() }, "nothing is mounted at /srv/usb"),
            (
                Scenario { options: "mp", now: beneath, host: Some(&[ROOT]), ..scene() },
                "nothing is mounted at /srv/usb",
            ),
            (Scenario { now: &[ROOT], fstab, ..scene() }, "the host's fstab has a disk for /srv/usb"),
            (Scenario { now: &[ROOT], fstab: "tank /srv zfs", ..scene() }, "the host's fstab has a disk for /srv,"),
            (
                Scenario { now: &["1 /mnt/a /srv/usb"], host: Some(&[ROOT]), fstab: "a /mnt/a", ..scene() },
                "disk for /mnt/a",
            ),
            (Scenario { now: beneath, host: Some(&[ROOT, DISK]), ..scene() }, "this container sees the folder beneath"),
            (Scenario { before: &[ROOT, DISK], now: &[ROOT, "3 / /srv/usb"], ..scene() }, "another disk is mounted"),
            (Scenario { before: &[ROOT], now: &[ROOT, DISK], ..scene() }, "another disk is mounted"),
        ] {
            assert!(scene.outcome().contains(expected), "{expected}: {}", scene.outcome());
            assert_eq!(Scenario { is_being_forgotten: true, ..scene }.outcome(), "served");
        }
    }

    #[test]
    fn the_right_disk_is_served_by_itself_and_another_at_a_start() {
        let scene = Scenario::default;
        let scenes = [
            Scenario { before: &[ROOT, DISK], now: &[ROOT, DISK], options: "mp", fstab: "a /srv/usb", ..scene() },
            Scenario { before: &[ROOT, "10 / /srv/usb"], now: &[ROOT, "11 / /srv/usb"], ..scene() },
            Scenario { before: &[ROOT, DISK], now: &[ROOT, "3 / /srv/usb"], is_a_start: true, ..scene() },
            Scenario { options: "mp", now: &[ROOT, "1 /data /srv/usb"], ..scene() },
            Scenario { options: "mp", now: &[DISK], host: Some(&[]), ..scene() },
            Scenario { options: "mp", now: &["1 /data /srv/usb"], host: Some(&[ROOT, "1 /data /srv/usb"]), ..scene() },
            // The parent folder is bound onto itself, to make it shared.
            Scenario { now: &["1 /srv /srv"], host: Some(&[ROOT, "1 /srv /srv"]), ..scene() },
            // A container that binds the parent folder from now on, and one that gets another folder of the same disk.
            Scenario { before: &["1 /srv/usb /srv/usb"], now: &["1 /srv /srv"], host: Some(&[ROOT]), ..scene() },
            Scenario { before: &["1 /a /srv/usb"], now: &["1 /b /srv/usb"], host: Some(&[ROOT]), ..scene() },
        ];
        for (index, scene) in scenes.iter().enumerate() {
            assert_eq!(scene.outcome(), "served", "scene {index}");
        }
    }
}
