//! Finds the NFSv4 clients that miss their grace period. The kernel does not say whom it waits for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

const MAX_CLIENTS: usize = 1024;

/// Addresses, by the clients' names.
pub type Clients = BTreeMap<String, IpAddr>;

/// It is stored, since a `serve` may end within the grace period.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attendance {
    /// The cold start since which `present` have come.
    start_number: u32,
    present: Clients,
    /// Those from before it that have yet to come.
    awaited: Clients,
}

impl Attendance {
    pub fn is_empty(&self) -> bool {
        self.present.is_empty() && self.awaited.is_empty()
    }

    pub fn awaits_clients(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Returns the clients that have missed the grace period, each once. Ask whether that runs before listing `present`.
    pub fn update(&mut self, start_number: u32, is_in_grace: bool, present: Clients) -> Clients {
        let earlier = std::mem::replace(&mut self.present, present.into_iter().take(MAX_CLIENTS).collect());
        if self.start_number != start_number {
            self.awaited.extend(earlier);
        }
        self.awaited.retain(|name, _| !self.present.contains_key(name));
        let missed = if is_in_grace { Clients::new() } else { std::mem::take(&mut self.awaited) };
        // With nobody to remember, a cold start causes no write.
        self.start_number = if self.is_empty() { 0 } else { start_number };
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_client_that_stays_away_from_a_cold_start_until_the_periods_end_has_missed_it() {
        let mut attendance = Attendance::default();
        for (case, start_number, is_in_grace, present, missed) in [
            ("the first start", 1, false, "abcd", ""),
            ("an unmount", 1, false, "abc", ""),
            ("a cold start", 3, true, "", ""),
            ("one comes", 3, true, "a", ""),
            ("and unmounts", 3, true, "", ""),
            ("another cold start within the period", 5, true, "b", ""),
            ("its end", 5, false, "be", "c"),
            ("later", 5, false, "be", ""),
            ("a cold start whose period was skipped", 7, false, "", "be"),
        ] {
            let present = present.chars().map(|name| (name.to_string(), IpAddr::from([10, 0, 0, 2]))).collect();
            let found = attendance.update(start_number, is_in_grace, present);
            assert_eq!(String::from_iter(found.into_keys()), missed, "{case}");
            attendance = serde_json::from_str(&serde_json::to_string(&attendance).unwrap()).unwrap();
        }
        assert_eq!(attendance, Attendance::default());
    }
}
