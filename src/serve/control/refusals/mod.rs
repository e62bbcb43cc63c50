//! Explains each refused client in the log, without repeats and with a rate limit. A client sees only "access denied",
//! "No such file or directory" or "Operation not permitted", and for NFSv4 the server would log nothing at all.

mod explain;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use self::explain::{Policy, Refusal};
use crate::adapters::exports::Export;
use crate::adapters::tcp_connections::Connection;
use crate::serve::daemons::check::PROBE_ADDRESS;
use crate::serve::daemons::mountd_log::MountdMessage;
use crate::serve::exports::Exports;

const REPEAT_AFTER: Duration = Duration::from_secs(3600);
const MAX_LOGGED_PER_MINUTE: usize = 20;
const MINUTE: Duration = Duration::from_secs(60);
const MAX_TABLE_ENTRIES: usize = 4096;
const FIRST_HIGH_PORT: u16 = 1024;
/// For a new client, the upcall for its domain comes just before the upcall for an export.
const SAME_CLIENT_WINDOW: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Refusals {
    /// The domain that mountd last reported for each address, and when.
    domains: HashMap<IpAddr, (Option<String>, Instant)>,
    explained: HashMap<(IpAddr, Refusal), Instant>,
    /// When the present minute began, and how many refusals there have been in it.
    minute: Option<(Instant, usize)>,
}

impl Refusals {
    pub fn handle_mountd_message(&mut self, message: MountdMessage, exports: &Exports) {
        match message {
            MountdMessage::Identified { address, .. } if address == PROBE_ADDRESS => {}
            MountdMessage::Identified { address, domain } => {
                if domain.is_none() {
                    self.log(&[address], Refusal::UnknownClient, exports);
                }
                make_room(&mut self.domains, |(_, time)| *time);
                self.domains.insert(address, (domain, Instant::now()));
            }
            MountdMessage::Denied { domain, path } => {
                self.log(&self.addresses_of(&domain), path.map_or(Refusal::Handle, Refusal::Path), exports);
            }
            MountdMessage::MountRefused { address, path, high_port: Some(_) } => {
                self.log(&[address], Refusal::HighPort(Some(path)), exports);
            }
            MountdMessage::MountRefused { address, path, .. } | MountdMessage::MountAllowed { address, path } => {
                self.log(&[address], Refusal::Path(path), exports);
            }
            MountdMessage::Ignored => {}
        }
    }

    /// The kernel refuses an unprivileged source port without an upcall or a log line, so this is detected from the
    /// connections.
    pub fn log_high_port_refusals(&mut self, connections: &[Connection], exports: &Exports) {
        for connection in connections.iter().filter(|it| it.is_in_use() && it.peer.port() >= FIRST_HIGH_PORT) {
            self.log(&[connection.peer.ip()], Refusal::HighPort(None), exports);
        }
    }

    /// Lets refusals be logged again. Call this when the exports change, since the reasons may change too.
    pub fn reset_deduplication(&mut self) {
        self.explained.clear();
    }

    /// Guesses a denied client's address: the domain's member that has just been identified, or else its four most
    /// recent.
    fn addresses_of(&self, domain: &str) -> Vec<IpAddr> {
        // With many netgroups, mountd makes each address a domain of its own.
        if let Ok(address) = domain.parse() {
            return vec![address];
        }
        let members = self.domains.iter().filter(|(_, (member_domain, _))| member_domain.as_deref() == Some(domain));
        let mut members: Vec<_> = members.map(|(address, (_, time))| (time.elapsed(), *address)).collect();
        members.sort_unstable();
        members.truncate(if members.first().is_some_and(|(age, _)| *age < SAME_CLIENT_WINDOW) { 1 } else { 4 });
        members.into_iter().map(|(_, address)| address).collect()
    }

    fn log(&mut self, addresses: &[IpAddr], refusal: Refusal, exports: &Exports) {
        let Some(&address) = addresses.first() else { return };
        let key = (address, refusal);
        if self.explained.get(&key).is_some_and(|time| time.elapsed() < REPEAT_AFTER) {
            return;
        }
        let (_, count) = *self
            .minute
            .insert(self.minute.filter(|(start, _)| start.elapsed() < MINUTE).unwrap_or((Instant::now(), 0)));
        if count > MAX_LOGGED_PER_MINUTE {
            return;
        }
        let domain = self.domains.get(&address).and_then(|(domain, _)| domain.as_deref()).unwrap_or_default();
        let admits = |export: &Export, address| {
            exports.admits(export, address) || domain.split(',').any(|it| it == export.client)
        };
        let policy = Policy {
            wanted: &exports.wanted,
            admits: &admits,
            reason_for_waiting: &|path| exports.reason_for_waiting(path),
        };
        let who = Vec::from_iter(addresses.iter().map(IpAddr::to_string)).join(" or ");
        if let Some(explanation) = policy.explain(address, &who, &key.1) {
            self.minute.iter_mut().for_each(|(_, count)| *count += 1);
            if count == MAX_LOGGED_PER_MINUTE {
                return tracing::warn!("more clients are being refused; for the rest of this minute, none is logged");
            }
            tracing::warn!("{explanation}");
        }
        make_room(&mut self.explained, |time| *time);
        self.explained.insert(key, Instant::now());
    }
}

/// Drops the older half of a table that is full.
fn make_room<Key, Value>(table: &mut HashMap<Key, Value>, time_of: impl Fn(&Value) -> Instant) {
    if table.len() >= MAX_TABLE_ENTRIES {
        let mut times: Vec<Instant> = table.values().map(&time_of).collect();
        times.sort_unstable();
        table.retain(|_, value| time_of(value) > times[times.len() / 2]);
    }
}
