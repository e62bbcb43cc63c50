//! The actions and events of a hand-over, on both sides.

use std::time::Instant;

use anyhow::{Result, bail};

use super::context::Server;
use crate::adapters::nfsd::Role;
use crate::adapters::serve_socket::ControlConnection;
use crate::serve::daemons::Launcher;
use crate::serve::handover::ownership::{Attempt, LOCK_TIMEOUT, Ownership};
use crate::serve::handover::predecessor::Predecessor;
use crate::serve::lifecycle::{Event, State, YieldStage};
use crate::serve::state::Record;

/// One try for the lock, by a `serve` that has not served yet.
pub fn first(server: &mut Server) -> Result<Option<Event>> {
    let Launcher { host, control, config, .. } = server.launcher;
    // An update must work while the state folder cannot be read. The owner is then found by its socket.
    let record: Record = server.state.read(Record::FILE).unwrap_or_default();
    if config.take_over && record.retired.iter().any(|retired| Some(retired) == server.pod.as_ref()) {
        return Ok(Some(Event::Retired));
    }
    server.predecessor.take_if(|predecessor| predecessor.has_hung_up());
    let attempt = Ownership::attempt(host, control, &mut server.state)?;
    if let Some(refusal) = attempt.refusal(config.take_over, &server.state) {
        if server.refused_since.get_or_insert_with(Instant::now).elapsed() >= LOCK_TIMEOUT {
            bail!(refusal);
        }
        return Ok(None);
    }
    server.refused_since = None;
    if let Attempt::Owned(ownership) = attempt {
        (server.ownership, server.successor_role) = (Some(ownership), None);
        return Ok(Some(Event::LockAcquired { from_predecessor: server.predecessor.is_some() }));
    }
    if server.predecessor.is_none() {
        server.successor_role = Some(control.announce(Role::Successor)?);
        server.predecessor = Predecessor::find(host, config, &record, &server.served.describe_for_a_take_over())?;
        server.predecessor.iter_mut().for_each(Predecessor::ask_to_hand_over);
    }
    Ok(None)
}

/// One try for the lock, by a `serve` that has yielded it.
pub fn again(server: &mut Server) -> Option<Event> {
    let taken = Ownership::take_back(server.launcher.host, server.launcher.control, &mut server.state);
    server.ownership = taken.map_err(|error| tracing::warn!("cannot take the server back: {error:#}")).ok()?;
    server.ownership.as_ref().map(|_| Event::LockAcquired { from_predecessor: false })
}

pub fn end_successor(server: &mut Server) {
    match server.successors.kill_the_owner(server.launcher.host, server.launcher.control) {
        Ok(true) => tracing::warn!("the successor has the server and does not serve, so it is killed"),
        Ok(false) => {}
        Err(error) => tracing::warn!("cannot end the successor: {error:#}"),
    }
}

pub fn poll_successors(server: &mut Server, state: State) -> Option<Event> {
    let control = server.launcher.control;
    match state {
        State::Serving | State::Recovering if !server.successors.is_empty() => {
            server.successors.has_verified_successor(control).then_some(Event::SuccessorAsked)
        }
        State::Yielding { stage, .. } => {
            let says_it_serves =
                server.successors.listen() || (stage == YieldStage::Blocked && record_names_another_server(server));
            // Any peer can send that message, but only a real server can hold the ownership lock.
            if says_it_serves && control.has_owner().unwrap_or(false) {
                return Some(Event::SuccessorServing);
            }
            (stage == YieldStage::Offered && server.successors.is_empty()).then_some(Event::SuccessorGone)
        }
        _ => None,
    }
}

/// Whether the record names another live `serve`. A third one may have taken the lock while it was free, and has no
/// connection to this one.
fn record_names_another_server(server: &mut Server) -> bool {
    let socket = server.state.read::<Record>(Record::FILE).ok().and_then(|record| record.socket);
    socket.is_some_and(|socket| socket != server.shared.socket && ControlConnection::to(&socket).is_some())
}
