//! The stored list of connected clients, by the server address that they use.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::nfs4::Attendance;

const MAX_CLIENTS: usize = 4096;
/// A server address that has been absent for this many seconds is forgotten. A pod's address, for one, never returns.
const ADDRESS_EXPIRY_SECONDS: u64 = 24 * 3600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientList {
    addresses: BTreeMap<IpAddr, ClientsAt>,
    /// The names of the NFSv4.0 clients that may reclaim.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nfs40_clients: BTreeSet<String>,
    #[serde(skip_serializing_if = "Attendance::is_empty")]
    pub nfs4_clients: Attendance,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct ClientsAt {
    /// Pairs of (server port, client socket address).
    connections: BTreeSet<(u16, SocketAddr)>,
    /// An idle NFSv3 client closes its connections and keeps its locks, so it stays here for as long as statd monitors
    /// it.
    disconnected: BTreeSet<IpAddr>,
    /// When the address left this node, in seconds since 1970. Its clients stay, for whichever node gets it.
    away_since: Option<u64>,
}

/// What the kernel shows at one moment.
pub struct Observation<'a> {
    /// Connections, as (server socket address, client socket address).
    pub connections: &'a BTreeSet<(SocketAddr, SocketAddr)>,
    pub addresses: &'a BTreeSet<IpAddr>,
    /// The `addresses` that are so new on this node that their clients have not had time to reconnect.
    pub just_arrived: &'a BTreeSet<IpAddr>,
    pub seconds_since_1970: u64,
}

impl ClientList {
    /// In its own folder, so that a blocked write does not block other files in the state folder.
    pub const FILE: &str = "clients/connections.json";

    pub fn update(&mut self, now: &Observation) {
        for (address, clients) in &mut self.addresses {
            let is_here = now.addresses.contains(address);
            clients.away_since = (!is_here).then(|| clients.away_since.unwrap_or(now.seconds_since_1970));
            if is_here && !now.just_arrived.contains(address) {
                let earlier = std::mem::take(&mut clients.connections);
                clients.disconnected.extend(earlier.into_iter().map(|(_, client)| client.ip()));
            }
        }
        for (own, client) in now.connections.iter().filter(|(own, _)| now.addresses.contains(&own.ip())) {
            let clients = self.addresses.entry(own.ip()).or_default();
            clients.connections.insert((own.port(), *client));
            clients.disconnected.remove(&client.ip());
        }
        let is_recent = |since: u64| now.seconds_since_1970.saturating_sub(since) < ADDRESS_EXPIRY_SECONDS;
        self.addresses.retain(|_, clients| clients.away_since.is_none_or(is_recent));
        self.enforce_limit();
    }

    /// Limits the list to `MAX_CLIENTS` entries. Addresses that are on this node have priority.
    fn enforce_limit(&mut self) {
        let mut all = Vec::from_iter(self.addresses.values_mut());
        all.sort_by_key(|clients| clients.away_since.map(std::cmp::Reverse));
        let mut room = MAX_CLIENTS;
        let mut fits = || room.checked_sub(1).map(|less| room = less).is_some();
        for clients in all {
            clients.connections.retain(|_| fits());
            clients.disconnected.retain(|_| fits());
        }
        self.addresses.retain(|_, clients| !clients.connections.is_empty() || !clients.disconnected.is_empty());
    }

    pub fn prune_disconnected(&mut self, lock_holders: &BTreeSet<IpAddr>) {
        for clients in self.addresses.values_mut() {
            clients.disconnected.retain(|client| lock_holders.contains(client));
        }
        self.enforce_limit();
    }

    /// Connections, as (server socket address, client socket address).
    pub fn connections_at(&self, address: IpAddr) -> impl Iterator<Item = (SocketAddr, SocketAddr)> {
        let connections = self.addresses.get(&address).into_iter().flat_map(|clients| &clients.connections);
        connections.take(MAX_CLIENTS).map(move |(port, client)| (SocketAddr::new(address, *port), *client))
    }

    /// The same for all its connections, as if they had been made to `address`.
    pub fn all_connections_as_at(&self, address: IpAddr) -> impl Iterator<Item = (SocketAddr, SocketAddr)> {
        let of_its_family =
            self.addresses.iter().filter(move |(own, _)| own.is_ipv4() == address.is_ipv4() && !own.is_loopback());
        let connections = of_its_family.flat_map(|(_, clients)| &clients.connections);
        connections.take(MAX_CLIENTS).map(move |(port, client)| (SocketAddr::new(address, *port), *client))
    }

    /// The addresses at which a client has reached the server.
    pub fn addresses_used_by(&self, client: IpAddr) -> Vec<IpAddr> {
        let has_client = |clients: &ClientsAt| {
            clients.disconnected.contains(&client) || clients.connections.iter().any(|(_, it)| it.ip() == client)
        };
        self.addresses.iter().filter(|(_, clients)| has_client(clients)).map(|(address, _)| *address).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: &str = "10.0.0.9:2049";

    fn client(number: u32) -> SocketAddr {
        (std::net::Ipv4Addr::from(0x0a01_0000 + number), 800).into()
    }

    fn observe(list: &mut ClientList, clients: impl IntoIterator<Item = u32>, address_is: &str, seconds: u64) -> usize {
        let own: SocketAddr = SERVER.parse().unwrap();
        let only_if = |condition: bool| BTreeSet::from_iter(condition.then_some(own.ip()));
        list.update(&Observation {
            connections: &clients.into_iter().map(|number| (own, client(number))).collect(),
            addresses: &only_if(address_is != "away"),
            just_arrived: &only_if(address_is == "new"),
            seconds_since_1970: seconds,
        });
        list.prune_disconnected(&[client(1).ip()].into());
        list.connections_at(own.ip()).count()
    }

    #[test]
    fn clients_are_kept_while_their_address_is_away_or_new_and_else_only_for_their_locks() {
        let list = &mut ClientList::default();
        assert_eq!(observe(list, [1, 2], "here", 0), 2);
        let saved = list.clone();
        observe(list, [1, 2], "here", 5);
        assert_eq!(*list, saved);
        assert_eq!(observe(list, [], "away", 10), 2);
        assert_eq!(observe(list, [3], "new", 20), 3);
        assert_eq!(observe(list, [3], "here", 90), 1);
        assert_eq!([1, 2, 3].map(|number| list.addresses_used_by(client(number).ip()).len()), [1, 0, 1]);
        assert_eq!(serde_json::from_str::<ClientList>(&serde_json::to_string(list).unwrap()).unwrap(), *list);

        assert_eq!(observe(list, [], "away", 100), 1);
        assert_eq!(observe(list, [], "away", 99 + ADDRESS_EXPIRY_SECONDS), 1);
        observe(list, [], "away", 100 + ADDRESS_EXPIRY_SECONDS);
        assert_eq!(*list, ClientList::default());
        assert_eq!(observe(list, 0..5000, "here", 0), MAX_CLIENTS);
    }
}
