//! Which clients of the exports each address matches, as far as mountd has said.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Instant;

use super::table::make_room;

const MAX_ADDRESSES_NAMED: usize = 4;

/// Each address that matches some client, with its domain and when that was last reported. With many netgroups, mountd
/// makes each address a domain of its own, and does not say what it matches.
#[derive(Default)]
pub struct Domains(HashMap<IpAddr, (String, Instant)>);

impl Domains {
    /// Says whether this is news. `domain` is `None` for an address that matches no client.
    pub fn set(&mut self, address: IpAddr, domain: Option<String>) -> bool {
        make_room(&mut self.0, |(_, time)| *time);
        let before = match domain.clone() {
            Some(domain) => self.0.insert(address, (domain, Instant::now())),
            None => self.0.remove(&address),
        };
        before.map(|(domain, _)| domain) != domain
    }

    pub fn is_known(&self, address: IpAddr) -> bool {
        self.0.contains_key(&address)
    }

    /// `None` unless mountd has named the clients that `address` matches.
    pub fn matches(&self, address: IpAddr, client: &str) -> Option<bool> {
        let (domain, _) = self.0.get(&address).filter(|(domain, _)| domain.parse::<IpAddr>().is_err())?;
        Some(domain.split(',').any(|name| name.eq_ignore_ascii_case(client)))
    }

    /// The likeliest address behind a line that has only a domain, and words for all that it may be.
    pub fn members(&self, domain: &str) -> Option<(IpAddr, String)> {
        if let Ok(address) = domain.parse::<IpAddr>() {
            return Some((address, domain.to_owned()));
        }
        let members = self.0.iter().filter(|(_, (own, _))| own == domain);
        let mut members: Vec<_> = members.map(|(address, (_, time))| (time.elapsed(), *address)).collect();
        members.sort_unstable();
        let (_, latest) = *members.first()?;
        if members.len() > MAX_ADDRESSES_NAMED {
            return Some((latest, format!("{latest} or another client of {domain}")));
        }
        Some((latest, Vec::from_iter(members.iter().map(|(_, address)| address.to_string())).join(" or ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_is_blamed_alone_for_a_domain_that_it_shares() {
        let (mut domains, address) = (Domains::default(), |last| IpAddr::from([10, 9, 0, last]));
        let mut add = |last| {
            assert!(domains.set(address(last), Some("*.lan,@pis".to_owned())));
            domains.members("*.lan,@pis").unwrap().1
        };
        assert_eq!(add(1), "10.9.0.1");
        assert_eq!(add(2).split(" or ").count(), 2);
        assert!([3, 4, 5].map(add)[2].ends_with(" or another client of *.lan,@pis"));
        assert_eq!(domains.members("gss/krb5"), None);

        domains.set(address(6), Some("10.9.0.6".to_owned()));
        let asked = [(1, "*.LAN"), (1, "@other"), (6, "@pis"), (7, "@pis")];
        assert_eq!(
            asked.map(|(last, client)| domains.matches(address(last), client)),
            [Some(true), Some(false), None, None]
        );
    }
}
