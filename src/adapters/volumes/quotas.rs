//! How far a disk's project quotas enforce the size of a claim.

use std::io::{self, ErrorKind};

use nix::sys::statfs::{XFS_SUPER_MAGIC, fstatfs};

use super::folder::Folder;
use super::record::{Record, Sizes};
use crate::host::project_quota::{self, Amount, Mode, Quota};
use crate::problem::Problem;

const TURN_QUOTAS_ON: &str = "Use XFS, mounted with the option prjquota, on Linux 5.14 or later. An ext4 also needs \
    `tune2fs -O project,quota` while it is unmounted.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Enforcement {
    Full,
    /// Every file system but XFS lets root write past a limit.
    ExceptForRoot,
    None(Problem),
    /// The volume's class wants no limit.
    Ignored,
    /// A file system of its own, which holds root to the size too.
    Private {
        is_reserved: bool,
    },
}

impl Enforcement {
    /// What is not enforced, and how to get it.
    pub fn shortfall(&self) -> Option<Problem> {
        match self {
            Self::Full | Self::Ignored | Self::Private { .. } => None,
            Self::ExceptForRoot => Some(Problem::new(
                "this file system lets root write past a quota, unless the export squashes root",
                "Put the volumes on XFS. Or export with root_squash, and leave the class at `sizes: best-effort`: \
                 provision cannot see how the folder is exported.",
            )),
            Self::None(problem) => Some(problem.clone()),
        }
    }
}

/// The project quotas of the file system that has the volumes.
pub struct Quotas {
    disk: Folder,
    /// False where usage cannot be read and limits cannot be set.
    are_counted: bool,
    /// The volumes' folder is itself a project, whose limit a volume with a project of its own would escape.
    is_within_a_project: bool,
    pub enforcement: Enforcement,
}

impl Quotas {
    pub fn of(top: &Folder) -> io::Result<Self> {
        let is_within_a_project = project_quota::project_of(&top.0)?.is_some();
        let mode = project_quota::mode(&top.0).and_then(|mode| match mode {
            Mode::Off => Ok(mode),
            _ => project_quota::read(&top.0, 0).map(|_| mode),
        });
        let mode = match mode {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            other => Some(other?),
        };
        let none = |cause, cure| Enforcement::None(Problem::new(cause, cure));
        let enforcement = match mode {
            _ if is_within_a_project => none(
                "the volumes' folder has a project quota of its own, and projects cannot be nested",
                "Give provision a disk of its own, or a folder with no project.",
            ),
            None => none(
                "nfsprep may not use the disk's quotas",
                "Run it as root with CAP_SYS_ADMIN, outside a user namespace, and let seccomp allow quotactl_fd.",
            ),
            Some(Mode::Off) => none("the disk has no project quotas", TURN_QUOTAS_ON),
            Some(Mode::Counted) => {
                none("the disk counts each project's use, and enforces no limit", "Mount it with the option prjquota.")
            }
            Some(Mode::Enforced) if fstatfs(&top.0)?.filesystem_type() == XFS_SUPER_MAGIC => Enforcement::Full,
            Some(Mode::Enforced) => Enforcement::ExceptForRoot,
        };
        let are_counted = !is_within_a_project && matches!(mode, Some(Mode::Counted | Mode::Enforced));
        Ok(Self { disk: Folder(top.0.try_clone()?), are_counted, is_within_a_project, enforcement })
    }

    /// `None` where the disk has no project quota accounting.
    pub fn read(&self, project: u32) -> io::Result<Option<Quota>> {
        self.are_counted.then(|| project_quota::read(&self.disk.0, project)).transpose()
    }

    /// Writes only if the limit differs.
    pub fn set_limit(&self, project: u32, limit: Amount) -> io::Result<()> {
        match self.read(project)? {
            Some(quota) if quota.limit != limit => project_quota::set_limit(&self.disk.0, project, limit),
            _ => Ok(()),
        }
    }

    /// For a folder that is still empty. XFS takes the project even without quotas, and the project's limit applies
    /// once they are turned on.
    pub fn assign(&self, folder: &Folder, project: u32) -> io::Result<()> {
        if self.is_within_a_project {
            return Ok(());
        }
        match project_quota::set_project(&folder.0, project) {
            Err(error) if self.are_counted => Err(error),
            _ => Ok(()),
        }
    }

    /// The folder's project, if that is not the record's.
    pub fn foreign_project(&self, folder: &Folder, record: &Record) -> io::Result<Option<u32>> {
        Ok(project_quota::project_of(&folder.0)?
            .filter(|project| !self.is_within_a_project && *project != record.project))
    }

    /// As when it was copied there, or made before the disk had quotas.
    pub fn lacks_its_project(&self, folder: &Folder, record: &Record) -> io::Result<bool> {
        Ok(self.are_counted
            && (record.awaits_its_project || project_quota::project_of(&folder.0)? != Some(record.project)))
    }

    pub fn enforcement_for(&self, record: &Record) -> Enforcement {
        if record.order.sizes == Sizes::Ignored { Enforcement::Ignored } else { self.enforcement.clone() }
    }
}
