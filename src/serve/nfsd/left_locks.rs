//! Before Linux 6.4, lockd drops the locks of NFSv3 clients only when its own thread ends. An NFSv3 mount in any other
//! network namespace keeps that thread running. The locks then outlast the server, and keep its volumes busy.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::adapters::nfsd::release::Release;
use crate::adapters::nfsd::{self, Control, caches, open_files};
use crate::host::{Host, files, mounts};
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

const KERNEL_DROPS_LOCKS_SINCE: Release = Release(6, 4, 0);

/// A folder on each file system whose locks would be left.
pub struct LeftLocks(Vec<PathBuf>);

impl LeftLocks {
    /// This is slow, so call it while clients are still served. An error is only logged, and never blocks a stop.
    pub fn find(host: &Host, control: &Control, has_lock_holders: bool) -> Self {
        Self(if has_lock_holders { folders(host, control).map_err(warn).unwrap_or_default() } else { Vec::new() })
    }

    /// Call this after mountd has ended and just before the threads stop: with no export, no other client can take a
    /// released lock. After the stop is too late, as lockd would go on assuming that statd monitors these clients.
    pub fn release(self, host: &Host, control: &Control) {
        let release = |folder: &PathBuf| control.unlock_file_system(folder);
        if !self.0.is_empty() {
            caches::flush(host).and_then(|()| self.0.iter().try_for_each(release)).unwrap_or_else(warn);
        }
    }
}

fn warn(error: anyhow::Error) {
    tracing::warn!("the locks of NFSv3 clients may keep their volume busy: {error:#}");
}

fn folders(host: &Host, control: &Control) -> Result<Vec<PathBuf>> {
    if Release::of_kernel(host)?.is_none_or(|release| release >= KERNEL_DROPS_LOCKS_SINCE) {
        return Ok(Vec::new());
    }
    // If an NFSv3 mount keeps lockd running in this network namespace, the next start has no grace period, so released
    // locks could not be reclaimed.
    let mounted_here = files::read_if_present(host, "/proc/fs/nfsfs/servers")?.unwrap_or_default();
    if mounted_here.lines().any(|server| server.starts_with("v3")) {
        return Ok(Vec::new());
    }
    // The kernel can only drop every lock on a file system, whichever server granted it.
    ensure!(nfsd::threads_of_all_networks(host)? == Some(control.threads()?), "another server may have locks too");
    let symbols = files::read_if_present(host, "/proc/kallsyms")?.unwrap_or_default();
    ensure!(unlocking_is_safe(&symbols), "dropping them might cost NFSv4 clients theirs");
    let in_use = open_files::holders(host, control, true)?;
    let mut mounts = mounts::read(host, mounts::HOST_TABLE, |_| true)?;
    mounts.retain(|mount| mount.mount_point.starts_with(EXPORT_ROOT) || in_use.contains_key(&mount.majmin));
    // A re-export takes no locks, and may hang.
    mounts.retain(|mount| !mount.fs_type.starts_with("nfs"));
    Ok(mounts.into_iter().map(|mount| mount.mount_point).collect())
}

/// From Linux 6.9, and in its backports, unlocking also revokes what NFSv4 clients hold.
fn unlocking_is_safe(kernel_symbols: &str) -> bool {
    kernel_symbols.contains("nlmsvc_unlock_all_by_sb") && !kernel_symbols.contains("nfsd4_revoke_states")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kernel_that_is_seen_not_to_revoke_is_asked_to_unlock() {
        let lockd = "0 t nlmsvc_unlock_all_by_sb\t[lockd]\n";
        assert!(unlocking_is_safe(lockd));
        assert!(!unlocking_is_safe(&format!("{lockd}0 t nfsd4_revoke_states\t[nfsd]\n")));
        assert!(!unlocking_is_safe(""));
    }
}
