//! The steps from what is applied to a layout. It is pure.
//!
//! The kernel caches mountd's answers, so the clients of an export notice no step that leaves its mounts and its lines
//! alone. A flush of the caches only has them ask mountd again. So a change closes the paths that it concerns, in the
//! table, and leaves mountd running.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::compare::Outcome;
use super::layout::{Layout, Listing, Offer};
use super::observed::Departures;
use super::table::{Spellings, Table};
use super::tree::{Content, Layer, Mounts, Slot};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    WriteTable(Table),
    /// Waits until mountd has read the table, so that no answer from the old one can arrive after a flush.
    AwaitMountd,
    /// Has the kernel ask mountd about each file handle again. From here on, a closed export's clients wait.
    ForgetHandles,
    /// Ends the plan. A client may have opened a file just before its export was closed, so look and plan again.
    LookAgain,
    /// Locks would pin a failed file system, which a new mount of its disk would then reuse.
    DropLocks(PathBuf),
    /// With all that is mounted inside it.
    Unmount(Slot),
    MakeFolder(PathBuf),
    Mount(Slot, Content),
    /// mountd looks at every export to find one, so it may be stuck on a hung disk. It also enters the top of the tree
    /// once, at its start, and sees no later mount or unmount there.
    ReplaceMountd,
    /// Gets an answer to the clients that mountd has left without one.
    WakeWaitingClients,
    /// Also lets go of the disks that were unmounted. With `clients`, the kernel asks again who each address is.
    FlushCaches {
        clients: bool,
    },
}

/// What the steps so far have done. A plan that was cut short leaves its debts here, for the next one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Applied {
    /// `None` until the first is written.
    pub table: Option<Table>,
    pub mounts: Mounts,
    folders: BTreeSet<PathBuf>,
    caches_are_stale: bool,
    clients_have_changed: bool,
    a_wait_has_ended: bool,
    the_top_has_changed: bool,
}

/// The disks that need more than an unmount, by the paths that they were served at.
#[derive(Default)]
pub struct Ailing {
    pub silent: BTreeSet<PathBuf>,
    pub failed: BTreeSet<PathBuf>,
}

impl Ailing {
    pub fn of(earlier: &Outcome, now: &Outcome, departures: &Departures) -> Self {
        let has_failed =
            |path: &&PathBuf| earlier.served(path).is_some_and(|it| departures.failed.contains(&it.volume.device));
        Self {
            // The silence of a disk whose export was just removed is known only from before.
            silent: earlier
                .silent
                .iter()
                .filter(|path| !now.statuses.contains_key(*path))
                .chain(&now.silent)
                .cloned()
                .collect(),
            failed: earlier.statuses.keys().filter(has_failed).cloned().collect(),
        }
    }
}

impl Applied {
    pub fn record(&mut self, step: &Step) {
        match step {
            Step::WriteTable(table) => {
                let before = self.table.replace(table.clone()).unwrap_or_default();
                self.caches_are_stale = true;
                self.clients_have_changed |= before.clients != table.clients;
                self.a_wait_has_ended |= !before.waiting.is_subset(&table.waiting);
            }
            Step::Unmount(slot) => {
                Vec::from_iter(mounted_from(&self.mounts, slot).cloned())
                    .iter()
                    .for_each(|it| _ = self.mounts.remove(it));
                self.caches_are_stale = true;
                self.the_top_has_changed |= slot.path == Path::new("/");
            }
            Step::Mount(slot, content) => {
                self.mounts.insert(slot.clone(), content.clone());
                self.caches_are_stale = true;
                self.the_top_has_changed |= slot.path == Path::new("/");
            }
            Step::ReplaceMountd => self.the_top_has_changed = false,
            Step::MakeFolder(path) => _ = self.folders.insert(path.clone()),
            Step::WakeWaitingClients => self.a_wait_has_ended = false,
            Step::FlushCaches { clients } => {
                self.caches_are_stale = false;
                self.clients_have_changed &= !clients;
            }
            Step::AwaitMountd | Step::ForgetHandles | Step::LookAgain | Step::DropLocks(_) => {}
        }
    }

    pub fn offer(&self, path: &Path) -> Option<Offer> {
        self.table.as_ref()?.offers.get(path).copied()
    }
}

/// The mount in `slot`, and all that lie on top of it or inside it.
fn mounted_from<'a>(mounts: &'a Mounts, slot: &'a Slot) -> impl Iterator<Item = &'a Slot> {
    mounts.range(slot..).map(|(other, _)| other).take_while(|other| other.path.starts_with(&slot.path))
}

pub fn plan(layout: &Layout, applied: &Applied, ailing: &Ailing, spellings: Spellings) -> Vec<Step> {
    let mut planner = Planner { layout, ailing, spellings, before: applied, after: applied.clone(), steps: Vec::new() };
    let changes = MountChanges::between(&applied.mounts, &layout.mounts);
    let to_withdraw = planner.exports_to_withdraw(&changes);
    if to_withdraw.is_empty() {
        planner.change_mounts(&changes);
        planner.publish(&changes);
    } else {
        planner.withdraw(&to_withdraw, &changes);
    }
    planner.steps
}

struct MountChanges<'a> {
    to_remove: BTreeSet<&'a Slot>,
    to_add: Vec<(&'a Slot, &'a Content)>,
    paths: BTreeSet<&'a Path>,
}

impl<'a> MountChanges<'a> {
    /// A mount stays as it is, unless it differs or one beneath it or around it comes or goes.
    fn between(mounted: &'a Mounts, wanted: &'a Mounts) -> Self {
        let changed = mounted.iter().filter(|(slot, content)| wanted.get(slot) != Some(content)).map(|(slot, _)| slot);
        let new = wanted.keys().filter(|slot| !mounted.contains_key(slot));
        let to_remove = BTreeSet::from_iter(changed.chain(new).flat_map(|slot| mounted_from(mounted, slot)));
        let to_add =
            Vec::from_iter(wanted.iter().filter(|(slot, _)| !mounted.contains_key(slot) || to_remove.contains(slot)));
        let paths =
            to_remove.iter().chain(to_add.iter().map(|(slot, _)| slot)).map(|slot| slot.path.as_path()).collect();
        Self { to_remove, to_add, paths }
    }

    fn concern(&self, path: &Path) -> bool {
        !self.paths.is_empty() && path.ancestors().any(|above| self.paths.contains(above))
    }
}

struct Planner<'a> {
    layout: &'a Layout<'a>,
    ailing: &'a Ailing,
    spellings: Spellings<'a>,
    before: &'a Applied,
    /// As it will be after `steps`.
    after: Applied,
    steps: Vec<Step>,
}

impl<'a> Planner<'a> {
    fn add(&mut self, step: Step) {
        self.after.record(&step);
        self.steps.push(step);
    }

    fn write_table(&mut self, offer_of: impl Fn(&Path, &Listing) -> Option<Offer>) {
        let table = Table::of(self.layout, offer_of, self.spellings);
        if self.after.table.as_ref() != Some(&table) {
            self.add(Step::WriteTable(table));
        }
    }

    /// The open exports whose clients must be stopped before any mount is touched. A silent disk is not among them: a
    /// flush would send every other client to a mountd that is stuck on it.
    fn exports_to_withdraw(&self, changes: &MountChanges) -> BTreeSet<&'a Path> {
        let must_stop = |path: &Path| {
            let slot = Slot::new(path, Layer::Folder);
            let is_closing = self.layout.listings.get(path).is_some_and(|listing| listing.offer != Offer::Open);
            let is_another_folder = match (self.before.mounts.get(&slot), self.layout.mounts.get(&slot)) {
                (Some(Content::Folder { identity: old, .. }), Some(Content::Folder { identity: new, .. })) => {
                    old != new
                }
                _ => false,
            };
            // A detached mount loses the mounts inside it, and would show the folders beneath them.
            let has_mounts_inside = || mounted_from(&self.before.mounts, &slot).any(|inner| inner.path != path);
            is_closing || is_another_folder || (changes.concern(path) && has_mounts_inside())
        };
        let offers = self.before.table.iter().flat_map(|table| &table.offers);
        let open = offers.filter(|(_, offer)| **offer == Offer::Open).map(|(path, _)| path.as_path());
        open.filter(|path| !self.ailing.silent.contains(*path) && must_stop(path)).collect()
    }

    fn withdraw(&mut self, exports: &BTreeSet<&Path>, changes: &MountChanges) {
        let before = self.before;
        self.write_table(|path, listing| match before.offer(path) {
            _ if exports.contains(path) => Some(Offer::Closed),
            offer if !changes.concern(path) || offer == Some(listing.offer) => Some(listing.offer),
            offer => offer.map(|_| Offer::Closed),
        });
        [Step::AwaitMountd, Step::ForgetHandles, Step::LookAgain].into_iter().for_each(|step| self.add(step));
    }

    /// A path is closed while its mounts change, or its lines would apply to what is mounted there in between.
    fn change_mounts(&mut self, changes: &MountChanges) {
        let (layout, before, ailing) = (self.layout, self.before, self.ailing);
        if !changes.paths.is_empty() {
            self.write_table(|path, listing| match changes.concern(path) {
                true => (before.offer(path).is_some() || listing.access.is_some()).then_some(Offer::Closed),
                false => Some(listing.offer),
            });
        }
        let folders_to_remove =
            changes.to_remove.iter().filter(|slot| slot.layer == Layer::Folder).map(|slot| &slot.path);
        for path in folders_to_remove.clone().filter(|path| ailing.failed.contains(*path)) {
            self.add(Step::DropLocks(path.clone()));
        }
        let paths_to_remove = BTreeSet::from_iter(changes.to_remove.iter().map(|slot| slot.path.as_path()));
        for &slot in changes.to_remove.iter().rev() {
            if !slot.path.ancestors().skip(1).any(|above| paths_to_remove.contains(above)) {
                self.add(Step::Unmount(slot.clone()));
            }
        }
        if folders_to_remove.into_iter().any(|path| ailing.silent.contains(path)) {
            self.add(Step::ReplaceMountd);
        }
        for &path in layout.folders.iter().filter(|path| !before.folders.contains(**path)) {
            self.add(Step::MakeFolder(path.to_owned()));
        }
        for &(slot, content) in &changes.to_add {
            self.add(Step::Mount(slot.clone(), content.clone()));
        }
    }

    fn publish(&mut self, changes: &MountChanges) {
        if self.after.the_top_has_changed {
            self.add(Step::ReplaceMountd);
        }
        self.write_table(|_, listing| Some(listing.offer));
        if !self.after.caches_are_stale && !self.after.a_wait_has_ended {
            return;
        }
        let flush = Step::FlushCaches { clients: self.after.clients_have_changed };
        self.add(Step::AwaitMountd);
        if self.after.a_wait_has_ended {
            // The kernel's refusals are cached by mount. They are in the way only where the mount is still the same.
            let is_reopened = |(path, listing): (&&Path, &Listing)| {
                listing.offer == Offer::Open && self.before.offer(path) == Some(Offer::Closed) && !changes.concern(path)
            };
            if self.layout.listings.iter().any(is_reopened) {
                self.add(Step::FlushCaches { clients: false });
            }
            self.add(Step::WakeWaitingClients);
        }
        self.add(flush);
    }
}
