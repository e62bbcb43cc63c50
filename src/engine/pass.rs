//! The engine as the main thread sees it: preflight, refusals, then each job on a thread that has entered the host.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};

use super::converge::JobRun;
use super::job::Job;
use super::revert::Revert;
use super::store::Records;
use crate::host::{Host, Worker, mounts, preflight};
use crate::log::spinner;
use crate::problem::Problem;
use crate::report::{JobReport, Mode, Recorder, Report};
use crate::settings::Settings;
use crate::stop::Stop;

pub struct Engine {
    settings: Arc<Settings>,
    adapted: Vec<(&'static str, Arc<Settings>)>,
    /// Each job's name, with the thread that it runs on.
    workers: Vec<(&'static str, Arc<Worker>)>,
    pub host_name: String,
}

impl Engine {
    /// Checks that this process can do all of `jobs`, and enters the host. They are to run one after the other.
    pub async fn enter(settings: &Arc<Settings>, jobs: &[Arc<Job>], stop: &Stop) -> Result<Self> {
        let by_approach = jobs.chunk_by(|one, next| one.approach(settings) == next.approach(settings));
        Self::with_a_thread_for_each(by_approach.collect(), settings, stop).await
    }

    /// Like [`Self::enter`], but gives each job its own thread, so that they can run concurrently.
    pub async fn enter_concurrently(settings: &Arc<Settings>, jobs: &[Arc<Job>], stop: &Stop) -> Result<Self> {
        Self::with_a_thread_for_each(jobs.chunks(1).collect(), settings, stop).await
    }

    async fn with_a_thread_for_each(groups: Vec<&[Arc<Job>]>, settings: &Arc<Settings>, stop: &Stop) -> Result<Self> {
        let mut engine =
            Self { settings: Arc::clone(settings), adapted: Vec::new(), workers: Vec::new(), host_name: String::new() };
        for jobs in groups {
            let approach = jobs[0].approach(settings);
            let host_network_jobs = jobs.iter().filter(|job| job.needs_host_network).map(|job| job.name);
            preflight::check(&approach, &host_network_jobs.collect::<Vec<_>>())?;
            let worker = Arc::new(Worker::spawn(approach, stop)?);
            engine.host_name = worker.call(engine.deadline(), |host| Ok(host.name.clone())).await?;
            engine.workers.extend(jobs.iter().map(|job| (job.name, Arc::clone(&worker))));
        }
        Ok(engine)
    }

    pub fn settings_of(&self, job: &Job) -> Arc<Settings> {
        let adapted = self.adapted.iter().find(|(name, _)| *name == job.name).map(|(_, settings)| settings);
        Arc::clone(adapted.or(job.own_settings.as_ref()).unwrap_or(&self.settings))
    }

    /// From now on `job` runs with these.
    pub fn adapt(&mut self, job: &Job, settings: &Settings) {
        self.adapted.push((job.name, Arc::new(settings.clone())));
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.timeout
    }

    fn worker(&self, job: &Job) -> Result<&Worker> {
        let found = self.workers.iter().find(|(name, _)| *name == job.name);
        found.map(|(_, worker)| &**worker).with_context(|| format!("{} was not preflighted", job.name))
    }

    /// Runs `work` on the host as `job` sees it. `job` is one of those that the engine was entered for.
    pub async fn on_host<T: Send + 'static>(
        &self,
        job: &Job,
        deadline: Instant,
        work: impl FnOnce(&Host, &Settings) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let settings = self.settings_of(job);
        self.worker(job)?.call(deadline, move |host| work(host, &settings)).await
    }

    /// For a caller that will run the job again. It returns once the job's thread is free, which may be never.
    pub async fn end_pass(&self, job: &Job) {
        if let Ok(worker) = self.worker(job) {
            worker.end_pass().await;
        }
    }

    pub async fn pass(&self, mode: Mode, jobs: &[Arc<Job>]) -> Report {
        let deadline = self.deadline();
        let mut report = Report::new(mode, Some(self.host_name.clone()));
        let admitted = if let Mode::Revert { .. } = mode { Ok(()) } else { self.admit(jobs, deadline).await };
        match admitted {
            Err(refusal) => report.refuse(&refusal),
            Ok(()) => self.run_all(mode, jobs, deadline, &mut report).await,
        }
        report
    }

    /// Fails if any of the jobs refuses the whole run.
    pub async fn admit(&self, jobs: &[Arc<Job>], deadline: Instant) -> Result<()> {
        for job in jobs {
            let shared = Arc::clone(job);
            self.on_host(job, deadline, move |host, settings| (shared.admit)(host, settings)).await?;
        }
        Ok(())
    }

    async fn run_all(&self, mode: Mode, jobs: &[Arc<Job>], deadline: Instant, report: &mut Report) {
        let mut in_order = jobs.to_vec();
        if let Mode::Revert { .. } = mode {
            in_order.reverse();
        }
        for job in &in_order {
            let must_wait = report.jobs.iter().any(|done| Some(done.job) == job.after && done.error.is_some());
            let done = self.run(mode, job, must_wait, deadline).await;
            let may_have_undone = mode == Mode::Apply { dry_run: false } && done.has_changed();
            report.jobs.push(done);
            // This job's changes could have undone those of the job named in `after`, so check that one again.
            if let Some(earlier) = jobs.iter().find(|earlier| may_have_undone && Some(earlier.name) == job.after) {
                report.replace_if_failed(self.run(Mode::Check, earlier, false, deadline).await);
            }
        }
        if self.settings.is_applied_at_each_start {
            report.unmark_what_ends_at_reboot();
        } else if let (Mode::Apply { .. }, Some(job)) = (mode, jobs.first())
            && report.has_changes()
        {
            let is_volatile = self.on_host(job, deadline, |host, _| mounts::root_is_volatile(host)).await;
            if let Err(error) = &is_volatile {
                report.notes.push(format!("Could not tell whether this host's root outlasts a reboot: {error:#}"));
            }
            report.note_what_ends_at_reboot(is_volatile.unwrap_or(false), self.settings.persist);
        }
    }

    /// Runs a single job. `must_wait` means that the job named in `after` is not ready, so this one may change nothing.
    pub async fn run(&self, mode: Mode, job: &Arc<Job>, must_wait: bool, deadline: Instant) -> JobReport {
        spinner::show_activity(job.name);
        let held_back = job.after.filter(|_| must_wait).map(|earlier| {
            let cause = format!("nothing was changed, since that is only safe once {earlier} has succeeded");
            Problem::new(cause, "Cure that job first.")
        });
        let (started, recorder) = (Instant::now(), Recorder::new(job.name));
        let (shared_job, report) = (Arc::clone(job), recorder.clone());
        let work = move |host: &Host, settings: &Settings| {
            let run = JobRun { host, settings, job: &shared_job, records: &Records::of_the_node(), report: &report };
            match mode {
                Mode::Check | Mode::Apply { dry_run: true } => run.look(),
                Mode::Apply { dry_run: false } => run.apply(held_back),
                Mode::Revert { dry_run, include_external } => Revert::job(&run, dry_run, include_external),
            }
        };
        let result = self.on_host(job, deadline, work).await;
        JobReport { settings: job.remembered.to_json(), ..recorder.finish(result, mode, started.elapsed()) }
    }
}
