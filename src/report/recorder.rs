//! A job's report while it is being written. It is shared, so what a job has done is reported even if it then gets stuck.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;

use super::{Item, ItemStatus, JobReport, JobStatus, Mode};
use crate::exit::NotReady;

#[derive(Clone)]
pub struct Recorder(Arc<Mutex<JobReport>>);

impl Recorder {
    pub fn new(job: &'static str) -> Self {
        let (items, warnings, notes) = Default::default();
        Self(Arc::new(Mutex::new(JobReport {
            job,
            status: JobStatus::Ok,
            items,
            warnings,
            notes,
            error: None,
            took: Duration::ZERO,
        })))
    }

    fn report(&self) -> MutexGuard<'_, JobReport> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An item has one line: reading back a change adds none, and changing it again keeps its first `before`.
    pub fn item(&self, item: Item) {
        let mut report = self.report();
        match report.items.iter_mut().find(|known| known.item == item.item) {
            None => report.items.push(item),
            Some(known) if known.status != ItemStatus::Changed => *known = item,
            Some(known) if item.status != ItemStatus::Ok => *known = Item { before: known.before.take(), ..item },
            Some(_) => {}
        }
    }

    pub fn warn(&self, warning: String) {
        add_once(&mut self.report().warnings, warning);
    }

    pub fn note(&self, note: String) {
        add_once(&mut self.report().notes, note);
    }

    pub fn finish(&self, result: Result<()>, mode: Mode, took: Duration) -> JobReport {
        let report = self.report().clone();
        let status = match result.as_ref().map_err(|error| error.downcast_ref::<NotReady>()) {
            Err(Some(not_ready)) if not_ready.needs_reboot => JobStatus::RebootNeeded,
            Err(Some(_)) if mode == Mode::Check => JobStatus::NotReady,
            Err(_) => JobStatus::Failed,
            Ok(()) if report.has_changed() => JobStatus::Changed,
            Ok(()) if report.items.iter().any(Item::is_change) => JobStatus::WouldChange,
            Ok(()) => JobStatus::Ok,
        };
        JobReport { status, error: result.err().map(|error| format!("{error:#}")), took, ..report }
    }
}

fn add_once(lines: &mut Vec<String>, line: String) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}
