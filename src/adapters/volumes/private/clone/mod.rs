//! Copies a volume that is in use, as it was at one instant. The copy is what a power cut would have left, so its journal is
//! replayed when it is first attached.
//!
//! ```text
//! begin:   a reflink, which is the whole copy; or else the blocks of the files that are not being written
//! finish:  with no reflink, all other used blocks, while the source's clients wait
//! seal:    the copy gets its own room, and its name
//! ```
//!
//! Nothing is frozen, since a freeze outlives whoever made it. The caller keeps clients away, and the device's counters prove
//! that nothing was written.

mod quiet_files;
mod ranges;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

pub use self::quiet_files::QuietFile;
use self::ranges::Ranges;
use super::store::{CloneProgress, Store};
use super::{allocation, layout};
use crate::adapters::volumes::record::{Order, Sizes};
use crate::crash;
use crate::host::ext4::{self, BLOCK_BYTES};
use crate::host::loop_device::LoopDevice;

const PIECE: usize = 4 << 20;
/// A later round takes the files that were being written in the one before.
const ROUNDS: usize = 3;
/// A request that was under way may still write during the first.
const TRIES: usize = 5;
const BETWEEN_PROGRESS: Duration = Duration::from_secs(2);

pub struct Cloning<'a> {
    pub store: &'a Store,
    /// The copy's.
    pub order: &'a Order,
    pub source_top: &'a File,
    pub source_device: &'a LoopDevice,
    /// Open for reading. Only its holes are looked at: its bytes are read through the device, which alone is never behind.
    pub source_file: &'a File,
}

#[derive(Serialize, Deserialize)]
pub enum Begun {
    /// An earlier try has got to its end.
    Finished,
    /// With how long the source's writers have waited.
    Reflinked(Duration),
    /// These files have been copied.
    Copied(Vec<QuietFile>),
}

impl Cloning<'_> {
    pub fn begin(&self) -> Result<Begun> {
        let Some(copy) = self.store.start_a_file(&self.order.volume())? else { return Ok(Begun::Finished) };
        // The copy is to have whatever was written before it was asked for.
        rustix::fs::syncfs(self.source_top)?;
        let started = Instant::now();
        if rustix::fs::ioctl_ficlone(&copy, self.source_file).is_ok() {
            return Ok(Begun::Reflinked(started.elapsed()));
        }
        copy.set_len(0)?;
        allocation::extend(&copy, self.length()?, self.order.sizes == Sizes::Enforced).context("making its file")?;
        let mut copier = Copier::new(self, &copy, self.used_blocks(&copy)?.bytes())?;
        let (mut pending, mut copied) = (quiet_files::large_files(self.source_top), Vec::<QuietFile>::new());
        for _ in 0..ROUNDS {
            for inode in std::mem::take(&mut pending) {
                let Some(file) = QuietFile::look_at(self.source_top, inode) else {
                    pending.push(inode);
                    continue;
                };
                file.blocks.iter().try_for_each(|range| copier.copy(range.clone()))?;
                copied.push(file);
            }
            pending.extend(copied.extract_if(.., |file| !file.is_unchanged(self.source_top)).map(|file| file.inode));
            crash::point_in_the_disk_worker();
        }
        // So that the writes of `finish` do not wait for these.
        copy.sync_data()?;
        rustix::fs::syncfs(self.source_top)?;
        Ok(Begun::Copied(copied))
    }

    /// No new request reaches the source meanwhile.
    pub fn finish(&self, copied: &[QuietFile]) -> Result<()> {
        let copy = self.store.open_the_unfinished(&self.order.volume())?;
        self.source_device.count_writes()?;
        for _ in 0..TRIES {
            rustix::fs::syncfs(self.source_top)?;
            let before = self.source_device.writes()?;
            let unchanged = copied.iter().filter(|file| file.is_unchanged(self.source_top));
            let rest = self.used_blocks(&copy)?.without(&unchanged.flat_map(|file| file.blocks.clone()).collect());
            let mut copier = Copier::new(self, &copy, 0)?;
            rest.iter().try_for_each(|range| copier.copy(range))?;
            crash::point_in_the_disk_worker();
            if before.is_some() && self.source_device.writes()? == before {
                return Ok(());
            }
        }
        bail!("its source kept being written to")
    }

    /// With `shares_blocks`, it was made by a reflink, and one of the two is reserved.
    pub fn seal(&self, shares_blocks: bool, writers_waited: Duration) -> Result<()> {
        let (volume, length) = (self.order.volume(), self.length()?);
        let copy = self.store.open_the_unfinished(&volume)?;
        copy.set_len(length)?;
        if shares_blocks {
            // A write to a shared block takes a new one from the disk's free room, which no reservation covers.
            let (data, mut piece) = (Ranges::from_iter(allocation::data_ranges(&copy)?), vec![0; PIECE]);
            let mut progress = Progress::new(self, data.bytes());
            for range in data.iter().flat_map(pieces) {
                let piece = &mut piece[..(range.end - range.start) as usize];
                copy.read_exact_at(piece, range.start).and_then(|()| copy.write_all_at(piece, range.start))?;
                progress.add(piece.len() as u64);
            }
        }
        copy.sync_all()?;
        if self.order.sizes == Sizes::Enforced {
            allocation::fill_holes(&copy)?;
        }
        self.store
            .write_clone_progress(&volume, &CloneProgress { percent: 100, writers_waited: Some(writers_waited) })?;
        crash::point_in_the_disk_worker();
        self.store.give_its_name(&volume, &copy)
    }

    fn length(&self) -> Result<u64> {
        Ok(layout::file_bytes(self.order.bytes).max(ext4::length(self.source_device)?))
    }

    /// Without those that are zeros in both files, as the unused inode tables are.
    fn used_blocks(&self, copy: &File) -> Result<Ranges> {
        let whole_blocks =
            |range: Range<u64>| range.start / BLOCK_BYTES * BLOCK_BYTES..range.end.next_multiple_of(BLOCK_BYTES);
        let data = [allocation::data_ranges(self.source_file)?, allocation::data_ranges(copy)?].concat();
        let mut unused = ext4::free_blocks(self.source_top).context("asking for its source's free blocks")?;
        unused.push(ext4::length(self.source_device)?..u64::MAX);
        Ok(Ranges::from_iter(data.into_iter().map(whole_blocks)).without(&Ranges::from_iter(unused)))
    }
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(PIECE).map(move |start| start..range.end.min(start + PIECE as u64))
}

struct Copier<'a> {
    source: File,
    copy: &'a File,
    /// Longer than a piece, since direct I/O needs an aligned part of it.
    buffer: Vec<u8>,
    progress: Progress<'a>,
}

impl<'a> Copier<'a> {
    /// With no `expected_bytes`, it reports no progress.
    fn new(cloning: &'a Cloning, copy: &'a File, expected_bytes: u64) -> Result<Self> {
        let (source, buffer) = (cloning.source_device.open_uncached()?, vec![0; PIECE + BLOCK_BYTES as usize]);
        Ok(Self { source, copy, buffer, progress: Progress::new(cloning, expected_bytes) })
    }

    fn copy(&mut self, range: Range<u64>) -> Result<()> {
        for range in pieces(range) {
            let start = self.buffer.as_ptr().align_offset(BLOCK_BYTES as usize);
            let piece = &mut self.buffer[start..][..(range.end - range.start) as usize];
            self.source.read_exact_at(piece, range.start).context("reading its source")?;
            self.copy.write_all_at(piece, range.start).context("writing the copy")?;
            self.progress.add(piece.len() as u64);
        }
        Ok(())
    }
}

struct Progress<'a> {
    cloning: &'a Cloning<'a>,
    expected_bytes: u64,
    done_bytes: u64,
    last_written: Instant,
}

impl<'a> Progress<'a> {
    fn new(cloning: &'a Cloning, expected_bytes: u64) -> Self {
        Self { cloning, expected_bytes, done_bytes: 0, last_written: Instant::now() }
    }

    fn add(&mut self, bytes: u64) {
        self.done_bytes += bytes;
        if self.expected_bytes > 0 && self.last_written.elapsed() >= BETWEEN_PROGRESS {
            let progress =
                CloneProgress { percent: (self.done_bytes * 100 / self.expected_bytes).min(99), writers_waited: None };
            self.cloning.store.write_clone_progress(&self.cloning.order.volume(), &progress).ok();
            self.last_written = Instant::now();
        }
    }
}
