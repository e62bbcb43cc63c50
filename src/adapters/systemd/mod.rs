//! systemd's manager, over D-Bus.

mod bus;
mod private_socket;
mod signals;
mod transient;
pub mod unit_files;

use std::path::Path;

use anyhow::{Context, Result};
use zbus::wire::OwnedObjectPath;

pub use self::transient::{Ended, Transient};
use crate::host::Host;

pub struct Systemd<'host> {
    host: &'host Host,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub name: String,
    /// `loaded`, `masked`, `not-found` and so on: what is in force, which the files may no longer say.
    pub load_state: String,
    pub active_state: String,
    pub has_job: bool,
}

impl Unit {
    /// Starting and stopping count.
    pub fn is_running(&self) -> bool {
        !["inactive", "failed"].contains(&self.active_state.as_str())
    }
}

type UnitRow = (String, String, String, String, String, String, OwnedObjectPath, u32, String, OwnedObjectPath);

/// The `runtime` and `force` arguments of the calls on unit files.
const IN_ETC: bool = false;
const KEEP_OTHERS_FILES: bool = false;

impl<'host> Systemd<'host> {
    /// `None` if the host runs no systemd. A systemd that does not answer is an error of the first call instead.
    pub fn of(host: &'host Host) -> Option<Self> {
        (!host.chrooted && Path::new("/run/systemd/system").is_dir()).then_some(Self { host })
    }

    /// One row for each name, installed or not.
    pub fn units(&self, names: &[&str]) -> Result<Vec<Unit>> {
        let rows: Vec<UnitRow> = self.ask("ListUnitsByNames", &(names,))?.body().deserialize()?;
        let unit = |(name, _, load_state, active_state, _, _, _, job, _, _): UnitRow| Unit {
            name,
            load_state,
            active_state,
            has_job: job != 0,
        };
        Ok(rows.into_iter().map(unit).collect())
    }

    pub fn unit(&self, name: &str) -> Result<Unit> {
        self.units(&[name])?.pop().with_context(|| format!("systemd says nothing of {name}"))
    }

    pub fn is_enabled(&self, name: &str) -> Result<bool> {
        let state: String = self.ask("GetUnitFileState", &(name,))?.body().deserialize()?;
        Ok(state.starts_with("enabled"))
    }

    /// Does nothing to a unit that is masked already.
    pub fn disable(&self, name: &str) -> Result<()> {
        self.call("DisableUnitFiles", &(vec![name], IN_ETC)).map(drop)
    }

    /// Like every change to unit files, not in force before [`Self::reload`].
    pub fn mask(&self, name: &str) -> Result<()> {
        self.call("MaskUnitFiles", &(vec![name], IN_ETC, KEEP_OTHERS_FILES)).map(drop)
    }

    pub fn unmask(&self, name: &str) -> Result<()> {
        self.call("UnmaskUnitFiles", &(vec![name], IN_ETC)).map(drop)
    }

    /// Enables the unit if the distribution's presets say so, as installing its package does.
    pub fn preset(&self, name: &str) -> Result<()> {
        self.call("PresetUnitFilesWithMode", &(vec![name], "enable-only", IN_ETC, KEEP_OTHERS_FILES)).map(drop)
    }

    pub fn reload(&self) -> Result<()> {
        self.call("Reload", &()).map(drop)
    }

    pub fn stop(&self, name: &str) -> Result<()> {
        self.run_job("StopUnit", name)
    }

    pub fn start(&self, name: &str) -> Result<()> {
        self.run_job("StartUnit", name)
    }

    /// The call only queues a job. Its result is not read: callers look at the unit afterwards.
    fn run_job(&self, method: &str, name: &str) -> Result<()> {
        self.call(method, &(name, "replace"))?;
        self.host.wait_for(&format!("systemd's job on {name} (see `systemctl list-jobs`)"), || {
            Ok((!self.unit(name)?.has_job).then_some(()))
        })
    }
}
