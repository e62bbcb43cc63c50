//! The memory of the exports while `serve` runs. It is loaded, absent or unread, and unread memory is never saved over:
//! it may know of a disk that is missing. It is pure.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::bare_folders::BareFolder;
use super::compare::Outcome;
use super::inner_disks::InnerDisk;
use super::memory::{Memory, RememberedInnerDisk};
use super::wanted::Wanted;
use crate::problem::Problem;

/// What a read of the state folder gave.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    Loaded(Memory),
    Absent,
    /// Cut short, garbled, or of a later format.
    Damaged(Vec<u8>),
    /// With the error of the read.
    Unreachable(String),
}

#[derive(Default)]
pub struct Remembered {
    pub memory: Memory,
    /// Whether `memory` has yet to be stored.
    pub has_changed: bool,
    /// `Damaged` or `Unreachable`.
    unread: Option<Stored>,
    /// The paths that `exports --forget` has been run for while it is unread.
    forgotten: BTreeSet<PathBuf>,
    damaged_file: Option<Vec<u8>>,
}

/// What to write to the state folder, in this order.
pub struct ToSave<'a> {
    pub damaged_file: Option<Vec<u8>>,
    pub memory: &'a Memory,
}

impl Remembered {
    pub fn new(stored: Stored) -> Self {
        match stored {
            Stored::Loaded(memory) => Self { memory, ..Self::default() },
            Stored::Absent => Self::default(),
            unread => Self { unread: Some(unread), ..Self::default() },
        }
    }

    pub fn is_unread(&self) -> bool {
        self.unread.is_some()
    }

    pub fn may_have_served(&self, path: &Path) -> bool {
        self.is_unread() || self.memory.disks.contains_key(path)
    }

    /// Whether clients may come to reclaim locks on this export.
    pub fn may_be_held(&self, path: &Path) -> bool {
        self.memory.disks.get(path).map_or(self.is_unread(), |disk| !disk.is_unheld)
    }

    /// That holds until each of these is served again.
    pub fn note_unheld(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            if let Some(disk) = self.memory.disks.get_mut(&path).filter(|disk| !disk.is_unheld) {
                (disk.is_unheld, self.has_changed) = (true, true);
            }
        }
    }

    pub fn fault(&self) -> Option<Problem> {
        let (file, start) = (Memory::FILE, "so it is not known which disks the exports lay on");
        Some(match self.unread.as_ref()? {
            Stored::Unreachable(error) => Problem::new(
                format!("the state folder's {file} cannot be read ({error}), {start}"),
                "Bring back the state folder's disk. The file is tried again every few seconds.",
            ),
            _ => Problem::new(
                format!("the state folder's {file} is damaged or of a later release, {start}"),
                "Put back a sound copy. Or mount every disk, and run `nfsprep exports --forget PATH` for each export \
                 that waits, or else for any one.",
            ),
        })
    }

    /// Takes the result of another read of unread memory. Returns whether the exports must be judged again.
    pub fn recall(&mut self, stored: Stored) -> bool {
        let stored = match stored {
            Stored::Loaded(memory) => memory,
            Stored::Absent => Memory::default(),
            unread => return self.unread.replace(unread.clone()) != Some(unread),
        };
        // What this `serve` has served, it could tell or was told.
        for (path, disk) in stored.disks.into_iter().filter(|(path, _)| !self.forgotten.contains(path)) {
            self.memory.disks.entry(path).or_insert(disk);
        }
        for (folder, disk) in stored.inner_disks {
            self.memory.inner_disks.entry(folder).or_insert(disk);
        }
        for (name, addresses) in stored.addresses {
            self.memory.addresses.entry(name).or_insert(addresses);
        }
        (self.unread, self.has_changed) = (None, true);
        true
    }

    /// Notes an `exports --forget`. Once every export is decided, a damaged file is put aside.
    pub fn note_forgotten(&mut self, path: &Path, wanted: &Wanted) {
        if self.is_unread() {
            self.forgotten.insert(path.to_owned());
        }
        let is_decided = |path: &PathBuf| self.memory.disks.contains_key(path) || self.forgotten.contains(path);
        let all_are_decided = wanted.keys().all(is_decided);
        if let Some(Stored::Damaged(bytes)) =
            self.unread.take_if(|it| all_are_decided && matches!(it, Stored::Damaged(_)))
        {
            (self.damaged_file, self.has_changed) = (Some(bytes), true);
        }
    }

    pub fn forget_disk(&mut self, path: &Path) {
        self.has_changed |= self.memory.disks.remove(path).is_some();
    }

    /// Accepts what lies beneath an inner disk and, if that is away, that it stays away.
    pub fn forget_inner_disk(&mut self, path: &Path, disk: &InnerDisk, bare: Option<&BareFolder>) {
        let is_forgotten = !disk.evidence.is_mounted();
        let known = self.memory.inner_disks.entry(disk.folder.clone()).or_default();
        *known =
            RememberedInnerDisk { is_lasting: known.is_lasting && !is_forgotten, is_forgotten, ..first_look(bare) };
        self.has_changed = true;
        if is_forgotten {
            self.forget_disk(path);
        }
    }

    /// Remembers the disks of an outcome that is in force. Returns the mount points of the inner disks that are new.
    pub fn learn(
        &mut self,
        wanted: &Wanted,
        outcome: &Outcome,
        bare_folders: &HashMap<PathBuf, BareFolder>,
    ) -> Vec<PathBuf> {
        for (path, disk) in &outcome.disks {
            if self.memory.disks.get(path) != Some(disk) {
                self.memory.disks.insert(path.clone(), disk.clone());
                self.has_changed = true;
            }
        }
        self.memory.trim(|path| wanted.contains_key(path) || outcome.statuses.contains_key(path));

        let (before, mut new) = (self.memory.inner_disks.clone(), Vec::new());
        self.memory.inner_disks.retain(|_, disk| disk.is_lasting || disk.is_forgotten);
        for InnerDisk { folder, evidence, .. } in outcome.inner_disks.values() {
            let bare = bare_folders.get(folder);
            let mut disk = match (before.get(folder).filter(|known| !known.is_forgotten), bare) {
                (_, Some(BareFolder::Absent)) => {
                    self.memory.inner_disks.remove(folder);
                    continue;
                }
                (Some(known), _) => *known,
                (None, _) => {
                    new.push(folder.clone());
                    first_look(bare)
                }
            };
            disk.is_lasting |= evidence.is_lasting();
            self.memory.inner_disks.insert(folder.clone(), disk);
        }
        self.has_changed |= self.memory.inner_disks != before;
        new
    }

    pub fn take_what_to_save(&mut self) -> Option<ToSave<'_>> {
        let must_save = !self.is_unread() && std::mem::take(&mut self.has_changed);
        must_save.then(|| ToSave { damaged_file: self.damaged_file.take(), memory: &self.memory })
    }
}

/// What lies beneath a disk when it becomes known is no fault. If that could not be seen, anything there is one.
fn first_look(bare: Option<&BareFolder>) -> RememberedInnerDisk {
    let newest_change_beneath = match bare {
        Some(BareFolder::Present { newest_change, .. }) => *newest_change,
        Some(BareFolder::Absent) | None => 0,
    };
    RememberedInnerDisk { newest_change_beneath, ..RememberedInnerDisk::default() }
}
