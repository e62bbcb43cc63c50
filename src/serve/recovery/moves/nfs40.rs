//! Lets NFSv4.0 clients reclaim at each cold start, and not only at the first.
//!
//! The kernel has nfsdcld record such a client when it first opens a file, but not when it reclaims one. The records
//! from before a cold start are deleted when the grace period ends, so a client that only keeps its files open would
//! lose its locks at the next cold start. `serve` remembers these clients, and adds them to nfsdcld's database before
//! it starts the threads.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::pty::{OpenptyResult, openpty};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use super::list::ClientList;
use crate::adapters::nfsd::cld;
use crate::adapters::nfsd::clients::{self, V4Client};
use crate::host::files;
use crate::serve::daemons::{self, Launcher};
use crate::serve::state::StateFolder;
use crate::serve::sys::mount_namespace::PIPES_STAND_IN;
use crate::serve::sys::wait;

const MAX_CLIENTS: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(20);
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// The names of the NFSv4.0 clients that hold a file. A `known` client stays until the kernel drops it, so that the
/// list seldom changes.
pub fn holders(all: &[V4Client], known: &BTreeSet<String>) -> BTreeSet<String> {
    let of_v40 = all.iter().filter(|client| client.minor_version == 0);
    let holders = of_v40.filter(|client| known.contains(&client.name) || !client.held_files().is_empty());
    holders.map(|client| client.name.clone()).take(MAX_CLIENTS).collect()
}

/// Call this at a cold start, before the daemons run. It does nothing with Kerberos: a record would lack the client's
/// principal, so another client could reclaim under its name.
pub fn record_remembered(launcher: &Launcher, state: &mut StateFolder) -> Result<()> {
    if launcher.config.kerberos {
        return Ok(());
    }
    let names = state.read::<ClientList>(ClientList::FILE)?.nfs40_clients;
    if names.is_empty() { Ok(()) } else { record(launcher, &state.daemon_folder(), &names) }
}

/// Adds `names` to nfsdcld's database. nfsdcld takes requests only through the kernel's upcall pipe, so a temporary
/// instance gets a pseudo-terminal in the pipe's place: no other file that it can open carries data both ways.
fn record(launcher: &Launcher, state: &Path, names: &BTreeSet<String>) -> Result<()> {
    let OpenptyResult { master, slave } = openpty(None, None).context("opening /dev/ptmx")?;
    let mut mode = tcgetattr(&slave)?;
    cfmakeraw(&mut mode);
    tcsetattr(&slave, SetArg::TCSANOW, &mode)?;
    let pipe = Path::new(PIPES_STAND_IN).join("nfsd/cld");
    if !files::exists(launcher.host, PIPES_STAND_IN)? {
        fs::create_dir_all(pipe.parent().context("no folder")?)?;
        symlink("/proc/self/fd/0", pipe)?;
    }
    let nfsdcld = daemons::NFSDCLD.spawn_once(launcher, state, &["--pipefsdir", PIPES_STAND_IN], slave.into())?;

    let (terminal, names) = (File::from(master), names.clone());
    let recorded = wait::run_on_a_thread(move || {
        let mut names = names.iter().take(MAX_CLIENTS);
        names.try_for_each(|name| cld::record_client(&terminal, &clients::name_as_sent(name)))
    })?;
    let recorded = recorded.recv_timeout(TIMEOUT);
    nfsdcld.kill(KILL_TIMEOUT);
    recorded.with_context(|| format!("nfsdcld did not finish within {} s", TIMEOUT.as_secs()))?
}
