//! Byte counters for each export and each client, since this `serve` started. The kernel's own counters vanish with
//! their cache entry or connection, so these add up the increases, and never fall.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::adapters::nfsd::statistics::ExportBytes;
use crate::adapters::tcp_connections::Connection;
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

/// The clients beyond these are counted together.
const MAX_CLIENTS: usize = 256;
/// A client that has had no connection for this long makes room for another.
const CLIENT_EXPIRY: Duration = Duration::from_secs(3600);

/// Bytes received and sent, from the server's point of view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes {
    pub received: u64,
    pub sent: u64,
}

impl Bytes {
    /// Adds a counter's increase. A counter that has fallen was reset, so all of it is added.
    fn add_growth(&mut self, before: Self, now: Self) {
        let growth = |before, now: u64| now.checked_sub(before).unwrap_or(now);
        self.received += growth(before.received, now.received);
        self.sent += growth(before.sent, now.sent);
    }
}

#[derive(Default)]
pub struct Traffic {
    /// `None` where the kernel keeps no counts for exports.
    exports: Option<BTreeMap<PathBuf, Bytes>>,
    cache_entries: HashMap<(PathBuf, String), Bytes>,
    clients: BTreeMap<IpAddr, (Bytes, Instant)>,
    other_clients: Bytes,
    /// The connections' counters in the last two rounds, by socket cookie. A connection that has left the list is kept
    /// for one more round, since the report of its close may be late.
    connections: [HashMap<u64, Bytes>; 2],
}

impl Traffic {
    pub fn count_exports(&mut self, entries: Option<Vec<ExportBytes>>) {
        let Some(entries) = entries else { return };
        let (totals, earlier) = (self.exports.get_or_insert_default(), std::mem::take(&mut self.cache_entries));
        for ExportBytes { path, entry, read, written } in entries.into_iter().filter(|it| it.read > 0 || it.written > 0)
        {
            let Ok(export) = path.strip_prefix(EXPORT_ROOT).map(|below| Path::new("/").join(below)) else { continue };
            let (key, now) = ((path, entry), Bytes { received: written, sent: read });
            totals.entry(export).or_default().add_growth(earlier.get(&key).copied().unwrap_or_default(), now);
            self.cache_entries.insert(key, now);
        }
    }

    /// Call this after a flush of the kernel's caches.
    pub fn forget_cache_entries(&mut self) {
        self.cache_entries.clear();
    }

    /// `connections` are the open ones, and those that have closed since the last call.
    pub fn count_clients(&mut self, connections: &[Connection]) {
        let [last, before_last] = std::mem::take(&mut self.connections);
        let mut counts = HashMap::new();
        self.clients.retain(|_, (_, seen)| seen.elapsed() < CLIENT_EXPIRY);
        for connection in connections.iter().filter(|connection| connection.is_in_use()) {
            let earlier = [&counts, &last, &before_last]
                .into_iter()
                .find_map(|round: &HashMap<_, Bytes>| round.get(&connection.cookie));
            let before = earlier.copied().unwrap_or_default();
            let now = Bytes {
                received: connection.received_bytes.max(before.received),
                sent: connection.sent_bytes.max(before.sent),
            };
            self.bytes_of(connection.peer.ip()).add_growth(before, now);
            counts.insert(connection.cookie, now);
        }
        self.connections = [counts, last];
    }

    fn bytes_of(&mut self, client: IpAddr) -> &mut Bytes {
        if self.clients.len() >= MAX_CLIENTS && !self.clients.contains_key(&client) {
            return &mut self.other_clients;
        }
        let (bytes, seen) = self.clients.entry(client).or_insert((Bytes::default(), Instant::now()));
        *seen = Instant::now();
        bytes
    }

    pub fn of_export(&self, export: &Path) -> Option<Bytes> {
        Some(self.exports.as_ref()?.get(export).copied().unwrap_or_default())
    }

    /// By address, or `other`.
    pub fn of_clients(&self) -> Vec<(String, Bytes)> {
        let others = (self.other_clients != Bytes::default()).then(|| ("other".to_owned(), self.other_clients));
        self.clients.iter().map(|(address, (bytes, _))| (address.to_string(), *bytes)).chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connection(cookie: u64, client: u32, received_bytes: u64) -> Connection {
        let peer = (std::net::Ipv4Addr::from(client), 700).into();
        Connection { cookie, own: peer, peer, is_established: true, received_bytes, sent_bytes: 0 }
    }

    #[test]
    fn an_export_keeps_its_bytes_when_the_kernel_starts_its_count_again() {
        let mut traffic = Traffic::default();
        assert_eq!(traffic.of_export(Path::new("/a")), None);
        for (entries, expected) in [
            (&[("x 1", 5)][..], 5),
            (&[("x 1", 8), ("y 1", 1)], 9),
            (&[], 9),
            (&[("x 2", 20)], 29),
            (&[("x 2", 3)], 32),
        ] {
            let path = Path::new(EXPORT_ROOT).join("a");
            let entry = |&(entry, read): &(&str, u64)| ExportBytes {
                path: path.clone(),
                entry: entry.to_owned(),
                read,
                written: 0,
            };
            traffic.count_exports(Some(entries.iter().map(entry).collect()));
            assert_eq!(traffic.of_export(Path::new("/a")).unwrap().sent, expected);
        }
    }

    #[test]
    fn a_client_keeps_its_bytes_over_connections_and_the_labels_are_bounded() {
        let mut traffic = Traffic::default();
        let rounds = [
            vec![connection(1, 1, 1000), connection(2, 1, 44)],
            vec![],
            vec![connection(1, 1, 1500), connection(3, 1, 300)],
        ];
        rounds.iter().for_each(|round| traffic.count_clients(round));
        assert_eq!(traffic.of_clients(), [("0.0.0.1".to_owned(), Bytes { received: 1800, sent: 0 })]);

        traffic.count_clients(&Vec::from_iter((10..1010).map(|number| connection(number.into(), number, 1000))));
        let clients = traffic.of_clients();
        assert_eq!((clients.len(), clients.last().unwrap().1.received), (MAX_CLIENTS + 1, 745_000));
    }
}
