//! `nfsprep volumes`. It works on the disk, and leaves what needs the API server to the `provision` that runs there.

use std::path::Path;

use anyhow::{Result, bail};

use crate::adapters::volumes::requests::{self, Change, Request};
use crate::adapters::volumes::{Disk, Entry, Record, Stage, Survey, VolumeState, convert, open};
use crate::host::Host;
use crate::input::shorten;
use crate::problem::Problem;
use crate::report::volumes::{Changes, Conversion, ListedVolume, VolumeList};
use crate::stop::Stop;

fn host_and_disk(folder: &Path) -> Result<(Host, Disk)> {
    Ok((Host::resident(&Stop::never())?, Disk::new(std::path::absolute(folder)?)))
}

pub fn list(folder: &Path) -> Result<VolumeList> {
    let (host, disk) = &host_and_disk(folder)?;
    let survey = Survey::take(host, disk)?;
    let listed = |entry: &Entry| ListedVolume {
        claim: entry.record.label(),
        volume: entry.record.order.volume(),
        kind: if entry.record.private.is_some() { "private" } else { "folder" },
        size_bytes: entry.record.order.bytes,
        used_bytes: entry.used.map(|used| used.bytes),
        files: entry.used.map(|used| used.files),
        state: state(entry),
        seconds_left: entry.record.seconds_left(&survey.uptime),
        fault: entry.fault.clone(),
    };
    let mut volumes = Vec::from_iter(survey.volumes.iter().map(listed));
    volumes.sort_by(|one, other| one.claim.cmp(&other.claim));
    Ok(VolumeList { volumes, without_a_record: survey.unrecorded, unreadable_records: survey.unreadable })
}

fn state(entry: &Entry) -> &'static str {
    match (&entry.record.stage, entry.record.state()) {
        (Stage::New { .. }, _) => "new",
        (Stage::Trashed { .. }, _) => "trash",
        _ if !entry.is_in_place() => "gone",
        (_, VolumeState::Missing) => "orphan",
        (_, VolumeState::Released) => "released",
        (_, VolumeState::Present | VolumeState::Doomed) => "bound",
    }
}

/// `name` is that of a volume, or `NAMESPACE/CLAIM`.
pub fn purge(folder: &Path, name: &str, dry_run: bool) -> Result<Changes> {
    let (host, disk) = &host_and_disk(folder)?;
    let survey = Survey::take(host, disk)?;
    let mut named = Vec::from_iter(
        survey.volumes.iter().filter(|it| it.record.order.volume() == name || it.record.label() == name),
    );
    if named.iter().any(|entry| ["trash", "orphan"].contains(&state(entry))) {
        named.retain(|entry| ["trash", "orphan"].contains(&state(entry)));
    }
    let record: &Record = match named[..] {
        [entry] => &entry.record,
        [] => bail!(Problem::new(
            format!("there is no volume {:?}", shorten(name)),
            "Give one that `nfsprep volumes DIR` lists."
        )),
        _ => {
            let volumes = Vec::from_iter(named.iter().map(|entry| entry.record.order.volume())).join(", ");
            bail!(Problem::new(format!("{name} has had several volumes"), format!("Name one of them: {volumes}.")))
        }
    };
    let volume = record.order.volume();
    if !record.is_trashed() {
        return Ok(Changes { dry_run, changes: requests::ask(host, disk, &Request::PurgeOrphan { volume, dry_run })? });
    }
    if !dry_run {
        open(host, disk, record.private.is_some())?.purge_from_the_trash(&volume)?;
    }
    Ok(Changes {
        dry_run,
        changes: vec![Change { claim: record.label(), volume, change: "removed for good".to_owned() }],
    })
}

pub fn republish(folder: &Path, dry_run: bool) -> Result<Changes> {
    let (host, disk) = &host_and_disk(folder)?;
    Ok(Changes { dry_run, changes: requests::ask(host, disk, &Request::Republish { dry_run })? })
}

pub fn convert(folder: &Path, dry_run: bool) -> Result<Conversion> {
    let (host, disk) = &host_and_disk(folder)?;
    Ok(Conversion { dry_run, volumes: if dry_run { convert::plan(host, disk) } else { convert::run(host, disk) }? })
}
