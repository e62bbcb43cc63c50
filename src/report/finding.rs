//! What one of doctor's checks is, and what it says.

use serde::Serialize;

use crate::problem::Problem;

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    Warning,
    CouldNotTell,
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub status: Status,
    pub summary: String,
    pub evidence: Vec<String>,
    /// Present unless the status is ok.
    pub cure: Option<String>,
}

impl Verdict {
    pub fn ok(summary: impl Into<String>) -> Self {
        Self { status: Status::Ok, summary: summary.into(), evidence: Vec::new(), cure: None }
    }

    pub fn fault(status: Status, summary: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { status, cure: Some(cure.into()), ..Self::ok(summary) }
    }

    pub fn of(status: Status, problem: &Problem) -> Self {
        Self::fault(
            status,
            &problem.cause,
            problem.cure.as_deref().unwrap_or("remove that cause, and run doctor again"),
        )
    }

    pub fn warning(summary: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::fault(Status::Warning, summary, cure)
    }

    pub fn problem(summary: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::fault(Status::Problem, summary, cure)
    }

    pub fn could_not_tell(summary: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::fault(Status::CouldNotTell, summary, cure)
    }

    pub fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// What came of a job's checks.
#[derive(Default)]
pub struct Examination {
    pub findings: Vec<Finding>,
    /// What a server answered over the network, as the JSON report lists it.
    pub rpc: Option<serde_json::Value>,
}

pub struct Check<Facts> {
    /// Scripts match on it, so it never changes.
    pub id: &'static str,
    /// Gives nothing where the check does not apply, or where another one already names the cause.
    pub judge: fn(&Facts) -> Option<Verdict>,
}

pub fn ids<Facts>(checks: &[Check<Facts>]) -> Vec<&'static str> {
    checks.iter().map(|check| check.id).collect()
}

pub fn judge<Facts>(checks: &[Check<Facts>], facts: &Facts) -> Vec<Finding> {
    checks.iter().filter_map(|check| Some(Finding { id: check.id, verdict: (check.judge)(facts)? })).collect()
}
