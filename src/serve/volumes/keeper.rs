//! The thread that watches the disk: its records, its room, and the health of what is mounted.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::board::{Step, Volume};
use super::places;
use super::steps::{Shared, note_health};
use super::tasks::{self, Health, Place, Watched};
use crate::adapters::volumes::Disk;
use crate::serve::sys::clock;
use crate::serve::sys::disk_worker::{Pending, Task};

const DISK_TIMEOUT: Duration = Duration::from_secs(10);
/// So an idle server's work does not grow with its volumes.
const PROBED_AT_ONCE: usize = 12;

/// Once it is dropped, no further step starts. The mounts stay.
pub struct Keeper(Arc<Shared>);

impl Keeper {
    /// Call this in the server's mount namespace.
    pub(super) fn start(shared: &Arc<Shared>) -> Result<Self> {
        let (number, keeper) = (shared.keepers.fetch_add(1, Ordering::Relaxed) + 1, Self(Arc::clone(shared)));
        let mut watcher = Watcher { shared: Arc::clone(shared), probe: None, last_probed: String::new() };
        let run = move || {
            while watcher.shared.keepers.load(Ordering::Relaxed) == number {
                watcher.turn();
            }
        };
        thread::Builder::new().spawn(run).context("starting a thread")?;
        Ok(keeper)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.keepers.fetch_add(1, Ordering::Relaxed);
    }
}

struct Watcher {
    shared: Arc<Shared>,
    probe: Option<Probe>,
    last_probed: String,
}

struct Probe {
    /// Each volume, with the device that it had then.
    volumes: Vec<(String, String)>,
    pending: Pending<Vec<Option<Health>>>,
    is_answered: bool,
}

impl Watcher {
    fn turn(&mut self) {
        self.probe();
        let fault = self.look().err().map(|error| format!("{error:#}"));
        let is_faulty = fault.is_some();
        self.set_disk_fault(fault);
        if is_faulty {
            thread::sleep(clock::WAITING_EXPORTS);
        }
    }

    fn set_disk_fault(&self, fault: Option<String>) {
        if self.shared.board().disk_fault != fault {
            self.shared.change(|board| board.disk_fault = fault);
            (self.shared.wake)();
        }
    }

    /// It waits for as long as the disk does, which is a fault meanwhile.
    fn perform<T: Task>(&self, task: &T) -> Result<T::Answer> {
        let pending = self.shared.worker.submit(task);
        let answer = pending.answer_within(clock::VOLUMES + DISK_TIMEOUT).or_else(|| {
            self.set_disk_fault(Some(Disk::new(self.shared.source.folder.clone()).does_not_answer().to_string()));
            pending.answer_within(Duration::MAX)
        });
        answer.context("it has no answer")?
    }

    fn look(&self) -> Result<()> {
        let (shared, folder) = (&self.shared, &self.shared.source.folder);
        // What is due starts before the wait.
        let watch = shared.change(|board| tasks::Watch {
            place: Place { folder: folder.clone(), had_records: board.has_records },
            stamps: board.stamps,
            longest: clock::VOLUMES,
            had_room: !board.is_full,
        });
        let Watched { has_changed, has_room } = self.perform(&watch)?;
        if has_changed {
            let list = tasks::List::of(folder, &shared.board());
            let changed = self.perform(&list)?;
            let read =
                Vec::from_iter(changed.volumes.values().filter_map(|listed| listed.record.as_ref()?.as_ref().ok()));
            read.into_iter().filter(|record| record.private.is_some()).try_for_each(places::make_name)?;
            shared.change(|board| board.take_listing(changed));
        }
        if has_room != watch.had_room {
            shared.change(|board| board.note_room(has_room, Instant::now()));
            (shared.wake)();
            if !has_room {
                self.make_room_for_the_state()?;
            }
        }
        Ok(())
    }

    /// Not before the sparse volumes are paused, or they would take that room.
    fn make_room_for_the_state(&self) -> Result<()> {
        let is_pausing = |volume: &Volume| matches!(volume.work, Some((Step::Pause, _)));
        let started = Instant::now();
        while self.shared.board().volumes.values().any(is_pausing) && started.elapsed() < DISK_TIMEOUT {
            thread::sleep(clock::HAND_OVER);
        }
        self.perform(&tasks::MakeRoom(self.shared.source.folder.clone()))
    }

    /// Looks at a few volumes at a time, in turn. One that hangs stops only this.
    fn probe(&mut self) {
        if self.probe.as_ref().is_none_or(|it| it.is_answered && it.pending.submitted.elapsed() >= clock::VOLUMES) {
            let board = self.shared.board();
            let mounted = |(name, it): (&String, &Volume)| Some((name.clone(), it.mount.as_ref()?.device.clone()));
            let (earlier, later): (Vec<_>, Vec<_>) = board.volumes.iter().partition(|(it, _)| **it <= self.last_probed);
            let volumes = Vec::from_iter(later.into_iter().chain(earlier).filter_map(mounted).take(PROBED_AT_ONCE));
            let Some((last, _)) = volumes.last() else { return };
            self.last_probed = last.clone();
            let task = tasks::Probe(self.shared.server.clone(), volumes.iter().map(|(name, _)| name.clone()).collect());
            self.probe = Some(Probe { volumes, pending: self.shared.worker.submit(&task), is_answered: false });
        }
        let Some(probe) = self.probe.as_mut().filter(|probe| !probe.is_answered) else { return };
        let Some(answer) = probe.pending.answer_within(clock::MOUNTS_SETTLE) else { return };
        probe.is_answered = true;
        let mut board = self.shared.board();
        for ((name, device), health) in probe.volumes.iter().zip(answer.unwrap_or_default()) {
            let is_the_same =
                |it: &&mut Volume| it.work.is_none() && it.mount.as_ref().is_some_and(|it| it.device == *device);
            if let Some((volume, health)) = board.volumes.get_mut(name).filter(is_the_same).zip(health) {
                note_health(volume, health);
            }
        }
    }
}
