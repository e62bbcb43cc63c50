//! Where a job's journal lives: on the host's disk or, while that cannot be written, in `/run`.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::journal::{FORMAT, Journal};
use crate::host::{RUN_DIR, files};

const DISK_DIR: &str = "/var/lib/nfsprep";

/// Written only under the job's lock.
pub struct Store {
    job: &'static str,
    disk: Shelf,
    /// A journal here is always the whole of it, and newer than the one on disk.
    run: Shelf,
}

/// One folder's files for one job: `JOB.json`, and `JOB.1.json` and so on beside any that cannot be read.
struct Shelf {
    folder: PathBuf,
    readable: Vec<(PathBuf, Journal)>,
    unreadable: Vec<(PathBuf, String)>,
}

impl Store {
    pub fn open(job: &'static str) -> Self {
        Self::in_folders(job, Path::new(DISK_DIR), Path::new(RUN_DIR))
    }

    fn in_folders(job: &'static str, disk: &Path, run: &Path) -> Self {
        Self { job, disk: Shelf::read(disk, job), run: Shelf::read(run, job) }
    }

    pub fn journal(&self) -> Journal {
        let newest = if self.run.readable.is_empty() { &self.disk } else { &self.run };
        let mut journal = Journal::new(self.job);
        newest.readable.iter().for_each(|(_, part)| journal.merge(part.clone()));
        journal
    }

    /// A sentence for each file that is left as it is.
    pub fn unreadable(&self) -> Vec<String> {
        self.disk
            .unreadable
            .iter()
            .chain(&self.run.unreadable)
            .map(|(path, why)| format!("the journal {} {why}", path.display()))
            .collect()
    }

    /// Returns a warning if the journal is only in `/run`.
    pub fn save(&mut self, journal: &Journal) -> Result<Option<String>> {
        if *journal == self.journal() && self.run.readable.is_empty() {
            return Ok(None);
        }
        // Brought up to date first, so that it is still the newer one if nfsprep is killed before removing it.
        if !self.run.readable.is_empty() {
            self.run.write(journal)?;
        }
        let on_disk = if journal.is_empty() { self.disk.remove_all_but(None) } else { self.disk.write(journal) };
        let Err(disk_error) = on_disk else {
            return self.run.remove_all_but(None).map(|()| None);
        };
        self.run.write(journal).map_err(|run_error| {
            anyhow!(
                "cannot record the change, so it is not made: {disk_error:#}; {run_error:#}. \
                 Free some space in {DISK_DIR} or {RUN_DIR}, or make one of them writable."
            )
        })?;
        Ok(Some(format!(
            "the journal is in {RUN_DIR} only, and ends at reboot: {disk_error:#}. Free some space on that disk, or make it writable."
        )))
    }
}

impl Shelf {
    fn read(folder: &Path, job: &str) -> Self {
        let mut shelf = Self { folder: folder.to_owned(), readable: Vec::new(), unreadable: Vec::new() };
        let paths = files::list(folder).unwrap_or_else(|error| {
            shelf.unreadable.push((folder.to_owned(), format!("cannot be listed ({error:#}). Check that disk.")));
            Vec::new()
        });
        let mut numbered: Vec<(u32, PathBuf)> =
            paths.into_iter().filter_map(|path| Some((number_of(&path, job)?, path))).collect();
        numbered.sort();
        for (_, path) in numbered {
            match files::read_bounded(&path).map_err(damaged).and_then(|text| parse(&text, job)) {
                Ok(journal) => shelf.readable.push((path, journal)),
                Err(why) => shelf.unreadable.push((path, why.to_string())),
            }
        }
        shelf
    }

    fn write(&mut self, journal: &Journal) -> Result<()> {
        let path = self.readable.first().map_or_else(|| self.first_free_name(&journal.job), |(path, _)| path.clone());
        files::create_folder(&self.folder)?;
        files::replace(&path, &(serde_json::to_string_pretty(journal)? + "\n"), 0o644)?;
        self.remove_all_but(Some(&path))?;
        self.readable = vec![(path, journal.clone())];
        Ok(())
    }

    fn first_free_name(&self, job: &str) -> PathBuf {
        let mut path = self.folder.join(format!("{job}.json"));
        for number in 1.. {
            if self.unreadable.iter().all(|(taken, _)| *taken != path) {
                break;
            }
            path = self.folder.join(format!("{job}.{number}.json"));
        }
        path
    }

    fn remove_all_but(&mut self, spared: Option<&PathBuf>) -> Result<()> {
        self.readable.iter().filter(|(path, _)| Some(path) != spared).try_for_each(|(path, _)| files::remove(path))?;
        self.readable.clear();
        Ok(())
    }
}

fn number_of(path: &Path, job: &str) -> Option<u32> {
    match files::name_of(path).strip_prefix(job)?.strip_suffix(".json")? {
        "" => Some(0),
        number => number.strip_prefix('.')?.parse().ok(),
    }
}

fn damaged(why: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("is damaged ({why}), and is left as it is. Undo by hand what it lists, then delete it.")
}

fn parse(text: &str, job: &str) -> Result<Journal> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let format = serde_json::from_str::<Header>(text).map_err(damaged)?.format;
    if format > FORMAT {
        bail!("is from a newer release (format {format}), and is left as it is. Revert it with that release.");
    }
    let journal: Journal = serde_json::from_str(text).map_err(damaged)?;
    ensure!(format == FORMAT && journal.job == job, damaged("it is not this job's journal"));
    ensure!(
        journal.entries.iter().all(|entry| entry.setting.is_within_bounds()),
        damaged("it names something that nfsprep never changes")
    );
    Ok(journal)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::engine::journal::Entry;
    use crate::engine::setting::Setting;

    fn journal(before: &str) -> Journal {
        let mut journal = Journal::new("job");
        journal.add(Entry::new(Setting::Sysctl { name: "fs.a".to_owned() }, before, "512", "boot"));
        journal
    }

    #[test]
    fn an_unreadable_journal_is_named_and_kept_and_new_changes_go_beside_it() {
        let outside = serde_json::to_string(&journal("1")).unwrap().replace("fs.a", "kernel.panic");
        for (text, why) in [
            ("{\"format\": 1, \"jo", "is damaged"),
            ("", "is damaged"),
            (&outside, "is damaged"),
            ("{\"format\": 2}", "is from a newer release"),
        ] {
            let home = tempfile::tempdir().unwrap();
            let open = || Store::in_folders("job", home.path(), &home.path().join("run"));
            let first = home.path().join("job.json");
            fs::write(&first, text).unwrap();
            assert_eq!(open().save(&journal("128")).unwrap(), None);
            assert!(home.path().join("job.1.json").exists());
            assert_eq!(open().journal(), journal("128"));
            assert!(
                open().unreadable()[0].contains(&format!("{} {why}", first.display())),
                "{:?}",
                open().unreadable()
            );
            open().save(&Journal::new("job")).unwrap();
            assert_eq!(files::list(home.path()).unwrap(), std::slice::from_ref(&first));
            assert_eq!(fs::read_to_string(&first).unwrap(), text);
        }
    }

    #[test]
    fn a_journal_that_becomes_readable_again_has_the_first_old_value() {
        let home = tempfile::tempdir().unwrap();
        for (name, before) in [("job.json", "128"), ("job.1.json", "256")] {
            fs::write(home.path().join(name), serde_json::to_string(&journal(before)).unwrap()).unwrap();
        }
        assert_eq!(Store::in_folders("job", home.path(), &home.path().join("run")).journal(), journal("128"));
    }

    #[test]
    fn the_journal_moves_to_run_and_back() {
        let home = tempfile::tempdir().unwrap();
        let (disk, run) = (home.path().join("disk"), home.path().join("run"));
        let open = || Store::in_folders("job", &disk, &run);
        fs::write(&disk, "a file where the folder should be").unwrap();
        assert!(open().save(&journal("128")).unwrap().unwrap().contains("ends at reboot"));
        assert_eq!(open().journal(), journal("128"));
        fs::remove_file(&disk).unwrap();
        assert_eq!(open().save(&journal("128")).unwrap(), None);
        assert!(disk.join("job.json").exists() && !run.join("job.json").exists());
    }

    #[test]
    fn the_frozen_journals_of_format_1_open_whole() {
        for job in ["tune-inotify", "disable-host-rpcbind", "load-nfsd", "ensure-nfs"] {
            let text =
                fs::read_to_string(format!("{}/tests/fixtures/journal-1/{job}.json", env!("CARGO_MANIFEST_DIR")))
                    .unwrap();
            let reread = serde_json::to_value(parse(&text, job).unwrap()).unwrap();
            assert_eq!(reread, serde_json::from_str::<serde_json::Value>(&text).unwrap());
        }
    }

    #[test]
    fn a_fuzzed_journal_is_damaged_or_stays_within_bounds_and_can_be_written_back() {
        let sample = include_str!("../../tests/fixtures/journal-1/load-nfsd.json");
        crate::fuzz::mutations(&[sample], |text| {
            if let Ok(journal) = parse(text, "load-nfsd") {
                assert!(journal.entries.iter().all(|entry| !entry.setting.item().contains("/../")));
                assert_eq!(parse(&serde_json::to_string(&journal).unwrap(), "load-nfsd").unwrap(), journal);
            }
        });
    }
}
