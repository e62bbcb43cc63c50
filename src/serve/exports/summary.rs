//! What each health check needs to know about the exports. It is computed only when they change, so that an idle
//! server's work does not grow with their number.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::log::MOST_LOGGED;
use super::status::Status;
use super::wanted::Wanted;
use crate::adapters::exports::clients;
use crate::problem::Problem;

/// The most exports that get per-export metrics.
const MAX_EXPORTS_WITH_METRICS: usize = 256;

#[derive(Default)]
pub struct Summary {
    /// Why a mount would not work.
    pub faults: Vec<String>,
    pub has_one_that_works: bool,
    pub has_waiting: bool,
    pub has_kept: bool,
    /// Whether mountd does a reverse look-up of each client address.
    pub matches_by_name: bool,
    /// The exports that get per-export metrics, with those that wait or have a fault first.
    pub metered: Vec<PathBuf>,
}

impl Summary {
    pub fn of(wanted: &Wanted, statuses: &BTreeMap<PathBuf, Status>, file_faults: &[Problem]) -> Self {
        let fault = |(path, status): (&PathBuf, &Status)| match status {
            Status::Waiting(reason) => Some(format!("{} waits: {reason}", path.display())),
            Status::Serving(served) => served.fault.as_ref().map(ToString::to_string),
        };
        let nothing = wanted.is_empty().then(|| "nothing is exported".to_owned());
        let faults =
            file_faults.iter().map(ToString::to_string).chain(nothing).chain(statuses.iter().filter_map(fault));
        let mut metered = Vec::from_iter(statuses);
        metered.sort_by_key(|(_, status)| status.served().is_some_and(|served| served.fault.is_none()));
        Self {
            faults: faults.take(MOST_LOGGED).collect(),
            has_one_that_works: statuses.iter().any(|export| fault(export).is_none()),
            has_waiting: statuses.values().any(|status| status.served().is_none()),
            has_kept: statuses.values().any(|status| status.served().is_some_and(|served| served.is_kept)),
            matches_by_name: wanted.values().flatten().any(|export| clients::is_matched_by_name(&export.client)),
            metered: metered.into_iter().take(MAX_EXPORTS_WITH_METRICS).map(|(path, _)| path.clone()).collect(),
        }
    }
}
