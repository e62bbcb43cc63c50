//! Turns the folders of a disk into private volumes.
//!
//! A volume is a folder until its record is replaced, and private from then on. Before that, its file is only a copy that
//! the next run makes again. After it, the folder is only left over. So a kill at any point loses nothing.

mod compare;
mod copy;
mod measure;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use serde::Serialize;

use self::measure::Measure;
use super::disk::{Disk, TRASH};
use super::folder::Folder;
use super::folders::Folders;
use super::ledger::is_out_of_room;
use super::private::{self, DATA, Mounted, Store, VolumeFile, allocation, layout};
use super::record::{Conversion, Order, Private, Record, Sizes, Stage};
use super::{reserve, walk};
use crate::crash;
use crate::host::Host;
use crate::problem::Problem;

#[derive(Serialize)]
pub struct Converted {
    /// As `NAMESPACE/CLAIM`.
    pub claim: String,
    pub volume: String,
    pub former_bytes: u64,
    pub size_bytes: u64,
    /// `None` in a dry run, and for a volume in the trash.
    pub is_reserved: Option<bool>,
}

/// A folder that is to be converted.
struct Source {
    record: Record,
    /// The folder that it is in. `None` if it is gone.
    parent: Option<Folder>,
    measure: Measure,
}

impl Source {
    /// Fails on what could not be copied.
    fn measure(top: &Folder, home: &Folder, record: Record) -> Result<Self> {
        let (name, mut measure) = (record.order.folder(), Measure::default());
        let parent = if record.is_trashed() { home.child(TRASH)? } else { Some(Folder(top.0.try_clone()?)) };
        let parent = match parent {
            Some(parent) if parent.child(&name).with_context(|| format!("opening {name}"))?.is_some() => Some(parent),
            _ => None,
        };
        if let Some(parent) = &parent {
            walk::walk(parent, &name, &mut measure).with_context(|| format!("reading {name}"))?;
        }
        Ok(Self { record, parent, measure })
    }

    fn new_size(&self) -> u64 {
        self.measure.size_for(self.record.order.bytes.min(layout::MOST_BYTES))
    }

    /// What its copy takes of the disk, while the folder is still there.
    fn room_needed(&self) -> u64 {
        let journal = layout::journal_mebibytes(self.new_size()) << 20;
        self.measure.bytes + self.measure.files * layout::INODE_BYTES + journal + reserve::FULL_BELOW
    }
}

/// What a conversion would do. It changes nothing, and fails where that could not be finished.
pub fn plan(host: &Host, disk: &Disk) -> Result<Vec<Converted>> {
    let (top, Some(home)) = disk.open(host)? else { return Ok(Vec::new()) };
    let Some(records) = disk.records_in(&home)? else { return Ok(Vec::new()) };
    let all = records.all()?.clone();
    if let Some(error) = all.unreadable.values().next() {
        bail!(Problem::new(error.clone(), "Restore that record from a backup, or move it away, and convert again."));
    }
    let (store, mut planned) = (Store::open(&home)?, Vec::new());
    for (volume, record) in all.by_volume.into_iter().filter(|(_, record)| record.awaits_conversion()) {
        let (claim, mut size_bytes) = (record.label(), record.order.bytes);
        let former_bytes = record.conversion().map_or(size_bytes, |conversion| conversion.former_bytes);
        if record.private.is_none() {
            let source = Source::measure(&top, &home, (*record).clone())?;
            // The copy of a run that was cut off is removed first.
            let free = top.space()?.1 + store.as_ref().map_or(Ok(0), |store| store.allocated_bytes(&volume))?;
            let (needed, free) = (HumanBytes(source.room_needed()), HumanBytes(free));
            ensure!(
                needed.0 <= free.0,
                Problem::new(
                    format!("the copy of {claim} takes {needed} beside its folder, and the disk has {free} free"),
                    "Enlarge the disk, or remove files, and convert again."
                )
            );
            size_bytes = source.new_size();
        }
        planned.push(Converted { claim, volume, former_bytes, size_bytes, is_reserved: None });
    }
    Ok(planned)
}

/// Converts one folder after another, so that the disk needs room for only one copy. Their room is reserved at the end.
pub fn run(host: &Host, disk: &Disk) -> Result<Vec<Converted>> {
    let mut all = plan(host, disk)?;
    if all.is_empty() {
        return Ok(all);
    }
    [private::MKE2FS, private::E2FSCK].iter().try_for_each(|program| program.find(host).map(drop))?;
    let folders = Folders::open(host, disk)?;
    folders.ledger.locked(|| {
        let store = Store::ensure(&folders.ledger.home)?;
        for it in &all {
            tracing::info!("converting {}", it.claim);
            convert(host, &folders, &store, &it.volume).with_context(|| format!("converting {}", it.claim))?;
        }
        all.iter_mut().try_for_each(|it| finish(&folders, &store, it))
    })?;
    Ok(all)
}

fn convert(host: &Host, folders: &Folders, store: &Store, volume: &str) -> Result<()> {
    let ledger = &folders.ledger;
    let Some(mut record) = ledger.records.get(volume)? else { return Ok(()) };
    if record.private.is_none() {
        // Its deletion may have been cut off halfway.
        record.is_trashed().then(|| folders.move_to_the_trash(&record)).transpose()?;
        let source = Source::measure(&ledger.top, &ledger.home, record.clone())?;
        if source.parent.is_none() && !matches!(record.stage, Stage::Published { .. }) {
            folders.drop_quota(&record)?;
            return ledger.records.remove(&record);
        }
        let conversion = Some(Conversion { former_bytes: record.order.bytes, is_finished: false });
        record.order = Order { bytes: source.new_size(), sizes: Sizes::BestEffort, ..record.order };
        if let Some(parent) = &source.parent {
            make_the_copy(host, store, parent, &record, &source.measure)?;
        }
        crash::point();
        record = record.made_private(Private { conversion, ..Private::random()? });
        ledger.save(&record)?;
    }
    for parent in [&ledger.top, &store.trash] {
        parent.remove_tree(&record.order.folder()).context("removing its folder")?;
    }
    folders.drop_quota(&record)
}

fn make_the_copy(host: &Host, store: &Store, parent: &Folder, record: &Record, measure: &Measure) -> Result<()> {
    let (volume, name) = (record.order.volume(), record.order.folder());
    store.live.remove(&Store::file_name(&volume))?;
    store.remove(&volume)?;
    store.make(host, &record.order, measure.has_large_attributes)?;
    let file = VolumeFile::lock(store, &volume)?.context("its file is gone")?;
    let with_it_mounted = |work: &dyn Fn(&Mounted) -> Result<()>| {
        let mounted = file.mount(host, false)?;
        work(&mounted)?;
        crash::point();
        rustix::fs::syncfs(&mounted.top.0).context("writing the copy")?;
        let Mounted { device, mount, top, .. } = mounted;
        drop((mount, top));
        private::let_go(device)
    };
    // It is mounted afresh for the comparison, which so reads what is on the disk.
    let copied = with_it_mounted(&|it| copy::copy(parent, &name, &it.top, DATA).context("copying it")).and_then(|()| {
        with_it_mounted(&|it| compare::compare(parent, &name, &it.top, DATA)).map_err(|error| {
            let cause = format!("its copy differs from it: {error:#}");
            Problem::new(cause, "Its folder is kept. Stop whatever writes to it, and convert again.").into()
        })
    });
    if copied.is_err() {
        store.live.remove(&Store::file_name(&volume))?;
    }
    copied?;
    file.file.sync_all()?;
    if record.is_trashed() { file.move_to_the_trash(host, store, true) } else { Ok(()) }
}

fn finish(folders: &Folders, store: &Store, converted: &mut Converted) -> Result<()> {
    let Some(mut record) = folders.ledger.records.get(&converted.volume)? else { return Ok(()) };
    if let Some(file) = store.open_for_writing(&converted.volume)? {
        let has_room = private::ensure_room(&folders.ledger, store, allocation::missing_bytes(&file)?).is_ok();
        let is_reserved = match has_room.then(|| allocation::fill_holes(&file).map_err(anyhow::Error::from)) {
            Some(Err(error)) if !is_out_of_room(&error) => return Err(error),
            reserved => matches!(reserved, Some(Ok(()))),
        };
        record.order.sizes = if is_reserved { Sizes::Enforced } else { Sizes::BestEffort };
        converted.is_reserved = Some(is_reserved);
    }
    converted.size_bytes = record.order.bytes;
    record.private.iter_mut().flat_map(|private| &mut private.conversion).for_each(|it| it.is_finished = true);
    crash::point();
    folders.ledger.save(&record)
}
