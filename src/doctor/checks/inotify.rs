//! Judges inotify's use against its limits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::doctor::facts::inotify::{Amount, Inotify};
use crate::report::finding::{Status, Verdict};

const WARN_AT_PERCENT: u64 = 80;
const TOP_USERS: usize = 3;

pub fn instances(inotify: &Inotify) -> Option<Verdict> {
    Some(judge(inotify, "instances", |amount| amount.instances))
}

pub fn watches(inotify: &Inotify) -> Option<Verdict> {
    Some(judge(inotify, "watches", |amount| amount.watches))
}

fn judge(inotify: &Inotify, what: &str, count: fn(Amount) -> u64) -> Verdict {
    let mut by_user = BTreeMap::<u32, u64>::new();
    for used in &inotify.uses {
        *by_user.entry(used.user).or_default() += count(used.amount);
    }
    let (user, used) = by_user.into_iter().max_by_key(|&(_, used)| used).unwrap_or_default();
    let limit = count(inotify.limits);
    let summary = format!("the busiest user, {user}, has {used} of {limit} inotify {what}");
    let cure = format!(
        "run `nfsprep tune-inotify --inotify-{what} {}`, or restart the process that hoards them",
        used.max(limit) * 2
    );
    let verdict = match used {
        _ if used >= limit => Verdict::fault(Status::Problem, summary, cure),
        _ if used * 100 >= limit * WARN_AT_PERCENT => Verdict::fault(Status::Warning, summary, cure),
        _ => Verdict::ok(summary),
    };
    let mut top: Vec<_> = inotify.uses.iter().filter(|used| used.user == user && count(used.amount) > 0).collect();
    top.sort_by_key(|used| Reverse(count(used.amount)));
    verdict.with(top.iter().take(TOP_USERS).map(|used| format!("{}: {}", used.process, count(used.amount))))
}
