//! Who listens on which port of the host's network.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result};
use procfs::net::TcpState;
use procfs::{ProcError, ProcResult};
use serde::Serialize;

use super::process::{self, Process};
use super::sysctl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub const BOTH: [Self; 2] = [Self::Tcp, Self::Udp];
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub protocol: Protocol,
    pub address: SocketAddr,
    pub inode: u64,
}

/// Listening TCP sockets and bound UDP sockets, over IPv4 and IPv6.
pub fn listeners() -> Result<Vec<Listener>> {
    let tcp = table(procfs::net::tcp())?.into_iter().chain(table(procfs::net::tcp6())?);
    let udp = table(procfs::net::udp())?.into_iter().chain(table(procfs::net::udp6())?);
    let tcp = tcp
        .filter(|socket| socket.state == TcpState::Listen)
        .map(|socket| (Protocol::Tcp, socket.local_address, socket.inode));
    let udp = udp.map(|socket| (Protocol::Udp, socket.local_address, socket.inode));
    Ok(tcp.chain(udp).map(|(protocol, address, inode)| Listener { protocol, address, inode }).collect())
}

pub fn listeners_on(port: u16) -> Result<Vec<Listener>> {
    Ok(listeners()?.into_iter().filter(|listener| listener.address.port() == port).collect())
}

/// The ports that the kernel hands to sockets that ask for none.
pub fn ephemeral_ports() -> Result<RangeInclusive<u16>> {
    let range = sysctl::read("net.ipv4.ip_local_port_range")?.unwrap_or_default();
    let (first, last) = range.split_once('\t').context("reading net.ipv4.ip_local_port_range")?;
    Ok(first.parse()?..=last.parse()?)
}

/// A kernel without IPv6 lacks its tables.
fn table<T>(read: ProcResult<Vec<T>>) -> Result<Vec<T>> {
    match read {
        Err(ProcError::NotFound(_)) => Ok(Vec::new()),
        read => read.context("reading the socket tables in /proc/net"),
    }
}

/// A process that holds each socket, by inode. The kernel's own sockets have none. Processes with a `likely` name
/// are searched first, which usually spares reading every descriptor on the node.
pub fn holders(listeners: &[Listener], likely: &[&str]) -> Result<HashMap<u64, Process>> {
    let mut wanted: HashMap<PathBuf, u64> =
        listeners.iter().map(|listener| (format!("socket:[{}]", listener.inode).into(), listener.inode)).collect();
    let mut found = HashMap::new();
    let mut search = |process: &Process| {
        for inode in process.open_files().filter_map(|target| wanted.remove(&target)) {
            found.insert(inode, process.clone());
        }
        wanted.is_empty()
    };
    if listeners.is_empty() {
        return Ok(HashMap::new());
    }
    let mut others = Vec::new();
    for process in process::all()? {
        if !likely.contains(&process.name.as_str()) {
            others.push(process);
        } else if search(&process) {
            others.clear();
            break;
        }
    }
    others.iter().any(search);
    Ok(found)
}
