//! Judges the disk on which `provision` keeps its volumes.

use anyhow::Result;
use indicatif::HumanBytes;

use crate::adapters::volumes::{Enforcement, Entry, reserve};
use crate::doctor::facts::claims::Claims;
use crate::problem::Problem;
use crate::report::finding::{Status, Verdict};
use crate::report::text::counted;

const MAX_SHOWN: usize = 10;
/// With less left, a claim counts as full.
const MIN_FREE_BYTES: u64 = 1 << 20;

pub fn disk(claims: &Result<Claims>) -> Option<Verdict> {
    Some(match claims {
        Ok(Claims { survey, .. }) => {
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

pub fn sizes(claims: &Result<Claims>) -> Option<Verdict> {
    let Claims { survey, without_their_quota, .. } = claims.as_ref().ok()?;
    Some(match survey.enforcement.as_ref().and_then(Enforcement::shortfall) {
        _ if !without_their_quota.is_empty() => Verdict::problem(
            "the folders of these claims are not under their quotas, as when they were copied or moved there",
            "have provision run, which gives each its quota again",
        )
        .with(without_their_quota.iter().take(MAX_SHOWN).cloned()),
        None => Verdict::ok("the disk holds each claim to its size"),
        Some(shortfall) => Verdict::of(Status::Warning, &shortfall),
    })
}

/// The limits that `entry` has reached, or has used nine tenths of.
fn limits_reached(entry: &Entry, is_nearly_enough: bool) -> Vec<String> {
    let Some(used) = entry.used.filter(|_| !entry.record.is_trashed()) else { return Vec::new() };
    let (label, mut reached) = (entry.record.label(), Vec::new());
    if let Some(most) = entry.max_bytes
        && used.bytes + if is_nearly_enough { most / 10 } else { MIN_FREE_BYTES.min(most / 16) } >= most
    {
        reached.push(format!("{label} has {} of its {}", HumanBytes(used.bytes), HumanBytes(most)));
    }
    if let Some(most) = entry.max_files
        && used.files + if is_nearly_enough { most / 10 } else { 0 } >= most
    {
        reached.push(format!("{label} has {} of its {most} files", used.files));
    }
    reached
}

pub fn limits(claims: &Result<Claims>) -> Option<Verdict> {
    let survey = &claims.as_ref().ok()?.survey;
    survey.volumes.iter().find(|entry| entry.used.is_some())?;
    let lines =
        |nearly| Vec::from_iter(survey.volumes.iter().flat_map(|it| limits_reached(it, nearly)).take(MAX_SHOWN));
    let cure = "remove files, or raise the claim's size, with which both limits grow";
    Some(match (lines(false), lines(true)) {
        (full, _) if !full.is_empty() => Verdict::problem("these claims are full", cure).with(full),
        (_, nearly) if !nearly.is_empty() => Verdict::warning("these claims are nearly full", cure).with(nearly),
        _ => Verdict::ok("no claim is near its size, or its limit on files"),
    })
}

/// Private volumes are served without a mountd.
pub fn groups(claims: &Result<Claims>) -> Option<Verdict> {
    let claims = claims.as_ref().ok().filter(|claims| claims.survey.enforcement.is_some())?;
    Some(match claims.groups_are_looked_up? {
        true => Verdict::warning(
            "this machine's NFS server has manage-gids, so pods lose their fsGroup and supplementalGroups",
            "set `manage-gids=n` under [mountd] in /etc/nfs.conf, take --manage-gids out of /etc/default/nfs-kernel-server \
             or off `nfsprep serve`, and restart the server",
        ),
        false => Verdict::ok("the server takes each pod's groups as they are sent"),
    })
}

pub fn room(claims: &Result<Claims>) -> Option<Verdict> {
    let survey = &claims.as_ref().ok()?.survey;
    let (free, promised) = (survey.available_bytes, survey.promised_bytes());
    let figures = match promised {
        0 => format!("{} are free, beside the room that the claims have", HumanBytes(free)),
        _ => format!("{} are free, and the claims may still write {}", HumanBytes(free), HumanBytes(promised)),
    };
    let cure =
        "enlarge the disk, remove files from the claims, or empty the trash with `nfsprep volumes DIR --purge NAME`";
    let is_sparse = |it: &Entry| it.record.private.is_some() && !it.is_reserved() && !it.record.is_trashed();
    Some(if free < reserve::FULL_BELOW && survey.volumes.iter().any(is_sparse) {
        Verdict::problem(format!("the disk is full, so the volumes that have no reserved room wait: {figures}"), cure)
    } else if free < reserve::KEPT_FREE && survey.enforcement.is_none() {
        Verdict::warning(format!("the disk is full, so no claim can be made or grown: {figures}"), cure)
    } else if free < reserve::FULL_BELOW {
        Verdict::problem(format!("the disk is full, so no claim can be made, and writes fail: {figures}"), cure)
    } else if promised > free {
        Verdict::warning(format!("the disk can fill up before its claims do: {figures}"), cure)
    } else {
        Verdict::ok(figures)
    })
}

pub fn folders(claims: &Result<Claims>) -> Option<Verdict> {
    let survey = &claims.as_ref().ok()?.survey;
    let is_lost = |entry: &&Entry| entry.record.is_published() && !entry.is_in_place();
    let lost = Vec::from_iter(survey.volumes.iter().filter(is_lost).map(|entry| entry.record.label()));
    let fault = |entry: &Entry| Some(format!("{}: {}", entry.record.label(), entry.fault.as_ref()?));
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
            "if another provisioner has made them, leave them. Otherwise restore .nfsprep/records from a backup, or run the \
             release that made them",
        )
        .with(unknown.into_iter().take(MAX_SHOWN))
    } else {
        Verdict::ok(format!("each volume has its {kind} and its record"))
    })
}
