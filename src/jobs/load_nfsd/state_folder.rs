//! The NFS state folder, as the caller sees it. What is there is never truncated or re-owned:
//! `state` is statd's reboot counter and `sm` lists the peers to notify, and lock recovery needs both.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::engine::journal::Kept;
use crate::engine::{Action, Plan};
use crate::exit::NotReady;
use crate::host::{Host, files, mounts};
use crate::settings::Settings;

const COUNTER: &str = "state";
const ENTRIES: [&str; 5] = ["rpc_pipefs", "sm", "sm.bak", "v4recovery", COUNTER];
const PATIENCE: Duration = Duration::from_secs(30);

pub fn step(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    let is_contained = host.caller_is_contained;
    let missing = within(host, &settings.state_dir, move |folder| {
        if is_contained && !mounts::is_on_a_volume(folder)? { Ok(None) } else { missing_from(folder).map(Some) }
    })?;
    let shown = settings.state_dir.display().to_string();
    let Some(missing) = missing else {
        plan.warn(format!(
            "the state folder {shown} was not prepared: it is no volume of this container, and would end with it. \
             Mount the server's state volume there, or name it with --state-dir."
        ));
        return Ok(());
    };
    for name in ENTRIES {
        let item = settings.state_dir.join(name).display().to_string();
        if missing.contains(&name) {
            let folder = settings.state_dir.clone();
            let action = Action::new(item, "absent", "created", move |host| {
                within(host, &folder, move |folder| create(folder, name))
            });
            plan.act(action.leaving(Kept::State { folder: shown.clone() }));
        } else {
            plan.ok(item, "present");
        }
    }
    Ok(())
}

fn within<T: Send + 'static>(
    host: &Host,
    folder: &Path,
    work: impl FnOnce(&Path) -> Result<T> + Send + 'static,
) -> Result<T> {
    let owned: PathBuf = folder.to_owned();
    host.in_callers_root(PATIENCE, move || work(&owned))
        .with_context(|| format!("the state folder {}", folder.display()))
}

fn missing_from(folder: &Path) -> Result<Vec<&'static str>> {
    let in_the_way = |path: &Path, kind: &str| {
        NotReady::because(format!("{} is not a {kind}. Move it away, or give another --state-dir.", path.display()))
    };
    if folder.exists() && !folder.is_dir() {
        return Err(in_the_way(folder, "folder"));
    }
    let mut missing = Vec::new();
    for name in ENTRIES {
        let path = folder.join(name);
        match files::if_present(path.symlink_metadata(), &path)? {
            None => missing.push(name),
            Some(_) if name == COUNTER && !path.is_file() => return Err(in_the_way(&path, "file")),
            Some(_) if name != COUNTER && !path.is_dir() => return Err(in_the_way(&path, "folder")),
            Some(_) => {}
        }
    }
    Ok(missing)
}

fn create(folder: &Path, name: &str) -> Result<()> {
    let path = folder.join(name);
    let created = if name == COUNTER {
        // Appending nothing cannot harm a counter that statd has written since the plan was made.
        fs::create_dir_all(folder)
            .and_then(|()| OpenOptions::new().append(true).create(true).mode(0o600).open(&path).map(drop))
    } else {
        fs::create_dir_all(&path)
    };
    created.map_err(|error| {
        anyhow::anyhow!("cannot create {name}: {error}. Make the folder writable for root, with some space free.")
    })
}
