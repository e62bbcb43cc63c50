//! Makes a new volume's file as a copy of another that is being served. Its clients wait only for the last part.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::tasks::{Subject, have_the_kernel_forget};
use crate::adapters::volumes::private::Store;
use crate::adapters::volumes::private::clone::{Begun, Cloning, QuietFile};
use crate::adapters::volumes::{Order, Sizes};
use crate::host::Host;
use crate::serve::sys::disk_worker::{DiskWorker, Task};

/// How long a request that has just found its export is given to get on with it.
const REQUEST_TIME: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub source: Subject,
    /// The copy's.
    pub order: Order,
}

impl Job {
    /// `hold_still` has the source's clients wait, or go on. Returns the inode of the new file.
    pub fn carry_out(self, worker: &DiskWorker, hold_still: impl Fn(bool)) -> Result<u64> {
        let (shares_blocks, writers_waited) = match worker.perform(&Begin(self.clone()))? {
            Begun::Finished => Default::default(),
            Begun::Reflinked(waited) => {
                ([self.order.sizes, self.source.record.order.sizes].contains(&Sizes::Enforced), waited)
            }
            Begun::Copied(files) => {
                let started = Instant::now();
                hold_still(true);
                let finished = worker.perform(&Finish(self.clone(), files));
                hold_still(false);
                finished.map(|()| (false, started.elapsed()))?
            }
        };
        worker.perform(&Seal { job: self, shares_blocks, writers_waited })
    }

    fn with_cloning<T>(&self, host: &Host, work: impl FnOnce(&Cloning) -> Result<T>) -> Result<T> {
        let store = &Store::at(&self.source.folder)?;
        let (top, source_device) = &self.source.mounted(host)?.context("its source is not served")?;
        let source_file =
            &store.open_for_reading(&self.source.record.order.volume())?.context("its source's file is gone")?;
        work(&Cloning { store, order: &self.order, source_top: &top.0, source_device, source_file })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Begin(Job);

impl Task for Begin {
    const KIND: &'static str = "begin-clone";
    type Answer = Begun;

    fn perform(self, host: &Host) -> Result<Begun> {
        self.0.with_cloning(host, |cloning| cloning.begin())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Finish(Job, Vec<QuietFile>);

impl Task for Finish {
    const KIND: &'static str = "finish-clone";
    type Answer = ();

    fn perform(self, host: &Host) -> Result<()> {
        have_the_kernel_forget(host)?;
        std::thread::sleep(REQUEST_TIME);
        self.0.with_cloning(host, |cloning| cloning.finish(&self.1))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Seal {
    job: Job,
    shares_blocks: bool,
    writers_waited: Duration,
}

impl Task for Seal {
    const KIND: &'static str = "seal-clone";
    type Answer = u64;

    fn perform(self, host: &Host) -> Result<u64> {
        self.job.with_cloning(host, |cloning| {
            let volume = cloning.order.volume();
            if !cloning.store.has(&volume)? {
                cloning.seal(self.shares_blocks, self.writers_waited)?;
            }
            Ok(cloning.store.open_for_reading(&volume)?.context("its file is gone")?.metadata()?.ino())
        })
    }
}
