//! Maintains the client list, and sends tickle ACKs to the clients of an address that arrives on this node. A client
//! whose request was acknowledged but never answered sends nothing until its timeout, a minute by default, and so would
//! not notice that its connection is dead.
//!
//! This runs on its own thread, which never blocks on a disk: after a node has died, the server's thread may be
//! blocked.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::connections::Connections;
use super::list::{ClientList, Observation};
use super::nfs40;
use super::tasks::{Lists, ReadLists, SaveList};
use crate::adapters::addresses::{self, AddressWatch};
use crate::adapters::nfsd::{Control, clients};
use crate::adapters::tickle;
use crate::host::Host;
use crate::serve::recovery::start_number;
use crate::serve::state::tasks::Locate;
use crate::serve::sys::disk_worker::{DiskWorker, Pending};
use crate::serve::sys::{clock, wait};
use crate::stop::Stop;

/// How long tickle ACKs are repeated: a packet may be lost, and a client may for a while reply to the old node.
const TICKLE_DURATION: Duration = Duration::from_secs(30);
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Its thread ends when it is dropped.
pub struct Waker {
    finish_pipe: PipeWriter,
    ended: Receiver<()>,
    missed: Arc<AtomicU64>,
}

impl Waker {
    /// `ports` are the TCP ports of nfsd and lockd, in that order.
    pub fn start(control: Control, worker: DiskWorker, locate: Locate, ports: Vec<u16>) -> Result<Self> {
        static WARN_ONCE: Once = Once::new();
        if !tickle::is_allowed() {
            WARN_ONCE.call_once(|| {
                tracing::warn!(
                    "without CAP_NET_RAW, clients are not woken when their address moves to this node or the node \
                     restarts, and may wait for a minute. Add that capability."
                )
            });
        }
        let (finish_reader, finish_pipe) = std::io::pipe()?;
        let missed = Arc::<AtomicU64>::default();
        let counted = Arc::clone(&missed);
        let work = move || {
            let watched =
                Watch::new(control, worker, locate, ports, counted).and_then(|watch| watch.run(finish_reader));
            watched.unwrap_or_else(|error| tracing::warn!("clients are neither remembered nor woken: {error:#}"));
        };
        Ok(Self { finish_pipe, ended: wait::run_on_a_thread(work)?, missed })
    }

    /// How many NFSv4 clients have missed their grace period since the last call.
    pub fn take_missed(&self) -> u64 {
        self.missed.swap(0, Ordering::Relaxed)
    }

    /// Saves the list as it is now, before a stop closes the connections.
    pub fn finish(mut self) {
        if self.finish_pipe.write_all(b".").is_ok() {
            self.ended.recv_timeout(LAST_SAVE_TIMEOUT).ok();
        }
    }
}

struct Watch {
    host: Host,
    control: Control,
    worker: DiskWorker,
    locate: Locate,
    nfs_port: u16,
    /// `None` until it has been read.
    start_number: Option<u32>,
    missed: Arc<AtomicU64>,
    connections: Connections,
    address_watch: AddressWatch,
    addresses: BTreeSet<IpAddr>,
    must_list_addresses: bool,
    arrivals: BTreeMap<IpAddr, Arrival>,
    /// `None` until it has been read.
    list: Option<ClientList>,
    /// The list as last written. `None` after a write that failed.
    saved: Option<ClientList>,
    reading: Option<Pending<Lists>>,
    must_read: bool,
    saving: Option<Pending<BTreeSet<IpAddr>>>,
}

struct Arrival {
    /// When its clients became known.
    since: Instant,
    /// It has come since this server started.
    has_moved_here: bool,
    /// The connections that any node had at this address and that need a tickle ACK, as (server end, client end).
    stale_connections: BTreeSet<(SocketAddr, SocketAddr)>,
    next_try: Instant,
}

impl Watch {
    fn new(
        control: Control,
        worker: DiskWorker,
        locate: Locate,
        ports: Vec<u16>,
        missed: Arc<AtomicU64>,
    ) -> Result<Self> {
        let host = Host::resident(&Stop::never())?;
        let mut watch = Self {
            address_watch: AddressWatch::start(&host)?,
            host,
            control,
            worker,
            locate,
            nfs_port: ports[0],
            start_number: None,
            missed,
            connections: Connections::to(ports),
            addresses: BTreeSet::new(),
            must_list_addresses: true,
            arrivals: BTreeMap::new(),
            list: None,
            saved: None,
            reading: None,
            must_read: true,
            saving: None,
        };
        watch.note_arrivals()?;
        Ok(watch)
    }

    fn run(mut self, mut finish_pipe: PipeReader) -> Result<()> {
        let mut is_failing = false;
        loop {
            let polled = self.poll_once();
            if let (Err(error), false) = (&polled, is_failing) {
                tracing::warn!("clients are neither remembered nor woken for now: {error:#}");
            }
            is_failing = polled.is_err();
            if is_failing {
                // A change of the addresses may be left unread, and would end the wait below at once.
                std::thread::sleep(clock::TICKLE);
            }
            let next_try =
                self.arrivals.values().filter(|it| !it.stale_connections.is_empty()).map(|it| it.next_try).min();
            let is_reading = self.reading.as_ref().is_some_and(|it| it.submitted.elapsed() < TICKLE_DURATION);
            let awaits_clients = self.list.as_ref().is_some_and(|list| list.nfs4_clients.awaits_clients());
            let usual = if awaits_clients { clock::RETURNING_CLIENTS } else { clock::CLIENT_LIST };
            let longest = if is_reading { clock::TICKLE } else { usual };
            let pause = next_try.map_or(longest, |next| next.saturating_duration_since(Instant::now()).min(longest));
            let mut sources =
                [finish_pipe.as_fd(), self.address_watch.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
            poll(&mut sources, PollTimeout::try_from(pause + Duration::from_millis(1))?).ok();
            if sources[0].any() == Some(true) {
                if finish_pipe.read(&mut [0])? > 0 {
                    self.poll_once()?;
                    self.saving.map(|saving| saving.answer_within(LAST_SAVE_TIMEOUT));
                }
                return Ok(());
            }
        }
    }

    fn poll_once(&mut self) -> Result<()> {
        // Read the connections before the addresses: those of an address that has just left must not count as closed by
        // their clients.
        let connections = self.connections.now(&self.host)?;
        if let Some(removed) = self.address_watch.take_changes() {
            self.addresses.retain(|address| !removed.contains(address));
            self.must_list_addresses = true;
        }
        if self.must_list_addresses {
            self.note_arrivals()?;
        }
        self.read_lists();
        self.send_tickles(&connections);
        if let Some(list) = &mut self.list {
            list.update(&Observation {
                connections: &connections,
                addresses: &self.addresses,
                just_arrived: &self.arrivals.keys().copied().collect(),
                seconds_since_1970: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            });
        }
        // What cannot be read now stays as it was, until the next look.
        self.note_v4_clients().ok();
        self.save_list();
        Ok(())
    }

    fn note_v4_clients(&mut self) -> Result<()> {
        let Some(list) = &mut self.list else { return Ok(()) };
        let may_await_clients = self.start_number.is_none() || list.nfs4_clients.awaits_clients();
        let is_in_grace = may_await_clients && self.control.grace_in_force()?.is_some();
        let all = clients::v4_clients(&self.host, &self.control)?;
        list.nfs40_clients = nfs40::holders(&all, &list.nfs40_clients);

        let read = || start_number::read(&self.host, &self.control, self.nfs_port);
        let start_number = *self.start_number.insert(self.start_number.map_or_else(read, Ok)?);
        // An NFSv4.0 client that holds no file has no reason to come back.
        let expected = all.into_iter().filter(|it| it.minor_version > 0 || list.nfs40_clients.contains(&it.name));
        let present = expected.map(|client| (client.name, client.address.ip())).collect();
        for (name, address) in list.nfs4_clients.update(start_number, is_in_grace, present) {
            tracing::warn!(
                "the NFSv4 client {address} ({name}) has lost any locks that it held: it did not come back within the \
                 grace period. If it still runs, restart the programs that hold locks there."
            );
            self.missed.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    fn note_arrivals(&mut self) -> Result<()> {
        let present = addresses::present(&self.host)?;
        for &address in present.difference(&self.addresses) {
            let stale_connections = self.list.iter().flat_map(|list| list.connections_at(address)).collect();
            let has_moved_here = !self.addresses.is_empty();
            self.arrivals.insert(
                address,
                Arrival { since: Instant::now(), has_moved_here, stale_connections, next_try: Instant::now() },
            );
            self.must_read = true;
        }
        self.arrivals.retain(|address, _| present.contains(address));
        (self.addresses, self.must_list_addresses) = (present, false);
        Ok(())
    }

    fn read_lists(&mut self) {
        if self.reading.is_none() && std::mem::take(&mut self.must_read) {
            self.reading = Some(self.worker.submit(&ReadLists(self.locate.clone())));
        }
        let Some(answer) = self.reading.as_ref().and_then(|reading| reading.answer_within(clock::TICKLE)) else {
            return;
        };
        self.reading = None;
        // The server's thread reports a fault of the state folder.
        let Ok(Lists { own, others }) = answer else { return self.must_read = true };
        for (&address, arrival) in &mut self.arrivals {
            let known = arrival.stale_connections.len();
            arrival.stale_connections.extend(others.iter().chain([&own]).flat_map(|list| list.connections_at(address)));
            // Where kube-proxy rewrites this address, a node files its clients under its own. A client that has no
            // connection to this one ignores the packet.
            if arrival.has_moved_here {
                arrival.stale_connections.extend(others.iter().flat_map(|list| list.all_connections_as_at(address)));
            }
            if arrival.stale_connections.len() > known {
                (arrival.since, arrival.next_try) = (Instant::now(), Instant::now());
            }
        }
        if self.list.is_none() {
            (self.list, self.saved) = (Some(own.clone()), Some(own));
        }
    }

    fn send_tickles(&mut self, connections: &BTreeSet<(SocketAddr, SocketAddr)>) {
        let lists_are_read = self.reading.is_none() && !self.must_read;
        self.arrivals.retain(|_, arrival| arrival.since.elapsed() < TICKLE_DURATION || !lists_are_read);
        for arrival in self.arrivals.values_mut().filter(|arrival| arrival.next_try <= Instant::now()) {
            arrival.stale_connections.retain(|connection| !connections.contains(connection));
            arrival.stale_connections.iter().for_each(|&(own, client)| _ = tickle::send(own, client));
            arrival.next_try = Instant::now() + (arrival.since.elapsed() / 2).max(clock::TICKLE);
        }
    }

    /// Saves the list only if it has changed, so that an idle disk can spin down.
    fn save_list(&mut self) {
        let (Some(list), saved) = (&mut self.list, &mut self.saved) else { return };
        if let Some(saving) = &self.saving {
            match saving.answer_within(Duration::ZERO) {
                None => return,
                Some(Ok(lock_holders)) => {
                    list.prune_disconnected(&lock_holders);
                    saved.iter_mut().for_each(|saved| saved.prune_disconnected(&lock_holders));
                }
                Some(Err(_)) => *saved = None,
            }
        }
        self.saving = (saved.as_ref() != Some(list)).then(|| {
            *saved = Some(list.clone());
            self.worker.submit(&SaveList(self.locate.clone(), list.clone()))
        });
    }
}
