//! The kernel's statistics for the NFS server.

use anyhow::Result;

use super::threads;
use crate::adapters::nfsd::Control;
use crate::host::Host;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub threads: u32,
    pub clients: usize,
    pub is_in_grace: bool,
    /// `None` where the kernel keeps no statistics for this network namespace.
    pub traffic: Option<Traffic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub requests: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Figures {
    pub fn read(host: &Host, control: &Control) -> Result<Self> {
        let statistics = std::fs::read_to_string("/proc/net/rpc/nfsd").unwrap_or_default();
        Ok(Self {
            threads: control.threads()?,
            clients: control.client_folders(host)?.len(),
            is_in_grace: threads::grace_period_runs(host, control)?,
            traffic: traffic(&statistics),
        })
    }

    pub fn may_have_had_requests_since(&self, earlier: &Self) -> bool {
        self.traffic.is_none() || self.traffic != earlier.traffic
    }
}

pub fn traffic(statistics: &str) -> Option<Traffic> {
    let numbers = |name: &str| -> Option<Vec<u64>> {
        let line = statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        line.split(' ').map(|number| number.parse().ok()).collect()
    };
    // A line has the number of procedures, and then the calls of each. The first is NULL, which the checks call.
    let requests = ["proc3", "proc4"].into_iter().filter_map(numbers).flat_map(|line| line.into_iter().skip(2)).sum();
    let [read_bytes, written_bytes] = numbers("io")?.try_into().ok()?;
    Some(Traffic { requests, read_bytes, written_bytes })
}
