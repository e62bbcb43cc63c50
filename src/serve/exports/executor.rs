//! Carries out the steps of a plan. It decides nothing, and leaves whatever may wait for a disk to the disk worker.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::mounting::{Mount, Results, Unmount};
use super::observed::HeldFiles;
use super::plan::{Applied, Step};
use super::tree::{Content, Folders, Layer, Slot, path_in_tree};
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::sys::disk_worker::{DiskWorker, Pending};
use crate::serve::sys::mount_namespace::ServerThread;

const MOUNT_TIMEOUT: Duration = Duration::from_secs(10);
/// Few enough that one task ends well within `MOUNT_TIMEOUT`.
const MOUNTS_PER_TASK: usize = 100;

/// The operations on the running server that a change of the exports needs. `Step` says what each is for.
pub trait Kernel {
    fn held_files(&mut self) -> HeldFiles;
    fn await_mountd(&mut self);
    fn replace_mountd(&mut self);
    fn forget_handles(&mut self) -> Result<()>;
    fn flush_caches(&mut self, clients: bool) -> Result<()>;
    /// The addresses that may have a request waiting for mountd now.
    fn waiting_clients(&self) -> Result<BTreeSet<IpAddr>>;
    fn wake_waiting_clients(&mut self, seen_waiting: BTreeSet<IpAddr>) -> Result<()>;
    fn drop_locks(&mut self, folder: &Path);
}

#[derive(PartialEq)]
pub enum Progress {
    Done,
    /// What has happened since the plan was made may change it.
    PlanAgain,
}

pub struct Executor {
    pub applied: Applied,
    /// Why each mount could not be made. The next plan does without it.
    pub failed_mounts: BTreeMap<Slot, Problem>,
    /// The kernel gives up an upcall after two minutes, and its client may then be silent for longer than that.
    pub seen_waiting: BTreeSet<IpAddr>,
    folders: Folders,
    worker: DiskWorker,
    server: ServerThread,
    /// The tasks that have timed out, and may still change the tree.
    late_mounts: Vec<(Mount, Pending<Results>)>,
    late_unmounts: Option<(Vec<Step>, Pending<Results>)>,
}

impl Executor {
    /// Call this on the server's thread.
    pub fn new(worker: &DiskWorker) -> Self {
        Self {
            applied: Applied::default(),
            failed_mounts: BTreeMap::new(),
            seen_waiting: BTreeSet::new(),
            folders: Folders::default(),
            worker: worker.clone(),
            server: ServerThread::current(),
            late_mounts: Vec::new(),
            late_unmounts: None,
        }
    }

    pub fn restore_folders(&mut self, inode_numbers: &BTreeMap<PathBuf, u64>) -> Result<()> {
        self.folders = Folders::restore(inode_numbers).context("making the folders above the exports")?;
        Ok(())
    }

    /// Notes what late tasks have done, and lets the next plan try the mounts that have failed. Returns whether there
    /// is anything to try.
    pub fn prepare_to_retry(&mut self) -> bool {
        let had_failures = !std::mem::take(&mut self.failed_mounts).is_empty();
        for (task, pending) in std::mem::take(&mut self.late_mounts) {
            self.await_mounts(task, pending, Duration::ZERO);
        }
        had_failures
    }

    /// Fails while an unmount is under way, since no plan could know what is mounted.
    pub fn ensure_settled(&mut self) -> Result<()> {
        self.late_unmounts.take().map_or(Ok(()), |(steps, pending)| self.await_unmounts(steps, pending, Duration::ZERO))
    }

    /// Without a `kernel`, no server runs on this tree yet, and its start will flush the caches.
    pub fn run(
        &mut self,
        host: &Host,
        steps: &[Step],
        inode_numbers: &mut BTreeMap<PathBuf, u64>,
        mut kernel: Option<&mut (dyn Kernel + '_)>,
    ) -> Result<Progress> {
        for batch in steps.chunk_by(share_a_task).flat_map(|steps| steps.chunks(MOUNTS_PER_TASK)) {
            match (&batch[0], kernel.as_deref_mut()) {
                // The steps after a mount may need it, or would publish it.
                (Step::Mount(..), _) if self.mount(batch) => continue,
                (Step::Mount(..) | Step::LookAgain, _) => return Ok(Progress::PlanAgain),
                (Step::Unmount(_), _) => {
                    self.unmount(batch)?;
                    continue;
                }
                (Step::WriteTable(table), _) => table.write(host)?,
                (Step::MakeFolder(path), _) => {
                    if let Err(error) = self.folders.make_with_ancestors(path, inode_numbers) {
                        // Only its own mount fails for it.
                        tracing::warn!("cannot make a place for {}: {error:#}", path.display());
                    }
                }
                (_, None) => {}
                (Step::AwaitMountd, Some(kernel)) => kernel.await_mountd(),
                (Step::ForgetHandles, Some(kernel)) => kernel.forget_handles()?,
                (Step::DropLocks(path), Some(kernel)) => kernel.drop_locks(&path_in_tree(path)),
                (Step::ReplaceMountd, Some(kernel)) => kernel.replace_mountd(),
                (Step::WakeWaitingClients, Some(kernel)) => {
                    // Another export may still wait, and the kernel may have dropped requests for that one too.
                    let others_wait = self.applied.table.as_ref().is_some_and(|table| !table.waiting.is_empty());
                    kernel.wake_waiting_clients(self.seen_waiting.clone())?;
                    self.seen_waiting.retain(|_| others_wait);
                }
                (Step::FlushCaches { clients }, Some(kernel)) => kernel.flush_caches(*clients)?,
            }
            self.applied.record(&batch[0]);
        }
        Ok(Progress::Done)
    }

    /// Returns whether all were made.
    fn mount(&mut self, steps: &[Step]) -> bool {
        let mounts = steps.iter().filter_map(|step| match step {
            Step::Mount(slot, content) => Some((slot.clone(), content.clone())),
            _ => None,
        });
        let (task, failures) =
            (Mount { server: self.server.clone(), mounts: mounts.collect() }, self.failed_mounts.len());
        let pending = self.worker.submit(&task);
        self.await_mounts(task, pending, MOUNT_TIMEOUT);
        self.failed_mounts.len() == failures
    }

    fn await_mounts(&mut self, task: Mount, pending: Pending<Results>, timeout: Duration) {
        let answer = pending.answer_within(timeout);
        for (index, (slot, content)) in task.mounts.iter().enumerate() {
            let result = match &answer {
                Some(Ok(results)) => results[index].clone(),
                Some(Err(error)) => Err(format!("{error:#}")),
                None => Err("its disk does not answer".to_owned()),
            };
            match result {
                Ok(()) => self.applied.record(&Step::Mount(slot.clone(), content.clone())),
                Err(error) => _ = self.failed_mounts.insert(slot.clone(), failure(slot, &error)),
            }
        }
        if answer.is_none() {
            self.late_mounts.push((task, pending));
        }
    }

    fn unmount(&mut self, steps: &[Step]) -> Result<()> {
        let paths = steps.iter().filter_map(|step| match step {
            Step::Unmount(slot) => Some(slot.path.clone()),
            _ => None,
        });
        let pending = self.worker.submit(&Unmount { server: self.server.clone(), paths: paths.collect() });
        self.await_unmounts(steps.to_vec(), pending, MOUNT_TIMEOUT)
    }

    fn await_unmounts(&mut self, steps: Vec<Step>, pending: Pending<Results>, timeout: Duration) -> Result<()> {
        let Some(results) = pending.answer_within(timeout) else {
            self.late_unmounts = Some((steps, pending));
            bail!(Problem::new("an unmount does not end", "Look for a hung mount or disk under the exports."));
        };
        for (step, result) in steps.iter().zip(results?) {
            result.map_err(anyhow::Error::msg)?;
            self.applied.record(step);
        }
        Ok(())
    }
}

/// Mounts share a task only if they are of one disk, so that a hung disk fails only its own, and only if neither needs
/// the other.
fn share_a_task(one: &Step, next: &Step) -> bool {
    match (one, next) {
        (Step::Unmount(_), Step::Unmount(_)) => true,
        (
            Step::Mount(slot, Content::Folder { identity, .. }),
            Step::Mount(next_slot, Content::Folder { identity: next_identity, .. }),
        ) => identity.device == next_identity.device && !next_slot.path.starts_with(&slot.path),
        _ => false,
    }
}

fn failure(slot: &Slot, error: &str) -> Problem {
    let cause = match slot.layer {
        Layer::Folder => format!("cannot bind {}: {error}", slot.path.display()),
        Layer::Cover => format!("cannot hide the folder beneath the disk at {}: {error}", slot.path.display()),
    };
    Problem::new(cause, "It is tried again every few seconds.")
}
