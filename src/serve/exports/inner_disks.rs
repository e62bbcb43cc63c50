//! Finds the places inside an export at which another disk belongs. It is pure.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::memory::{Memory, RememberedDisk};
use super::mount_tables::{MountTables, is_pseudo};
use super::volume::{self, Identity, Volume};
use super::wanted::Wanted;
use crate::adapters::exports::Export;
use crate::host::mounts::MountInfo;

/// These count as disks while they are mounted, and are not expected back.
const TRANSIENT_FILE_SYSTEMS: [&str; 3] = ["tmpfs", "ramfs", "overlay"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerDisk {
    /// The nearest export around it.
    pub export: PathBuf,
    /// That export's folder and the disk's mount point, in the caller's mount namespace.
    pub export_folder: PathBuf,
    pub folder: PathBuf,
    pub export_identity: Identity,
    pub evidence: Evidence,
}

/// What says that a disk belongs at a place. The later ones say more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Remembered,
    /// By fstab, or by the option `mountpoint`.
    Configured,
    /// The host has it mounted, and this container does not.
    MountedOnTheHost {
        is_lasting: bool,
    },
    Mounted {
        is_lasting: bool,
    },
}

impl Evidence {
    pub fn is_mounted(self) -> bool {
        matches!(self, Self::Mounted { .. })
    }

    /// Whether it shows a disk that is expected back once it goes.
    pub fn is_lasting(self) -> bool {
        matches!(self, Self::Mounted { is_lasting: true } | Self::MountedOnTheHost { is_lasting: true })
    }
}

/// ZFS mounts a snapshot when it is entered, and unmounts it some minutes later.
fn is_lasting(file_system: &str, mount_point: &Path) -> bool {
    !TRANSIENT_FILE_SYSTEMS.contains(&file_system) && !mount_point.iter().any(|name| name == ".zfs")
}

#[derive(Clone, Copy)]
enum Clue<'a> {
    Mount(&'a MountInfo),
    Served(&'a RememberedDisk),
    Seen,
    Configured,
}

type Clues<'a> = BTreeMap<&'a Path, Vec<Clue<'a>>>;

/// Every mount point that is known, sorted, so that those inside one export are found without a look at the others.
pub struct MountPoints<'a> {
    memory: &'a Memory,
    mounts: &'a MountTables,
    wanted: &'a Wanted,
    of_the_caller: Clues<'a>,
    of_the_host: Clues<'a>,
}

impl<'a> MountPoints<'a> {
    pub fn new(wanted: &'a Wanted, memory: &'a Memory, mounts: &'a MountTables) -> Self {
        let mount = |mount: &'a MountInfo| (mount.mount_point.as_path(), Clue::Mount(mount));
        let served = memory.disks.values().filter(|disk| is_lasting(&disk.file_system, &disk.mount_point));
        let seen = memory.inner_disks.iter().filter(|(_, disk)| disk.is_lasting);
        let by_option = wanted.values().flatten().filter_map(|entry| entry.value("mountpoint").or(entry.value("mp")));
        let of_the_caller = (mounts.of_the_caller().map(mount))
            .chain(served.map(|disk| (disk.mount_point.as_path(), Clue::Served(disk))))
            .chain(seen.map(|(folder, _)| (folder.as_path(), Clue::Seen)))
            .chain(by_option.map(|folder| (Path::new(folder), Clue::Configured)));
        let of_the_host = mounts.of_the_host().map(mount).chain(mounts.in_fstab().map(|it| (it, Clue::Configured)));
        Self { memory, mounts, wanted, of_the_caller: grouped(of_the_caller), of_the_host: grouped(of_the_host) }
    }

    /// The disks directly inside the export `path`, by the path that clients know. Those inside them are left out.
    pub fn inside(&self, path: &Path, volume: &Volume) -> BTreeMap<PathBuf, InnerDisk> {
        let host_folder = self.mounts.on_the_host(volume).map(|found| found.path);
        let of_the_host = host_folder.iter().flat_map(|folder| below(&self.of_the_host, folder));
        let mount_points = exports_below(self.wanted, path)
            .filter(|(_, entries)| entries.iter().any(|it| it.has("mountpoint") || it.has("mp")));
        let by_option =
            mount_points.filter_map(|(export, _)| Some((export.strip_prefix(path).ok()?, Clue::Configured)));
        let all =
            (below(&self.of_the_caller, &volume.folder).chain(by_option).map(|(inside, clue)| (inside, clue, false)))
                .chain(of_the_host.map(|(inside, clue)| (inside, clue, true)));

        let mut evidence = BTreeMap::<&Path, Evidence>::new();
        let (mut pseudo, mut bound_onto_themselves) = (Vec::new(), Vec::new());
        for (inside, clue, is_of_the_host) in all {
            let is_its_own_folder = |root: &Path| root == volume.path_on_disk().join(inside);
            let found = match clue {
                Clue::Mount(mount) if is_pseudo(&mount.fs_type) && !self.leads_to_an_export(&path.join(inside)) => {
                    pseudo.push(inside);
                    continue;
                }
                // It leads to the same files, so it hides nothing.
                Clue::Mount(mount) if mount.majmin == volume.device && is_its_own_folder(&volume::root_of(mount)) => {
                    bound_onto_themselves.push(inside);
                    continue;
                }
                Clue::Served(disk) if disk.holds(volume) && is_its_own_folder(&disk.mount_root) => continue,
                Clue::Mount(mount) if is_of_the_host => {
                    Evidence::MountedOnTheHost { is_lasting: is_lasting(&mount.fs_type, &mount.mount_point) }
                }
                Clue::Mount(mount) => Evidence::Mounted { is_lasting: is_lasting(&mount.fs_type, &mount.mount_point) },
                _ if self.is_forgotten(&volume.folder.join(inside)) => continue,
                Clue::Configured => Evidence::Configured,
                Clue::Served(_) | Clue::Seen => Evidence::Remembered,
            };
            evidence.entry(inside).and_modify(|known| *known = found.max(*known)).or_insert(found);
        }
        evidence.retain(|inside, evidence| {
            let is_expected_and_there = *evidence <= Evidence::Configured && bound_onto_themselves.contains(inside);
            !is_expected_and_there && !pseudo.iter().any(|pseudo| inside.starts_with(pseudo))
        });

        let is_outermost = |inside: &Path| !inside.ancestors().skip(1).any(|above| evidence.contains_key(above));
        let disk = |inside: &Path, evidence| InnerDisk {
            export: path.to_owned(),
            export_folder: volume.folder.clone(),
            folder: volume.folder.join(inside),
            export_identity: volume.identity,
            evidence,
        };
        let outermost = evidence.iter().filter(|(inside, _)| is_outermost(inside));
        outermost.map(|(inside, evidence)| (path.join(inside), disk(inside, *evidence))).collect()
    }

    fn is_forgotten(&self, folder: &Path) -> bool {
        self.memory.inner_disks.get(folder).is_some_and(|disk| disk.is_forgotten)
    }

    fn leads_to_an_export(&self, path: &Path) -> bool {
        self.wanted.contains_key(path) || exports_below(self.wanted, path).next().is_some()
    }
}

pub fn exports_below<'a>(wanted: &'a Wanted, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Vec<Export>)> {
    let after = wanted.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
    after.take_while(move |(export, _)| export.starts_with(path))
}

fn grouped<'a>(clues: impl Iterator<Item = (&'a Path, Clue<'a>)>) -> Clues<'a> {
    let mut grouped = Clues::new();
    clues.for_each(|(place, clue)| grouped.entry(place).or_default().push(clue));
    grouped
}

/// The clues about places below `folder`, each with its path from there.
fn below<'a>(clues: &'a Clues<'a>, folder: &'a Path) -> impl Iterator<Item = (&'a Path, Clue<'a>)> {
    let after = clues.range::<&Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    let inside = after.map_while(move |(place, clues)| Some((place.strip_prefix(folder).ok()?, clues)));
    inside.flat_map(|(inside, clues)| clues.iter().map(move |clue| (inside, *clue)))
}
