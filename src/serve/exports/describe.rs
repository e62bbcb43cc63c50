//! Read-only queries on `Exports`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::follower::Exports;
use super::status::Status;
use super::traffic::Bytes;
use super::volume::Volume;
use super::warnings;
use crate::adapters::exports::{Export, clients};
use crate::adapters::serve_socket::{AllowedClient, ExportDescription, ExportState, Place};
use crate::problem::Problem;

impl Exports {
    /// `bytes_of` gives the traffic of an export.
    pub fn describe(&self, bytes_of: impl Fn(&Path) -> Option<Bytes>) -> Vec<ExportDescription> {
        self.describe_these(self.outcome.statuses.keys(), bytes_of)
    }

    pub fn describe_these<'a>(
        &self,
        paths: impl Iterator<Item = &'a PathBuf>,
        bytes_of: impl Fn(&Path) -> Option<Bytes>,
    ) -> Vec<ExportDescription> {
        let describe = |path: &PathBuf| {
            let (status, bytes) = (self.outcome.statuses.get(path)?, bytes_of(path));
            let (state, reason, space) = match status {
                Status::Serving(served) => (
                    ExportState::Serving,
                    served.fault.as_ref(),
                    self.observer.survey.space(&self.files.source.folder_of(path)),
                ),
                Status::Waiting(reason) => (ExportState::Waiting, Some(reason), None),
            };
            let client = |entry: &Export| {
                let added = status.served().and_then(|served| served.fsid_for(entry, &self.wanted));
                let options = added.into_iter().chain(entry.options.clone()).collect();
                AllowedClient { client: entry.client.clone(), options }
            };
            Some(ExportDescription {
                path: path.display().to_string(),
                clients: self.outcome.entries(path, &self.wanted).iter().map(client).collect(),
                state,
                reason: reason.map(ToString::to_string),
                size_bytes: space.map(|space| space.size_bytes),
                available_bytes: space.and_then(|space| space.available_bytes),
                read_bytes: bytes.map(|bytes| bytes.sent),
                written_bytes: bytes.map(|bytes| bytes.received),
            })
        };
        paths.filter_map(describe).collect()
    }

    pub fn places(&self) -> Vec<Place> {
        let place = |path: PathBuf, Volume { folder, device, file_system, .. }: &Volume| Place {
            path,
            folder: folder.clone(),
            device: device.clone(),
            file_system: file_system.clone(),
        };
        self.outcome
            .statuses
            .iter()
            .filter_map(|(path, status)| Some(place(path.clone(), &status.served()?.volume)))
            .collect()
    }

    /// The wanted exports, and the inner disks that `crossmnt` makes exports.
    pub fn all_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.outcome.statuses.keys()
    }

    /// The served paths, formatted for the log.
    pub fn paths(&self) -> String {
        listed(self.all_paths().filter(|path| self.outcome.served(path).is_some())).unwrap_or("nothing yet".to_owned())
    }

    /// The exports that wait, and on which clients may have locks to reclaim.
    pub(super) fn late_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.all_paths().filter(|path| self.outcome.served(path).is_none() && self.remembered.may_be_held(path))
    }

    /// Those, formatted for the log. `None` if there is none.
    pub fn late_disks(&self) -> Option<String> {
        listed(self.late_paths())
    }

    pub fn is_a_re_export(&self, path: &Path) -> bool {
        self.outcome.statuses.get(path).and_then(Status::served).is_some_and(|served| served.volume.is_nfs())
    }

    pub fn reason_for_waiting(&self, path: &Path) -> Option<Problem> {
        match self.outcome.statuses.get(path)? {
            Status::Waiting(reason) => Some(reason.clone()),
            Status::Serving(_) => None,
        }
    }

    pub fn has_waiting_export_in(&self, folder: &Path) -> bool {
        let mut waiting = self.outcome.statuses.iter().filter(|(_, status)| status.served().is_none());
        waiting.any(|(path, _)| self.files.source.folder_of(path).starts_with(folder))
    }

    /// Whether an export entry matches this address. False for a wildcard name or a netgroup, which only mountd can
    /// match.
    pub fn admits(&self, Export { client, .. }: &Export, address: IpAddr) -> bool {
        client == "*"
            || clients::network(client).is_some_and(|network| network.contains(&address))
            || self.remembered.memory.addresses.get(client).is_some_and(|addresses| addresses.contains(&address))
    }

    /// Also what the last reload has refused, for doctor.
    pub fn warnings(&self) -> Vec<Problem> {
        [self.lasting_warnings(), self.file_problems.refusals.clone()].concat()
    }

    pub(super) fn lasting_warnings(&self) -> Vec<Problem> {
        let of_disks = warnings::of_disks(&self.outcome, &self.observer.bare_folders.found);
        let of_names = warnings::of_names(&self.names, &self.remembered.memory.addresses);
        [self.file_problems.warnings.clone(), of_disks, of_names, self.busy_disks.warnings.clone()].concat()
    }

    pub fn has_hung_disk(&self) -> bool {
        self.observer.survey.has_hung_disk()
    }
}

fn listed<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<String> {
    match Vec::from_iter(paths.map(|path| path.to_string_lossy())) {
        paths if paths.is_empty() => None,
        paths if paths.len() > 5 => Some(format!("{} paths", paths.len())),
        paths => Some(paths.join(", ")),
    }
}
