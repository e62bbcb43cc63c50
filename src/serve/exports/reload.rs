//! Loads the exports again on SIGHUP and when their file changes. The file is polled, since a node may have no
//! inotify instance left, and this has a thread of its own, since a volume may hang.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Checked, Table, check};
use crate::serve::config::Config;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub struct Reloaded {
    pub checked: Checked,
    pub has_another_root: bool,
}

/// Loads the exports now, and later hands each attempt to `report`. A message on the returned channel asks for one,
/// and dropping the channel ends the thread.
pub fn keep_current(
    config: &Arc<Config>,
    report: impl Fn(Result<Reloaded>) + Send + 'static,
) -> Result<(Checked, Sender<()>)> {
    let config = Arc::clone(config);
    let look = |config: &Config| config.source.file_text().and_then(Result::ok);
    let mut loaded = look(&config);
    let mut table = Table::default();
    let mut load = move |config: &Config| {
        let checked = check(config)?;
        anyhow::Ok(Reloaded { has_another_root: table.install(&checked)?, checked })
    };
    let first = load(&config)?.checked;
    let (sender, requests) = mpsc::channel();
    let follow = move || {
        let mut seen = loaded.clone();
        loop {
            let is_asked = match requests.recv_timeout(BETWEEN_LOOKS) {
                Err(RecvTimeoutError::Disconnected) => return,
                request => request.is_ok(),
            };
            let before = std::mem::replace(&mut seen, look(&config));
            // A file that is written in place is not taken while it is still changing.
            if is_asked || (seen != loaded && seen == before) {
                loaded.clone_from(&seen);
                report(load(&config));
            }
        }
    };
    std::thread::Builder::new().spawn(follow).context("starting a thread")?;
    Ok((first, sender))
}
