//! Running a program as a transient service: in a cgroup of the host's, whatever becomes of the caller.

use std::path::Path;

use anyhow::Result;

use super::bus::Systemd;
use super::proxies::Settings;

/// Everything here can be read by any user of the host, except the contents of the two files.
pub struct Transient<'a> {
    pub unit: &'a str,
    pub description: &'a str,
    pub command: &'a [String],
    pub environment_file: &'a Path,
    pub log: &'a Path,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Exited(i32),
    Killed(i32),
}

impl Systemd<'_> {
    /// The unit stays, without ever counting as failed, until it is stopped: its result waits for whoever comes to ask.
    pub fn start_transient(&self, transient: &Transient) -> Result<()> {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let ignore_failure = true;
        let properties: Settings = vec![
            ("Description", transient.description.into()),
            ("Type", "oneshot".into()),
            ("RemainAfterExit", true.into()),
            ("CollectMode", "inactive-or-failed".into()),
            // At boot, an ordering after any target could wait for the very unit that nfsprep runs in.
            ("DefaultDependencies", false.into()),
            ("KillMode", "process".into()),
            ("ExecStart", vec![(transient.command[0].clone(), transient.command.to_vec(), ignore_failure)].into()),
            ("EnvironmentFiles", vec![(text(transient.environment_file), false)].into()),
            ("StandardOutputFile", text(transient.log).into()),
            ("StandardError", "inherit".into()),
        ];
        self.call("StartTransientUnit", async |manager| {
            manager.start_transient_unit(transient.unit, "fail", properties, Vec::new()).await
        })
        .map(drop)
    }

    /// `None` while its program runs.
    pub fn transient_result(&self, name: &str) -> Result<Option<Ended>> {
        let unit = self.unit(name)?;
        if unit.has_job || unit.active_state == "activating" {
            return Ok(None);
        }
        let number = |property: &str| -> Result<i32> {
            Ok(self
                .read_unit(name, async |unit| unit.get("org.freedesktop.systemd1.Service", property).await)?
                .try_into()?)
        };
        let status = number("ExecMainStatus")?;
        Ok(Some(if number("ExecMainCode")? == nix::libc::CLD_EXITED {
            Ended::Exited(status)
        } else {
            Ended::Killed(status)
        }))
    }
}
