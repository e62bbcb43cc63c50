//! What people see of the volumes. Each is `NAMESPACE/CLAIM` here, and never its name.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use super::board::{Access, Board, Volume};
use super::handle::Volumes;
use super::places;
use crate::adapters::serve_socket::{ExportDescription, ExportState, Place};
use crate::adapters::volumes::private::DATA;
use crate::serve::exports::traffic::Bytes;

const MOST_FAULTS: usize = 100;

/// The volumes that are neither deleted nor still being made. One that shares its claim's name with another also gets the
/// name of its PersistentVolume.
fn labelled(board: &Board) -> Vec<(String, &Volume)> {
    let shown = board.volumes.values().filter(|volume| !volume.is_deleted() && !volume.is_being_made());
    let mut all = Vec::from_iter(shown.map(|volume| (volume.record.label(), volume)));
    let mut counts = HashMap::<String, usize>::new();
    all.iter().for_each(|(label, _)| *counts.entry(label.clone()).or_default() += 1);
    for (label, volume) in all.iter_mut().filter(|(label, _)| counts[label] > 1) {
        *label = format!("{label}@{}", volume.record.order.volume());
    }
    all.sort_by(|one, other| one.0.cmp(&other.0));
    all
}

impl Volumes {
    /// `bytes_of` gives the traffic of a path that clients know.
    pub fn describe(&self, bytes_of: impl Fn(&Path) -> Option<Bytes>) -> Vec<ExportDescription> {
        let (board, clients, now) = (self.0.board(), self.0.source.clients(), Instant::now());
        let describe = |(label, volume): (String, &Volume)| {
            let reason = volume.fault(board.is_full, now);
            let waits = reason.is_some() && volume.access(board.is_full) != Access::Served;
            let usage = volume.mount.as_ref().and_then(|mount| mount.usage).filter(|_| !waits);
            let bytes = bytes_of(&Path::new("/").join(volume.record.mounted_name()));
            ExportDescription {
                path: label,
                clients: clients.clone(),
                state: if waits { ExportState::Waiting } else { ExportState::Serving },
                reason,
                size_bytes: usage.map(|usage| usage.used.bytes + usage.available.bytes),
                available_bytes: usage.map(|usage| usage.available.bytes),
                read_bytes: bytes.map(|bytes| bytes.sent),
                written_bytes: bytes.map(|bytes| bytes.received),
            }
        };
        labelled(&board).into_iter().map(describe).collect()
    }

    pub fn places(&self) -> Vec<Place> {
        let place = |(label, volume): (String, &Volume)| {
            let inside = places::of_the_file_system(&volume.record.order.volume()).join(DATA);
            let (folder, device) = (self.0.server.path_from_outside(&inside), volume.mount.as_ref()?.device.clone());
            Some(Place { path: label.into(), folder, device, file_system: "ext4".to_owned() })
        };
        labelled(&self.0.board()).into_iter().filter_map(place).collect()
    }

    pub fn count(&self) -> usize {
        self.0.board().volumes.values().filter(|volume| !volume.is_deleted()).count()
    }

    pub fn folder(&self) -> &Path {
        &self.0.source.folder
    }

    /// Why a mount would not work.
    pub fn faults(&self) -> Vec<String> {
        let (board, now) = (self.0.board(), Instant::now());
        let fault = |volume: &Volume| {
            let (fault, waits) = (volume.fault(board.is_full, now)?, volume.access(board.is_full) != Access::Served);
            Some(format!("{}{}: {fault}", volume.record.label(), if waits { " waits" } else { "" }))
        };
        let of_the_disk = board.disk_fault.iter().chain(board.unreadable.values()).cloned();
        of_the_disk.chain(board.volumes.values().filter_map(fault)).take(MOST_FAULTS).collect()
    }

    pub fn has_one_that_works(&self) -> bool {
        let (board, now) = (self.0.board(), Instant::now());
        let works = |it: &Volume| !it.is_deleted() && !it.is_being_made() && it.fault(board.is_full, now).is_none();
        board.disk_fault.is_none() && board.volumes.values().any(works)
    }

    pub fn has_hung_disk(&self) -> bool {
        self.0.board().disk_fault.is_some()
    }

    /// The volumes that hold up a client, and will not come in a moment.
    pub fn late_volumes(&self) -> Option<String> {
        let (board, now) = (self.0.board(), Instant::now());
        let is_late = |it: &&Volume| {
            it.is_asked_for && it.access(board.is_full) == Access::Waits && it.fault(board.is_full, now).is_some()
        };
        let mut late = Vec::from_iter(board.volumes.values().filter(is_late).map(|it| it.record.label()).take(5));
        if board.has_records && !board.knows_every_volume() {
            late.push("the records".to_owned());
        }
        (!late.is_empty()).then(|| late.join(", "))
    }
}
