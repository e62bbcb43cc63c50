//! Makes up for an nfsdcld that has ended in the middle of one of the kernel's questions, as a crash or the OOM killer
//! can make it.

use anyhow::{Result, ensure};

use super::temporary_nfsdcld;
use crate::adapters::nfsd::cld::Question;
use crate::adapters::nfsd::cld_pipe::{self, Pipes};
use crate::adapters::nfsd::clients;
use crate::serve::daemons::Launcher;
use crate::serve::state::StateFolder;

/// It is there only during a change of nfsdcld's database. A kernel that frees its thread by itself leaves no other sign.
const JOURNAL: &str = "nfsdcld/main.sqlite-journal";

/// Call this before each start of nfsdcld. A failure is only logged, and the health check finds a thread that still waits.
pub fn make_up_for(launcher: &Launcher, state: &mut StateFolder) {
    if let Err(error) = record_and_free(launcher, state) {
        tracing::warn!("cannot free the threads that may wait for the last nfsdcld: {error:#}");
    }
}

fn record_and_free(launcher: &Launcher, state: &mut StateFolder) -> Result<()> {
    let Launcher { host, control, .. } = *launcher;
    if control.threads()? == 0 {
        return Ok(());
    }
    let pipes = Pipes::mount()?;
    let lost = pipes.lost(cld_pipe::serial_limit(host, Some(control)))?;
    if lost.is_empty() && !state.statd_files(host, &[JOURNAL]).is_ok_and(|found| !found.is_empty()) {
        return Ok(());
    }
    // The record comes first: the client takes no lock until then, and after a kill the question is found again.
    match record_all(launcher, state) {
        Ok(()) => tracing::warn!("nfsdcld had ended in the middle of a question, so the clients are recorded again"),
        Err(error) => tracing::warn!(
            "nfsdcld had ended in the middle of a question. The NFSv4 client that came just then may lose its locks at \
             the next cold start, unless it unmounts and mounts again: {error:#}"
        ),
    }
    if let Err(error) = end_grace_period(launcher, state, &pipes) {
        tracing::warn!("nfsdcld may have missed the end of the grace period: {error:#}");
    }
    pipes.refuse(&lost)
}

/// An nfsdcld that has missed the end of a grace period would, at the next cold start, forget the clients that came since.
fn end_grace_period(launcher: &Launcher, state: &StateFolder, pipes: &Pipes) -> Result<()> {
    if launcher.control.grace_in_force()?.is_some() || pipes.queued()?.iter().any(Question::ends_the_grace_period) {
        return Ok(());
    }
    temporary_nfsdcld::end_grace_period(launcher, &state.daemon_folder())
}

/// The kernel does not tell whom a lost question was about, and does not ask again. It was most likely the newest client.
fn record_all(launcher: &Launcher, state: &StateFolder) -> Result<()> {
    ensure!(!launcher.config.kerberos, "with Kerberos, a record needs a principal that only the kernel knows");
    let mut all = clients::v4_clients(launcher.host, launcher.control)?;
    // An NFSv4.0 client is recorded at its first open.
    all.retain(|client| client.minor_version > 0 || !client.held_files().is_empty());
    all.sort_by_key(|client| std::cmp::Reverse(client.number()));
    temporary_nfsdcld::record(launcher, &state.daemon_folder(), all.into_iter().map(|client| client.name).collect())
}
