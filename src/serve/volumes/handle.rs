//! What the server's thread does with the volumes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::answerer::Answerer;
use super::board::Board;
use super::keeper::Keeper;
use super::source::VolumeSource;
use super::steps::Shared;
use super::{places, tasks};
use crate::adapters::nfsd::open_files::Holders;
use crate::adapters::volumes::private::E2FSCK;
use crate::adapters::volumes::{Disk, must_be_converted};
use crate::host::Host;
use crate::serve::sys::disk_worker::{DiskWorker, Task};

/// A disk may have to spin up.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Volumes(pub(super) Arc<Shared>);

impl Volumes {
    /// Reads the records, and changes nothing. `wake` has the server make a health check.
    pub fn load(
        host: &Host,
        source: &VolumeSource,
        worker: &DiskWorker,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        E2FSCK.find(host)?;
        let mut board = Board::default();
        let volumes = Self(Arc::new(Shared::new(source.clone(), worker.clone(), Box::new(wake))?));
        board.take_listing(volumes.perform(&tasks::List::of(&source.folder, &board))?);
        if board.volumes.values().any(|volume| volume.record.awaits_conversion()) {
            bail!(must_be_converted());
        }
        *volumes.0.board() = board;
        Ok(volumes)
    }

    fn perform<T: Task>(&self, task: &T) -> Result<T::Answer> {
        let silent = || Disk::new(self.0.source.folder.clone()).does_not_answer();
        self.0.worker.submit(task).answer_within(START_TIMEOUT).with_context(silent)?
    }

    /// So a full disk stops no start. A disk that is frozen is not waited for.
    pub fn make_room_for_the_state(&self) {
        let task = tasks::MakeRoom(self.0.source.folder.clone());
        self.0.worker.submit(&task).answer_within(Duration::from_secs(2));
    }

    /// Call this in the server's mount namespace.
    pub fn install(&self) -> Result<()> {
        places::prepare()?;
        self.0.board().volumes.values().try_for_each(|volume| places::make_name(&volume.record))
    }

    /// Starts attaching the volumes, and following their records. Only the owner of the server may do that.
    pub fn keep(&self) -> Result<Keeper> {
        Keeper::start(&self.0)
    }

    /// Starts answering the kernel. Until then, clients wait.
    pub fn answer(&self, host: &Host) -> Result<Answerer> {
        Answerer::start(host, &self.0)
    }

    /// Call this at a cold start.
    pub fn note_that_no_file_is_held(&self) {
        self.0.change(|board| board.note_holders(&Holders::new()));
    }

    /// The volumes' part of the health check. `holders` is called only if one has failed.
    pub fn check(&self, holders: impl FnOnce() -> Result<Holders>) {
        let has_failed = self.0.board().volumes.values().any(|volume| volume.failure().is_some());
        if let Some(Ok(holders)) = has_failed.then(holders) {
            self.0.change(|board| board.note_holders(&holders));
        }
    }

    /// A volume that only a restart of the kernel's threads can free, if one is due.
    pub fn take_reason_to_restart(&self) -> Option<String> {
        self.0.board().take_reason_to_restart(Instant::now())
    }

    /// Has the volumes that could not be attached tried again at once, damaged ones too.
    pub fn request_reload(&self) {
        self.0.change(|board| board.volumes.values_mut().for_each(|volume| volume.setback = None));
    }

    /// Whether clients of a volume that waits are told that their file handles are stale. Returns whether they were.
    pub fn set_refusing(&self, is_refusing: bool) -> bool {
        self.0.change(|board| std::mem::replace(&mut board.refuses_waiting_clients, is_refusing))
    }
}
