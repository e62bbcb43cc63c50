//! How `serve` learns of the private volumes, and of each change, while it reads only what has changed.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use super::store::{LIVE, Store};
use crate::adapters::volumes::disk::{Disk, HOME, RECORDS};
use crate::adapters::volumes::record::Record;
use crate::adapters::volumes::reserve;
use crate::host::Host;

/// It differs after any change of a file, or of a folder's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp([u64; 4]);

impl Stamp {
    fn of(found: Option<Stat>) -> Self {
        let numbers = |it: Stat| [it.st_ino, it.st_size as u64, it.st_mtime as u64, it.st_mtime_nsec];
        Self(found.map(numbers).unwrap_or_default())
    }
}

/// Of the records' folder, and of the files'.
pub type Stamps = [Stamp; 2];

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub stamps: Stamps,
    /// False if there is no folder of records, as on a new disk or beneath one that is not mounted.
    pub has_records: bool,
    pub volumes: BTreeMap<String, Listed>,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub stamp: Stamp,
    /// `None` if it is as it was known.
    pub record: Option<Result<Record, String>>,
    /// The inode of its file, unless that is missing or in the trash.
    pub file: Option<u64>,
}

fn stamps(top: &Path) -> Stamps {
    [RECORDS, LIVE].map(|folder| Stamp::of(rustix::fs::stat(top.join(HOME).join(folder)).ok()))
}

/// Changes nothing, and does not wait for a frozen disk.
pub fn list(host: &Host, disk: &Disk, known: &BTreeMap<String, Stamp>) -> Result<Listing> {
    let mut listing = Listing { stamps: stamps(&disk.path), ..Listing::default() };
    let Some(home) = disk.open_for_reading(host)?.1 else { return Ok(listing) };
    let Some(records) = disk.records_in(&home)? else { return Ok(listing) };
    let files = home.child(LIVE)?.map(|live| live.inodes()).transpose()?.unwrap_or_default();
    for name in records.folder.names()? {
        let name = name?;
        let Some(volume) = name.to_str().unwrap_or_default().strip_suffix(".json") else { continue };
        let stamp = Stamp::of(records.folder.stat(&name)?);
        let record = match known.get(volume) == Some(&stamp) {
            true => None,
            false => match records.get(volume).transpose() {
                Some(read) => Some(read.map_err(|error| format!("{error:#}"))),
                None => continue,
            },
        };
        listing
            .volumes
            .insert(volume.to_owned(), Listed { stamp, record, file: files.get(&Store::file_name(volume)).copied() });
    }
    Ok(Listing { has_records: true, ..listing })
}

/// Returns at once if the records or the files are not as `known`, and otherwise when they change or the time is up. Says
/// whether they have changed.
pub fn await_a_change(top: &Path, known: Stamps, longest: Duration) -> Result<bool> {
    let watch = || {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC).ok()?;
        let changes = AddWatchFlags::IN_ATTRIB | AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_DELETE;
        // `provision` ends each change by setting the time of the records' folder. Until there is one, it is awaited.
        let places = [
            (top.join(HOME).join(RECORDS), changes),
            (top.join(HOME), AddWatchFlags::IN_CREATE),
            (top.to_owned(), AddWatchFlags::IN_CREATE),
        ];
        places.iter().find_map(|(place, events)| inotify.add_watch(place, *events).ok()).map(|_| inotify)
    };
    // A node that has no inotify instance left is only slower.
    let inotify = watch();
    if stamps(top) == known {
        let mut awaited = Vec::from_iter(inotify.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        poll(&mut awaited, PollTimeout::try_from(longest)?)?;
    }
    Ok(stamps(top) != known)
}

/// Whether sparse volumes may write. It fails on a disk that takes no writes, and waits for a frozen one.
pub fn has_room(host: &Host, disk: &Disk, had_room: bool) -> Result<bool> {
    let Some(home) = disk.open(host)?.1 else { return Ok(true) };
    if !home.has(LIVE)? {
        return Ok(true);
    }
    Ok(reserve::refill(&home)? || (had_room && home.space()?.1 >= reserve::FULL_BELOW))
}

/// On a full disk, gives the server's state some of the reserve.
pub fn make_room_for_the_state(host: &Host, disk: &Disk) -> Result<()> {
    if let Some(home) = disk.open_for_reading(host)?.1
        && home.space()?.1 < reserve::FULL_BELOW
    {
        reserve::give_some(&home)?;
    }
    Ok(())
}
