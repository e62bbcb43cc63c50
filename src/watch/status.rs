//! What `watch` knows of the node, as it publishes it to the endpoints and the gate.

use std::time::{Duration, SystemTime};

use crate::engine::Job;

#[derive(Clone, Debug)]
pub struct Status {
    pub jobs: Vec<JobStatus>,
    pub passes: u64,
    pub last_pass: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct JobStatus {
    pub job: &'static Job,
    /// `None` until it is first known.
    pub ready: Option<bool>,
    /// Why it is not ready, or what was last repaired.
    pub message: String,
    pub repairs: u64,
    pub failures: u64,
    pub last_repair: String,
    pub last_failure: String,
    pub last_duration: Option<Duration>,
    pub last_success: Option<SystemTime>,
}

impl Status {
    pub fn new(jobs: &[&'static Job]) -> Self {
        let unknown = |&job: &&'static Job| JobStatus {
            job,
            ready: None,
            message: String::new(),
            repairs: 0,
            failures: 0,
            last_repair: String::new(),
            last_failure: String::new(),
            last_duration: None,
            last_success: None,
        };
        Self { jobs: jobs.iter().map(unknown).collect(), passes: 0, last_pass: None }
    }
}
