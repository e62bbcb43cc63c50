//! The kernel settings that a cold start changes. They outlast the threads, and would apply to the node's next server,
//! so whoever stops the threads restores them. That may be a later `serve`, so the changes are stored in the state
//! folder.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::adapters::nfsd::Control;
use crate::host::{self, Host, sysctl};
use crate::serve::lifecycle::late_disks::Periods;

pub const VERSIONS: &str = "versions";
pub const GRACE: &str = "nfsv4gracetime";
pub const LEASE: &str = "nfsv4leasetime";
pub const LOCKD_GRACE: &str = "fs.nfs.nlm_grace_period";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelChanges {
    /// The boot ID and the network namespace in which the changes were made. They do not apply in any other.
    place: String,
    changes: Vec<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    long_grace_period: Option<LongGracePeriod>,
}

/// A grace period that was made longer for a late disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongGracePeriod {
    /// Since the boot.
    began: Duration,
    pub usual: Periods,
}

impl LongGracePeriod {
    pub fn elapsed(&self) -> Result<Duration> {
        Ok(uptime()?.saturating_sub(self.began))
    }
}

fn uptime() -> Result<Duration> {
    Ok(nix::sys::sysinfo::sysinfo()?.uptime())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Change {
    name: String,
    before: String,
    after: String,
}

fn boot_and_network_id(host: &Host) -> Result<String> {
    let network = std::fs::metadata("/proc/thread-self/ns/net").context("reading /proc")?.ino();
    Ok(format!("{} {network}", host::boot_id(host)?))
}

fn read(host: &Host, control: &Control, name: &str) -> Result<String> {
    let text = match name {
        VERSIONS => control.versions()?.to_kernel_command(),
        LOCKD_GRACE => sysctl::read(host, name)?.unwrap_or_default(),
        _ => control.read(name)?,
    };
    Ok(text.trim().to_owned())
}

fn write(host: &Host, control: &Control, name: &str, value: &str) -> Result<()> {
    if name == LOCKD_GRACE { sysctl::write(host, name, value) } else { control.set(name, value) }
}

impl KernelChanges {
    pub const FILE: &str = "kernel.json";

    /// Records each setting that differs from its wanted value, without changing any.
    pub fn plan(host: &Host, control: &Control, wanted: &[(&str, String)]) -> Result<Self> {
        let mut changes = Vec::new();
        for (name, after) in wanted {
            let before = read(host, control, name)?;
            if before != *after {
                changes.push(Change { name: (*name).to_owned(), before, after: after.clone() });
            }
        }
        Ok(Self { place: boot_and_network_id(host)?, changes, long_grace_period: None })
    }

    /// Notes that the grace period which begins now is longer than `usual`.
    pub fn with_a_long_grace_period(self, usual: Periods) -> Result<Self> {
        Ok(Self { long_grace_period: Some(LongGracePeriod { began: uptime()?, usual }), ..self })
    }

    pub fn long_grace_period(&self, host: &Host) -> Result<Option<LongGracePeriod>> {
        Ok(if self.place == boot_and_network_id(host)? { self.long_grace_period } else { None })
    }

    pub fn apply(&self, host: &Host, control: &Control, name: &str) -> Result<()> {
        let mut changes = self.changes.iter().filter(|change| change.name == name);
        changes.try_for_each(|change| write(host, control, name, &change.after))
    }

    /// Restores the old value, unless something else has changed the setting since.
    pub fn undo(&self, host: &Host, control: &Control, name: &str) -> Result<()> {
        for change in self.changes.iter().filter(|change| change.name == name) {
            if self.place == boot_and_network_id(host)? && read(host, control, name)? == change.after {
                write(host, control, name, &change.before)?;
            }
        }
        Ok(())
    }

    /// The threads must have stopped.
    pub fn undo_all(&self, host: &Host, control: &Control) -> Result<()> {
        [VERSIONS, GRACE, LEASE, LOCKD_GRACE].into_iter().try_for_each(|name| self.undo(host, control, name))
    }
}
