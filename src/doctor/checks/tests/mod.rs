//! Each case is a sound set of facts with one thing broken, and all the findings that are then not ok.

mod network;

use crate::doctor::finding::{Finding, Status};

/// Such as `problem portmapper, warning exports`.
fn faults(findings: &[Finding]) -> String {
    let faults = findings.iter().filter(|finding| finding.verdict.status != Status::Ok).map(|finding| {
        format!("{} {}", serde_json::to_value(finding.verdict.status).unwrap().as_str().unwrap(), finding.id)
    });
    faults.collect::<Vec<_>>().join(", ")
}
