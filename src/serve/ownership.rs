//! One owner for the server of a network, and one for a state folder. Each is a lock that dies with its process.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::config::Config;
use super::state::StateFolder;
use super::status::Phase;
use super::{Shared, kernel, patience, ports};
use crate::adapters::serve_socket::{Line, Word};
use crate::crash;
use crate::host::files::got_lock;
use crate::problem::Problem;

/// Others look at the lock by taking it for a moment, and a process that is dying still has it.
const FOR_A_LOCK: Duration = Duration::from_secs(3);
/// A successor that has not taken the server by then is stuck.
const FOR_A_SUCCESSOR: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// The state folder's lock goes first, so whoever gets the server's finds that one free.
pub struct Ownership {
    _state: File,
    _server: File,
}

enum Attempt {
    Owned(Ownership),
    /// Both are another's, as they are beside a `serve` with this state folder.
    Taken,
    ServerTaken,
    StateTaken,
}

fn attempt(state: &StateFolder) -> Result<Attempt> {
    let (server, folder) = (kernel::owners_file()?, state.owners_file()?);
    Ok(match (got_lock(server.try_lock())?, got_lock(folder.try_lock())?) {
        (true, true) => Attempt::Owned(Ownership { _state: folder, _server: server }),
        (false, false) => Attempt::Taken,
        (false, true) => Attempt::ServerTaken,
        (true, false) => Attempt::StateTaken,
    })
}

pub enum Claim {
    /// With the line to a predecessor, which serves again if that closes before it hears [`Word::Serving`].
    Owned(Ownership, Option<Line>),
    Retired,
    Stopped,
}

pub fn claim(config: &Config, state: &StateFolder, pod: Option<&str>, shared: &Shared) -> Result<Claim> {
    let (mut predecessor, mut refused_since) = (None::<Line>, None);
    while !shared.stop.is_requested() {
        let record = state.record()?;
        if config.take_over && record.retired.iter().any(|retired| Some(retired.as_str()) == pod) {
            return Ok(Claim::Retired);
        }
        let refusal = match attempt(state)? {
            Attempt::Owned(ownership) => return Ok(Claim::Owned(ownership, predecessor)),
            Attempt::Taken if config.take_over => None,
            Attempt::Taken => Some(Problem::new(
                "another nfsprep serve runs the NFS server of this network",
                "Stop it, or add --take-over to take its place.",
            )),
            Attempt::ServerTaken => Some(Problem::new(
                "another nfsprep serve runs the NFS server of this network, with another state folder",
                "Stop it, or give this one the same state folder and --take-over.",
            )),
            Attempt::StateTaken => Some(Problem::new(
                format!("another nfsprep serve uses the state folder {}", state.path.display()),
                "Give each server a state folder of its own.",
            )),
        };
        let Some(refusal) = refusal else {
            refused_since = None;
            if predecessor.is_none()
                && let Some(mut line) = record.socket.and_then(|socket| Line::to(&socket))
            {
                ports::ensure_new_ones_free(config, &record.held_ports)?;
                tracing::info!("asking the serve that runs here to hand over");
                shared.enter(Phase::Waiting);
                crash::point();
                line.say(Word::HandOver);
                crash::point();
                predecessor = Some(line);
            }
            match predecessor.as_mut().map(|line| line.hear(BETWEEN_LOOKS)) {
                Some(Ok(_)) => {}
                Some(Err(_closed)) => predecessor = None,
                None => std::thread::sleep(BETWEEN_LOOKS),
            }
            continue;
        };
        if refused_since.get_or_insert_with(Instant::now).elapsed() >= FOR_A_LOCK {
            bail!(refusal);
        }
        std::thread::sleep(BETWEEN_LOOKS / 5);
    }
    Ok(Claim::Stopped)
}

/// Lets the successor have the server, and takes it back if that ends or hangs before it serves.
pub fn hand_over(
    ownership: Ownership,
    mut successor: Line,
    state: &StateFolder,
    shared: &Shared,
) -> Result<Option<Ownership>> {
    crash::point();
    drop(ownership);
    crash::point();
    successor.say(Word::Yielded);
    crash::point();
    let take_back = || Ok(if let Attempt::Owned(ownership) = attempt(state)? { Some(ownership) } else { None });
    let yielded = Instant::now();
    while !shared.stop.is_requested() {
        match successor.hear(BETWEEN_LOOKS) {
            Ok(Some(Word::Serving)) => break,
            Err(_closed) => return patience::poll(FOR_A_SUCCESSOR, take_back),
            Ok(_) if yielded.elapsed() < FOR_A_SUCCESSOR => {}
            Ok(_) => {
                if let Some(ownership) = take_back()? {
                    return Ok(Some(ownership));
                }
            }
        }
    }
    Ok(None)
}
