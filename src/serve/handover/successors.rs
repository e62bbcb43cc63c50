//! The peers that ask for a hand-over. Root in any container that shares the network namespace can ask, so the server
//! yields only on proof that a process that could serve is waiting.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::adapters::nfsd::{Control, Role};
use crate::adapters::serve_socket::{ControlConnection, Message};
use crate::host::{Host, process};

/// How long a peer has to prove itself. A real successor tries the locks four times a second.
const PROOF_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONNECTIONS: usize = 16;
/// More than a start has. Any peer can report one, and must not keep this server waiting for ever.
const MAX_STEPS: u32 = 16;
const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Successors {
    connections: Vec<ControlConnection>,
    last_asked: Option<Instant>,
    last_refused: Option<Instant>,
    peer_reported_serving: bool,
    reported_steps: u32,
    last_step: Option<Instant>,
}

impl Successors {
    pub fn add(&mut self, connection: ControlConnection) {
        if self.connections.len() == MAX_CONNECTIONS {
            self.connections.remove(0);
        }
        self.connections.push(connection);
        self.last_asked = Some(Instant::now());
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// Drops the closed connections, and returns whether any peer has reported that it serves.
    pub fn listen(&mut self) -> bool {
        self.connections.retain_mut(|connection| {
            let received = connection.receive();
            self.peer_reported_serving |= matches!(received, Ok(Some(Message::Serving)));
            if matches!(received, Ok(Some(Message::StepDone))) && self.reported_steps < MAX_STEPS {
                (self.reported_steps, self.last_step) = (self.reported_steps + 1, Some(Instant::now()));
            }
            received.is_ok()
        });
        self.peer_reported_serving
    }

    /// When a peer last reported a step of its start.
    pub fn last_step(&self) -> Option<Instant> {
        self.last_step
    }

    /// Whether a real successor is among the peers. Closes all connections if none proves itself in time.
    ///
    /// A successor proves itself with a lock on one of nfsd's files.
    pub fn has_verified_successor(&mut self, control: &Control) -> bool {
        self.listen();
        if self.connections.is_empty() {
            self.hang_up();
            return false;
        }
        if control.has(Role::Successor).unwrap_or(false) {
            self.peer_reported_serving = false;
            return true;
        }
        if self.last_asked.is_some_and(|asked| asked.elapsed() >= PROOF_TIMEOUT) {
            if self.last_refused.is_none_or(|refused| refused.elapsed() >= REFUSAL_LOG_INTERVAL) {
                tracing::warn!("a peer asked for the server, and is refused: it holds no lock on nfsd's files");
                self.last_refused = Some(Instant::now());
            }
            self.hang_up();
        }
        false
    }

    pub fn send_yielded(&mut self) {
        self.connections.iter_mut().for_each(|connection| connection.send(Message::Yielded));
    }

    pub fn hang_up(&mut self) {
        *self = Self { last_refused: self.last_refused, ..Self::default() };
    }

    /// Kills the peer that has the ownership lock, with its daemons. Returns false if no peer has it, or the kill
    /// fails.
    pub fn kill_the_owner(&self, host: &Host, control: &Control) -> Result<bool> {
        let is_a_successor = |pid: &i32| self.connections.iter().any(|connection| connection.peer_pid == Some(*pid));
        let Some(pid) = control.owners_pid(host)?.filter(is_a_successor) else { return Ok(false) };
        // Outside a container or a systemd unit, nothing else would kill its daemons, and they hold the ports.
        let mut pids_to_kill = vec![pid];
        for process in process::all(host)? {
            if process.parent(host)?.is_some_and(|parent| parent.pid == pid) {
                pids_to_kill.push(process.pid);
            }
        }
        let killed: Vec<_> = pids_to_kill.into_iter().map(|pid| kill(Pid::from_raw(pid), Signal::SIGKILL)).collect();
        Ok(killed[0].is_ok())
    }
}
