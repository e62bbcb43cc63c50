//! Judges the disk on which `provision` keeps its volumes.

use anyhow::Result;
use indicatif::HumanBytes;

use crate::adapters::volumes::{Enforcement, Entry, Survey, reserve};
use crate::problem::Problem;
use crate::report::finding::{Status, Verdict};
use crate::report::text::counted;

const MAX_SHOWN: usize = 10;
/// With less, not even a new volume's record and folder may fit.
const MIN_FREE_BYTES: u64 = 1 << 20;

pub fn disk(survey: &Result<Survey>) -> Option<Verdict> {
    Some(match survey {
        Ok(survey) => {
            let trashed = survey.volumes.iter().filter(|entry| entry.record.is_trashed()).count();
            let volumes = counted(survey.volumes.len() - trashed, "volume");
            Verdict::ok(format!("the disk takes writes, and has {volumes}, and {trashed} in the trash"))
        }
        Err(error) => match Problem::of(error) {
            problem @ Problem { cure: Some(_), .. } => Verdict::of(Status::Problem, &problem),
            problem => Verdict::of(Status::CouldNotTell, &problem),
        },
    })
}

pub fn sizes(survey: &Result<Survey>) -> Option<Verdict> {
    Some(match survey.as_ref().ok()?.enforcement.as_ref().and_then(Enforcement::shortfall) {
        None => Verdict::ok("the disk holds each claim to its size"),
        Some(shortfall) => Verdict::of(Status::Warning, &shortfall),
    })
}

pub fn room(survey: &Result<Survey>) -> Option<Verdict> {
    let survey = survey.as_ref().ok()?;
    let (free, promised) = (survey.available_bytes, survey.promised_bytes());
    let figures = format!("{} are free, and the claims may still write {}", HumanBytes(free), HumanBytes(promised));
    let cure = "enlarge the disk, remove files from the claims, or empty .nfsprep/trash";
    let is_sparse = |it: &Entry| it.record.private.is_some() && !it.is_reserved() && !it.record.is_trashed();
    Some(if free < reserve::FULL_BELOW && survey.volumes.iter().any(is_sparse) {
        Verdict::problem(format!("the disk is full, so the volumes that have no reserved room wait: {figures}"), cure)
    } else if free < reserve::KEPT_FREE && survey.enforcement.is_none() {
        Verdict::warning(format!("the disk is full, so no claim can be made or grown: {figures}"), cure)
    } else if free < MIN_FREE_BYTES {
        Verdict::problem(format!("the disk is full, so no claim can write: {figures}"), cure)
    } else if promised > free {
        Verdict::warning(format!("the disk can fill up before its claims do: {figures}"), cure)
    } else {
        Verdict::ok(figures)
    })
}

pub fn folders(survey: &Result<Survey>) -> Option<Verdict> {
    let survey = survey.as_ref().ok()?;
    let is_lost = |entry: &&Entry| entry.record.is_published() && !entry.is_in_place;
    let lost = Vec::from_iter(survey.volumes.iter().filter(is_lost).map(|entry| entry.record.order.label()));
    let fault = |entry: &Entry| Some(format!("{}: {}", entry.record.order.label(), entry.fault.as_ref()?));
    let faults = Vec::from_iter(survey.volumes.iter().filter_map(fault).take(MAX_SHOWN));
    let kind = if survey.enforcement.is_some() { "folder" } else { "file" };
    let unknown = [&survey.unrecorded[..], &survey.unreadable].concat();
    Some(if !lost.is_empty() {
        Verdict::problem(
            format!("these volumes have lost their {kind}"),
            "restore it from a backup, or delete its claim",
        )
        .with(lost.into_iter().take(MAX_SHOWN))
    } else if !faults.is_empty() {
        Verdict::problem("the server has found these volumes faulty", "do what each line says").with(faults)
    } else if !unknown.is_empty() {
        Verdict::warning(
            "these have no record that can be read, so provision neither grows nor deletes them",
            "restore .nfsprep/records from a backup, or run the release that made them",
        )
        .with(unknown.into_iter().take(MAX_SHOWN))
    } else {
        Verdict::ok(format!("each volume has its {kind} and its record"))
    })
}
