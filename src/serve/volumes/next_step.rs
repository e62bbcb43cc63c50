//! Decides what is done next, and to which volumes first. It is pure.

use std::time::{Duration, Instant};

use super::board::{Board, Step, Volume};
use crate::adapters::volumes::{Report, Stage};

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A report of nothing but a new usage waits this long after the last.
const BETWEEN_REPORTS: Duration = Duration::from_secs(15);
/// How many steps may run at once, of those that somebody waits for and of the others. The others leave the processor to
/// the volumes that clients want.
const MOST_URGENT: usize = 8;
const MOST_OTHERS: usize = 1;
/// A step that takes longer keeps no other waiting, up to this many in all.
const SLOW_STEP: Duration = Duration::from_secs(5);
const MOST_IN_ALL: usize = 32;

pub fn next_step(volume: &Volume, is_full: bool, now: Instant) -> Option<Step> {
    if volume.work.is_some() {
        return None;
    }
    let may_try =
        |step: &Step| volume.setback.as_ref().is_none_or(|it| it.step != *step || now - it.time >= RETRY_AFTER);
    let report = || report_is_due(volume, is_full, now).then_some(Step::Report);
    change_for(volume, is_full).filter(may_try).or_else(report)
}

fn change_for(volume: &Volume, is_full: bool) -> Option<Step> {
    let has_a_file = volume.file.is_some();
    match &volume.mount {
        _ if volume.copies > 0 => None,
        mount if volume.is_forgotten => mount.as_ref().map(|_| Step::Release),
        mount if volume.record.is_trashed() => (mount.is_some() || has_a_file).then_some(Step::Retire),
        None if !has_a_file => volume.record.clone_of().map(|_| Step::Clone),
        None => (!volume.lacks_room(is_full)).then_some(Step::Attach),
        Some(mount) if mount.failure.is_some() => volume.has_failed_and_is_free().then_some(Step::Release),
        Some(mount) if volume.lacks_room(is_full) => (!mount.is_paused).then_some(Step::Pause),
        Some(mount) => (mount.bytes < volume.record.order.bytes).then_some(Step::Grow),
    }
}

fn report_is_due(volume: &Volume, is_full: bool, now: Instant) -> bool {
    if volume.is_deleted() || volume.report_failed_at.is_some_and(|time| now - time < RETRY_AFTER) {
        return false;
    }
    let report = volume.report(is_full, now);
    match &volume.reported {
        // What an earlier server has reported stands until this one knows something.
        None => report != Report::default(),
        Some((last, _)) if (last.served_bytes, &last.fault) != (report.served_bytes, &report.fault) => true,
        Some((last, time)) => *last != report && now - *time >= BETWEEN_REPORTS,
    }
}

fn is_urgent(volume: &Volume, step: Step) -> bool {
    step != Step::Attach || volume.is_asked_for || matches!(volume.record.stage, Stage::New { .. })
}

/// The steps to start now.
pub fn due_steps(board: &Board, now: Instant) -> Vec<(String, Step)> {
    let under_way = Vec::from_iter(board.volumes.values().filter_map(|volume| Some((volume, volume.work?))));
    let quick = |urgent| {
        under_way
            .iter()
            .filter(|(it, (step, since))| now - *since < SLOW_STEP && is_urgent(it, *step) == urgent)
            .count()
    };
    let wanted = |(name, volume)| Some((name, volume, next_step(volume, board.is_full, now)?));
    let mut wanted: Vec<(&String, &Volume, Step)> = board.volumes.iter().filter_map(wanted).collect();
    wanted.sort_by_key(|(_, volume, _)| !volume.is_asked_for);
    let (urgent, others): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|(_, it, step)| is_urgent(it, *step));
    let urgent = urgent.into_iter().take(MOST_URGENT.saturating_sub(quick(true)));
    let others = others.into_iter().take(MOST_OTHERS.saturating_sub(quick(false)));
    let all = urgent.chain(others).take(MOST_IN_ALL.saturating_sub(under_way.len()));
    all.map(|(name, _, step)| (name.clone(), step)).collect()
}
