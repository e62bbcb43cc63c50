//! The TCP connections to one port of this network namespace, with their byte counts, from the kernel's `sock_diag`.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc::{AF_INET, AF_INET6, IPPROTO_TCP, NETLINK_SOCK_DIAG};
use nix::sys::socket::{NetlinkAddr, bind};
use socket2::{SockFilter, Socket};

use super::netlink::{self, Answer, MESSAGE_HEADER};
use crate::host::Host;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
/// The attribute that holds a `struct tcp_info`, and the offsets of the two byte counters in it.
const INET_DIAG_INFO: i32 = 2;
const BYTES_ACKED_AT: usize = 120;
const BYTES_RECEIVED_AT: usize = 128;
/// The length of a `struct inet_diag_msg`, and the offsets of its timer type and its socket id. The id begins with the
/// local port.
const MESSAGE_BYTES: usize = 72;
const TIMER_AT: usize = 2;
const OWN_PORT_AT: usize = 4;
const ID_BYTES: usize = 48;
const TIMER_TIME_WAIT: u8 = 3;
const STATE_ESTABLISHED: u8 = 1;
/// A mask of every TCP state except LISTEN.
const STATES: u32 = 0xfff & !(1 << 10);
/// The multicast groups for IPv4 and IPv6 sockets that are destroyed.
const DESTROY_GROUPS: u32 = 1 | 4;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The kernel's socket cookie, which is unique within this boot.
    pub cookie: u64,
    pub own: SocketAddr,
    pub peer: SocketAddr,
    pub is_established: bool,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl Connection {
    /// Whether it has received more than the one NULL call of a health check or a port scan.
    pub fn is_in_use(&self) -> bool {
        self.received_bytes > 256
    }
}

pub fn to_port(_: &Host, port: u16) -> Result<Vec<Connection>> {
    Ok(messages(port)?.iter().filter_map(|message| parse(message)).collect())
}

fn messages(port: u16) -> Result<Vec<Vec<u8>>> {
    let list = || {
        let (socket, mut messages) = (netlink::open(NETLINK_SOCK_DIAG, TIMEOUT)?, Vec::new());
        for family in [AF_INET, AF_INET6] {
            // Of the socket's id, only the port is set.
            let request = request(family as u8, &[&port.to_be_bytes()[..], &[0; ID_BYTES - 2]].concat());
            messages.extend(netlink::request(&socket, SOCK_DIAG_BY_FAMILY, &request, Answer::List)?);
        }
        io::Result::Ok(messages)
    };
    list().context("listing TCP connections, which takes the kernel's module tcp_diag")
}

/// A `struct inet_diag_req_v2`.
fn request(family: u8, socket_id: &[u8]) -> Vec<u8> {
    [&[family, IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0][..], &STATES.to_ne_bytes(), socket_id].concat()
}

/// Destroys the port's connections that are in TIME_WAIT or FIN_WAIT_2, and with `also_closing` all its others too,
/// such as those whose peer has not acknowledged the FIN. Returns how many were left alone. Needs CAP_NET_ADMIN.
pub fn forget_closed(_: &Host, port: u16, also_closing: bool) -> Result<usize> {
    let (socket, mut left) = (netlink::open(NETLINK_SOCK_DIAG, TIMEOUT)?, 0);
    for head in messages(port)?.iter().filter_map(|message| message.first_chunk::<MESSAGE_BYTES>()) {
        if head[TIMER_AT] != TIMER_TIME_WAIT && !also_closing {
            left += 1;
            continue;
        }
        destroy(&socket, head)?;
    }
    Ok(left)
}

/// Resets the port's established connections that `is_selected` matches. Needs CAP_NET_ADMIN.
pub fn reset(_: &Host, port: u16, is_selected: impl Fn(&Connection) -> bool) -> Result<()> {
    let socket = netlink::open(NETLINK_SOCK_DIAG, TIMEOUT)?;
    let mut selected = messages(port)?;
    selected.retain(|message| parse(message).is_some_and(|it| it.is_established && is_selected(&it)));
    selected.iter().filter_map(|message| message.first_chunk()).try_for_each(|head| destroy(&socket, head))
}

fn destroy(socket: &Socket, head: &[u8; MESSAGE_BYTES]) -> Result<()> {
    let request = request(head[0], &head[OWN_PORT_AT..OWN_PORT_AT + ID_BYTES]);
    match netlink::request(socket, SOCK_DESTROY, &request, Answer::Acknowledgement) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Receives a notice, with the final byte counts, when a connection to a port closes. Polling would miss a short-lived
/// connection.
pub struct ClosedConnections(Socket);

impl ClosedConnections {
    pub fn watch(_: &Host, port: u16) -> Result<Self> {
        let socket = netlink::open(NETLINK_SOCK_DIAG, TIMEOUT)?;
        // In classic BPF: load the port, and keep the message if that is ours.
        let (load_u16, jump_if_equal, return_length) = (0x28, 0x15, 0x06);
        socket.attach_filter(&[
            SockFilter::new(load_u16, 0, 0, (MESSAGE_HEADER + OWN_PORT_AT) as u32),
            SockFilter::new(jump_if_equal, 0, 1, port.into()),
            SockFilter::new(return_length, 0, 0, u32::MAX),
            SockFilter::new(return_length, 0, 0, 0),
        ])?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, DESTROY_GROUPS)).context("watching TCP connections end")?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// The connections that have closed since the last call. The kernel drops some if thousands have piled up.
    pub fn take(&self) -> Vec<Connection> {
        let (mut ended, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            match (&self.0).read(&mut buffer) {
                Ok(length) => ended.extend(buffer.get(MESSAGE_HEADER..length).and_then(parse)),
                Err(error)
                    if error.raw_os_error() == Some(nix::libc::ENOBUFS) || error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return ended,
            }
        }
    }
}

fn parse(message: &[u8]) -> Option<Connection> {
    let (head, attributes) = message.split_first_chunk::<MESSAGE_BYTES>()?;
    let end = |port_at: usize, address_at: usize| {
        let address = match i32::from(head[0]) {
            AF_INET => IpAddr::from(*head[address_at..].first_chunk::<4>()?),
            _ => IpAddr::from(*head[address_at..].first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(address, u16::from_be_bytes(*head[port_at..].first_chunk()?)))
    };
    let info = netlink::values(attributes, INET_DIAG_INFO).pop()?;
    let count = |at: usize| Some(u64::from_ne_bytes(*info.get(at..)?.first_chunk()?));
    Some(Connection {
        cookie: u64::from_ne_bytes(*head[44..].first_chunk()?),
        own: end(OWN_PORT_AT, 8)?,
        peer: end(6, 24)?,
        is_established: head[1] == STATE_ESTABLISHED,
        received_bytes: count(BYTES_RECEIVED_AT)?,
        sent_bytes: count(BYTES_ACKED_AT)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_short_gives_no_connection() {
        let mut message = vec![0; MESSAGE_BYTES];
        message[..12].copy_from_slice(&[AF_INET as u8, 1, 0, 0, 0x08, 0x01, 0x03, 0x20, 10, 9, 0, 1]);
        message[24..28].copy_from_slice(&[10, 9, 0, 2]);
        let mut info = [0; 136];
        (info[BYTES_ACKED_AT], info[BYTES_RECEIVED_AT]) = (7, 9);
        message.extend([&140_u16.to_le_bytes()[..], &2_u16.to_le_bytes(), &info].concat());
        let Connection { own, peer, received_bytes, sent_bytes, is_established, .. } = parse(&message).unwrap();
        assert_eq!(
            format!("{own} {peer} {received_bytes} {sent_bytes} {is_established}"),
            "10.9.0.1:2049 10.9.0.2:800 9 7 true"
        );
        assert!((0..message.len()).all(|length| parse(&message[..length]).is_none()));
    }
}
