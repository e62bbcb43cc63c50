//! Who uses how much of inotify.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;

use crate::host::process::{self, Process};
use crate::jobs::tune_inotify::{INSTANCES, WATCHES, live_value};

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub instances: u64,
    pub watches: u64,
}

pub struct Use {
    pub process: Process,
    pub user: u32,
    pub amount: Amount,
}

pub struct Inotify {
    /// For each user.
    pub limits: Amount,
    pub uses: Vec<Use>,
}

pub fn gather() -> Result<Inotify> {
    let limits = Amount { instances: live_value(INSTANCES)?, watches: live_value(WATCHES)? };
    Ok(Inotify { limits, uses: process::all()?.filter_map(use_of).collect() })
}

fn use_of(process: Process) -> Option<Use> {
    let mut amount = Amount::default();
    for descriptor in fs::read_dir(process.path("fd")).ok()?.flatten() {
        if fs::read_link(descriptor.path()).is_ok_and(|target| target == Path::new("anon_inode:inotify"))
            && let Ok(details) = File::open(process.path("fdinfo").join(descriptor.file_name()))
        {
            let lines = BufReader::new(details).lines().map_while(Result::ok);
            amount.instances += 1;
            amount.watches += lines.filter(|line| line.starts_with("inotify wd:")).count() as u64;
        }
    }
    if amount.instances == 0 {
        return None;
    }
    let user = procfs::process::Process::new(process.pid).ok()?.status().ok()?.euid;
    Some(Use { process, user, amount })
}
