//! What the export tree and mountd's table should hold, for the states that a comparison has found. It is pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::path::Path;

use super::access::Access;
use super::bare_folders::BareFolder;
use super::compare::Outcome;
use super::observed::Observed;
use super::status::Served;
use super::tree::{Content, Layer, Mounts, Slot};
use super::wanted::Wanted;
use crate::adapters::exports::Export;

pub struct Layout<'a> {
    pub wanted: &'a Wanted,
    pub mounts: Mounts,
    /// The paths that need a folder in the tree's own tmpfs.
    pub folders: Vec<&'a Path>,
    pub listings: BTreeMap<&'a Path, Listing<'a>>,
    /// A client with a file handle of a closed export is told that it is stale, and does not wait.
    pub refuses_waiting_clients: bool,
}

/// One path of mountd's table.
pub struct Listing<'a> {
    pub offer: Offer,
    /// Empty for an inner disk that is no export.
    pub entries: &'a [Export],
    pub served: Option<&'a Served>,
    /// For an inner disk, if it or its cover is mounted in the tree.
    pub access: Option<&'a Access>,
    /// It is mounted inside another export or a cover, and NFSv3 clients are to cross into it.
    pub is_crossed_into: bool,
    /// NFSv4 clients walk through it to another export.
    pub leads_to_an_export: bool,
}

/// What a client gets that asks for a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Open,
    /// The cover: an empty, read-only folder.
    Empty,
    /// A client that has a file handle waits, and any other is refused.
    Closed,
}

impl<'a> Layout<'a> {
    pub fn of(wanted: &'a Wanted, outcome: &'a Outcome, observed: &Observed) -> Self {
        let mut layout = Self {
            wanted,
            mounts: Mounts::new(),
            folders: Vec::new(),
            listings: BTreeMap::new(),
            refuses_waiting_clients: false,
        };
        // For each path that has a mount, the export on top, or `None` if a cover is.
        let mut topmost = HashMap::<&Path, Option<&Served>>::new();
        for path in BTreeSet::from_iter(outcome.statuses.keys().chain(outcome.inner_disks.keys())) {
            let around = path.ancestors().skip(1).find_map(|above| Some((above, *topmost.get(above)?)));
            let (served, cover) = (outcome.served(path), cover_of(path, outcome, observed));
            let has_cover = cover.is_some();
            if around.is_none() {
                layout.folders.push(path);
            }
            if let Some(cover) = cover {
                layout.mounts.insert(Slot::new(path, Layer::Cover), cover);
                topmost.insert(path, None);
            }
            // A folder of the same mount as the export around it is already part of that one's bind.
            let is_bound = |served: &Served| {
                let outer = around.and_then(|(_, outer)| outer);
                !has_cover
                    && !served.is_kept
                    && outer.is_some_and(|it| it.volume.mount_point == served.volume.mount_point)
            };
            if let Some(served @ Served { volume, .. }) = served.filter(|served| !is_bound(served)) {
                let content = Content::Folder {
                    folder: volume.folder.clone(),
                    identity: volume.identity,
                    is_writable: volume.is_mounted_writable,
                    in_cover: around.filter(|(_, outer)| outer.is_none()).map(|(cover, _)| cover.to_owned()),
                };
                layout.mounts.insert(Slot::new(path, Layer::Folder), content);
                topmost.insert(path, Some(served));
            }

            let (is_an_export, leads_to_an_export) =
                (outcome.statuses.contains_key(path), has_served_below(path, outcome));
            let offer = match served {
                Some(_) => Offer::Open,
                None if has_cover && (leads_to_an_export || !is_an_export) => Offer::Empty,
                None if is_an_export => Offer::Closed,
                None => continue,
            };
            let entries = if is_an_export { outcome.entries(path, wanted) } else { &[] };
            let access = outcome.access.get(path).filter(|_| has_cover || served.is_some());
            let is_crossed_into = access.is_some() || around.is_some_and(|(_, outer)| outer.is_none());
            layout
                .listings
                .insert(path, Listing { offer, entries, served, access, is_crossed_into, leads_to_an_export });
        }
        layout
    }
}

fn cover_of(path: &Path, outcome: &Outcome, observed: &Observed) -> Option<Content> {
    let disk = outcome.inner_disks.get(path)?;
    match observed.bare_folders.get(&disk.folder) {
        _ if observed.failed_mounts.contains_key(&Slot::new(path, Layer::Cover)) => None,
        Some(BareFolder::Absent) => None,
        Some(BareFolder::Present { id, .. }) => Some(Content::Cover { over: Some(*id) }),
        None => Some(Content::Cover { over: None }),
    }
}

fn has_served_below(path: &Path, outcome: &Outcome) -> bool {
    let after = outcome.statuses.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
    after.take_while(|(below, _)| below.starts_with(path)).any(|(_, status)| status.served().is_some())
}
