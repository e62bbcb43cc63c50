//! Keeps the tables that clients can fill from growing without end.

use std::collections::HashMap;
use std::time::Instant;

const MAX_ENTRIES: usize = 4096;

/// Drops the older half of a table that is full.
pub fn make_room<Key, Value>(table: &mut HashMap<Key, Value>, time_of: impl Fn(&Value) -> Instant) {
    if table.len() >= MAX_ENTRIES {
        let mut times: Vec<Instant> = table.values().map(&time_of).collect();
        times.sort_unstable();
        table.retain(|_, value| time_of(value) > times[times.len() / 2]);
    }
}
