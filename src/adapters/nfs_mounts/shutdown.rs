//! The process of `nfsprep-unmount.service`: nfsprep under another `argv[0]`, on the host. It waits until systemd stops it. If
//! the node is going down, it then ends the pods that use NFS, writes their mounts out, and unmounts them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::CString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{UnmountFlags, unmount};
use sd_notify::NotifyState;

use super::{NfsMount, Statistics, is_nfs, kubelet, statistics};
use crate::adapters::fstab;
use crate::adapters::systemd::{Systemd, notify};
use crate::host::mounts::{self, MountInfo};
use crate::host::{Host, files, process};
use crate::stop::Stop;

pub const NAME: &str = "nfsprep-unmount";
/// systemd gives this process up after so long without a word from it.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a pod has between SIGTERM and SIGKILL.
const TIME_TO_END: Duration = Duration::from_secs(8);
/// A mount whose server has answered nothing for this long is forced off.
const LONGEST_SILENCE: Duration = Duration::from_secs(12);
/// A request that is aborted may be followed by another, so they are aborted for up to this long.
const TIME_TO_FORCE: Duration = Duration::from_secs(8);
/// For the last unmounts, which say goodbye to their servers.
const TIME_TO_UNMOUNT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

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
    let mut file_systems = Vec::from_iter(only_of_pods(super::list(host)?, &listed).into_values().map(FileSystem::new));
    // What has been written so far is on its way while the pods end.
    file_systems.iter_mut().for_each(FileSystem::write_out);
    signal_the_users(host, &mut file_systems, Signal::SIGTERM)?;
    wait_until(TIME_TO_END, || !file_systems.iter().any(FileSystem::has_users));
    signal_the_users(host, &mut file_systems, Signal::SIGKILL)?;
    file_systems.iter_mut().for_each(FileSystem::write_out);

    let mut unmounts = Vec::new();
    while !file_systems.is_empty() {
        notify::send(&[NotifyState::ExtendTimeoutUsec(STOP_TIMEOUT.as_micros() as u32)]);
        sleep(POLL_INTERVAL);
        let all = statistics::read(host)?;
        unmounts.extend(file_systems.extract_if(.., |it| it.is_ready_to_go(&all)).map(FileSystem::unmount));
    }
    wait_until(TIME_TO_UNMOUNT, || unmounts.iter().all(JoinHandle::is_finished));
    Ok(())
}

fn wait_until(longest: Duration, is_done: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < longest {
        sleep(POLL_INTERVAL);
    }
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

/// Signals each process of a pod that has one of these file systems as a volume. A pod that only sees the kubelet's folder, as
/// a CSI driver does, may be what the server's disk depends on.
fn signal_the_users(host: &Host, file_systems: &mut [FileSystem], signal: Signal) -> Result<()> {
    for process in process::all(host)? {
        if !process.read(host, "cgroup").is_ok_and(|groups| groups.contains("kubepods")) {
            continue;
        }
        let own = mounts::of_process(host, &process, is_nfs).unwrap_or_default();
        let is_a_volume = |mount: &&MountInfo| !kubelet::is_in_the_kubelets_folder(&mount.mount_point);
        let devices = HashSet::<_>::from_iter(own.iter().filter(is_a_volume).map(|mount| &mount.majmin));
        for file_system in file_systems.iter_mut().filter(|it| devices.contains(&it.mounts[0].info.majmin)) {
            file_system.users.insert(process.pid);
            kill(Pid::from_raw(process.pid), signal).ok();
        }
    }
    Ok(())
}

struct FileSystem {
    mounts: Vec<NfsMount>,
    /// Whoever lets go of a file system last waits for its server, and a process that is ending cannot be killed out of that.
    /// So this one keeps hold of it until the pods have ended.
    hold: Option<OwnedFd>,
    users: HashSet<i32>,
    /// Each may never end.
    writers: Vec<JoinHandle<()>>,
    answers: u64,
    last_answer: Instant,
    forced_since: Option<Instant>,
}

fn answers(statistics: &Statistics) -> u64 {
    statistics.requests.saturating_sub(statistics.keep_alives)
}

impl FileSystem {
    fn new(mounts: Vec<NfsMount>) -> Self {
        Self {
            hold: rustix::fs::open(mounts[0].point(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok(),
            users: HashSet::new(),
            writers: Vec::new(),
            answers: answers(&mounts[0].statistics),
            last_answer: Instant::now(),
            forced_since: None,
            mounts,
        }
    }

    fn shown(&self) -> String {
        format!("{} ({})", self.mounts[0].point().display(), self.mounts[0].source())
    }

    fn has_users(&self) -> bool {
        let state =
            |pid: &i32| procfs::process::Process::new(*pid).and_then(|process| process.stat()).map(|it| it.state);
        self.users.iter().any(|pid| state(pid).is_ok_and(|state| state != 'Z'))
    }

    fn write_out(&mut self) {
        let (top, shown) = (self.mounts[0].point().to_owned(), self.shown());
        self.writers.push(thread::spawn(move || {
            if let Err(error) = File::open(top).and_then(|top| Ok(rustix::fs::syncfs(top)?)) {
                tracing::warn!("cannot write out {shown}: {error}");
            }
        }));
    }

    /// Aborts its requests if its server is silent.
    fn is_ready_to_go(&mut self, all: &HashMap<PathBuf, Statistics>) -> bool {
        if self.writers.iter().all(JoinHandle::is_finished) && !self.has_users() {
            return true;
        }
        if let Some(now) = all.get(self.mounts[0].point()).map(answers).filter(|now| *now != self.answers) {
            (self.answers, self.last_answer) = (now, Instant::now());
        }
        if self.forced_since.is_none() && self.last_answer.elapsed() >= LONGEST_SILENCE {
            tracing::warn!(
                "forcing off {}, since its server is silent. What was not written yet is lost",
                self.shown()
            );
            self.forced_since = Some(Instant::now());
        }
        let Some(since) = self.forced_since else { return false };
        // It is busy, so this does no more than abort them.
        unmount(self.mounts[0].point(), UnmountFlags::FORCE).ok();
        since.elapsed() >= TIME_TO_FORCE
    }

    /// The thread may wait for the server. The end of this process gets it out of that.
    fn unmount(self) -> JoinHandle<()> {
        if self.forced_since.is_none() {
            tracing::info!("unmounted {}", self.shown());
        }
        thread::spawn(move || {
            self.mounts.iter().rev().for_each(|mount| _ = unmount(mount.point(), UnmountFlags::DETACH));
            drop(self.hold);
        })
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
