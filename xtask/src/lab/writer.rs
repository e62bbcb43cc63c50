//! A client that writes ten times a second, and ends at its first error.

use std::cell::Cell;

use super::Guest;

pub struct Writer<'a> {
    guest: &'a Guest,
    /// The name of the file that it writes, and the base name of its logs in `/lab`.
    name: String,
    /// How many writes the last [`Self::longest_pause`] saw.
    seen: Cell<usize>,
}

impl<'a> Writer<'a> {
    /// `wrap` turns the writer's command into one that runs where `file` is mounted.
    #[track_caller]
    pub fn start(guest: &'a Guest, file: &str, wrap: impl Fn(&str) -> String) -> Self {
        let name = file.rsplit('/').next().unwrap_or(file).to_owned();
        guest.put("/lab/steady-writer", include_str!("../../guest/steady-writer"));
        let command = wrap(&format!("echo $$ >/lab/{name}.pid; exec /lab/steady-writer {file}"));
        guest.sh(&format!("({command}) >{name}.times 2>{name}.errors &")).ok();
        let writer = Self { guest, name, seen: Cell::new(0) };
        writer.longest_pause();
        writer
    }

    /// When each write was acknowledged, in seconds by the guest's clock.
    #[track_caller]
    pub fn times(&self) -> Vec<f64> {
        let times = self.guest.sh(&format!("cat {}.times", self.name)).ok().stdout;
        times.lines().map(|time| time.parse().expect("a time")).collect()
    }

    /// Waits for more writes, and fails if one has failed.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let (name, enough) = (&self.name, self.times().len() + 3);
        self.guest.wait_until(&format!("[ -s {name}.errors ] || [ $(wc -l <{name}.times) -ge {enough} ]"));
        self.guest.sh(&format!("cat {name}.errors")).ok().is("");
    }

    /// The longest gap between writes since the last call, in seconds. It first waits for any current gap to end.
    #[track_caller]
    pub fn longest_pause(&self) -> f64 {
        self.wait_for_progress();
        let times = self.times();
        let since = self.seen.replace(times.len()).saturating_sub(1);
        times[since..].windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max)
    }

    /// Asserts that every acknowledged write is in `folder` of `server`.
    #[track_caller]
    pub fn assert_complete_in(&self, server: &Guest, folder: &str) {
        let count = self.times().len();
        server.sh(&format!("head -n {count} {folder}/{} | cmp - <(seq -f %07.0f {count})", self.name)).ok();
    }

    #[track_caller]
    pub fn stop(self) {
        self.guest.sh(&format!("kill $(<{}.pid)", self.name)).ok();
    }
}
