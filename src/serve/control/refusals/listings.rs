//! Tells a client that asked for a folder from one that only listed the folder above it. For an NFSv4 listing, the kernel
//! asks mountd about every entry, in the same words as for a mount. But it counts the listings, so a denial in a time
//! without any was a refusal.

use std::time::{Duration, Instant};

const OP_READDIR: usize = 26;
/// A listing is counted when it ends, and it has ended once mountd has had no question for this long.
const QUIET: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_WAITING: usize = 64;

/// The number of NFSv4 listings so far. `None` where the kernel keeps no statistics for this network namespace.
pub fn count() -> Option<u64> {
    parse_count(&std::fs::read_to_string("/proc/net/rpc/nfsd").ok()?)
}

fn parse_count(statistics: &str) -> Option<u64> {
    let line = statistics.lines().find_map(|line| line.strip_prefix("proc4ops "))?;
    // The first number is that of the operations.
    line.split(' ').nth(1 + OP_READDIR)?.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    AskedFor,
    PerhapsListed,
}

/// Holds each denial until its cause can be told.
pub struct Listings<Denial> {
    /// The last two counts, the older first. A denial may be read just after a count that already has its listing.
    counts: [Option<u64>; 2],
    counted_at: Option<Instant>,
    last_question: Option<Instant>,
    /// Each with its time, and with a count from before it.
    waiting: Vec<(Denial, Instant, Option<u64>)>,
}

impl<Denial> Default for Listings<Denial> {
    fn default() -> Self {
        Self { counts: [None; 2], counted_at: None, last_question: None, waiting: Vec::new() }
    }
}

impl<Denial> Listings<Denial> {
    pub fn note_a_question(&mut self, now: Instant) {
        self.last_question = Some(now);
    }

    pub fn add(&mut self, denial: Denial, now: Instant) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push((denial, now, self.counts[0]));
        }
    }

    /// Takes a new count, and returns the denials that have waited long enough.
    pub fn settle(&mut self, count: Option<u64>, now: Instant) -> Vec<(Denial, Cause)> {
        match self.counted_at {
            Some(time) if now - time < QUIET => {}
            Some(_) => (self.counts, self.counted_at) = ([self.counts[1], count], Some(now)),
            None => (self.counts, self.counted_at) = ([count; 2], Some(now)),
        }
        let is_quiet = self.last_question.is_none_or(|time| now - time >= QUIET);
        let due = self.waiting.extract_if(.., |(_, time, _)| is_quiet || now - *time >= MAX_WAIT);
        let cause = |before| {
            if is_quiet && count.is_some() && before == count { Cause::AskedFor } else { Cause::PerhapsListed }
        };
        due.map(|(denial, _, before)| (denial, cause(before))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_was_asked_for_only_if_nothing_was_listed_around_that_time() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (counts, expected) in [
            ([Some(7), Some(7), Some(7)], Cause::AskedFor),
            ([Some(7), Some(7), Some(8)], Cause::PerhapsListed),
            ([Some(7), Some(8), Some(8)], Cause::PerhapsListed),
            ([None; 3], Cause::PerhapsListed),
        ] {
            let mut listings = Listings::default();
            listings.settle(counts[0], at(0));
            listings.settle(counts[1], at(3));
            listings.add("/a", at(4));
            listings.note_a_question(at(6));
            assert_eq!(listings.settle(counts[1], at(6)), []);
            assert_eq!(listings.settle(counts[2], at(9)), [("/a", expected)], "{counts:?}");
        }
    }

    #[test]
    fn the_count_is_that_of_readdir() {
        let operations = String::from_iter((0..76).map(|number| format!(" {number}")));
        assert_eq!(parse_count(&format!("proc4 2 1 9\nproc4ops 76{operations}\n")), Some(26));
        assert_eq!(parse_count("proc4 2 1 9\n"), None);
    }
}
