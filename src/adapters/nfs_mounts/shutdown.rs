//! The process of `nfsprep-unmount.service`: nfsprep under another `argv[0]`, on the host. It waits until systemd stops it. If
//! the node is going down, it then ends the pods that use NFS, writes their mounts out, and unmounts them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CString;
use std::fs::File;
use std::path::PathBuf;
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use rustix::mount::{UnmountFlags, unmount};
use sd_notify::NotifyState;

use super::{NfsMount, is_nfs, kubelet, statistics};
use crate::adapters::fstab;
use crate::adapters::systemd::{Systemd, notify};
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, files, process};
use crate::stop::Stop;

pub const NAME: &str = "nfsprep-unmount";
/// How long a pod has between SIGTERM and SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(8);
/// A mount whose server has answered nothing for this long is forced off.
const LONGEST_SILENCE: Duration = Duration::from_secs(12);
/// After this, systemd ends this process, even if a server is still taking data.
pub const LONGEST_WORK: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A request that is aborted may be followed by another.
const TRIES_TO_FORCE: usize = 10;

pub fn run() -> Result<()> {
    nix::sys::prctl::set_name(&CString::new(NAME)?)?;
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    notify::send(&[NotifyState::Ready]);
    signals.wait()?;
    let host = &Host::resident(&Stop::never())?;
    if !Systemd::require_on(host)?.unit("shutdown.target")?.has_job {
        return Ok(());
    }
    let listed = fstab::mount_points(&files::read_if_present(host, "/etc/fstab")?.unwrap_or_default(), |_| true);
    let by_device = only_of_pods(super::list(host)?, &listed);
    let (started, devices) = (Instant::now(), by_device.keys().cloned().collect());
    let file_systems = Vec::from_iter(by_device.into_values().map(FileSystem::new));
    // What has been written so far is on its way while the pods end.
    file_systems.iter().for_each(|it| drop(it.start(false)));
    signal_the_users(host, &devices, Some(Signal::SIGTERM))?;
    while started.elapsed() < TIME_TO_END && signal_the_users(host, &devices, None)? {
        sleep(POLL_INTERVAL);
    }
    signal_the_users(host, &devices, Some(Signal::SIGKILL))?;

    let mut under_way = Vec::from_iter(file_systems.into_iter().map(|it| (it.start(true), it)));
    while !under_way.is_empty() {
        sleep(POLL_INTERVAL);
        let all = statistics::read(host)?;
        under_way.retain_mut(|(work, file_system)| !file_system.is_dealt_with(work, &all));
    }
    Ok(())
}

/// The mounts of each file system that only pods use. Mounts of one export may be one file system, which is forced off as a
/// whole.
fn only_of_pods(all: Vec<NfsMount>, in_fstab: &[PathBuf]) -> BTreeMap<String, Vec<NfsMount>> {
    let mut by_device = BTreeMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|mount| by_device.entry(mount.info.majmin.clone()).or_default().push(mount));
    by_device
        .retain(|_, mounts| mounts.iter().all(|it| it.is_kubelet_managed && !in_fstab.contains(&it.info.mount_point)));
    by_device
}

/// Signals each process of a pod that has one of these file systems as a volume, and says whether there is one. A pod that only
/// sees the kubelet's folder, as a CSI driver does, may be what the server's disk depends on.
fn signal_the_users(host: &Host, devices: &HashSet<String>, signal: Option<Signal>) -> Result<bool> {
    let is_a_volume =
        |it: &MountInfo| devices.contains(&it.majmin) && !kubelet::is_in_the_kubelets_folder(&it.mount_point);
    let mut has_users = false;
    for process in process::all(host)? {
        let is_in_a_pod = process.read(host, "cgroup").is_ok_and(|groups| groups.contains("kubepods"));
        if is_in_a_pod && mounts::of_process(host, &process, is_nfs).is_ok_and(|own| own.iter().any(is_a_volume)) {
            has_users |= kill(Pid::from_raw(process.pid), signal).is_ok();
        }
    }
    Ok(has_users)
}

struct FileSystem {
    mounts: Vec<NfsMount>,
    answers: u64,
    last_answer: Instant,
}

fn answers(statistics: &statistics::Statistics) -> u64 {
    statistics.requests.saturating_sub(statistics.keep_alives)
}

impl FileSystem {
    fn new(mounts: Vec<NfsMount>) -> Self {
        Self { answers: answers(&mounts[0].statistics), last_answer: Instant::now(), mounts }
    }

    fn points(&self) -> Vec<PathBuf> {
        self.mounts.iter().rev().map(|mount| mount.point().to_owned()).collect()
    }

    /// Writes it out, on a thread that may never end.
    fn start(&self, then_unmounts: bool) -> JoinHandle<()> {
        let (top, points) = (self.mounts[0].point().to_owned(), self.points());
        thread::spawn(move || {
            if let Err(error) = File::open(&top).and_then(|top| Ok(rustix::fs::syncfs(top)?))
                && then_unmounts
            {
                tracing::warn!("cannot write out {}: {error}", top.display());
            }
            points.iter().filter(|_| then_unmounts).for_each(|point| _ = unmount(point, UnmountFlags::DETACH));
        })
    }

    fn is_dealt_with(&mut self, work: &JoinHandle<()>, all: &HashMap<PathBuf, statistics::Statistics>) -> bool {
        let shown = format!("{} ({})", self.mounts[0].point().display(), self.mounts[0].source());
        if work.is_finished() {
            tracing::info!("unmounted {shown}");
            return true;
        }
        if let Some(now) = all.get(self.mounts[0].point()).map(answers).filter(|now| *now != self.answers) {
            (self.answers, self.last_answer) = (now, Instant::now());
        }
        if self.last_answer.elapsed() < LONGEST_SILENCE {
            return false;
        }
        tracing::warn!("forcing off {shown}, since its server is silent. What was not written yet is lost");
        for _ in 0..TRIES_TO_FORCE {
            let (top, forced) = (self.mounts[0].point().to_owned(), UnmountFlags::FORCE);
            // The last unmount may wait for the server too.
            thread::spawn(move || unmount(&top, forced));
            sleep(POLL_INTERVAL / 4);
        }
        let points = self.points();
        thread::spawn(move || points.iter().for_each(|it| _ = unmount(it, UnmountFlags::FORCE | UnmountFlags::DETACH)));
        sleep(POLL_INTERVAL);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_the_host_uses_too_is_left_alone() {
        let pod = |name: &str| format!("/var/lib/kubelet/pods/1/volumes/kubernetes.io~nfs/{name}");
        let table = [
            (40, "/".into()),
            (40, pod("of-the-root")),
            (41, "/mnt".into()),
            (41, pod("shared")),
            (42, pod("listed")),
            (43, pod("own")),
        ];
        let text =
            String::from_iter(table.map(|(device, point)| format!("9 1 0:{device} / {point} rw - nfs4 nas:/ rw\n")));
        let mount = |info: MountInfo| NfsMount {
            is_kubelet_managed: kubelet::is_in_the_kubelets_folder(&info.mount_point),
            is_automounted: false,
            statistics: Default::default(),
            info,
        };
        let all = mounts::parse(&text, is_nfs).unwrap().into_iter().map(mount).collect();
        assert_eq!(Vec::from_iter(only_of_pods(all, &[pod("listed").into()]).into_keys()), ["0:43"]);
    }
}
