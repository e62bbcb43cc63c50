//! The files of statd and nfsdcld, which are in the state folder or in its stand-in. `lifecycle/stand_in.rs` decides
//! when they move.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::folder::StateFolder;
use super::tasks::{DAEMON_FOLDERS, Files, LOCK_HOLDERS, ReadFiles, STATD_COUNTER, WriteFiles};
use crate::adapters::statd::{self, MonitoredHost};
use crate::host::{Host, files};
use crate::serve::lifecycle::stand_in::{Move, Outcome};
use crate::serve::sys::disk_worker::Task;
use crate::serve::sys::mount_namespace::{self, STATE_STAND_IN};

pub fn names() -> Vec<&'static str> {
    [&DAEMON_FOLDERS[..], &[STATD_COUNTER]].concat()
}

impl StateFolder {
    /// Where statd and nfsdcld keep their files now, in the server's mount namespace.
    pub fn daemon_folder(&self) -> PathBuf {
        if self.daemon_place.is_stand_in() { STATE_STAND_IN.into() } else { mount_namespace::path_inside(self.path()) }
    }

    /// Whether the daemons that keep state are in the wrong folder, and must end for [`Self::move_daemons`].
    pub fn daemons_must_move(&self) -> bool {
        self.daemon_place.due_move(!self.has_fault()).is_some()
    }

    /// Switches the daemons' files to the stand-in folder, or back. No daemon that keeps state may be running.
    pub fn move_daemons(&mut self, host: &Host) {
        let outcome = match self.daemon_place.due_move(!self.has_fault()) {
            None => return,
            Some(Move::ToStandIn) => self.move_to_stand_in(host),
            Some(Move::ReplaceBack) => self.move_back(host, &names(), &DAEMON_FOLDERS),
            Some(Move::MergeBack) => {
                let outcome = self.move_back(host, &LOCK_HOLDERS, &[]);
                if outcome == Outcome::Moved {
                    tracing::warn!(
                        "NFSv4 clients that came while the state folder could not be read are not recorded in it, and \
                         lose their locks at the next cold start"
                    );
                }
                outcome
            }
        };
        self.daemon_place = self.daemon_place.after(outcome);
    }

    fn move_to_stand_in(&mut self, host: &Host) -> Outcome {
        let (copy, outcome) = match self.read_files(&names()) {
            Ok(copy) => (copy, Outcome::Moved),
            Err(_) => (Files::new(), Outcome::MovedWithoutFiles),
        };
        match fill_stand_in(host, copy) {
            Ok(()) => outcome,
            Err(error) => {
                tracing::warn!("cannot make a stand-in for the state folder: {error:#}");
                Outcome::Failed
            }
        }
    }

    /// The state folder keeps no other file in the folders that are `mirrored`.
    fn move_back(&mut self, host: &Host, names: &[&str], mirrored: &[&str]) -> Outcome {
        let written = read_stand_in(host, names).and_then(|files| {
            let folder = self.location()?.path;
            self.perform_write(&WriteFiles { folder, files, mirrored: owned(mirrored) })
        });
        self.record_fault(written).map_or(Outcome::Failed, |()| Outcome::Moved)
    }

    /// Whether any NFSv3 client may hold a lock.
    pub fn may_have_lock_holders(&mut self, host: &Host) -> bool {
        self.statd_files(host, &LOCK_HOLDERS).map_or(true, |files| !files.is_empty())
    }

    /// The clients that have taken an NFSv3 lock since the threads started.
    pub fn lock_holders(&mut self, host: &Host) -> Result<Vec<MonitoredHost>> {
        let files = self.statd_files(host, &LOCK_HOLDERS[..1])?;
        Ok(files.values().flat_map(|bytes| statd::parse(&String::from_utf8_lossy(bytes))).collect())
    }

    /// Replaces these files, and then removes every other one of the folder `emptied`.
    pub fn write_statd_files(&mut self, host: &Host, files: Files, emptied: Option<&str>) -> Result<()> {
        let mirrored = owned(emptied.as_slice());
        if self.daemon_place.is_stand_in() {
            return WriteFiles { folder: STATE_STAND_IN.into(), files, mirrored }.perform(host);
        }
        let folder = self.location()?.path;
        self.perform_write(&WriteFiles { folder, files, mirrored })
    }

    /// Fails if some may be missing.
    pub fn statd_files(&mut self, host: &Host, names: &[&str]) -> Result<Files> {
        ensure!(self.daemon_place.lists_every_client(), "the state folder could not be read");
        if self.daemon_place.is_stand_in() {
            return read_stand_in(host, names);
        }
        self.read_files(names).context("the state folder")
    }
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn read_stand_in(host: &Host, names: &[&str]) -> Result<Files> {
    ReadFiles { folder: STATE_STAND_IN.into(), names: owned(names) }.perform(host)
}

fn fill_stand_in(host: &Host, files: Files) -> Result<()> {
    let folder = PathBuf::from(STATE_STAND_IN);
    files::if_present(fs::remove_dir_all(&folder), &folder)?;
    DAEMON_FOLDERS.into_iter().try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
    WriteFiles { folder, files, mirrored: Vec::new() }.perform(host)
}
