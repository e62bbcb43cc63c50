//! Finds, among many clients, one that may overlap another, without comparing it with each.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use ipnet::IpNet;

use super::clients;

/// Each client has a value. The maps and options hold positions in `entries`.
pub struct ClientIndex<T> {
    entries: Vec<(String, T)>,
    networks: BTreeMap<IpNet, usize>,
    /// In lower case.
    names: HashMap<String, usize>,
    first_network: Option<usize>,
    first_name: Option<usize>,
    /// A wildcard, a netgroup or Kerberos, which any host may match.
    first_other: Option<usize>,
}

impl<T> Default for ClientIndex<T> {
    fn default() -> Self {
        let (entries, networks, names) = Default::default();
        Self { entries, networks, names, first_network: None, first_name: None, first_other: None }
    }
}

impl<T> ClientIndex<T> {
    pub fn add(&mut self, client: &str, value: T) {
        let position = self.entries.len();
        self.entries.push((client.to_owned(), value));
        let first = if let Some(network) = clients::network(client) {
            self.networks.entry(network.trunc()).or_insert(position);
            &mut self.first_network
        } else if clients::is_host_name(client) {
            self.names.entry(client.to_lowercase()).or_insert(position);
            &mut self.first_name
        } else {
            &mut self.first_other
        };
        first.get_or_insert(position);
    }

    /// The value of a client that [may overlap](clients::may_overlap) this one.
    pub fn overlapping(&self, client: &str) -> Option<&T> {
        let mut candidates =
            Vec::from_iter([self.first_network, self.first_name, self.first_other].into_iter().flatten());
        candidates.extend(self.names.get(&client.to_lowercase()));
        if let Some(network) = clients::network(client).map(|network| network.trunc()) {
            candidates.extend(successors(Some(network), IpNet::supernet).filter_map(|above| self.networks.get(&above)));
            // The networks inside a network are sorted right after it.
            candidates.extend(self.networks.range(network..).next().map(|(_, position)| position));
        }
        candidates.sort_unstable();
        let mut candidates = candidates.into_iter().map(|position| &self.entries[position]);
        candidates.find(|(other, _)| clients::may_overlap(other, client)).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLIENT: &str = r"10\.[01]\.[01]\.[01](/(8|15|16|24|31))?|fd0[01]::[01](/(8|16|64))?|[aAb]|@g";

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn it_finds_one_whenever_comparing_with_each_does(known in prop::collection::vec(CLIENT, 0..5), client in CLIENT) {
            let mut index = ClientIndex::default();
            known.iter().for_each(|other| index.add(other, ()));
            prop_assert_eq!(index.overlapping(&client).is_some(), known.iter().any(|other| clients::may_overlap(other, &client)));
        }
    }
}
