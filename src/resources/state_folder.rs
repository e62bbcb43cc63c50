//! The NFS state folder, as the caller sees it. What is there is never truncated or re-owned:
//! `state` is statd's reboot counter and `sm` lists the peers to notify, and lock recovery needs both.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::engine::{Action, Kind, Permanent, Plan};
use crate::host::new_file::{Content, IfPresent, NewFile};
use crate::host::{Host, files, mounts};
use crate::problem::{Cure, Problem};
use crate::report::Item;
use crate::settings::Settings;

const COUNTER: &str = "state";
const ENTRIES: [&str; 5] = ["rpc_pipefs", "sm", "sm.bak", "v4recovery", COUNTER];
/// statd and sm-notify become the user who owns `sm`, and must then be able to write to all of these.
const STATD_ENTRIES: [&str; 3] = ["sm", "sm.bak", COUNTER];
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StateFolder {
    folder: String,
}

impl Kind for StateFolder {
    const NAME: &'static str = "state";
}

impl Permanent for StateFolder {
    fn listing(&self, _: &Host) -> Result<Option<Item>> {
        let why = "NFS state is never deleted, since lock recovery needs it";
        Ok(Some(Item::left(self.folder.clone(), "prepared".to_owned(), why)))
    }
}

struct Inspection {
    missing: Vec<&'static str>,
    /// The user who owns `sm`, if that user cannot write to `sm.bak`.
    locked_out_user: Option<u32>,
}

pub fn prepared(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let is_contained = host.caller_is_contained;
    let seen = with_state_folder(host, &settings.state_dir, move |caller, folder| {
        if is_contained && !mounts::is_on_a_volume(caller, folder)? {
            Ok(None)
        } else {
            inspect(caller, folder).map(Some)
        }
    })?;
    let shown = settings.state_dir.display().to_string();
    let Some(Inspection { missing, locked_out_user }) = seen else {
        plan.warn(
            format!(
                "the state folder {shown} was not prepared: it is no volume of this container, and would end with it"
            ),
            "Mount the server's state volume there, or name it with --state-dir.",
        );
        return Ok(());
    };
    for name in ENTRIES {
        let item = settings.state_dir.join(name).display().to_string();
        if missing.contains(&name) {
            let folder = settings.state_dir.clone();
            let action = Action::new(item, "absent", "created", move |host| {
                with_state_folder(host, &folder, move |caller, folder| create(caller, folder, name))
            });
            plan.act(action.leaving(StateFolder { folder: shown.clone() }));
        } else {
            plan.ok(item, "present");
        }
    }
    if let Some(user) = locked_out_user {
        plan.warn(
            format!(
                "statd runs as user {user}, who owns {shown}/sm and cannot write to sm.bak, so locks are not recovered"
            ),
            format!("Run `chown --reference=sm sm.bak` in {shown}."),
        );
    }
    Ok(())
}

fn with_state_folder<T: Send + 'static>(
    host: &Host,
    folder: &Path,
    work: impl FnOnce(&Host, &Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    let owned: PathBuf = folder.to_owned();
    host.in_callers_root(TIMEOUT, move |caller| work(caller, &owned))
        .with_context(|| format!("the state folder {}", folder.display()))
}

fn inspect(caller: &Host, folder: &Path) -> Result<Inspection> {
    let in_the_way = |path: &Path, kind: &str| {
        Problem::not_ready(format!("{} is not a {kind}", path.display()), "Move it away, or give another --state-dir.")
    };
    ensure!(files::metadata(caller, folder)?.is_none_or(|found| found.is_dir()), in_the_way(folder, "folder"));
    let mut missing = Vec::new();
    for name in ENTRIES {
        let path = folder.join(name);
        match files::metadata(caller, &path)? {
            None if files::link_metadata(caller, &path)?.is_none() => missing.push(name),
            found if name == COUNTER => ensure!(found.is_some_and(|found| found.is_file()), in_the_way(&path, "file")),
            found => ensure!(found.is_some_and(|found| found.is_dir()), in_the_way(&path, "folder")),
        }
    }
    let (peers, backup) =
        (files::metadata(caller, folder.join("sm"))?, files::metadata(caller, folder.join("sm.bak"))?);
    let is_locked_out = |(peers, backup): &(Metadata, Metadata)| {
        peers.uid() != 0 && backup.uid() != peers.uid() && backup.mode() & 0o022 == 0
    };
    Ok(Inspection { missing, locked_out_user: peers.zip(backup).filter(is_locked_out).map(|(peers, _)| peers.uid()) })
}

/// If `name` is one of statd's entries, it gets the owner of the first such entry that exists.
fn create(caller: &Host, folder: &Path, name: &str) -> Result<()> {
    let siblings = STATD_ENTRIES.into_iter().filter(|_| STATD_ENTRIES.contains(&name));
    let mut siblings = siblings.filter_map(|sibling| files::metadata(caller, folder.join(sibling)).transpose());
    let owner = siblings.next().transpose()?.map(|sibling| (sibling.uid(), sibling.gid()));
    let (content, mode) = if name == COUNTER { (Content::Bytes(&[]), 0o600) } else { (Content::EmptyFolder, 0o777) };
    // statd may have written its counter since the plan was made, and that one stays.
    let entry = NewFile { content, mode, owner, if_present: IfPresent::Keep };
    fs::create_dir_all(folder)
        .and_then(|()| entry.put_at(&folder.join(name)))
        .with_context(|| format!("cannot create {name}"))
        .cure("Make the folder writable for root, with some space free.")
}
