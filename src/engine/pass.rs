//! One pass over the jobs, from the main thread: preflight, refusals, then each job on the thread that has entered the host.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::Job;
use super::converge::JobRun;
use super::revert::Revert;
use crate::host::{Door, Host, Worker, mounts, preflight};
use crate::log::spinner;
use crate::report::{JobReport, Mode, Recorder, Report};
use crate::settings::Settings;
use crate::stop::Stop;

pub struct Engine {
    settings: Arc<Settings>,
    /// One for each door that the jobs use.
    workers: Vec<(Door, Worker)>,
    pub host_name: String,
}

impl Engine {
    /// Checks that this process can do all of `jobs`, and enters the host.
    pub async fn enter(settings: &Arc<Settings>, jobs: &[&'static Job], stop: &Stop) -> Result<Self> {
        let mut engine = Self { settings: Arc::clone(settings), workers: Vec::new(), host_name: String::new() };
        let mut doors: Vec<Door> = jobs.iter().map(|job| job.door(settings)).collect();
        doors.dedup();
        for door in doors {
            let in_the_hosts_network = jobs.iter().filter(|job| job.needs_host_network && job.door(settings) == door);
            preflight::check(&door, &in_the_hosts_network.map(|job| job.name).collect::<Vec<_>>())?;
            let worker = Worker::spawn(door.clone(), stop)?;
            engine.host_name = worker.call(engine.deadline(), |host| Ok(host.name.clone())).await?;
            engine.workers.push((door, worker));
        }
        Ok(engine)
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.settings.timeout
    }

    /// Runs `work` on the host as `job` sees it. `job` is one of those given to [`Self::enter`].
    pub async fn on_host<T: Send + 'static>(
        &self,
        job: &Job,
        deadline: Instant,
        work: impl FnOnce(&Host, &Settings) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (door, settings) = (job.door(&self.settings), Arc::clone(&self.settings));
        let (_, worker) = self
            .workers
            .iter()
            .find(|(known, _)| *known == door)
            .ok_or_else(|| anyhow!("{} was not preflighted", job.name))?;
        worker.call(deadline, move |host| work(host, &settings)).await
    }

    pub async fn pass(&self, mode: Mode, jobs: &[&'static Job]) -> Report {
        self.pass_after(mode, jobs, &[]).await
    }

    /// `unready` are jobs outside this pass that are known not to be ready: those that depend on them change nothing.
    pub async fn pass_after(&self, mode: Mode, jobs: &[&'static Job], unready: &[&'static Job]) -> Report {
        let deadline = self.deadline();
        let mut report = Report::new(mode, Some(self.host_name.clone()));
        match self.admit(mode, jobs, deadline).await {
            Err(refusal) => report.refuse(&refusal),
            Ok(()) => self.run_all(mode, jobs, unready.to_vec(), deadline, &mut report).await,
        }
        self.end_pass();
        report
    }

    /// Checks each job on its own account. No job is asked to admit the run, since whatever it would refuse also keeps
    /// it from being ready, and the `apply` that follows is refused.
    pub async fn check_each(&self, jobs: &[&'static Job]) -> Vec<JobReport> {
        let (deadline, mut reports) = (self.deadline(), Vec::new());
        for job in jobs {
            reports.push(self.run(Mode::Check, job, None, deadline).await);
        }
        self.end_pass();
        reports
    }

    fn end_pass(&self) {
        self.workers.iter().for_each(|(_, worker)| worker.end_pass());
    }

    async fn admit(&self, mode: Mode, jobs: &[&'static Job], deadline: Instant) -> Result<()> {
        if !matches!(mode, Mode::Revert { .. }) {
            for job in jobs {
                self.on_host(job, deadline, job.admit).await?;
            }
        }
        Ok(())
    }

    async fn run_all(
        &self,
        mode: Mode,
        jobs: &[&'static Job],
        mut unready: Vec<&'static Job>,
        deadline: Instant,
        report: &mut Report,
    ) {
        let mut in_order = jobs.to_vec();
        if let Mode::Revert { .. } = mode {
            in_order.reverse();
        }
        for job in in_order {
            let held_back = job.after.filter(|needed| unready.contains(needed)).map(|needed| {
                format!(
                    "nothing was changed, since that is only safe once {} has succeeded. Cure that job first.",
                    needed.name
                )
            });
            let done = self.run(mode, job, held_back, deadline).await;
            if done.error.is_some() {
                unready.push(job);
            }
            let undone = job
                .after
                .filter(|needed| mode == Mode::Apply { dry_run: false } && done.has_changed() && jobs.contains(needed));
            report.jobs.push(done);
            // Installing the client can start rpcbind, on a host with no systemd to mask it.
            if let Some(needed) = undone {
                let again = self.run(Mode::Check, needed, None, deadline).await;
                report.replace_if_failed(again);
            }
        }
        if let (Mode::Apply { .. }, Some(job)) = (mode, jobs.first())
            && report.has_changes()
        {
            let is_volatile = self.on_host(job, deadline, |_, _| mounts::root_is_volatile()).await;
            report.note_what_ends_at_reboot(is_volatile.unwrap_or(false), self.settings.persist);
        }
    }

    async fn run(&self, mode: Mode, job: &'static Job, held_back: Option<String>, deadline: Instant) -> JobReport {
        spinner::show_activity(job.name);
        let started = Instant::now();
        let recorder = Recorder::new(job.name);
        let report = recorder.clone();
        let work = move |host: &Host, settings: &Settings| {
            let run = JobRun { host, settings, job, report: &report };
            match mode {
                Mode::Check | Mode::Apply { dry_run: true } => run.look(),
                Mode::Apply { dry_run: false } => run.apply(held_back.as_deref()),
                Mode::Revert { dry_run, unmask_rpcbind } => Revert::job(&run, dry_run, unmask_rpcbind),
            }
        };
        let result = self.on_host(job, deadline, work).await;
        recorder.finish(result, mode, started.elapsed())
    }
}
