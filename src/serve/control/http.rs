//! The answers to HTTP on `--listen`.

use tokio::sync::watch::Receiver;

use super::metrics;
use super::status::Status;
use crate::adapters::http::Answers;

impl Answers for Receiver<Status> {
    fn stuck(&self) -> Option<String> {
        self.borrow().is_stuck().then(|| "the supervisor".to_owned())
    }

    fn not_ready(&self) -> Option<String> {
        self.borrow().summary().map(str::to_owned)
    }

    fn metrics(&self) -> Result<String, std::fmt::Error> {
        metrics::render(&self.borrow())
    }
}
