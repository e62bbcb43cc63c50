//! `watch`: applies, stays resident, and repairs drift.

mod backoff;
mod sentinel;
pub mod status;
mod tracker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use self::status::Status;
use self::tracker::Tracker;
use crate::engine::lock::Lock;
use crate::engine::{Engine, Job};
use crate::report::Mode;
use crate::settings::Settings;
use crate::stop::Stop;

/// Signals come in bursts, and on a busy node the mount table never rests.
const SETTLE: Duration = Duration::from_secs(1);

struct Watch<'a> {
    engine: Engine,
    trackers: Vec<Tracker>,
    status: watch::Sender<Status>,
    stop: &'a Stop,
}

/// Fails only if the host is out of reach from the start. It returns once nfsprep is told to stop.
/// `publish` is handed the status once the host is reached.
pub async fn run(
    jobs: &[&'static Job],
    settings: &Arc<Settings>,
    stop: &Stop,
    publish: impl FnOnce(watch::Receiver<Status>) -> Result<()>,
) -> Result<()> {
    let engine = Engine::enter(settings, jobs, stop).await?;
    let (status, published) = watch::channel(Status::new(jobs));
    publish(published)?;
    let mut announcements = Vec::new();
    for &job in jobs {
        // Without it, only revert's reminder is lost.
        announcements.extend(engine.on_host(job, engine.deadline(), |_, _| Lock::announce_watch(job.name)).await);
    }
    let alarm = sentinel::start(jobs, settings, stop)?;
    let trackers = status
        .borrow()
        .jobs
        .iter()
        .map(|job| Tracker::new(job.clone(), &engine.host_name, settings.interval))
        .collect();
    let mut watch = Watch { engine, trackers, status, stop };
    while !stop.is_requested() {
        watch.pass().await;
        let now = Instant::now();
        let retries = watch.trackers.iter().filter(|tracker| tracker.status.ready != Some(true));
        let next = retries.filter_map(|tracker| tracker.backoff.until(now)).fold(now + settings.interval, Instant::min);
        let signalled = async {
            alarm.notified().await;
            sleep(SETTLE).await;
            // The coming pass answers the rest of the burst too.
            futures_util::FutureExt::now_or_never(alarm.notified());
        };
        tokio::select! {
            () = stop.requested() => {}
            () = signalled => {}
            () = sleep_until(next.into()) => {}
        }
    }
    Ok(())
}

impl Watch<'_> {
    /// Drift is published before it is repaired, so the node is not called ready during a long repair.
    async fn pass(&mut self) {
        let started = Instant::now();
        if self.status.borrow().passes > 0 {
            self.run(Mode::Check, self.jobs(|_| true)).await;
        }
        let now = Instant::now();
        let due = self.jobs(|tracker| tracker.status.ready != Some(true) && tracker.backoff.until(now).is_none());
        self.run(Mode::Apply { dry_run: false }, due).await;
        self.status
            .send_modify(|status| (status.passes, status.last_pass) = (status.passes + 1, Some(started.elapsed())));
    }

    fn jobs(&self, wanted: impl Fn(&Tracker) -> bool) -> Vec<&'static Job> {
        self.trackers.iter().filter(|tracker| wanted(tracker)).map(|tracker| tracker.status.job).collect()
    }

    async fn run(&mut self, mode: Mode, jobs: Vec<&'static Job>) {
        if jobs.is_empty() || self.stop.is_requested() {
            return;
        }
        let unready = self.jobs(|tracker| tracker.status.ready == Some(false) && !jobs.contains(&tracker.status.job));
        let report = self.engine.pass_after(mode, &jobs, &unready).await;
        // A pass that a signal cut short says nothing about the node.
        if self.stop.is_requested() {
            return;
        }
        for tracker in self.trackers.iter_mut().filter(|tracker| jobs.contains(&tracker.status.job)) {
            match (report.jobs.iter().find(|job| job.job == tracker.status.job.name), mode) {
                (Some(job), Mode::Check) => tracker.checked(job),
                (Some(job), _) => tracker.applied(job),
                (None, Mode::Check) => tracker.status.ready = Some(false),
                (None, _) => tracker.failed(report.error.clone().unwrap_or_default()),
            }
        }
        self.status
            .send_modify(|status| status.jobs = self.trackers.iter().map(|tracker| tracker.status.clone()).collect());
    }
}
