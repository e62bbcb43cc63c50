//! The clients' established TCP connections. Those of health checks and port scans are left out.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::Result;

use crate::adapters::tcp_connections;
use crate::adapters::tcp_counters::{self, TcpCounters};
use crate::host::Host;

const FIRST_HIGH_PORT: u16 = 1024;

pub struct Connections {
    ports: Vec<u16>,
    /// As (server end, client end).
    found: BTreeSet<(SocketAddr, SocketAddr)>,
    /// `found` holds for as long as the kernel's counters are these.
    valid_for: Option<TcpCounters>,
}

impl Connections {
    pub fn to(ports: Vec<u16>) -> Self {
        Self { ports, found: BTreeSet::new(), valid_for: None }
    }

    /// As (server end, client end). The kernel is asked for its list only if that may have changed.
    pub fn now(&mut self, host: &Host) -> Result<BTreeSet<(SocketAddr, SocketAddr)>> {
        let counters = tcp_counters::read(host).ok();
        if counters.is_none() || counters != self.valid_for {
            let mut established = Vec::new();
            for &port in &self.ports {
                established.extend(tcp_connections::to_port(host, port)?.into_iter().filter(|it| it.is_established));
            }
            let of_clients = established.iter().filter(|it| it.is_in_use() || it.peer.port() < FIRST_HIGH_PORT);
            self.found = of_clients.map(|connection| (connection.own, connection.peer)).collect();
            // A connection that was left out becomes a client's by its traffic, which those counters do not show.
            self.valid_for = counters.filter(|_| self.found.len() == established.len());
        }
        Ok(self.found.clone())
    }
}
