//! Notices a change of the exports files, and reads them. A reload reads on a thread of its own, so that the server
//! answers meanwhile.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::source::{EarlierFiles, Reading, Source};
use super::tasks::{ReadFiles, StampFiles};
use super::wanted::{self, Merged, Rules, Wanted};
use crate::problem::Problem;
use crate::serve::sys::disk_worker::{DiskQueue, DiskWorker};
use crate::serve::sys::{clock, wait};

const TIMEOUT: Duration = Duration::from_secs(3);

/// Has the server's thread take a turn. Returns false once that has ended.
pub type Wake = Arc<dyn Fn() -> bool + Send + Sync>;

/// What is wrong in the files that are in force.
#[derive(Default)]
pub struct FileProblems {
    /// Exports that must wait because of their file, by path.
    pub withheld: BTreeMap<String, Problem>,
    /// These make the server not ready.
    pub faults: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// The files and entries that were rejected.
    pub refusals: Vec<Problem>,
}

pub struct Reloaded {
    /// True for SIGHUP, and false if a change of the files caused it.
    pub is_requested: bool,
    pub loaded: Result<(Wanted, FileProblems)>,
    stamp: Option<String>,
}

pub struct ExportsFiles {
    pub source: Source,
    pub rules: Rules,
    reader: Arc<Mutex<Reader>>,
    stamps: DiskQueue,
    loaded_stamp: Option<String>,
    /// A stamp that differs from the loaded one, and when to look whether it has stayed.
    new_stamp: Option<(String, Instant)>,
    /// A reload that has yet to begin, and whether it was requested.
    due: Option<bool>,
    under_way: Option<Receiver<Reloaded>>,
    wake: Wake,
}

struct Reader {
    source: Source,
    rules: Rules,
    queue: DiskQueue,
    earlier_files: EarlierFiles,
}

impl Reader {
    fn read(&mut self, earlier: &Wanted, timeout: Duration, is_requested: bool) -> Reloaded {
        let places = &self.source.places;
        let stamp = self.queue.perform(&StampFiles(places.clone()), timeout).ok();
        let loaded =
            self.queue.perform(&ReadFiles(places.clone()), timeout).context("the exports files").and_then(|files| {
                let Reading { parsed, mut errors, faults, withheld } =
                    self.source.read(files, &mut self.earlier_files)?;
                let Merged { wanted, warnings, refusals } = wanted::merge(parsed, earlier, self.rules);
                errors.extend(refusals);
                Ok((wanted, FileProblems { withheld, faults, warnings, refusals: errors }))
            });
        Reloaded { is_requested, loaded, stamp }
    }
}

impl ExportsFiles {
    /// Reads them for the first time.
    pub fn load(
        source: &Source,
        rules: Rules,
        worker: &DiskWorker,
        wake: Wake,
        timeout: Duration,
    ) -> Result<(Self, Wanted, FileProblems)> {
        let mut reader = Reader {
            source: source.clone(),
            rules,
            queue: DiskQueue::new(worker),
            earlier_files: EarlierFiles::default(),
        };
        let Reloaded { loaded, stamp, .. } = reader.read(&Wanted::new(), timeout, true);
        let (wanted, problems) = loaded?;
        let files = Self {
            source: source.clone(),
            rules,
            reader: Arc::new(Mutex::new(reader)),
            stamps: DiskQueue::new(worker),
            loaded_stamp: stamp,
            new_stamp: None,
            due: None,
            under_way: None,
            wake,
        };
        Ok((files, wanted, problems))
    }

    pub fn request_reload(&mut self) {
        self.due = Some(true);
    }

    /// A change is loaded only once it has stayed for a while, since a file may be being written in place.
    pub fn look_for_a_change(&mut self) {
        let is_early = self.next_turn().is_some_and(|due| due > Instant::now());
        if is_early || self.under_way.is_some() || self.source.places.is_empty() {
            return;
        }
        let stamp = self.stamps.perform(&StampFiles(self.source.places.clone()), TIMEOUT).ok();
        match (self.new_stamp.take(), stamp.filter(|stamp| Some(stamp) != self.loaded_stamp.as_ref())) {
            (Some((seen, _)), Some(stamp)) if seen == stamp => _ = self.due.get_or_insert(false),
            (_, stamp) => self.new_stamp = stamp.map(|stamp| (stamp, Instant::now() + clock::EXPORTS_FILES_SETTLE)),
        }
    }

    pub fn next_turn(&self) -> Option<Instant> {
        self.new_stamp.as_ref().map(|(_, due)| *due)
    }

    /// Begins a reload that is due, or gives the result of one that has ended. `in_force` is what is exported now.
    pub fn take_reload(&mut self, in_force: &Wanted) -> Option<Reloaded> {
        if let Some(under_way) = &self.under_way {
            let reloaded = under_way.try_recv().ok()?;
            (self.under_way, self.loaded_stamp) = (None, reloaded.stamp.clone());
            // The next reload must be merged with the result of this one.
            self.due.is_some().then(|| (self.wake)());
            return Some(reloaded);
        }
        if self.new_stamp.is_some() && self.due.is_none() {
            self.look_for_a_change();
        }
        let is_requested = self.due.take()?;
        let (reader, in_force, wake) = (Arc::clone(&self.reader), in_force.clone(), Arc::clone(&self.wake));
        let (sender, result) = mpsc::channel();
        let read = move || {
            let reloaded = reader.lock().unwrap_or_else(PoisonError::into_inner).read(&in_force, TIMEOUT, is_requested);
            sender.send(reloaded).is_ok() && wake()
        };
        self.new_stamp = None;
        match wait::run_on_a_thread(read) {
            Ok(_) => self.under_way = Some(result),
            Err(error) => return Some(Reloaded { is_requested, loaded: Err(error), stamp: None }),
        }
        None
    }
}
