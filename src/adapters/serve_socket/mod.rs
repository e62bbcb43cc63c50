//! The socket on which `serve` answers `health`, doctor and a successor. It is an abstract Unix socket, so it needs no
//! writable folder and reaches across the containers of one network namespace. Such a socket has no permissions: its
//! name ends in a random number, so nobody can take it first, and each end hangs up on a peer that is not root. Root in
//! any container of that namespace can still connect, so `serve` requires further proof before it changes anything.

mod description;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, getsockopt, recv, sockopt::PeerCredentials};

pub use self::description::{AllowedClient, Description, ExportDescription, ExportState, Place, Warning};
use crate::host::{Host, files};

const MAX_OBSTACLES: usize = 20;
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const PREFIX: &str = "nfsprep/serve/";
/// Longer than the timeout of `serve`'s own health check.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);

/// Each is one byte. The last release's `serve` must understand this one, so none changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Message {
    /// From `health`. The answer is a line for each obstacle, and then an empty one.
    IsReady = b'r',
    IsLive = b'l',
    ServesAny = b'a',
    /// From a successor whose own settings have passed its checks.
    HandOver = b'h',
    /// From the owner, once its daemons have ended and its locks are free.
    Yielded = b'y',
    /// From the successor, after each step of its start.
    StepDone = b'p',
    /// From the successor.
    Serving = b's',
    /// The answer is a [`Description`] in JSON.
    Describe = b'd',
    /// A line with an export's path follows. The answer is like that to `IsReady`.
    Forget = b'f',
    /// Like `Forget`, with the address of a client whose NFSv3 locks are to go.
    DropLocks = b'e',
}

impl Message {
    pub fn of(byte: u8) -> Option<Self> {
        [
            Self::IsReady,
            Self::IsLive,
            Self::ServesAny,
            Self::HandOver,
            Self::Yielded,
            Self::StepDone,
            Self::Serving,
            Self::Describe,
            Self::Forget,
            Self::DropLocks,
        ]
        .into_iter()
        .find(|message| *message as u8 == byte)
    }
}

/// The prefix of the socket names of this container, which is identified by its mount namespace. The main thread of
/// `serve` never leaves that namespace.
fn own_prefix() -> Result<String> {
    Ok(format!("{PREFIX}{}/", std::fs::metadata("/proc/self/ns/mnt").context("reading /proc")?.ino()))
}

pub fn listen() -> Result<(UnixListener, String)> {
    let random = std::fs::read_to_string("/proc/sys/kernel/random/uuid").context("drawing a random name")?;
    let name = own_prefix()? + random.trim();
    let listener = SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
    Ok((listener.context("opening the control socket")?, name))
}

/// A connection to each `serve` of this container, or of this bare host.
pub fn own_servers(host: &Host) -> Result<Vec<ControlConnection>> {
    servers_under(host, &own_prefix()?)
}

/// A connection to each `serve` of this network namespace.
pub fn all_servers(host: &Host) -> Result<Vec<ControlConnection>> {
    servers_under(host, PREFIX)
}

/// The reasons that the servers give for not being ready or live. Empty if any one of them has none, since a server
/// that has handed over may still run beside its successor. `None` if there is no server.
pub fn obstacles(servers: Vec<ControlConnection>, question: Message) -> Option<Vec<String>> {
    let mut obstacles = Vec::new();
    for connection in servers {
        match connection.ask(question, None) {
            Ok(reasons) if reasons.is_empty() => return Some(reasons),
            Ok(reasons) => obstacles.extend(reasons),
            Err(_) => obstacles.push("nfsprep serve does not answer".to_owned()),
        }
    }
    (!obstacles.is_empty()).then_some(obstacles)
}

fn servers_under(host: &Host, prefix: &str) -> Result<Vec<ControlConnection>> {
    let names = socket_names(host)?.into_iter().filter(|name| name.starts_with(prefix));
    Ok(names.filter_map(|name| ControlConnection::to(&name)).collect())
}

/// The socket name of each `serve` of this network namespace.
pub fn socket_names(host: &Host) -> Result<BTreeSet<String>> {
    let table = files::read_if_present(host, "/proc/net/unix")?.unwrap_or_default();
    let names = table.lines().filter_map(|row| Some(row.split_once(" @")?.1));
    Ok(names.filter(|name| name.starts_with(PREFIX)).map(str::to_owned).collect())
}

/// A connection whose peer runs as root.
pub struct ControlConnection {
    stream: UnixStream,
    /// `None` for a peer outside this PID namespace.
    pub peer_pid: Option<i32>,
}

impl ControlConnection {
    pub fn to(name: &str) -> Option<Self> {
        // Non-blocking: connecting to a listener whose backlog is full would block for ever.
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).ok()?;
        socket.set_nonblocking(true).ok()?;
        socket.connect(&socket2::SockAddr::unix(format!("\0{name}")).ok()?).ok()?;
        Self::over(socket.into())
    }

    pub fn over(stream: UnixStream) -> Option<Self> {
        let peer = getsockopt(&stream, PeerCredentials).ok().filter(|peer| peer.uid() == 0)?;
        stream.set_nonblocking(false).ok()?;
        Some(Self { stream, peer_pid: Some(peer.pid()).filter(|pid| *pid > 0) })
    }

    /// A peer that has gone shows at the next [`Self::receive`].
    pub fn send(&mut self, message: Message) {
        self.stream.write_all(&[message as u8]).ok();
    }

    /// Does not wait. `None` while the peer is silent, and an error once it has hung up.
    pub fn receive(&mut self) -> io::Result<Option<Message>> {
        let mut byte = [0];
        match recv(self.stream.as_raw_fd(), &mut byte, MsgFlags::MSG_DONTWAIT) {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) => Ok(Message::of(byte[0])),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The obstacles that the peer names.
    pub fn ask(self, question: Message, argument: Option<&str>) -> io::Result<Vec<String>> {
        decode_answer(&self.exchange(question, argument)?).ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }

    pub fn describe(self) -> io::Result<Description> {
        Ok(serde_json::from_str(&self.exchange(Message::Describe, None)?)?)
    }

    fn exchange(mut self, question: Message, argument: Option<&str>) -> io::Result<String> {
        self.send(question);
        if let Some(argument) = argument {
            self.stream.write_all(format!("{argument}\n").as_bytes())?;
        }
        self.stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut answer = String::new();
        self.stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer)?;
        Ok(answer)
    }
}

/// The description of the `serve` that owns the kernel's server, if it is among these.
pub fn owners_description(servers: Vec<ControlConnection>) -> Option<Description> {
    servers.into_iter().filter_map(|server| server.describe().ok()).find(|description| description.is_owner)
}

pub fn encode_answer(obstacles: &[String]) -> String {
    let lines: String = obstacles.iter().take(MAX_OBSTACLES).map(|line| line.replace('\n', " ") + "\n").collect();
    lines + "\n"
}

/// `None` for a truncated answer.
fn decode_answer(answer: &str) -> Option<Vec<String>> {
    let lines = answer.strip_suffix('\n').filter(|lines| lines.is_empty() || lines.ends_with('\n'))?;
    Some(lines.split_terminator('\n').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_messages_keep_their_bytes() {
        let words: Vec<u8> = (0..=u8::MAX).filter_map(Message::of).map(|word| word as u8).collect();
        assert_eq!(words, b"adefhlprsy");
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn an_answer_arrives_whole_or_not_at_all(obstacles in prop::collection::vec("[a-c\n\r é]{1,5}", 0..4), cut in 0..40_usize) {
            let answer = encode_answer(&obstacles);
            let expected: Vec<_> = obstacles.iter().map(|line| line.replace('\n', " ")).collect();
            prop_assert_eq!(decode_answer(&answer), Some(expected));
            if let Some(part) = answer.get(..cut).filter(|part| *part != answer) {
                prop_assert_eq!(decode_answer(part), None);
            }
        }
    }
}
