//! Has lockd register a client with statd before that client is told to reclaim.
//!
//! lockd calls statd at a client's first lock request, and refuses the request if none answers, as between one `serve`
//! and the next. A Linux client never asks again for a lock whose reclaim was refused, whatever notices follow. Once
//! lockd has registered a client, it grants its locks without statd.
//!
//! lockd knows a client by its source address, so `serve` sends the first request from that address, for no file.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

use crate::adapters::rpc::{Endpoint, Program, Protocol, nlm};

/// lockd keeps a client without locks for 5 minutes, and looks for such clients at most every 2.
pub const KEPT_WITHOUT_LOCKS: Duration = Duration::from_secs(7 * 60 + 10);

/// `name` is the client's in statd's list. Returns once lockd has dealt with the request.
pub fn begin(client: SocketAddr, name: &str, lockd_port: u16) -> Result<()> {
    let lockd = send_as(client, lockd_port, &nlm::lock_of_no_file(name, nlm::LOCK)?)?;
    // The reply goes to the client, which drops it. lockd has one thread, and takes datagrams in order.
    Endpoint::new(lockd, Protocol::Udp).ping(Program::LOCKD, 1).context("calling lockd")?;
    Ok(())
}

/// Has lockd take the clients that have long had no lock off statd's list, where they would cause a grace period at each
/// cold start. It does so only when a request comes, and this one registers nobody.
pub fn end_if_unused(client: SocketAddr, name: &str, lockd_port: u16) -> Result<()> {
    send_as(client, lockd_port, &nlm::lock_of_no_file(name, nlm::UNMONITORED_LOCK)?).map(drop)
}

/// Returns where it sent the datagram. That is not loopback, which kube-proxy closes to other source addresses.
fn send_as(mut client: SocketAddr, lockd_port: u16, datagram: &[u8]) -> Result<SocketAddr> {
    let send = |client: &mut SocketAddr| {
        let lockd = own_end_towards(*client, lockd_port)?;
        let socket = Socket::new(Domain::for_address(*client), Type::DGRAM, None)?;
        // Despite its name, this option holds for both families.
        socket.set_ip_transparent_v4(true)?;
        client.set_port(0);
        socket.bind(&(*client).into())?;
        socket.send_to(datagram, &lockd.into())?;
        io::Result::Ok(lockd)
    };
    send(&mut client).context("sending lockd a request from the client's address, which takes CAP_NET_RAW")
}

fn own_end_towards(mut client: SocketAddr, port: u16) -> io::Result<SocketAddr> {
    let any: IpAddr = if client.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    // This only looks up the route.
    client.set_port(port);
    socket.connect(client)?;
    let mut own = socket.local_addr()?;
    own.set_port(port);
    Ok(own)
}
