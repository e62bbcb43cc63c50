//! What an operator should know of the exports, although it makes none of them fail.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::bare_folders::BareFolder;
use super::compare::Outcome;
use super::inner_disks::{Evidence, InnerDisk};
use super::judge::{FOLLOW_THE_HOST, forget_command};
use super::names::Names;
use super::observed::Addresses;
use crate::problem::Problem;

pub fn of_disks(outcome: &Outcome, bare_folders: &HashMap<PathBuf, BareFolder>) -> Vec<Problem> {
    let mut warnings = Vec::new();
    for (path, disk) in &outcome.inner_disks {
        if !outcome.statuses.contains_key(path) && bare_folders.get(&disk.folder) != Some(&BareFolder::Absent) {
            warnings.push(hidden(path, disk, outcome.unexportable.get(path)));
        } else if outcome.served(path).is_some() && !outcome.access[path].shut_out.is_empty() {
            warnings.push(Problem::new(
                format!(
                    "a disk is mounted at {}, and some clients of {} are not its clients, so they get \"Permission \
                     denied\" there",
                    path.display(),
                    disk.export.display()
                ),
                "If they should use it, export it to them too.",
            ));
        }
    }
    for path in outcome.statuses.keys().filter(|path| outcome.served(path).is_some_and(|it| it.volume.is_nfs())) {
        let cause = format!("{} is itself an NFS mount, so it takes no locks", path.display());
        warnings.push(Problem::new(cause, "Its clients mount with vers=3,nolock."));
    }
    warnings
}

fn hidden(path: &Path, disk: &InnerDisk, unexportable: Option<&Problem>) -> Problem {
    let (shown, export) = (path.display(), disk.export.display());
    let (why, cure) = match (disk.evidence, unexportable) {
        (Evidence::Mounted { .. }, Some(Problem { cause, cure, .. })) => {
            (cause.clone(), cure.clone().unwrap_or_default())
        }
        (Evidence::Mounted { .. }, None) => (
            format!("a disk is mounted at {shown}, inside an export without crossmnt"),
            "Add crossmnt to the options of the export around it.".to_owned(),
        ),
        (Evidence::MountedOnTheHost { .. }, _) => {
            (format!("a disk is mounted at {shown}, on the host but not in this container"), FOLLOW_THE_HOST.to_owned())
        }
        (Evidence::Configured | Evidence::Remembered, _) => (
            format!("the disk that belongs at {shown} is not mounted"),
            format!("To serve the folder that is there now, run `{}`.", forget_command(&path.to_string_lossy())),
        ),
    };
    Problem::new(format!("{why}, so clients of {export} see an empty, read-only folder there"), cure)
}

pub fn of_names(names: &Names, addresses: &Addresses) -> Vec<Problem> {
    let warning = |name: &String| {
        let cause = match addresses.contains_key(name) {
            true => format!("the client {name} no longer resolves, and keeps its last address"),
            false => format!("the client {name} does not resolve, so it cannot mount"),
        };
        Problem::new(cause, "Correct the name, or give an address. It is looked up again every few seconds.")
    };
    names.failing().map(warning).collect()
}
