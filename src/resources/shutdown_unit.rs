//! `nfsprep-unmount.service`, and the drop-ins that keep containers running until it has stopped. All of it is gone after a
//! reboot, and needs no program on the host.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::unit::{RUNNING, STOPPED};
use super::words::either;
use crate::adapters::nfs_mounts::shutdown;
use crate::adapters::systemd::{Systemd, TransientDaemon};
use crate::engine::{Kind, Resource};
use crate::host::{Host, files, program};

pub const UNIT: &str = "nfsprep-unmount.service";
/// With the cgroup driver `systemd`, each container is a scope whose name begins so. systemd would stop them all at once.
const RUNTIMES: [&str; 3] = ["cri-containerd", "crio", "docker"];
/// They stop first, or they would start the pods again.
const KUBELETS: [&str; 7] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "k0sworker.service",
    "snap.microk8s.daemon-kubelite.service",
];

/// A try that fails has reloaded systemd twice, so it is not made at every pass.
const RETRY_AFTER: Duration = Duration::from_secs(120);

static LAST_FAILURE: Mutex<Option<(Instant, String)>> = Mutex::new(None);

/// Why it could not be started here, until it is time to try again. That is no failure of the job.
pub fn recent_failure() -> Option<String> {
    let last = LAST_FAILURE.lock().unwrap_or_else(PoisonError::into_inner).clone();
    last.filter(|(time, _)| time.elapsed() < RETRY_AFTER).map(|(_, cause)| cause)
}

/// [`RUNNING`] or [`STOPPED`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShutdownUnit {}

impl Kind for ShutdownUnit {
    const NAME: &'static str = "shutdown-unit";
}

fn drop_ins() -> [(PathBuf, PathBuf); 3] {
    let folders = RUNTIMES.map(|runtime| Path::new("/run/systemd/system").join(format!("{runtime}-.scope.d")));
    folders.map(|folder| (folder.join("nfsprep.conf"), folder))
}

fn start(host: &Host, systemd: &Systemd) -> Result<()> {
    for (file, folder) in drop_ins() {
        if !files::exists(host, &folder)? {
            files::create_folder(host, &folder)?;
        }
        files::replace(host, &file, &format!("[Unit]\nBefore={UNIT}\n"), 0o644)?;
    }
    systemd.reload()?;
    let copy = program::copy_of_this_one(shutdown::NAME)?;
    let daemon = TransientDaemon {
        unit: UNIT,
        description: "Unmounts pods' NFS volumes at a shutdown",
        program: &format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd()),
        arguments: &[shutdown::NAME.to_owned()],
        // systemd unmounts NFS only once that target has stopped.
        wants: "remote-fs.target",
        after: &["remote-fs.target", "network.target", "network-online.target", "dbus.service"],
        before: &KUBELETS,
        stop_timeout: Some(shutdown::STOP_TIMEOUT),
    };
    ensure!(systemd.keep_running(&daemon)?, "it has ended (see `journalctl -u {UNIT}`)");
    Ok(())
}

fn stop(host: &Host, systemd: &Systemd) -> Result<()> {
    if systemd.unit(UNIT)?.is_running() {
        systemd.stop(UNIT)?;
    }
    for (file, folder) in drop_ins() {
        if files::exists(host, &file)? {
            files::remove(host, &file)?;
            // Another program may have a file there too.
            std::fs::remove_dir(folder).ok();
        }
    }
    systemd.reload()
}

impl Resource for ShutdownUnit {
    fn item(&self) -> String {
        UNIT.to_owned()
    }

    fn read(&self, host: &Host) -> Result<String> {
        Ok(either(Systemd::require_on(host)?.settled(UNIT)?.is_running(), RUNNING, STOPPED))
    }

    fn write(&self, host: &Host, value: &str) -> Result<()> {
        let systemd = &Systemd::require_on(host)?;
        if value == RUNNING {
            let Err(error) = start(host, systemd) else { return Ok(()) };
            *LAST_FAILURE.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), format!("{error:#}")));
        }
        stop(host, systemd)
    }

    fn is_valid(&self, value: &str) -> bool {
        [RUNNING, STOPPED].contains(&value)
    }

    fn is_within_bounds(&self) -> bool {
        true
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn ends_at_reboot(&self, _persist: bool) -> bool {
        true
    }

    /// Its drop-ins are left if somebody else has stopped it.
    fn tidy(&self, host: &Host) -> Result<()> {
        let has_drop_ins = files::exists(host, &drop_ins()[0].0)?;
        if has_drop_ins && self.read(host)? == STOPPED { stop(host, &Systemd::require_on(host)?) } else { Ok(()) }
    }
}
