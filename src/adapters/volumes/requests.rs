//! What `nfsprep volumes` asks of the `provision` that runs on the same folder, which alone has the API server and today's
//! settings. A request is a file, and counts only while its sender has it locked.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::folder::Folder;
use super::ledger::with_the_reserve;
use crate::host::Host;
use crate::problem::Problem;

const FOLDER: &str = "requests";
const TAKEN: &str = ".taken";
const ANSWER: &str = ".answer";
/// Several of `provision`'s surveys.
const TAKEN_WITHIN: Duration = Duration::from_secs(45);
const ANSWERED_WITHIN: Duration = Duration::from_secs(1800);
const MOST_ANSWER_BYTES: u64 = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Republish { dry_run: bool },
    PurgeOrphan { volume: String, dry_run: bool },
}

/// What was done to one volume, or would be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// As `NAMESPACE/CLAIM`.
    pub claim: String,
    pub volume: String,
    pub change: String,
}

pub type Answer = Result<Vec<Change>, String>;

/// Waits for the answer.
pub fn ask(host: &Host, disk: &Disk, request: &Request) -> Result<Vec<Change>> {
    let home = disk.open(host)?.1.with_context(|| format!("{} has no volumes", disk.path.display()))?;
    let id = format!("{:016x}", fastrand::u64(..));
    let (folder, _locked) = with_the_reserve(&home, || {
        let (folder, unsent) = (home.ensure_child(FOLDER)?, format!(".{id}"));
        let mut file =
            folder.open_file(&unsent, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?.context("it is gone")?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(request)?)?;
        folder.rename(&unsent, &folder, &id)?;
        Ok((folder, file))
    })?;
    let answer = await_the_answer(&folder, &id);
    ["", TAKEN, ANSWER].iter().try_for_each(|ending| folder.remove(&format!("{id}{ending}")).map(drop))?;
    answer?.map_err(anyhow::Error::msg)
}

fn await_the_answer(folder: &Folder, id: &str) -> Result<Answer> {
    let started = Instant::now();
    loop {
        if let Some(file) = folder.open_file(format!("{id}{ANSWER}"), OFlags::RDONLY)? {
            return Ok(serde_json::from_reader(std::io::BufReader::new(std::io::Read::take(file, MOST_ANSWER_BYTES)))?);
        }
        if started.elapsed() > if folder.has(id)? { TAKEN_WITHIN } else { ANSWERED_WITHIN } {
            bail!(Problem::new(
                "that is done by the provision of this folder, and none has answered",
                "Start it, see in its log that it reaches the API server, and try again."
            ));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

pub(super) fn are_waiting(home: &Folder) -> bool {
    home.child(FOLDER).ok().flatten().is_some_and(|folder| folder.names().is_ok_and(|mut names| names.next().is_some()))
}

/// The requests that wait, each with its id. No other `provision` gets them.
pub fn take(host: &Host, disk: &Disk) -> Result<Vec<(String, Request)>> {
    let folder = disk.open(host)?.1.map(|home| home.child(FOLDER)).transpose()?.flatten();
    let (Some(folder), mut requests) = (folder, Vec::new()) else { return Ok(Vec::new()) };
    for name in folder.names()? {
        let name = name?.to_string_lossy().into_owned();
        let id = name.trim_end_matches(TAKEN);
        let Some(file) = folder.open_file(&name, OFlags::RDONLY)?.filter(|_| !id.contains('.')) else { continue };
        if file.try_lock_shared().is_ok() {
            folder.remove(&name).and_then(|_| folder.remove(&format!("{id}{ANSWER}")))?;
        } else if id == name && folder.rename(id, &folder, &format!("{id}{TAKEN}")).is_ok() {
            requests.push((name, serde_json::from_reader(file).context("reading a request")?));
        }
    }
    Ok(requests)
}

pub fn answer(host: &Host, disk: &Disk, id: &str, answer: &Answer) -> Result<()> {
    let (home, bytes) = (disk.open(host)?.1.context("its folder is gone")?, serde_json::to_vec(answer)?);
    let path = |folder: &Folder| folder.path().join(format!("{id}{ANSWER}"));
    with_the_reserve(&home, || {
        let folder = home.ensure_child(FOLDER)?;
        Ok(crate::host::new_file::NewFile::with(&bytes, 0o600).put_at(&path(&folder))?)
    })
}
