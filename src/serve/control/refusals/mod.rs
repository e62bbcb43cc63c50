//! Explains each refused client in the log, without repeats and with a rate limit. A client sees only "access denied",
//! "No such file or directory" or "Operation not permitted", and for NFSv4 the server would log nothing at all.

mod domains;
mod explain;
mod listings;
mod table;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use self::domains::Domains;
use self::explain::{Denial, Explanation, Policy};
use self::listings::{Cause, Listings};
use crate::adapters::exports::{Export, clients};
use crate::adapters::tcp_connections::Connection;
use crate::problem::Problem;
use crate::serve::daemons::check::PROBE_ADDRESS;
use crate::serve::daemons::mountd_log::MountdMessage;
use crate::serve::exports::Exports;

const REPEAT_AFTER: Duration = Duration::from_secs(3600);
const MAX_LOGGED_PER_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);
const FIRST_HIGH_PORT: u16 = 1024;

#[derive(Default)]
pub struct Refusals {
    domains: Domains,
    /// The NFSv3 mount that mountd has just admitted. It does one thing at a time, so its next line is about that.
    mount: Option<(IpAddr, String)>,
    /// Each as a refusal and as a note.
    denied_folders: Listings<(Problem, Problem)>,
    explained: HashMap<(IpAddr, Denial), Instant>,
    refusals: PerMinute,
    notes: PerMinute,
}

impl Refusals {
    pub fn handle_mountd_message(&mut self, message: MountdMessage, exports: &Exports) {
        if matches!(message, MountdMessage::Denied { .. } | MountdMessage::Granted { .. }) {
            self.denied_folders.note_a_question(Instant::now());
        }
        let (address, denial) = match (message, self.mount.take()) {
            (MountdMessage::Identified { address, .. }, _) if address == PROBE_ADDRESS => return,
            (MountdMessage::Identified { address, domain: None }, _) => {
                self.set_domain(address, None);
                (address, Denial::UnknownClient)
            }
            // After a mount, mountd gives the kernel the address's domain unasked, and logs it only with the export.
            (MountdMessage::Identified { address, domain: Some(domain) }, _)
            | (MountdMessage::Granted { domain }, Some((address, _))) => return self.set_domain(address, Some(domain)),
            (MountdMessage::Denied { domain, path }, _) => {
                if let Some((address, who)) = self.domains.members(&domain) {
                    self.explain(address, &who, path.map_or(Denial::Handle, Denial::Folder), exports);
                }
                return;
            }
            (MountdMessage::MountAllowed { address, path }, _) => {
                self.mount = Some((address, path));
                return;
            }
            (MountdMessage::MountFailed { error }, Some((address, path))) => {
                (address, Denial::FailedMount { path, error })
            }
            (MountdMessage::MountRefused { address, path, high_port: Some(_) }, _) => {
                (address, Denial::HighPort(Some(path)))
            }
            (MountdMessage::MountRefused { address, path, .. }, _) => (address, Denial::Mount(path)),
            (MountdMessage::Granted { .. } | MountdMessage::MountFailed { .. } | MountdMessage::Ignored, _) => return,
        };
        self.explain(address, &address.to_string(), denial, exports);
    }

    /// Call this every few seconds. The kernel refuses an unprivileged source port without an upcall or a log line, so
    /// that is detected from the connections. It also logs the denied folders whose cause can now be told.
    pub fn log_high_port_refusals(&mut self, connections: &[Connection], exports: &Exports) {
        for connection in connections.iter().filter(|it| it.is_in_use() && it.peer.port() >= FIRST_HIGH_PORT) {
            let address = connection.peer.ip();
            self.explain(address, &address.to_string(), Denial::HighPort(None), exports);
        }
        for ((refused, note), cause) in self.denied_folders.settle(listings::count(), Instant::now()) {
            match cause {
                Cause::AskedFor => self.log_refusal(&refused),
                Cause::PerhapsListed => self.log_note(&note),
            }
        }
    }

    /// Lets refusals be logged again. Call this when the exports change, since the reasons may change too.
    pub fn reset_deduplication(&mut self) {
        self.explained.clear();
    }

    fn set_domain(&mut self, address: IpAddr, domain: Option<String>) {
        if self.domains.set(address, domain) {
            self.explained.remove(&(address, Denial::HighPort(None)));
        }
    }

    fn explain(&mut self, address: IpAddr, who: &str, denial: Denial, exports: &Exports) {
        let key = (address, denial);
        let is_a_repeat = self.explained.get(&key).is_some_and(|time| time.elapsed() < REPEAT_AFTER);
        if is_a_repeat || self.refusals.count() > MAX_LOGGED_PER_MINUTE {
            return;
        }
        let admits = |export: &Export| match self.domains.matches(address, &export.client) {
            _ if exports.admits(export, address) => Some(true),
            None if clients::is_matched_by_name(&export.client) => None,
            matches => Some(matches == Some(true)),
        };
        let policy = Policy {
            wanted: &exports.wanted,
            reason_for_waiting: &|path| exports.reason_for_waiting(path),
            address,
            who,
            admits: &admits,
            is_known: self.domains.is_known(address),
        };
        match policy.explain(&key.1) {
            Some(Explanation::Refused(refused)) => self.log_refusal(&refused),
            Some(Explanation::RefusedUnlessListing { refused, note }) => {
                self.denied_folders.add((refused, note), Instant::now());
            }
            Some(Explanation::Note(note)) => self.log_note(&note),
            None => {}
        }
        table::make_room(&mut self.explained, |time| *time);
        self.explained.insert(key, Instant::now());
    }

    fn log_refusal(&mut self, refused: &Problem) {
        match self.refusals.add_one() {
            ..MAX_LOGGED_PER_MINUTE => tracing::warn!("{refused}"),
            MAX_LOGGED_PER_MINUTE => {
                tracing::warn!("more clients are being refused; for the rest of this minute, none is logged");
            }
            _ => {}
        }
    }

    fn log_note(&mut self, note: &Problem) {
        if self.notes.add_one() < MAX_LOGGED_PER_MINUTE {
            tracing::info!("{note}");
        }
    }
}

/// When the present minute began, and the count in it.
#[derive(Default)]
struct PerMinute(Option<(Instant, usize)>);

impl PerMinute {
    fn count(&mut self) -> usize {
        self.0.take_if(|(start, _)| start.elapsed() >= MINUTE);
        self.0.map_or(0, |(_, count)| count)
    }

    /// Returns the count before.
    fn add_one(&mut self) -> usize {
        let before = self.count();
        self.0.get_or_insert((Instant::now(), 0)).1 += 1;
        before
    }
}
