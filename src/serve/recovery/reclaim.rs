//! Sends `SM_NOTIFY` after a cold start, so that NFSv3 clients reclaim their locks. A client accepts it only from the
//! address that it has mounted, or with the server name that it has mounted. `sm-notify` can send only from an address
//! that has a name in DNS, so `serve` sends the notices itself.
//!
//! A client stays in statd's `sm.bak` until a whole grace period has passed. So if `serve` is killed or moved
//! meanwhile, the next one still notifies every client.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::moves::ClientList;
use super::{monitoring, start_number};
use crate::adapters::nfsd::{Control, clients};
use crate::adapters::rpc::{self, Program, nsm};
use crate::adapters::{addresses, resolver, statd, tcp_connections};
use crate::host::Host;
use crate::serve::daemons::{Launcher, check};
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
}

/// The clients that have missed the grace period, each with what did not happen within it.
pub type Losses = BTreeMap<String, String>;

struct Holder {
    server_name: String,
    /// Empty if they are not known.
    mounted_addresses: Vec<IpAddr>,
}

impl Holders {
    /// Moves statd's clients to `sm.bak`. Call this at a cold start, before statd runs. It also increases statd's restart
    /// counter, for another server that may get this folder.
    pub fn retire(host: &Host, state: &mut StateFolder) -> Result<Self> {
        let [current, earlier] = LOCK_HOLDERS;
        let mut files = state.statd_files(host, &[current, earlier, STATD_COUNTER])?;
        let restarts = statd::restarts(&files.remove(STATD_COUNTER).unwrap_or_default()).wrapping_add(2);
        let holders = Self::new(files.values(), state);
        if !files.is_empty() {
            let moved = files.into_iter().filter_map(|(name, text)| {
                Some((format!("{earlier}/{}", name.strip_prefix(&format!("{current}/"))?), text))
            });
            let files = moved.chain([(STATD_COUNTER.to_owned(), restarts.to_ne_bytes().to_vec())]).collect();
            // Before Linux 6.4, the previous server's locks survive if a container's NFSv3 mount keeps lockd running.
            // lockd then never registers their holders with statd again, so they must also stay in `sm`.
            let locks_may_be_left = clients::v3_locks(host).map_or(true, |locks| !locks.is_empty());
            if let Err(error) = state.write_statd_files(host, files, (!locks_may_be_left).then_some(current)) {
                tracing::warn!("cannot record that NFSv3 clients have yet to reclaim their locks: {error:#}");
            }
        }
        Ok(holders)
    }

    /// Reads the clients for a grace period that is already under way.
    pub fn retired(host: &Host, state: &mut StateFolder) -> Result<Self> {
        // Where `sm.bak` could not be written, they are still in `sm`. A client that is there for another reason has
        // no lock yet, or has seen the notice's number, so a notice does it no harm.
        let lists = if state.has_fault() { &LOCK_HOLDERS[..] } else { &LOCK_HOLDERS[1..] };
        let files = state.statd_files(host, lists)?;
        Ok(Self::new(files.values(), state))
    }

    fn new<'a>(records: impl Iterator<Item = &'a Vec<u8>>, state: &mut StateFolder) -> Self {
        let records = Vec::from_iter(records.map(|bytes| String::from_utf8_lossy(bytes)));
        let list: ClientList =
            if records.is_empty() { None } else { state.read(ClientList::FILE).ok() }.unwrap_or_default();
        let holder = |(client, server_name): (&str, &str)| {
            let mounted_addresses = parse_address(client).map(|it| list.addresses_used_by(it.ip())).unwrap_or_default();
            (client.to_owned(), Holder { server_name: server_name.to_owned(), mounted_addresses })
        };
        Self { clients: records.iter().flat_map(|text| statd::clients_and_server_names(text)).map(holder).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    /// Of those that statd knows by their address, each with its name there.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.clients.keys().filter_map(|client| Some((client.as_str(), parse_address(client)?)))
    }

    /// For a grace period in which this `serve` has sent no notices.
    pub fn losses(&self, host: &Host, state: &mut StateFolder) -> Result<Losses> {
        let loss = |client| (client, "it was not told to reclaim them".to_owned());
        Ok(self.unregistered(host, state)?.into_iter().map(loss).collect())
    }

    /// Those that have neither been told nor asked for a lock since the threads started.
    fn unregistered(&self, host: &Host, state: &mut StateFolder) -> Result<BTreeSet<String>> {
        let mut clients = BTreeSet::from_iter(self.clients.keys().cloned());
        for bytes in state.statd_files(host, &LOCK_HOLDERS[..1])?.values() {
            statd::clients_and_server_names(&String::from_utf8_lossy(bytes)).for_each(|(it, _)| _ = clients.remove(it));
        }
        Ok(clients)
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

/// What the notices of one grace period share.
struct Sending {
    control: Control,
    state_number: u32,
    source_port: u16,
    lockd_udp_port: u16,
}

impl Notice {
    /// Fails while the source address is not on this node.
    fn send(&self, sending: &Sending) -> Result<()> {
        let host = Host::resident(&Stop::never())?;
        let client = match parse_address(&self.client) {
            Some(client) => client,
            None => {
                let found = host.block_on(resolver::resolve(&self.client))??;
                let fits = |it: &IpAddr| self.from.is_none_or(|from| from.is_ipv4() == it.is_ipv4());
                SocketAddr::new(found.into_iter().find(fits).context("it has no such address")?, 0)
            }
        };
        let any = if client.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let mut statd = nsm::connect(client, SocketAddr::new(self.from.unwrap_or(any), sending.source_port))?;
        if let Err(error) = monitoring::begin(client, &self.client, sending.lockd_udp_port) {
            static WARN_ONCE: Once = Once::new();
            WARN_ONCE.call_once(|| {
                tracing::warn!("an NFSv3 client loses its locks if serve ends just before it reclaims them: {error:#}")
            });
        }
        // After the grace period, a client that was told to reclaim would be refused, and lose its new locks too.
        ensure!(threads::are_in_grace(&host, &sending.control), "the grace period is over");
        let name = self.from.map_or(self.server_name.clone(), |address| address.to_string());
        // A client that matches notices by name may have mounted the server's short name.
        let short_name = name.split_once('.').map(|(short, _)| short).filter(|_| self.from.is_none());
        let mut names = [name.as_str()].into_iter().chain(short_name);
        Ok(names.try_for_each(|name| nsm::notify(&mut statd, name, sending.state_number))?)
    }
}

/// Retries the notices until all are delivered, the grace period is over, or it is dropped.
pub struct Notifier {
    unsent: BTreeSet<Notice>,
    sent: Receiver<Notice>,
    lockd_tcp_port: u16,
    /// The clients that have been connected to lockd.
    callers: BTreeSet<IpAddr>,
    _alive: Sender<()>,
}

impl Notifier {
    pub fn start(launcher: Launcher, holders: &Holders, [lockd_tcp_port, lockd_udp_port]: [u16; 2]) -> Result<Self> {
        let Launcher { host, control, config, .. } = launcher;
        let sending = Sending {
            control: control.try_clone()?,
            state_number: start_number::read(host, control, config.ports.nfs)?,
            source_port: config.ports.notify.unwrap_or(0),
            lockd_udp_port,
        };
        let (unsent, own_statd) = (holders.notices(&addresses::present(host)?), check::local(config.ports.statd));
        let ((report, sent), (alive, dropped)) = (mpsc::channel(), mpsc::channel());
        let mut queue = Vec::from_iter(unsent.clone());
        wait::run_on_a_thread(move || {
            let host = Host::resident(&Stop::never())?;
            while !queue.is_empty() && threads::are_in_grace(&host, &sending.control) {
                // While statd is being replaced, lockd could not register the clients.
                let count = if own_statd.ping(Program::STATD, 1).is_ok() { CONCURRENT_NOTICES } else { 0 };
                let batch = Vec::from_iter(queue.drain(..queue.len().min(count)));
                let send = |notice: Notice| match notice.send(&sending) {
                    Ok(()) => report.send(notice).ok().and(None),
                    Err(_) => Some(notice),
                };
                let has_more = !batch.is_empty() && !queue.is_empty();
                let pause = if has_more { clock::RECLAIM_NOTICES / 10 } else { clock::RECLAIM_NOTICES };
                queue.extend(rpc::call_in_parallel(batch.into_iter(), send).into_iter().flatten());
                if dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            anyhow::Ok(())
        })?;
        Ok(Self { unsent, sent, lockd_tcp_port, callers: BTreeSet::new(), _alive: alive })
    }

    /// The kernel does not say whose locks it holds, so a connection to lockd is the only sign of a reclaim.
    pub fn note_callers(&mut self, host: &Host) -> Result<()> {
        let connections = tcp_connections::to_port(host, self.lockd_tcp_port)?;
        self.callers.extend(connections.iter().filter(|it| it.is_established).map(|it| it.peer.ip()));
        Ok(())
    }

    /// Call this once the grace period is over.
    pub fn losses(mut self, host: &Host, holders: &Holders, state: &mut StateFolder) -> Result<Losses> {
        self.note_callers(host)?;
        self.sent.try_iter().for_each(|notice| _ = self.unsent.remove(&notice));
        let (unregistered, present) = (holders.unregistered(host, state)?, addresses::present(host)?);
        let mut losses = Losses::new();
        for (client, holder) in &holders.clients {
            let has_called = parse_address(client).is_some_and(|it| self.callers.contains(&it.ip()));
            // One that is not known to use TCP may have reclaimed over UDP, which leaves no trace.
            if has_called || (holder.mounted_addresses.is_empty() && !unregistered.contains(client)) {
                continue;
            }
            let unsent = Vec::from_iter(self.unsent.iter().filter(|it| it.is_needed && it.client == *client));
            let reason = match unsent.iter().find_map(|it| it.from.filter(|address| !present.contains(address))) {
                Some(address) => format!("the address {address}, which it has mounted, did not come to this node"),
                None if unsent.is_empty() => "it was told to reclaim them, and did not call lockd".to_owned(),
                None => "its statd did not answer".to_owned(),
            };
            losses.insert(client.clone(), reason);
        }
        Ok(losses)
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
        let holders = Holders { clients: [holder("10.0.0.2", &["10.0.0.9"]), holder("fd00::3", &[])].into() };
        let own = ["10.0.0.1", "fd00::1"].map(|address| address.parse().unwrap()).into();
        let shown = holders.notices(&own).into_iter().map(|it| format!("{} {:?} {}", it.client, it.from, it.is_needed));
        let expected =
            ["10.0.0.2 None false", "10.0.0.2 Some(10.0.0.9) true", "fd00::3 None true", "fd00::3 Some(fd00::1) false"];
        assert_eq!(Vec::from_iter(shown), expected);
        assert_eq!(parse_address("fe80::1%2").unwrap().to_string(), "[fe80::1%2]:0");
        assert_eq!(parse_address("pi"), None);
    }
}
