//! What a server serves: exports, which mountd gives out, or private volumes.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use crate::adapters::serve_socket::{ExportDescription, Place};
use crate::host::Host;
use crate::problem::Problem;
use crate::report::text::counted;
use crate::serve::config::Config;
use crate::serve::control::inbox::Request;
use crate::serve::exports::Exports;
use crate::serve::exports::traffic::Traffic;
use crate::serve::state::{StateFolder, exports_memory};
use crate::serve::sys::disk_worker::DiskWorker;
use crate::serve::volumes::Volumes;

/// The most volumes that get metrics of their own.
const MOST_METERED: usize = 256;

pub enum Served {
    Exports(Box<Exports>),
    Volumes(Volumes),
}

impl Served {
    pub fn load(
        host: &Host,
        config: &Config,
        worker: &DiskWorker,
        state: &mut StateFolder,
        requests: std::sync::mpsc::Sender<Request>,
    ) -> Result<Self> {
        if let Some(source) = &config.volumes {
            let volumes = Volumes::load(host, source, worker, move || drop(requests.send(Request::Check)))?;
            volumes.make_room_for_the_state();
            return Ok(Self::Volumes(volumes));
        }
        let (wake, stored) = (Arc::new(move || requests.send(Request::Wake).is_ok()), exports_memory::read(state));
        let exports =
            Exports::load(host, (&config.source, config.export_rules()), worker, wake, stored, config.take_over)?;
        Ok(Self::Exports(exports.into()))
    }

    pub fn exports(&self) -> Option<&Exports> {
        match self {
            Self::Exports(exports) => Some(exports),
            Self::Volumes(_) => None,
        }
    }

    pub fn volumes(&self) -> Option<&Volumes> {
        match self {
            Self::Exports(_) => None,
            Self::Volumes(volumes) => Some(volumes),
        }
    }

    /// Call this in the server's mount namespace.
    pub fn install(&mut self, host: &Host) -> Result<()> {
        match self {
            Self::Exports(exports) => exports.install(host),
            Self::Volumes(volumes) => volumes.install(),
        }
    }

    pub fn request_reload(&mut self) {
        match self {
            Self::Exports(exports) => exports.request_reload(),
            Self::Volumes(volumes) => volumes.request_reload(),
        }
    }

    /// When there is work that nothing will wake the server for.
    pub fn next_turn(&self) -> Option<Instant> {
        self.exports()?.next_turn()
    }

    /// What a cold start's grace period must be ready to wait for. Whether a volume is sound shows only when it is attached.
    pub fn late_disks(&self) -> Option<String> {
        self.exports().map_or(Some("a volume that is being checked".to_owned()), Exports::late_disks)
    }

    pub fn has_hung_disk(&self) -> bool {
        match self {
            Self::Exports(exports) => exports.has_hung_disk(),
            Self::Volumes(volumes) => volumes.has_hung_disk(),
        }
    }

    pub fn has_one_that_works(&self) -> bool {
        match self {
            Self::Exports(exports) => exports.summary.has_one_that_works,
            Self::Volumes(volumes) => volumes.has_one_that_works(),
        }
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Exports(exports) => exports.wanted.len(),
            Self::Volumes(volumes) => volumes.count(),
        }
    }

    /// For the log.
    pub fn in_short(&self) -> String {
        match self {
            Self::Exports(exports) => exports.paths(),
            Self::Volumes(it) => format!("{} in {}", counted(it.count(), "private volume"), it.folder().display()),
        }
    }

    pub fn describe(&self, traffic: &Traffic) -> Vec<ExportDescription> {
        let bytes_of = |path: &Path| traffic.of_export(path);
        match self {
            Self::Exports(exports) => exports.describe(bytes_of),
            Self::Volumes(volumes) => volumes.describe(bytes_of),
        }
    }

    /// Those that get metrics of their own. What has a fault comes first.
    pub fn describe_the_metered(&self, traffic: &Traffic) -> Vec<ExportDescription> {
        if let Some(exports) = self.exports() {
            return exports.describe_these(exports.summary.metered.iter(), |path| traffic.of_export(path));
        }
        let mut all = self.describe(traffic);
        all.sort_by_key(ExportDescription::works);
        all.truncate(MOST_METERED);
        all
    }

    /// What must work here before this `serve` takes over. A volume can be attached only after that.
    pub fn describe_for_a_take_over(&self) -> Vec<ExportDescription> {
        self.exports().map(|exports| exports.describe(|_| None)).unwrap_or_default()
    }

    pub fn places(&self) -> Vec<Place> {
        match self {
            Self::Exports(exports) => exports.places(),
            Self::Volumes(volumes) => volumes.places(),
        }
    }

    pub fn warnings(&self) -> Vec<Problem> {
        self.exports().map(Exports::warnings).unwrap_or_default()
    }
}
