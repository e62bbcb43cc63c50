//! The server's thread: exports -> own the server -> start, or adopt -> supervise -> stop, or hand over.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::config::Config;
use super::exports::{self, Checked, Reloaded};
use super::ownership::{self, Claim, Ownership};
use super::running::{self, Running};
use super::state::{Record, StateFolder};
use super::status::Phase;
use super::{Request, Shared, daemons, kernel, pod, ports, view};
use crate::adapters::nfsd::Versions;
use crate::adapters::serve_socket::{Line, Word};
use crate::crash;

const BETWEEN_CHECKS: Duration = Duration::from_secs(3);

/// Why the supervising ends.
enum Turn {
    Stop,
    HandOver(Line),
    Restart(&'static str),
}

struct Server<'a> {
    config: &'a Arc<Config>,
    state: &'a StateFolder,
    shared: &'a Shared,
    host_name: String,
    pod: Option<String>,
    requests: Receiver<Request>,
    exports: Arc<Checked>,
    reloads: Sender<()>,
}

/// Returns when it has stopped or has handed over. Its mounts end with its thread.
pub fn run(config: &Arc<Config>, shared: &Shared, requests: Receiver<Request>) -> Result<()> {
    let host = view::host()?;
    view::enter()?;
    let reports = shared.requests.clone();
    let (exports, reloads) =
        exports::keep_current(config, move |reloaded| drop(reports.send(Request::Reloaded(reloaded))))?;
    let state = &StateFolder::open(config, &host.name)?;
    kernel::mount()?;
    let pod = pod::identity()?;
    shared.enter(Phase::Starting);
    let (ownership, predecessor) = match ownership::claim(config, state, pod.as_deref(), shared)? {
        Claim::Owned(ownership, predecessor) => (ownership, predecessor),
        Claim::Stopped => return Ok(()),
        Claim::Retired => {
            tracing::info!(
                "this pod has been succeeded, so it serves no more. To serve from here again, replace the pod."
            );
            shared.enter(Phase::HandedOver);
            return Ok(());
        }
    };
    let exports = Arc::new(exports);
    Server { config, state, shared, host_name: host.name.clone(), pod, requests, exports, reloads }
        .own(ownership, predecessor)
}

impl Server<'_> {
    fn own(&mut self, mut ownership: Ownership, mut predecessor: Option<Line>) -> Result<()> {
        let Self { config, state, shared, .. } = *self;
        let mut resumes = false;
        loop {
            shared.enter(Phase::Starting);
            crash::point();
            let mut running = Running::start(config, state, shared, resumes.then_some(ports::FOR_A_FAILED_SUCCESSOR))?;
            let recorded = state.record().and_then(|last| {
                let record = last.followed_by(&shared.socket, self.pod.as_deref(), config, !resumes);
                state.write(&Record { lockd: running.lockd_ports(), ..record })
            });
            if let Some(mut line) = predecessor.take() {
                // Hanging up has the predecessor serve again.
                if recorded.is_err() || shared.stop.is_requested() {
                    drop((running, ownership));
                    return recorded;
                }
                line.say(Word::Serving);
                crash::point();
            }
            match recorded.and_then(|()| self.supervise(&mut running)) {
                Ok(Turn::Restart(reason)) => {
                    running::announce_restart(reason);
                    shared.enter(Phase::Starting);
                    running.stop()?;
                }
                Ok(Turn::HandOver(successor)) => {
                    tracing::info!("handing over to a successor");
                    shared.enter(Phase::HandingOver);
                    crash::point();
                    drop(running);
                    let Some(taken_back) = ownership::hand_over(ownership, successor, state, shared)? else {
                        tracing::info!("handed over; nfsd's threads serve on");
                        shared.enter(Phase::HandedOver);
                        return Ok(());
                    };
                    tracing::warn!("the successor did not start, so this serve goes on");
                    (ownership, resumes) = (taken_back, true);
                }
                ending => {
                    shared.enter(Phase::Stopping);
                    let stopped = running.stop();
                    let cleared = state.record().and_then(|last| state.write(&last.ended()));
                    return ending.and(stopped).and(cleared).inspect(|()| tracing::info!("stopped"));
                }
            }
        }
    }

    fn supervise(&mut self, running: &mut Running) -> Result<Turn> {
        let mut next_check = Instant::now();
        self.shared.status.send_modify(|status| {
            daemons::wanted(self.config).for_each(|daemon| _ = status.restarts.entry(daemon.name).or_default());
        });
        while !self.shared.stop.is_requested() {
            for name in running.supervisor.replace_the_dead()? {
                self.shared.status.send_modify(|status| *status.restarts.entry(name).or_default() += 1);
                next_check = Instant::now();
            }
            if next_check <= Instant::now() {
                if !running.check(&self.exports)? {
                    return Ok(Turn::Restart("something else has stopped them"));
                }
                next_check = Instant::now() + BETWEEN_CHECKS;
                if self.shared.enter(Phase::Serving) {
                    self.announce();
                }
            }
            let wake = running.supervisor.next_start().map_or(next_check, |start| start.min(next_check));
            let mut request = self.requests.recv_timeout(wake.saturating_duration_since(Instant::now())).ok();
            while let Some(one) = request {
                match one {
                    Request::Wake => {}
                    Request::Check => next_check = Instant::now(),
                    Request::Reload => _ = self.reloads.send(()),
                    Request::HandOver(successor) => return Ok(Turn::HandOver(successor)),
                    Request::Reloaded(Ok(reloaded)) => {
                        self.take(reloaded, running)?;
                        if running::holds_a_former_export(self.state)? {
                            return Ok(Turn::Restart(running::HELD));
                        }
                        next_check = Instant::now();
                    }
                    Request::Reloaded(Err(error)) => {
                        tracing::error!("the exports stay as they were: {error:#}");
                        self.shared.status.send_modify(|status| status.failed_reloads += 1);
                    }
                }
                request = self.requests.try_recv().ok();
            }
        }
        Ok(Turn::Stop)
    }

    fn take(&mut self, Reloaded { checked, has_another_root }: Reloaded, running: &mut Running) -> Result<()> {
        if has_another_root {
            running.supervisor.kill(&daemons::MOUNTD);
        }
        kernel::flush_exports()?;
        self.exports = Arc::new(checked);
        self.shared.status.send_modify(|status| status.reloads += 1);
        tracing::info!("reloaded the exports: {}", self.paths());
        Ok(())
    }

    fn paths(&self) -> String {
        match self.exports.volumes.as_slice() {
            volumes if volumes.len() > 5 => format!("{} paths", volumes.len()),
            volumes => Vec::from_iter(volumes.iter().map(|volume| volume.path.as_str())).join(", "),
        }
    }

    fn announce(&self) {
        let config = self.config;
        let v3 = config.versions.has_any(Versions::V3).then(|| "3".to_owned());
        let versions: Vec<String> =
            v3.into_iter().chain(config.minor_versions().map(|minor| format!("4.{minor}"))).collect();
        let (port, threads) = (config.ports.nfs, config.threads);
        let advice = exports::mount_lines(&self.exports.exports, config, &self.host_name);
        tracing::info!("serving NFS {} on port {port}, with {threads} threads: {}", versions.join(", "), self.paths());
        advice.iter().for_each(|line| tracing::info!("{line}"));
    }
}
