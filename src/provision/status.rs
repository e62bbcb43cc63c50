//! The health and counters of `provision`, for `--listen`.

use std::sync::Arc;
use std::time::Instant;

use crate::adapters::volumes::Survey;

pub struct Status {
    /// `None` while the disk is missing or does not answer.
    pub survey: Option<Arc<Survey>>,
    pub is_hung: bool,
    /// Whether the watches of the API server run.
    pub is_connected: bool,
    pub orphans: usize,
    pub failures: u64,
    /// When the survey loop last published a result. It publishes even while the disk hangs.
    pub heartbeat: Instant,
}

impl Status {
    pub fn new() -> Self {
        Self { survey: None, is_hung: false, is_connected: false, orphans: 0, failures: 0, heartbeat: Instant::now() }
    }

    pub fn obstacle(&self) -> Option<&'static str> {
        match (&self.survey, self.is_connected) {
            (None, _) => Some("the disk"),
            (Some(survey), _) if survey.is_full() => Some("room on the disk"),
            (_, false) => Some("the API server"),
            _ => None,
        }
    }
}
