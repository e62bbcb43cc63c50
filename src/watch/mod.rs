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
use crate::report::{JobReport, Mode};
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
            self.check().await;
        }
        self.repair().await;
        self.status
            .send_modify(|status| (status.passes, status.last_pass) = (status.passes + 1, Some(started.elapsed())));
    }

    async fn check(&mut self) {
        let reports = self.engine.check_each(&self.jobs(|_| true)).await;
        self.publish(|tracker| find(&reports, tracker).into_iter().for_each(|report| tracker.checked(report)));
    }

    async fn repair(&mut self) {
        let now = Instant::now();
        let due = self.jobs(|tracker| tracker.status.ready != Some(true) && tracker.backoff.until(now).is_none());
        if due.is_empty() || self.stop.is_requested() {
            return;
        }
        let unready = self.jobs(|tracker| tracker.status.ready == Some(false) && !due.contains(&tracker.status.job));
        let report = self.engine.pass_after(Mode::Apply { dry_run: false }, &due, &unready).await;
        self.publish(|tracker| match find(&report.jobs, tracker) {
            Some(applied) => tracker.applied(applied),
            None if due.contains(&tracker.status.job) => tracker.failed(report.error.clone().unwrap_or_default()),
            None => {}
        });
    }

    fn jobs(&self, wanted: impl Fn(&Tracker) -> bool) -> Vec<&'static Job> {
        self.trackers.iter().filter(|tracker| wanted(tracker)).map(|tracker| tracker.status.job).collect()
    }

    fn publish(&mut self, update: impl FnMut(&mut Tracker)) {
        // A pass that a signal cut short says nothing about the node.
        if !self.stop.is_requested() {
            self.trackers.iter_mut().for_each(update);
            let jobs = self.trackers.iter().map(|tracker| tracker.status.clone()).collect();
            self.status.send_modify(|status| status.jobs = jobs);
        }
    }
}

fn find<'a>(reports: &'a [JobReport], tracker: &Tracker) -> Option<&'a JobReport> {
    reports.iter().find(|report| report.job == tracker.status.job.name)
}
