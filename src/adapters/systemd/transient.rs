//! Running a program as a transient service: in a cgroup of the host's, whatever becomes of the caller.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::bus::Systemd;
use super::proxies::{ObjectProxy, Settings};

/// Everything here can be read by any user of the host, except the contents of the two files.
pub struct Transient<'a> {
    pub unit: &'a str,
    pub description: &'a str,
    pub command: &'a [String],
    pub environment_file: &'a Path,
    pub log: &'a Path,
}

/// A long-running `Type=notify` service, which systemd unloads once it has ended.
pub struct TransientDaemon<'a> {
    pub unit: &'a str,
    pub description: &'a str,
    pub program: &'a str,
    /// The first is `argv[0]`.
    pub arguments: &'a [String],
    pub wants: &'a str,
    /// At a shutdown, it stops before these.
    pub after: &'a [&'a str],
    /// And after these.
    pub before: &'a [&'a str],
    pub stop_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    Exited(i32),
    Killed(i32),
}

impl Systemd<'_> {
    /// The unit stays, without ever counting as failed, until it is stopped, so a later nfsprep can still read its
    /// result.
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

    /// Leaves a running unit of that name and description as it is, and replaces any other. Says whether it runs.
    pub fn keep_running(&self, daemon: &TransientDaemon) -> Result<bool> {
        if self.unit(daemon.unit)?.is_running() {
            let read = async |unit: ObjectProxy<'_>| unit.get("org.freedesktop.systemd1.Unit", "Description").await;
            if String::try_from(self.read_unit(daemon.unit, read)?)? == daemon.description {
                return Ok(true);
            }
            self.stop(daemon.unit)?;
        }
        let ignore_failure = false;
        let mut properties: Settings = vec![
            ("Description", daemon.description.into()),
            ("Type", "notify".into()),
            ("SyslogIdentifier", daemon.arguments[0].as_str().into()),
            ("CollectMode", "inactive-or-failed".into()),
            ("Wants", vec![daemon.wants].into()),
            ("After", daemon.after.to_vec().into()),
            ("Before", daemon.before.to_vec().into()),
            ("ExecStart", vec![(daemon.program.to_owned(), daemon.arguments.to_vec(), ignore_failure)].into()),
        ];
        properties.extend(daemon.stop_timeout.map(|timeout| ("TimeoutStopUSec", (timeout.as_micros() as u64).into())));
        self.call("StartTransientUnit", async |manager| {
            manager.start_transient_unit(daemon.unit, "fail", properties, Vec::new()).await
        })?;
        Ok(self.settled(daemon.unit)?.is_running())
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
