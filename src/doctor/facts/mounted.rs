//! All that doctor learns of each NFS mount: its state, its server's answers, and who uses it.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::mount_state::{self, MountState, State};
use super::mount_trial::MountTrial;
use super::ports::{self, Owner};
use super::remotes::{self, LockFault, MountedServer};
use super::survey::{Survey, Target};
use crate::adapters::nfs_mounts::{self, NfsMount};
use crate::adapters::rpc;
use crate::adapters::rpc::mount::Access;
use crate::host::mounts::{self, MountInfo};
use crate::host::tasks::Waiting;
use crate::host::{Host, kernel_log, process};

/// Each costs a survey of its server.
const MOST_TRIALS: usize = 8;
const LOG_LINES: usize = 3;

pub struct Mounted {
    pub mount: NfsMount,
    pub state: State,
    pub waiting: Vec<Waiting>,
    /// Why its server does not answer a call that does nothing.
    pub server_fault: Option<rpc::Error>,
    pub lock_fault: Option<LockFault>,
    /// What the server says today to a new mount of the same path.
    pub mounting_again: Option<Access>,
    /// As `NAMESPACE/NAME`. This and the rest are filled only for a mount that does not work.
    pub pods: BTreeSet<String>,
    /// The kernel's last words about its server.
    pub log: Vec<String>,
}

impl Mounted {
    pub fn is_broken(&self) -> bool {
        !matches!(self.state, State::Fine | State::OutOfReach)
    }
}

pub fn gather(host: &Host, mounts: Vec<NfsMount>) -> Result<(Vec<Mounted>, Vec<MountedServer>)> {
    let (states, servers) = std::thread::scope(|scope| {
        let servers = scope.spawn(|| remotes::ask(&mounts));
        let states = mount_state::gather(host, mounts.clone(), |_| true);
        (states, servers.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
    });
    let mounted = |MountState { mount, state, waiting }| {
        let remote = remotes::remote_of(&mount.info);
        let server = servers.iter().find(|server| Some(server.remote) == remote);
        Mounted {
            server_fault: server.and_then(|server| server.outcome.clone().err()),
            lock_fault: server.and_then(|server| server.lock_fault.clone()).filter(|_| mounts::uses_lockd(&mount.info)),
            mounting_again: None,
            pods: BTreeSet::new(),
            log: Vec::new(),
            mount,
            state,
            waiting,
        }
    };
    let mut all: Vec<_> = states?.into_iter().map(mounted).collect();
    explain(host, all.iter_mut().filter(|mounted| mounted.is_broken()).collect())?;
    Ok((all, servers))
}

fn explain(host: &Host, mut broken: Vec<&mut Mounted>) -> Result<()> {
    if broken.is_empty() {
        return Ok(());
    }
    let log =
        kernel_log::messages(host, |text| text.to_lowercase().starts_with("nfs: ") || text.starts_with("lockd: "));
    let views = if nix::unistd::geteuid().is_root() { views_of_pods(host)? } else { Vec::new() };
    for mounted in &mut broken {
        let (info, server) = (&mounted.mount.info, mounted.mount.server_and_path().0);
        let about_it: Vec<_> = log.iter().filter(|line| line.split([' ', ':']).any(|word| word == server)).collect();
        mounted.log = about_it[about_it.len().saturating_sub(LOG_LINES)..].iter().map(ToString::to_string).collect();
        let is_it = |its: &MountInfo| its.majmin == info.majmin && its.mount_source == info.mount_source;
        mounted.pods =
            views.iter().filter(|(_, mounts)| mounts.iter().any(is_it)).map(|(pod, _)| pod.clone()).collect();
        mounted.pods.extend(ports::pod_of_volume(host, &info.mount_point).unwrap_or_default());
    }
    broken
        .retain(|mounted| matches!(mounted.state, State::Stale | State::Refused(_)) && mounted.server_fault.is_none());
    broken.truncate(MOST_TRIALS);
    let answers = rpc::at_once(broken.iter().map(|mounted| &mounted.mount), try_again);
    broken.into_iter().zip(answers).for_each(|(mounted, answer)| mounted.mounting_again = answer);
    Ok(())
}

/// Each pod, with the NFS mounts of one of its containers. A process that is out of reach belongs to none.
fn views_of_pods(host: &Host) -> Result<Vec<(String, Vec<MountInfo>)>> {
    let (mut seen, mut views) = (HashSet::new(), Vec::new());
    for process in process::all(host)? {
        if process.identity_of(host, "ns/mnt").is_ok_and(|namespace| seen.insert(namespace))
            && let Ok(Owner::Container { process, pod: Some(pod) }) = Owner::of(host, process)
        {
            views.push((pod, mounts::of_process(host, &process, nfs_mounts::is_nfs)?));
        }
    }
    Ok(views)
}

/// `None` where the answer proves nothing, as a refusal of an unreserved port does not.
fn try_again(mount: &NfsMount) -> Option<Access> {
    let remote = remotes::remote_of(&mount.info)?;
    let usual = Target::new(remote.address);
    let survey = Survey::take(Target { nfs_port: remote.port.unwrap_or(usual.nfs_port), ..usual });
    let trial = MountTrial::run(&survey, &mount.server_and_path().1);
    let attempt = if remote.version < 4 { trial.v3 } else { trial.v4 }?.ok()?;
    (attempt.from_reserved_port || attempt.access == Access::Granted).then_some(attempt.access)
}
