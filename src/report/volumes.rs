//! What `nfsprep volumes` prints.

use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};
use serde::Serialize;

use super::listings::{Listing, UNKNOWN, paragraphs, size, table};
use crate::adapters::volumes::convert::Converted;
use crate::adapters::volumes::requests::Change;

#[derive(Serialize)]
pub struct Conversion {
    pub dry_run: bool,
    pub volumes: Vec<Converted>,
}

impl Listing for Conversion {
    fn text(&self) -> String {
        if self.volumes.is_empty() {
            return "no volume is a folder\n".to_owned();
        }
        let row = |it: &Converted| {
            let room = it.is_reserved.map_or("-", |is_reserved| if is_reserved { "reserved" } else { "best-effort" });
            let [former, now] = [it.former_bytes, it.size_bytes].map(|bytes| HumanBytes(bytes).to_string());
            [it.claim.clone(), former, now, room.to_owned()]
        };
        let verb = if self.dry_run { "would be" } else { "are now" };
        table(["CLAIM", "CLAIMED", "SIZE", "ROOM"], self.volumes.iter().map(row)) + &format!("\nthese {verb} private\n")
    }
}

#[derive(Serialize)]
pub struct VolumeList {
    pub volumes: Vec<ListedVolume>,
    /// Folders and files that are named as a volume's. nfsprep leaves them alone.
    pub without_a_record: Vec<String>,
    pub unreadable_records: Vec<String>,
}

#[derive(Serialize)]
pub struct ListedVolume {
    /// As `NAMESPACE/CLAIM`.
    pub claim: String,
    pub volume: String,
    pub kind: &'static str,
    pub size_bytes: u64,
    /// `None` where the disk does not count it.
    pub used_bytes: Option<u64>,
    pub files: Option<u64>,
    pub state: &'static str,
    /// In the trash.
    pub seconds_left: Option<u64>,
    pub fault: Option<String>,
}

impl Listing for VolumeList {
    fn text(&self) -> String {
        let row = |it: &ListedVolume| {
            let state = match it.seconds_left {
                Some(seconds) => format!("{}, for {}", it.state, HumanDuration(Duration::from_secs(seconds))),
                None => it.state.to_owned(),
            };
            let files = it.files.map_or(UNKNOWN.to_owned(), |files| files.to_string());
            [it.claim.clone(), size(Some(it.size_bytes)), size(it.used_bytes), files, state, it.volume.clone()]
        };
        let faults = self.volumes.iter().filter_map(|it| Some(format!("{}: {}", it.claim, it.fault.as_ref()?)));
        let foreign = self.without_a_record.iter().map(|name| format!("{name:?} has no record, and is left alone"));
        table(["CLAIM", "SIZE", "USED", "FILES", "STATE", "VOLUME"], self.volumes.iter().map(row))
            + &paragraphs("", faults.chain(foreign).chain(self.unreadable_records.iter().cloned()))
    }
}

#[derive(Serialize)]
pub struct Changes {
    pub dry_run: bool,
    pub changes: Vec<Change>,
}

impl Listing for Changes {
    fn text(&self) -> String {
        let verb = if self.dry_run { "would be" } else { "was" };
        let lines = String::from_iter(
            self.changes.iter().map(|it| format!("{}: {} {verb} {}\n", it.claim, it.volume, it.change)),
        );
        if lines.is_empty() { "nothing needs to change\n".to_owned() } else { lines }
    }
}
