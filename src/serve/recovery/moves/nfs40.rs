//! Lets NFSv4.0 clients reclaim at each cold start, and not only at the first.
//!
//! The kernel has nfsdcld record such a client when it first opens a file, but not when it reclaims one. The records
//! from before a cold start are deleted when the grace period ends, so a client that only keeps its files open would
//! lose its locks at the next cold start. `serve` remembers these clients, and adds them to nfsdcld's database before
//! it starts the threads.

use std::collections::BTreeSet;

use anyhow::Result;

use super::list::ClientList;
use crate::adapters::nfsd::clients::V4Client;
use crate::serve::daemons::Launcher;
use crate::serve::recovery::temporary_nfsdcld;
use crate::serve::state::StateFolder;

const MAX_CLIENTS: usize = 1024;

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
    let names = Vec::from_iter(state.read::<ClientList>(ClientList::FILE)?.nfs40_clients.into_iter().take(MAX_CLIENTS));
    if names.is_empty() { Ok(()) } else { temporary_nfsdcld::record(launcher, &state.daemon_folder(), names) }
}
