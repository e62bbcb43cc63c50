//! How long a volume has really been in the trash. The time of day cannot tell: a board without a clock boots in the past,
//! and any clock can be set. So only the time for which a node has run counts.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::{self, Host};

/// A reboot or a move loses at most this much of the count.
const SAVED_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uptime {
    boot: String,
    seconds: u64,
}

impl Uptime {
    pub fn now(host: &Host) -> Result<Self> {
        Ok(Self { boot: host::boot_id(host)?, seconds: nix::sys::sysinfo::sysinfo()?.uptime().as_secs() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrashClock {
    counted_seconds: u64,
    counted_until: Uptime,
}

impl TrashClock {
    pub fn seconds(&self, now: &Uptime) -> u64 {
        let is_the_same_boot = now.boot == self.counted_until.boot;
        let since = if is_the_same_boot { now.seconds.saturating_sub(self.counted_until.seconds) } else { 0 };
        self.counted_seconds.saturating_add(since)
    }

    pub fn advanced(&self, now: &Uptime) -> Self {
        Self { counted_seconds: self.seconds(now), counted_until: now.clone() }
    }

    pub fn is_due_to_be_saved(&self, now: &Uptime) -> bool {
        now.boot != self.counted_until.boot || self.seconds(now) - self.counted_seconds >= SAVED_EVERY.as_secs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_that_a_node_has_run_since_counts() {
        let at = |boot: &str, seconds| Uptime { boot: boot.to_owned(), seconds };
        let clock = TrashClock::default().advanced(&at("a", 5000));
        assert_eq!((clock.seconds(&at("a", 5010)), clock.is_due_to_be_saved(&at("a", 5010))), (10, false));
        let (clock, on_a_node_that_has_run_for_long) = (clock.advanced(&at("a", 5700)), at("b", 9_000_000));
        assert_eq!(clock.seconds(&on_a_node_that_has_run_for_long), 700);
        assert!(clock.is_due_to_be_saved(&on_a_node_that_has_run_for_long));
        assert_eq!(clock.advanced(&on_a_node_that_has_run_for_long).seconds(&at("b", 9_000_100)), 800);
    }
}
