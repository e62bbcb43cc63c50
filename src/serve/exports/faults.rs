//! The words for what can be wrong with an export's disk.

use std::path::Path;

use super::inner_disks::InnerDisk;
use super::judge::{FOLLOW_THE_HOST, forget_command};
use super::observed::HeldFiles;
use super::status::{Served, Status};
use super::survey::DiskHealth;
use super::volume::Volume;
use crate::input::quote;
use crate::problem::Problem;

/// The state of an export whose disk does not answer. If it was served, it stays so with a fault, unless `is_given_up`.
pub fn unresponsive(path: &Path, earlier: Option<&Served>, is_given_up: bool) -> Status {
    let problem =
        Problem::new(format!("{} does not answer", path.display()), "Look for a hung mount or disk under it.");
    match earlier {
        Some(served) if !is_given_up => Status::Serving(Served { fault: Some(problem), ..served.clone() }),
        _ => Status::Waiting(problem),
    }
}

/// `None` only if it is known that nobody holds a file there.
pub fn unmounted_and_held(path: &Path, volume: &Volume, held: &HeldFiles) -> Option<Problem> {
    let start = format!("the disk of {} was unmounted, and stays in use", path.display());
    match (held.on(volume), &held.doubt) {
        (Some(holders), _) => Some(Problem::new(
            format!("{start} for the open files, locks or delegations of {holders}"),
            "Do not unplug it yet. Have those clients close their files or unmount, or mount it again.",
        )),
        (None, Some(doubt)) => Some(Problem::new(
            format!("{start}, since it cannot be told whether clients hold files there: {doubt}"),
            "Do not unplug it yet. Have its clients unmount, and restart serve; or mount it again.",
        )),
        (None, None) => None,
    }
}

pub fn pinned_by_the_container(path: &Path) -> Problem {
    Problem::new(
        format!("the host has unmounted the disk of {}, and this container still has it mounted", path.display()),
        format!("Do not unplug it until the container has stopped. {FOLLOW_THE_HOST}"),
    )
}

/// The suggested commands are run on the host, so `place` is the disk's mount point there, if that is known.
pub fn of_the_disk(path: &Path, place: &Path, health: DiskHealth) -> Option<Problem> {
    match health {
        DiskHealth::Works | DiskHealth::Silent(_) => None,
        DiskHealth::Frozen => Some(Problem::new(
            format!("the disk of {} is frozen, so writes wait", path.display()),
            format!(
                "Let the snapshot or backup that froze it end, or run `fsfreeze --unfreeze {}`.",
                quote(&place.to_string_lossy())
            ),
        )),
        DiskHealth::ReadOnly => Some(Problem::new(
            format!("the disk of {} has turned read-only", path.display()),
            "Read `dmesg`. After an error, unmount the disk, check it, and mount it again.",
        )),
    }
}

pub fn written_beneath(path: &Path, disk: &InnerDisk) -> Problem {
    Problem::new(
        format!("files have been written beneath the disk at {}, where nobody else sees them", path.display()),
        format!(
            "Restart the client's programs that work in that folder. To get at the files, bind the folder of {} \
             elsewhere with `mount --bind`, and move them away. Then run `{}` if this stays.",
            disk.export.display(),
            forget_command(&path.to_string_lossy())
        ),
    )
}

/// Clients are shut out of a disk by a line that asks for Kerberos.
pub fn cannot_shut_out(path: &Path) -> Problem {
    Problem::new(
        format!(
            "{} is a disk inside an export that has further clients, and with Kerberos those cannot be kept out of it",
            path.display()
        ),
        "Export it to those clients too, or mount it outside that export.",
    )
}
