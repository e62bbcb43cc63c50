//! Sends `SM_NOTIFY` after a cold start, so that NFSv3 clients reclaim their locks. A client accepts it only from the
//! address that it has mounted, or with the server name that it has mounted. `sm-notify` can send only from an address
//! that has a name in DNS, so `serve` sends the notices itself.
//!
//! A client stays in statd's `sm.bak` until a whole grace period has passed. So if `serve` is killed or moved
//! meanwhile, the next one still notifies every client.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use super::moves::ClientList;
use crate::adapters::nfsd::{Control, clients};
use crate::adapters::rpc::{self, nsm};
use crate::adapters::{addresses, resolver, statd};
use crate::host::Host;
use crate::serve::nfsd::threads;
use crate::serve::state::StateFolder;
use crate::serve::state::tasks::{LOCK_HOLDERS, STATD_COUNTER};
use crate::serve::sys::{clock, wait};
use crate::stop::Stop;

/// How long a cold start waits for the addresses that clients have mounted. The grace period starts with the threads
/// and cannot be extended, and a cluster manager may add the address after it starts the server.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_NOTICES: usize = 128;
/// How many source addresses to try for a client whose mounted address is unknown, as over UDP.
const MAX_SOURCE_ADDRESSES: usize = 16;

/// The NFSv3 clients that held locks before the threads started, by their address or else their name.
pub struct Holders {
    clients: BTreeMap<String, Holder>,
    restarts: u32,
}

struct Holder {
    server_name: String,
    /// Empty if they are not known.
    mounted_addresses: Vec<IpAddr>,
}

impl Holders {
    /// Increases statd's restart counter, and moves its clients to `sm.bak`. Call this at a cold start, before statd
    /// runs.
    pub fn retire(host: &Host, state: &mut StateFolder) -> Result<Self> {
        let [current, earlier] = LOCK_HOLDERS;
        let mut files = state.statd_files(host, &[current, earlier, STATD_COUNTER])?;
        let restarts = statd::restarts(&files.remove(STATD_COUNTER).unwrap_or_default()).wrapping_add(2);
        let holders = Self::new(files.values(), restarts, state);
        if !files.is_empty() {
            let moved = files.into_iter().filter_map(|(name, text)| {
                Some((format!("{earlier}/{}", name.strip_prefix(&format!("{current}/"))?), text))
            });
            let files = moved.chain([(STATD_COUNTER.to_owned(), restarts.to_ne_bytes().to_vec())]).collect();
            // Before Linux 6.4, the previous server's locks survive if a container's NFSv3 mount keeps lockd running.
            // lockd then never registers their holders with statd again, so they must also stay in `sm`.
            let locks_may_be_left = clients::v3_locks(host).map_or(true, |locks| !locks.is_empty());
            if let Err(error) = state.write_statd_files(host, files, (!locks_may_be_left).then_some(current)) {
                tracing::warn!(
                    "cannot count this restart, so NFSv3 clients may lose their locks at the next: {error:#}"
                );
            }
        }
        Ok(holders)
    }

    /// Reads the clients in `sm.bak`, for a grace period that is already under way.
    pub fn retired(host: &Host, state: &mut StateFolder) -> Result<Self> {
        let mut files = state.statd_files(host, &[LOCK_HOLDERS[1], STATD_COUNTER])?;
        let restarts = statd::restarts(&files.remove(STATD_COUNTER).unwrap_or_default());
        Ok(Self::new(files.values(), restarts, state))
    }

    fn new<'a>(records: impl Iterator<Item = &'a Vec<u8>>, restarts: u32, state: &mut StateFolder) -> Self {
        let records = Vec::from_iter(records.map(|bytes| String::from_utf8_lossy(bytes)));
        let list: ClientList =
            if records.is_empty() { None } else { state.read(ClientList::FILE).ok() }.unwrap_or_default();
        let holder = |(client, server_name): (&str, &str)| {
            let mounted_addresses = parse_address(client).map(|it| list.addresses_used_by(it.ip())).unwrap_or_default();
            (client.to_owned(), Holder { server_name: server_name.to_owned(), mounted_addresses })
        };
        Self {
            clients: records.iter().flat_map(|text| statd::clients_and_server_names(text)).map(holder).collect(),
            restarts,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub fn wait_for_their_addresses(&self, host: &Host) -> Result<()> {
        let wanted = BTreeSet::from_iter(self.clients.values().flat_map(|it| it.mounted_addresses.iter().copied()));
        if let Some(missing) = wanted.difference(&addresses::present(host)?).next() {
            let seconds = ADDRESS_TIMEOUT.as_secs();
            tracing::info!(
                "waiting up to {seconds} s for the address {missing}, through which NFSv3 clients hold locks"
            );
            wait::poll(ADDRESS_TIMEOUT, || Ok(wanted.is_subset(&addresses::present(host)?).then_some(())))?;
        }
        Ok(())
    }

    /// Each client gets one notice from the default source address, which is right behind NAT, and one from each
    /// address that it has mounted or, if that is unknown, may have mounted.
    fn notices(&self, own_addresses: &BTreeSet<IpAddr>) -> BTreeSet<Notice> {
        let mut notices = BTreeSet::new();
        for (client, Holder { server_name, mounted_addresses }) in &self.clients {
            let notice =
                |from, is_needed| Notice { client: client.clone(), from, server_name: server_name.clone(), is_needed };
            notices.insert(notice(None, mounted_addresses.is_empty()));
            notices.extend(mounted_addresses.iter().map(|&address| notice(Some(address), true)));
            if mounted_addresses.is_empty() {
                let is_same_family =
                    |own: &&IpAddr| parse_address(client).is_none_or(|it| it.is_ipv4() == own.is_ipv4());
                let guesses = own_addresses.iter().filter(is_same_family).take(MAX_SOURCE_ADDRESSES);
                notices.extend(guesses.map(|&address| notice(Some(address), false)));
            }
        }
        notices
    }
}

/// Parses a client that is given as an IP address. A link-local one is followed by its scope ID.
fn parse_address(client: &str) -> Option<SocketAddr> {
    let plain = client.parse::<IpAddr>().map(|address| SocketAddr::new(address.to_canonical(), 0));
    plain.or_else(|_| format!("[{client}]:0").parse()).ok()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Notice {
    client: String,
    /// The source address. With `None`, the kernel chooses.
    from: Option<IpAddr>,
    server_name: String,
    /// Whether the client's locks are lost if this one does not arrive.
    is_needed: bool,
}

impl Notice {
    /// Fails while the source address is not on this node.
    fn send(&self, port: u16, restarts: u32) -> Result<()> {
        let client = match parse_address(&self.client) {
            Some(client) => client,
            None => {
                let found = Host::resident(&Stop::never())?.block_on(resolver::resolve(&self.client))??;
                let fits = |it: &IpAddr| self.from.is_none_or(|from| from.is_ipv4() == it.is_ipv4());
                SocketAddr::new(found.into_iter().find(fits).context("it has no such address")?, 0)
            }
        };
        let any = if client.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let name = self.from.map_or(self.server_name.clone(), |address| address.to_string());
        // A client that matches notices by name may have mounted the server's short name.
        let short_name = name.split_once('.').map(|(short, _)| short).filter(|_| self.from.is_none());
        let names = Vec::from_iter([name.as_str()].into_iter().chain(short_name));
        Ok(nsm::notify(client, SocketAddr::new(self.from.unwrap_or(any), port), &names, restarts)?)
    }
}

/// Retries the notices until all are delivered, the grace period is over, or it is dropped.
pub struct Notifier {
    unsent: BTreeSet<Notice>,
    sent: Receiver<Notice>,
    _alive: Sender<()>,
}

impl Notifier {
    pub fn start(host: &Host, control: &Control, holders: &Holders, port: Option<u16>) -> Result<Self> {
        let (unsent, restarts, control) =
            (holders.notices(&addresses::present(host)?), holders.restarts, control.try_clone()?);
        let ((report, sent), (alive, dropped)) = (mpsc::channel(), mpsc::channel());
        let mut queue = Vec::from_iter(unsent.clone());
        wait::run_on_a_thread(move || {
            let host = Host::resident(&Stop::never())?;
            // After the grace period, a client that was told to reclaim would be refused.
            while !queue.is_empty() && threads::are_in_grace(&host, &control) {
                let batch = Vec::from_iter(queue.drain(..queue.len().min(CONCURRENT_NOTICES)));
                let send = |notice: Notice| match notice.send(port.unwrap_or(0), restarts) {
                    Ok(()) => report.send(notice).ok().and(None),
                    Err(_) => Some(notice),
                };
                let pause = if queue.is_empty() { clock::RECLAIM_NOTICES } else { clock::RECLAIM_NOTICES / 10 };
                queue.extend(rpc::call_in_parallel(batch.into_iter(), send).into_iter().flatten());
                if dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            anyhow::Ok(())
        })?;
        Ok(Self { unsent, sent, _alive: alive })
    }

    /// Call this once the grace period is over. It logs the clients that were not notified, and empties `sm.bak`.
    pub fn log_losses(mut self, host: &Host, state: &mut StateFolder) -> Result<()> {
        self.sent.try_iter().for_each(|notice| _ = self.unsent.remove(&notice));
        let (reclaimed, present) = (state.lock_holders(host)?, addresses::present(host)?);
        for Notice { client, from, .. } in self.unsent.iter().filter(|notice| notice.is_needed) {
            if parse_address(client).is_some_and(|it| reclaimed.iter().any(|holder| holder.address == it.ip())) {
                continue;
            }
            let reason = match from.filter(|address| !present.contains(address)) {
                Some(address) => format!("the address {address}, which it has mounted, did not come to this node"),
                None => "its statd did not answer".to_owned(),
            };
            tracing::warn!(
                "the NFSv3 client {client} has lost any locks that it held, and does not know it: {reason} within the \
                 grace period. Restart the programs that hold locks there."
            );
        }
        state.write_statd_files(host, BTreeMap::new(), Some(LOCK_HOLDERS[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_hears_from_the_address_that_it_mounted_and_else_from_each() {
        let holder = |client: &str, mounted: &[&str]| {
            let mounted_addresses = mounted.iter().map(|address| address.parse().unwrap()).collect();
            (client.to_owned(), Holder { server_name: "nas".to_owned(), mounted_addresses })
        };
        let holders =
            Holders { clients: [holder("10.0.0.2", &["10.0.0.9"]), holder("fd00::3", &[])].into(), restarts: 3 };
        let own = ["10.0.0.1", "fd00::1"].map(|address| address.parse().unwrap()).into();
        let shown = holders.notices(&own).into_iter().map(|it| format!("{} {:?} {}", it.client, it.from, it.is_needed));
        let expected =
            ["10.0.0.2 None false", "10.0.0.2 Some(10.0.0.9) true", "fd00::3 None true", "fd00::3 Some(fd00::1) false"];
        assert_eq!(Vec::from_iter(shown), expected);
        assert_eq!(parse_address("fe80::1%2").unwrap().to_string(), "[fe80::1%2]:0");
        assert_eq!(parse_address("pi"), None);
    }
}
