//! What a cold start needs of the state folder, and the refusals if it lacks that.

use std::path::Path;

use anyhow::Result;

use super::daemon_files;
use super::folder::StateFolder;
use super::tasks::{self, LOCK_FILE};
use crate::problem::Problem;

const CURE: &str = "Mount a volume there that root may write to, or give another --state-dir.";

impl StateFolder {
    /// Fails if both the state folder and a waiting export should lie in one empty folder. That is taken to be the
    /// mount point of a disk that is not mounted yet.
    pub fn ensure_disk_is_mounted(&self, has_waiting_export_in: impl Fn(&Path) -> bool) -> Result<()> {
        match self.location.as_ref().and_then(|location| location.empty_folder_above.as_deref()) {
            Some(folder) if has_waiting_export_in(folder) => Err(Problem::new(
                format!(
                    "the state folder {} and an export should both lie in {}, which is empty, and a cold start without \
                     its state would grant locks that clients still hold",
                    self.path().display(),
                    folder.display()
                ),
                "Mount the disk there first. If the disk is new, make the export's folder.",
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Without the lists of who held locks before, a cold start would grant those locks to others.
    pub fn ensure_fit_for_a_cold_start(&mut self) -> Result<()> {
        let is_known = if self.daemon_place.is_stand_in() {
            self.daemon_place.lists_every_client()
        } else {
            let read = self.read_files(&daemon_files::names());
            self.record_fault(read).is_some()
        };
        if is_known && self.is_locked() {
            return Ok(());
        }
        Err(self.refusal())
    }

    /// Fails early if the faults found so far rule out a cold start. It does not take the lock.
    pub fn ensure_usable(&mut self) -> Result<()> {
        match self.fault.is_none() || self.read_files(&[LOCK_FILE]).is_ok_and(|found| !found.is_empty()) {
            true => Ok(()),
            false => Err(self.refusal()),
        }
    }

    fn refusal(&self) -> anyhow::Error {
        let cause = format!(
            "the state folder {} cannot be read and locked ({}), and a cold start without it would grant locks that \
             clients still hold",
            self.locate.state_dir.display(),
            self.fault.as_deref().unwrap_or("another nfsprep serve uses it")
        );
        Problem::new(cause, CURE).into()
    }

    /// Like [`Self::ensure_usable`], for a folder that may not be there yet. It changes nothing.
    pub fn ensure_it_could_be_made(&mut self) -> Result<()> {
        let probed = self.location().and_then(|location| self.perform_write(&tasks::ProbeNearest(location.path)));
        self.record_fault(probed);
        self.ensure_usable()
    }
}
