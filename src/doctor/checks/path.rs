//! Judges whether this user can read, and write, at one path of a mount that works.

use indicatif::HumanBytes;
use nix::errno::Errno;

use super::capacity::MANAGE_GROUPS;
use crate::adapters::nfs_mounts::probe::{Answer, Outcome, Seen, Step};
use crate::doctor::facts::groups::MAX_GROUPS;
use crate::doctor::facts::mount_state::State;
use crate::doctor::facts::path_trial::PathTrial;
use crate::input::quote;
use crate::report::finding::Verdict;

const READ: u32 = 0o4;
const WRITE_AND_ENTER: u32 = 0o3;
const RAISE_THE_CLAIM: &str = "remove files, or raise the claim's size, with which its limit on files grows too";

/// Says which limit a claim of `provision` has reached. Such a mount shows the claim's figures, and not the disk's.
fn full_claim(trial: &PathTrial) -> Option<String> {
    let (path, space) = (trial.mount.server_and_path().1, trial.reading.seen.as_ref()?.space);
    let (name, point) = (path.rsplit('/').next()?, trial.mount.point());
    // The kubelet names its mount point for the PersistentVolume.
    let volume = point.file_name()?.to_str().filter(|name| name.starts_with("pvc-"));
    let claim = match (name.rsplit_once("-pvc-"), volume) {
        (Some((claim, _)), _) => format!("the claim {claim}"),
        _ if !name.starts_with("private-") => return None,
        (_, Some(volume)) => format!("the claim of the volume {volume}"),
        _ => format!("the claim that is mounted at {}", point.display()),
    };
    if space.inodes > 0 && space.free_inodes == 0 {
        return Some(format!("{claim} has all of its {} files", space.inodes));
    }
    (space.free_bytes < (space.bytes / 16).min(1 << 20))
        .then(|| format!("{claim} has used up its {}", HumanBytes(space.bytes)))
}

pub fn reading(trial: &PathTrial) -> Option<Verdict> {
    let (path, answer) = (trial.path.display(), &trial.reading);
    Some(match (State::of(answer), answer.outcome) {
        (State::Fine, _) => match full_claim(trial) {
            Some(cause) => Verdict::problem(format!("{path} can be read, but {cause}"), RAISE_THE_CLAIM),
            None => Verdict::ok(format!("{path} can be read")).with(unsent_groups(trial)),
        },
        (State::Stale, _) => Verdict::problem(
            format!("{path} is stale: it was removed or replaced on the server, while its mount works"),
            "leave that folder and enter it again by its name; restart what has it open",
        ),
        (State::Silent, _) => Verdict::problem(
            format!("{path} does not answer, although the top of its mount does"),
            "run `nfsprep doctor server` on the server: a disk or a mount under that folder may hang",
        ),
        (_, Outcome::Failed(number)) => match Errno::from_raw(number) {
            Errno::EACCES | Errno::EPERM => denied(trial, answer.seen.as_ref(), READ, "read"),
            errno => Verdict::problem(format!("{path} cannot be reached: {}", errno.desc()), "check the path"),
        },
        _ => return None,
    })
}

pub fn writing(trial: &PathTrial) -> Option<Verdict> {
    let answer = trial.writing.as_ref()?;
    let verdict = match answer.outcome {
        Outcome::Done => written(trial, answer),
        Outcome::Silent if answer.step == Step::Lock => Verdict::problem(
            format!("a lock on a file in {} hangs", trial.path.display()),
            "if the server has just restarted, wait for its grace period to end. If not, let its lockd through the firewall",
        ),
        Outcome::Silent => Verdict::problem(
            format!("writing in {} hangs, while reading works", trial.path.display()),
            "run `nfsprep doctor server` on the server: its disk may be frozen, or it may be in its grace period",
        ),
        Outcome::Failed(number) => not_written(trial, answer, Errno::from_raw(number)),
    };
    Some(
        verdict
            .with(answer.leftover.iter().map(|file| format!("remove {file}, if it is there once the server answers"))),
    )
}

fn written(trial: &PathTrial, answer: &Answer) -> Verdict {
    let verdict = Verdict::ok(format!("a file in {} was written, locked and removed", trial.path.display()));
    let other_owner = answer.written_as.filter(|owner| *owner != trial.user);
    verdict.with(other_owner.map(|owner| {
        let option = if trial.user == 0 { "root_squash" } else { "all_squash" };
        format!("the server made user {owner} its owner, as {option} does")
    }))
}

fn not_written(trial: &PathTrial, answer: &Answer, errno: Errno) -> Verdict {
    let (path, mount) = (trial.path.display(), &trial.mount);
    let cannot = |cause: &str, cure: String| Verdict::problem(format!("{path} cannot be written: {cause}"), cure);
    if let Some(cause) = full_claim(trial).filter(|_| [Errno::ENOSPC, Errno::EDQUOT].contains(&errno)) {
        return cannot(&cause, RAISE_THE_CLAIM.into());
    }
    match (answer.step, errno) {
        (Step::Lock, _) => Verdict::problem(
            format!("a file in {path} can be written, but not locked: {}", errno.desc()),
            "a re-export takes no locks, and NFSv3 needs statd at both ends. Where locks need not reach other clients, mount \
             with `-o vers=3,nolock`",
        ),
        (_, Errno::EROFS) if mount.has("ro") && mount.is_kubelet_managed => {
            cannot("it is mounted read-only here", "take `readOnly` off the volume, and replace the pod".into())
        }
        (_, Errno::EROFS) if mount.has("ro") => cannot(
            "it is mounted read-only here",
            format!(
                "run `mount -o remount,rw {}`; in a pod, take `readOnly` off the volume",
                quote(&mount.point().to_string_lossy())
            ),
        ),
        (_, Errno::EROFS) => cannot(
            "the export is read-only",
            "give this client `rw` in the server's exports, and check that the disk there is not read-only".into(),
        ),
        (_, Errno::ENOSPC) => cannot("the server's disk is full", "free some space or some inodes on it".into()),
        (_, Errno::EDQUOT) => cannot("a quota on the server is used up", "raise it, or remove files".into()),
        (_, Errno::EACCES | Errno::EPERM) => denied(trial, answer.seen.as_ref(), WRITE_AND_ENTER, "written"),
        _ => cannot(errno.desc(), "read the server's log, and `dmesg` there".into()),
    }
}

/// Explains a denied access. `bits` are the permission bits (`rwx`) that the access needs.
fn denied(trial: &PathTrial, seen: Option<&Seen>, bits: u32, verb: &str) -> Verdict {
    let (path, user) = (trial.path.display(), trial.user);
    let Some(Seen { owner, group, mode, .. }) = seen else {
        return Verdict::problem(
            format!("{path} cannot be reached: user {user} may not enter a folder above it"),
            "ask about that folder instead",
        );
    };
    let shift = match (*owner == user, trial.groups.contains(group)) {
        (true, _) => 6,
        (false, true) => 3,
        (false, false) => 0,
    };
    let (cause, cure) = if user == 0 && mode & bits != bits {
        (
            "the export has root_squash, so the server takes root for nobody".to_owned(),
            "use it as an ordinary user, and on the server give the folder to that user's id with `chown`. The export option \
             `no_root_squash` also cures it, and gives this client root on those files",
        )
    } else if user != 0 && (mode >> shift) & bits != bits {
        (
            format!("its permissions do not allow user {user}"),
            "on the server, give it to that user's id with `chown`, or open it with `chmod`",
        )
    } else if *owner != user && trial.unsent_groups.contains(group) && mode & bits != bits {
        (format!("a request has room for {MAX_GROUPS} groups, and its group {group} is not among them"), MANAGE_GROUPS)
    } else {
        (
            format!("its permissions allow user {user}, and the server still refuses"),
            "on the server, look for all_squash or manage-gids, an ACL, an immutable folder, or SELinux",
        )
    };
    Verdict::problem(format!("{path} cannot be {verb}: {cause}"), cure)
        .with([format!("it belongs to {owner}:{group}, with the mode {mode:04o}")])
        .with(unsent_groups(trial))
}

/// A note on the groups that do not fit in a request. It is no fault alone, since the server may use `manage-gids`, and
/// a client cannot tell.
fn unsent_groups(trial: &PathTrial) -> Option<String> {
    let first = trial.unsent_groups.first()?;
    Some(format!(
        "a request has room for {MAX_GROUPS} groups, so this user's from {first} up count only if the server has manage-gids"
    ))
}
