//! The kernel's counts of this network namespace's TCP connections, over IPv4 and IPv6. They are much cheaper to read
//! than a list of the connections, for which the kernel walks its whole hash table.

use anyhow::{Context, Result};

use crate::host::{Host, files};

const COUNTERS: &str = "/proc/net/snmp";

/// While these stay the same, no connection has been accepted, and hardly any can have closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpCounters {
    accepted: u64,
    established: u64,
}

pub fn read(host: &Host) -> Result<TcpCounters> {
    files::read_if_present(host, COUNTERS)?.as_deref().and_then(parse).with_context(|| format!("reading {COUNTERS}"))
}

/// Each protocol has a line of names, and then a line of values.
fn parse(text: &str) -> Option<TcpCounters> {
    let mut lines = text.lines().filter(|line| line.starts_with("Tcp: "));
    let (names, values) = (lines.next()?, lines.next()?);
    let value = |wanted| names.split(' ').zip(values.split(' ')).find(|(name, _)| *name == wanted)?.1.parse().ok();
    Some(TcpCounters { accepted: value("PassiveOpens")?, established: value("CurrEstab")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_are_found_by_their_names() {
        let text =
            "Ip: Forwarding\nIp: 2\nTcp: MaxConn ActiveOpens PassiveOpens CurrEstab\nTcp: -1 5 7 3\nUdp: NoPorts\n";
        assert_eq!(parse(text), Some(TcpCounters { accepted: 7, established: 3 }));
        assert_eq!(parse("Tcp: PassiveOpens CurrEstab\n"), None);
    }
}
