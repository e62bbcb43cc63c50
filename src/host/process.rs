//! The node's processes. Any of them can end at any moment, so one that cannot be read counts as gone.

use std::cell::Cell;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::files;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    /// The kernel's name for it: at most 15 bytes.
    pub name: String,
}

thread_local! {
    /// The PIDs of the last few finds, newest first.
    static FOUND: Cell<[i32; 4]> = const { Cell::new([0; 4]) };
}

/// In order of PID. Each is read only when the iterator reaches it.
pub fn all() -> Result<impl Iterator<Item = Process>> {
    Ok(pids()?.into_iter().filter_map(Process::with_pid))
}

/// Any one that `is_wanted`, with most of a busy node's processes never read: `watch` looks for the same few at each
/// pass, so earlier finds come first; and a server's daemons start in a row, so the search spreads out from the last.
pub fn find(mut is_wanted: impl FnMut(&Process) -> bool) -> Result<Option<Process>> {
    let earlier = FOUND.get();
    if let Some(again) = earlier.into_iter().filter(|&pid| pid > 0).filter_map(Process::with_pid).find(&mut is_wanted) {
        return Ok(Some(again));
    }
    let mut pids = pids()?;
    pids.sort_by_key(|pid| pid.abs_diff(earlier[0]));
    let found = pids.into_iter().filter_map(Process::with_pid).find(is_wanted);
    Ok(found.inspect(|process| FOUND.set([process.pid, earlier[0], earlier[1], earlier[2]])))
}

fn pids() -> Result<Vec<i32>> {
    let entries = fs::read_dir("/proc").context("listing /proc")?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

impl Process {
    pub fn with_pid(pid: i32) -> Option<Self> {
        // One read with no stat: on a busy node this runs thousands of times a pass.
        let mut name = [0; 64];
        let length = File::open(format!("/proc/{pid}/comm")).ok()?.read(&mut name).ok()?;
        Some(Self { pid, name: String::from_utf8_lossy(&name[..length]).trim_end().to_owned() })
    }

    pub fn path(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.pid).into()
    }

    /// A process is the host's if its root is PID 1's root, which is this thread's. Otherwise it is a container's.
    pub fn is_the_hosts(&self) -> bool {
        self.shares("root", "/")
    }

    pub fn is_in_our_network(&self) -> bool {
        self.shares("ns/net", "/proc/thread-self/ns/net")
    }

    fn shares(&self, entry: &str, ours: &str) -> bool {
        matches!((files::identity(self.path(entry)), files::identity(ours)), (Ok(its), Ok(our)) if its == our)
    }

    pub fn is_in_unit(&self, unit: &str) -> bool {
        fs::read_to_string(self.path("cgroup")).is_ok_and(|text| text.split(['/', '\n']).any(|part| part == unit))
    }

    /// What its descriptors point to, such as `socket:[1234]` or a file's path.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        fs::read_dir(self.path("fd")).into_iter().flatten().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (PID {})", self.name.escape_debug(), self.pid)
    }
}
