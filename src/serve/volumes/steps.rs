//! Carries out the steps that are due. Each has a thread that waits for the disk worker, so a slow volume holds up no other.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::board::{Access, Board, Failure, Mount, Setback, Step, Volume};
use super::cloning;
use super::next_step::{due_steps, next_step};
use super::places;
use super::source::VolumeSource;
use super::tasks::{self, Attached, Health, Subject};
use crate::adapters::volumes::private::Store;
use crate::adapters::volumes::{Record, Stage};
use crate::serve::sys::disk_worker::{DiskWorker, Task};
use crate::serve::sys::mount_namespace::ServerThread;

pub struct Shared {
    pub source: VolumeSource,
    pub worker: DiskWorker,
    pub server: ServerThread,
    board: Mutex<Board>,
    /// Can be read after each change of the board.
    pub bell: UnixStream,
    bell_rope: UnixStream,
    /// Has the server make a health check.
    pub wake: Box<dyn Fn() + Send + Sync>,
    /// Goes up when a keeper starts or ends, so it is odd while one runs.
    pub keepers: AtomicU64,
}

/// What a step has found, and will change on the board.
type Outcome = Box<dyn FnOnce(&mut Volume)>;
/// Hands a step to the disk worker, and waits for it.
type Job = Box<dyn FnOnce() -> Result<Outcome> + Send>;

impl Shared {
    /// Call this on the server's thread.
    pub fn new(source: VolumeSource, worker: DiskWorker, wake: Box<dyn Fn() + Send + Sync>) -> Result<Self> {
        let (bell, bell_rope) = UnixStream::pair()?;
        [&bell, &bell_rope].iter().try_for_each(|end| end.set_nonblocking(true))?;
        let (server, board) = (ServerThread::current(), Mutex::default());
        Ok(Self { source, worker, server, board, bell, bell_rope, wake, keepers: 0.into() })
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ring(&self) {
        (&self.bell_rope).write_all(&[0]).ok();
    }

    /// Changes the board, and acts on that.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.board();
        let result = change(&mut board);
        self.advance(&mut board);
        self.ring();
        result
    }

    /// Starts the steps that are due.
    pub fn advance(self: &Arc<Self>, board: &mut Board) {
        if self.keepers.load(Ordering::Relaxed).is_multiple_of(2) {
            return;
        }
        for record in board.drop_forgotten() {
            std::fs::remove_dir(places::of_the_export(&record)).ok();
            std::fs::remove_dir(places::of_the_file_system(&record.order.volume())).ok();
        }
        let now = Instant::now();
        for (name, step) in due_steps(board, now) {
            // A copy of it may have begun in this very round.
            let is_still_due = |volume: &&Volume| next_step(volume, board.is_full, now) == Some(step);
            let Some(volume) = board.volumes.get(&name).filter(is_still_due) else { continue };
            let (record, mut source) = (volume.record.clone(), None);
            let job = match step {
                Step::Clone => match board.source_of(&record) {
                    Ok(found) => self.copy(source.insert(found), &record),
                    Err(error) => Box::new(|| Err(error)),
                },
                _ => self.submit(step, volume, board.is_full),
            };
            let (shared, own_name) = (Arc::clone(self), name.clone());
            if thread::Builder::new().spawn(move || shared.finish(&own_name, step, job())).is_ok() {
                source.into_iter().for_each(|source| source.copies += 1);
                board.volumes.entry(name).and_modify(|volume| volume.work = Some((step, now)));
            }
        }
    }

    fn subject(&self, record: &Record) -> Subject {
        Subject { folder: self.source.folder.clone(), server: self.server.clone(), record: record.clone() }
    }

    fn copy(self: &Arc<Self>, source: &Volume, copy: &Record) -> Job {
        let (shared, name) = (Arc::clone(self), source.record.order.volume());
        let job = cloning::Job { source: self.subject(&source.record), order: copy.order.clone() };
        Box::new(move || {
            let change_the_source =
                |change: &dyn Fn(&mut Volume)| shared.change(|board| board.volumes.get_mut(&name).map(change));
            let made = job.carry_out(&shared.worker, |holds| {
                change_the_source(&|it| {
                    if holds { it.copies_that_hold_it_still += 1 } else { it.copies_that_hold_it_still -= 1 }
                });
            });
            change_the_source(&|source| source.copies -= 1);
            let file = made?;
            Ok(Box::new(move |volume| (volume.file, volume.setback) = (Some(file), None)))
        })
    }

    /// For the steps that concern one volume alone.
    fn submit(&self, step: Step, volume: &Volume, is_full: bool) -> Job {
        let (folder, bytes) = (self.source.folder.clone(), volume.record.order.bytes);
        let subject = self.subject(&volume.record);
        match step {
            Step::Clone => unreachable!("a copy has a source"),
            Step::Attach => {
                let damaged_at = volume.setback.as_ref().and_then(|setback| setback.damaged_at);
                self.job(tasks::Attach { subject, damaged_at }, move |it, found| note_attach(it, found, bytes, &folder))
            }
            Step::Grow => self.job(tasks::Grow(subject), move |volume, health| {
                volume.mount.iter_mut().for_each(|mount| mount.bytes = bytes);
                note_health(volume, health);
                volume.setback = None;
            }),
            Step::Pause => self.job(tasks::Pause(subject), |volume, health| {
                volume.mount.iter_mut().for_each(|mount| mount.is_paused = true);
                note_health(volume, health);
                volume.setback = None;
            }),
            Step::Release | Step::Retire => {
                self.job(tasks::Release { subject, to_the_trash: step == Step::Retire }, move |volume, ()| {
                    (volume.mount, volume.setback) = (None, None);
                    if step == Step::Retire {
                        tracing::info!("{} is deleted, and no longer served", volume.record.label());
                        volume.file = None;
                    }
                })
            }
            Step::Report => {
                let report = volume.report(is_full, Instant::now());
                let task = tasks::WriteReport { folder, volume: volume.record.order.volume(), report: report.clone() };
                self.job(task, |volume, ()| volume.reported = Some((report, Instant::now())))
            }
        }
    }

    fn job<T: Task + Send + 'static>(
        &self,
        task: T,
        note: impl FnOnce(&mut Volume, T::Answer) + Send + 'static,
    ) -> Job {
        let worker = self.worker.clone();
        Box::new(move || {
            let answer = worker.perform(&task)?;
            Ok(Box::new(move |volume| note(volume, answer)))
        })
    }

    fn finish(self: &Arc<Self>, name: &str, step: Step, outcome: Result<Outcome>) {
        let fault_has_changed = self.change(|board| {
            let (is_full, now) = (board.is_full, Instant::now());
            let Some(volume) = board.volumes.get_mut(name) else { return false };
            let fault = volume.fault(is_full, now);
            volume.work = None;
            match outcome {
                Ok(note) => note(volume),
                Err(error) => note_setback(volume, step, format!("{error:#}")),
            }
            volume.is_asked_for &= volume.access(is_full) == Access::Waits;
            volume.fault(is_full, now) != fault
        });
        if fault_has_changed {
            (self.wake)();
        }
    }
}

fn note_setback(volume: &mut Volume, step: Step, reason: String) {
    match &mut volume.setback {
        Some(earlier) if earlier.step == step && earlier.reason == reason => earlier.time = Instant::now(),
        // That is no fault of the volume's, and most often the disk is full.
        _ if step == Step::Report => volume.report_failed_at = Some(Instant::now()),
        _ => {
            // The health check shows the reasons of the others.
            if volume.is_deleted() {
                tracing::warn!("cannot let go of {} yet: {reason}", volume.record.label());
            }
            volume.setback = Some(Setback { step, reason, time: Instant::now(), damaged_at: None });
        }
    }
}

fn note_attach(volume: &mut Volume, attached: Attached, bytes: u64, folder: &Path) {
    let label = volume.record.label();
    match attached {
        Attached::Mounted { device, file, is_large_enough, health, was_repaired } => {
            if was_repaired {
                tracing::warn!("e2fsck has repaired {label}");
            }
            if volume.setback.take().is_some() || matches!(volume.record.stage, Stage::New { .. }) {
                tracing::info!("serving {label}");
            }
            let bytes = if is_large_enough { bytes } else { 0 };
            volume.mount = Some(Mount { device, file, bytes, usage: None, is_paused: false, failure: None });
            note_health(volume, health);
        }
        Attached::Damaged { cause, modified } => {
            let file = folder.join(Store::place_of(&volume.record.order.volume()));
            let reason = format!(
                "{cause}. Copy its file, and then run `e2fsck -fy {}` where serve runs. It is then served again by itself",
                crate::input::quote(&file.to_string_lossy())
            );
            volume.setback =
                Some(Setback { step: Step::Attach, reason, time: Instant::now(), damaged_at: Some(modified) });
        }
        Attached::StillDamaged => volume.setback.iter_mut().for_each(|setback| setback.time = Instant::now()),
    }
}

pub fn note_health(volume: &mut Volume, Health { usage, has_failed }: Health) {
    let Some(mount) = &mut volume.mount else { return };
    mount.usage = usage;
    if has_failed {
        mount.failure.get_or_insert(Failure { since: Instant::now(), holders: None });
    }
}
