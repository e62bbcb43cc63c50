//! Each case is a sound set of facts with one thing broken, and all the findings that are then not ok.

mod network;
mod node;

use super::*;
use crate::doctor::finding::{Finding, Status};

/// Such as `problem portmapper, warning exports`.
fn faults(findings: &[Finding]) -> String {
    let faults = findings.iter().filter(|finding| finding.verdict.status != Status::Ok).map(|finding| {
        format!("{} {}", serde_json::to_value(finding.verdict.status).unwrap().as_str().unwrap(), finding.id)
    });
    faults.collect::<Vec<_>>().join(", ")
}

fn ids<Facts>(table: &[Check<Facts>]) -> Vec<&'static str> {
    table.iter().map(|check| check.id).collect()
}

#[test]
fn the_manual_explains_every_id() {
    let page = include_str!("../../../../docs/troubleshooting.md");
    let of_check = crate::jobs::ALL.iter().map(|job| job.name).chain([jobs::PREFLIGHT]).collect();
    let on_a_node = [of_check, ids(GATHERING), ids(INOTIFY), ids(RPCBIND), ids(SERVER), ids(CLIENT)];
    for id in [on_a_node.concat(), ids(NAME), ids(SERVICES), ids(FROM_AFAR), ids(MOUNT)].concat() {
        assert!(page.contains(&format!("\n| `{id}` |")), "docs/troubleshooting.md has no row for {id}");
    }
}
