//! The socket on which `serve` answers `health`, doctor and a successor. It is abstract, so it needs no writable folder and
//! reaches across the containers of one network. Such a socket has no permissions: its name ends in a random
//! number, so nobody can take it first, and each end hangs up on a peer that is not root.

use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::host::{Host, files};

const MOST_OBSTACLES: usize = 20;
const PREFIX: &str = "nfsprep/serve/";
/// Longer than `serve` waits for a check of its own.
const FOR_AN_ANSWER: Duration = Duration::from_secs(12);

/// Each is one byte. An older `serve` must understand a newer one, so none ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Word {
    /// From `health`. The answer is a line for each obstacle, and then an empty one.
    IsReady = b'r',
    IsLive = b'l',
    /// From a successor whose own settings have passed.
    HandOver = b'h',
    /// From the owner, once its daemons have ended and its locks are free.
    Yielded = b'y',
    /// From the successor.
    Serving = b's',
}

impl Word {
    pub fn of(byte: u8) -> Option<Self> {
        [Self::IsReady, Self::IsLive, Self::HandOver, Self::Yielded, Self::Serving]
            .into_iter()
            .find(|word| *word as u8 == byte)
    }
}

/// A container's processes share a mount namespace, and the main thread of its `serve` never leaves that.
fn own_prefix() -> Result<String> {
    Ok(format!("{PREFIX}{}/", std::fs::metadata("/proc/self/ns/mnt").context("reading /proc")?.ino()))
}

pub fn listen() -> Result<(UnixListener, String)> {
    let random = std::fs::read_to_string("/proc/sys/kernel/random/uuid").context("drawing a random name")?;
    let name = own_prefix()? + random.trim();
    let listener = SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
    Ok((listener.context("opening the control socket")?, name))
}

/// A line to each `serve` of this container, or of this bare host.
pub fn own_servers(host: &Host) -> Result<Vec<Line>> {
    servers_under(host, &own_prefix()?)
}

/// A line to each `serve` of this network.
pub fn all_servers(host: &Host) -> Result<Vec<Line>> {
    servers_under(host, PREFIX)
}

/// What the servers name as obstacles, or nothing if one of them has none: one that has handed over may still run
/// beside its successor. `None` if there is no server.
pub fn obstacles(servers: Vec<Line>, question: Word) -> Option<Vec<String>> {
    let mut obstacles = Vec::new();
    for line in servers {
        match line.ask(question) {
            Ok(its) if its.is_empty() => return Some(its),
            Ok(its) => obstacles.extend(its),
            Err(_) => obstacles.push("nfsprep serve does not answer".to_owned()),
        }
    }
    (!obstacles.is_empty()).then_some(obstacles)
}

fn servers_under(host: &Host, prefix: &str) -> Result<Vec<Line>> {
    let table = files::read_if_present(host, "/proc/net/unix")?.unwrap_or_default();
    let mut names: Vec<&str> = table.lines().filter_map(|row| Some(row.split_once(" @")?.1)).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort_unstable();
    names.dedup();
    Ok(names.into_iter().filter_map(Line::to).collect())
}

/// A connection whose other end is root's.
pub struct Line(UnixStream);

impl Line {
    pub fn to(name: &str) -> Option<Self> {
        // Without waiting: a connection to a listener that has let its queue fill up would block for good.
        let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).ok()?;
        socket.set_nonblocking(true).ok()?;
        socket.connect(&socket2::SockAddr::unix(format!("\0{name}")).ok()?).ok()?;
        Self::over(socket.into())
    }

    pub fn over(stream: UnixStream) -> Option<Self> {
        let is_root = getsockopt(&stream, PeerCredentials).is_ok_and(|peer| peer.uid() == 0);
        (is_root && stream.set_nonblocking(false).is_ok()).then_some(Self(stream))
    }

    /// A peer that has gone shows at the next [`Self::hear`].
    pub fn say(&mut self, word: Word) {
        self.0.write_all(&[word as u8]).ok();
    }

    /// `None` while it is silent, and an error once it has hung up.
    pub fn hear(&mut self, patience: Duration) -> io::Result<Option<Word>> {
        let mut byte = [0];
        self.0.set_read_timeout(Some(patience))?;
        match self.0.read_exact(&mut byte) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            heard => heard.map(|()| Word::of(byte[0])),
        }
    }

    /// The obstacles that it names.
    fn ask(mut self, question: Word) -> io::Result<Vec<String>> {
        self.say(question);
        self.0.set_read_timeout(Some(FOR_AN_ANSWER))?;
        let mut answer = String::new();
        self.0.read_to_string(&mut answer)?;
        decode_answer(&answer).ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }
}

pub fn encode_answer(obstacles: &[String]) -> String {
    let lines: String = obstacles.iter().take(MOST_OBSTACLES).map(|line| line.replace('\n', " ") + "\n").collect();
    lines + "\n"
}

/// `None` for one that was cut short.
fn decode_answer(answer: &str) -> Option<Vec<String>> {
    let lines = answer.strip_suffix('\n').filter(|lines| lines.is_empty() || lines.ends_with('\n'))?;
    Some(lines.split_terminator('\n').map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_words_are_those_that_every_release_speaks() {
        let words: Vec<u8> = (0..=u8::MAX).filter_map(Word::of).map(|word| word as u8).collect();
        assert_eq!(words, b"hlrsy");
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
