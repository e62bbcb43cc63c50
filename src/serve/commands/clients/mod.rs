//! `nfsprep clients`. `serve` supplies its exports and the clients that its daemons know. This process reads the rest
//! from the kernel, so that a slow disk blocks only the command.

mod paths;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::client;
use crate::adapters::nfsd::clients::{self, HeldAs, HeldFile, V4Client};
use crate::adapters::nfsd::{self, Access, Control};
use crate::adapters::serve_socket::{Description, Message};
use crate::adapters::tcp_connections::{self, Connection};
use crate::host::{Host, preflight};
use crate::problem::Problem;
use crate::report::listings::{Client, Clients, File, Traffic};
use crate::stop::Stop;

/// The interval over which transfer rates are measured.
const SAMPLE_TIME: Duration = Duration::from_secs(1);

fn control(host: &Host) -> Result<Control> {
    match nfsd::access(host, None)? {
        Access::Open(control) => Ok(control),
        // The running `serve` has nfsd mounted, so dropping this mount cannot stop the threads.
        Access::NoModule | Access::ThreadsWithoutMount => Control::detached(host),
    }
}

pub fn list() -> Result<Clients> {
    let (server, host) = (client::description()?, &Host::resident(&Stop::never())?);
    let (mut notes, started) = (Vec::new(), Instant::now());
    let earlier = tcp_connections::to_port(host, server.nfs_port).unwrap_or_default();
    let control = control(host)?;
    let v4: Vec<_> =
        clients::v4_clients(host, &control)?.into_iter().map(|client| (client.held_files(), client)).collect();
    notes
        .extend(server.lock_holders_error.iter().map(|error| format!("who has taken NFSv3 locks is unknown: {error}")));
    let may_have_v3_locks = !server.lock_holders.is_empty() || server.lock_holders_error.is_some();
    let mut v3_locks = if may_have_v3_locks { clients::v3_locks(host)? } else { Vec::new() };
    v3_locks.retain(|lock| server.places.iter().any(|place| place.device == lock.device));
    let paths = paths::find(v4.iter().flat_map(|(files, _)| files).chain(&v3_locks), &server.places);
    std::thread::sleep(SAMPLE_TIME.saturating_sub(started.elapsed()));
    let connections = tcp_connections::to_port(host, server.nfs_port).unwrap_or_else(|error| {
        notes.push(format!("the traffic is unknown: {error:#}"));
        Vec::new()
    });

    let file = |held: &HeldFile| File {
        kind: held.kind,
        path: paths.get(&(held.device.clone(), held.inode)).map(|path| path.to_string_lossy().into_owned()),
        name: held.name.clone(),
        device: held.device.clone(),
        inode: held.inode,
    };
    let mut by_address = BTreeMap::new();
    for (held, v4_client) in &v4 {
        let client = entry(&mut by_address, v4_client.address.ip());
        client.versions.insert(format!("4.{}", v4_client.minor_version));
        client.names.insert(v4_client.name.clone());
        client.files.extend(held.iter().map(file));
    }
    add_traffic(&mut by_address, &earlier, &connections, started.elapsed());
    add_v3(&mut by_address, &server, &connections, &Vec::from_iter(v4.into_iter().map(|(_, client)| client)));
    let mut unattributed_locks: Vec<File> = v3_locks.iter().map(file).collect();
    if let [only] = server.lock_holders[..] {
        entry(&mut by_address, only).files.append(&mut unattributed_locks);
    }
    by_address.values_mut().for_each(|client| client.files.sort());
    let mut clients = Clients { clients: by_address.into_values().collect(), unattributed_locks, notes };
    note_what_is_unknown(host, &server, &mut clients);
    Ok(clients)
}

fn entry(by_address: &mut BTreeMap<IpAddr, Client>, address: IpAddr) -> &mut Client {
    by_address.entry(address).or_insert_with(|| Client::new(address))
}

fn add_traffic(by_address: &mut BTreeMap<IpAddr, Client>, earlier: &[Connection], now: &[Connection], time: Duration) {
    let earlier: BTreeMap<u64, &Connection> =
        earlier.iter().map(|connection| (connection.cookie, connection)).collect();
    let rate = |now: u64, before: u64| (now.saturating_sub(before) as f64 / time.as_secs_f64()) as u64;
    for connection in now.iter().filter(|connection| connection.is_established && connection.is_in_use()) {
        let (received, sent) = earlier.get(&connection.cookie).map_or((0, 0), |it| (it.received_bytes, it.sent_bytes));
        let traffic: &mut Traffic = entry(by_address, connection.peer.ip()).traffic.get_or_insert_default();
        traffic.connections += 1;
        traffic.received_bytes += connection.received_bytes;
        traffic.sent_bytes += connection.sent_bytes;
        traffic.received_bytes_per_second += rate(connection.received_bytes, received);
        traffic.sent_bytes_per_second += rate(connection.sent_bytes, sent);
    }
}

/// The kernel keeps no list of NFSv3 clients. They are inferred from mount requests, from locks, and from connections
/// whose address has no NFSv4 client.
fn add_v3(
    by_address: &mut BTreeMap<IpAddr, Client>,
    server: &Description,
    connections: &[Connection],
    v4: &[V4Client],
) {
    let connected = connections.iter().filter(|it| it.is_established && it.is_in_use()).map(|it| it.peer.ip());
    let without_v4 =
        connected.filter(|address| server.has_v3 && !v4.iter().any(|client| client.address.ip() == *address));
    for address in without_v4.chain(server.mounted_over_v3.iter().chain(&server.lock_holders).copied()) {
        entry(by_address, address).versions.insert("3".to_owned());
    }
}

fn note_what_is_unknown(
    host: &Host,
    server: &Description,
    Clients { clients, unattributed_locks, notes }: &mut Clients,
) {
    let files = || clients.iter().flat_map(|client| &client.files).chain(unattributed_locks.iter());
    let holders = Vec::from_iter(server.lock_holders.iter().map(IpAddr::to_string)).join(", ");
    let mut note = |applies: bool, text: &str| notes.extend(applies.then(|| text.to_owned()));
    note(
        clients.iter().any(|client| client.versions.contains("3")),
        "NFSv3 has no opens, so the kernel cannot tell which files such a client uses",
    );
    note(
        clients.iter().any(|client| client.traffic.is_none()),
        "a client with no TCP connection is idle, has gone without a word, or uses UDP, whose traffic is not counted",
    );
    note(
        !unattributed_locks.is_empty(),
        &format!("the kernel does not tell whose an NFSv3 lock is; these have taken some: {holders}"),
    );
    note(
        !holders.is_empty() && !preflight::is_in_host_pid_namespace(host),
        &format!("NFSv3 locks show only in the host's PID namespace; these have taken some: {holders}"),
    );
    note(
        files().any(|file| file.kind == HeldAs::Delegation),
        "a client may open and lock a file that is delegated to it without telling the server",
    );
    note(
        files().any(|file| file.path.is_none()),
        &format!("a file with no path is deleted, or was not found in {} s", paths::SEARCH_TIMEOUT.as_secs()),
    );
}

/// Drops the opens and locks of every client at this address. Returns a message that says what was dropped.
pub fn evict(address: IpAddr) -> Result<String> {
    let (server, host) = (client::description()?, &Host::resident(&Stop::never())?);
    let (control, has_v3_locks) = (control(host)?, server.lock_holders.contains(&address));
    let mut v4 = clients::v4_clients(host, &control)?;
    v4.retain(|client| client.address.ip() == address);
    if v4.is_empty() && !has_v3_locks {
        if let Some(error) = server.lock_holders_error {
            bail!("cannot tell whether {address} has NFSv3 locks: {error}");
        }
        bail!(Problem::new(format!("{address} holds nothing here"), "Give an address that `nfsprep clients` lists."));
    }
    if has_v3_locks {
        client::command(Message::DropLocks, &address.to_string())?;
    }
    v4.iter().try_for_each(V4Client::expire)?;
    let dropped = [(!v4.is_empty()).then_some("NFSv4 opens and locks"), has_v3_locks.then_some("NFSv3 locks")];
    Ok(format!("dropped the {} of {address}", Vec::from_iter(dropped.into_iter().flatten()).join(" and the ")))
}
