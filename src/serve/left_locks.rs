//! Before Linux 6.4, lockd drops the locks of NFSv3 clients only when its own thread ends. An NFSv3 mount in any other
//! network namespace keeps that thread, and the locks then outlast the server, and keep its volumes busy.

use anyhow::Result;

use super::state::StateFolder;
use super::{kernel, view};
use crate::adapters::nfsd;
use crate::adapters::nfsd::release::Release;
use crate::adapters::rpc::Program;
use crate::host::files;

const KERNEL_DROPS_THEM: Release = Release(6, 4, 0);

/// For after the threads have stopped. Clients reclaim these locks from the next server, like any others.
pub fn release(state: &StateFolder) -> Result<()> {
    let host = &view::host()?;
    if Release::of_kernel(host)?.is_none_or(|release| release >= KERNEL_DROPS_THEM) || !state.has_lock_holders()? {
        return Ok(());
    }
    // A lockd that goes on in this network has no grace period, so nobody could reclaim what it let go.
    let port = state.record()?.lockd.map(|[tcp, _]| tcp);
    if port.is_some_and(|port| super::check::local(port).ping(Program::LOCKD, 1).is_ok()) {
        return Ok(());
    }
    // The kernel can only drop every lock on a file system, whichever server granted it.
    if nfsd::may_have_threads(host)?
        || !unlocking_is_safe(&files::read_if_present(host, "/proc/kallsyms")?.unwrap_or_default())
    {
        tracing::warn!("this kernel may keep the locks of NFSv3 clients, and so their volume, until lockd ends");
        return Ok(());
    }
    let in_use = kernel::devices_in_use(true)?;
    let mut mounts = view::mounts()?;
    mounts.retain(|mount| mount.mount_point.starts_with(view::EXPORT_ROOT) || in_use.contains(&mount.majmin));
    // A re-export takes no locks, and may hang.
    mounts.retain(|mount| !mount.fs_type.starts_with("nfs"));
    mounts.iter().try_for_each(|mount| kernel::unlock_file_system(&mount.mount_point))
}

/// Where unlocking also revokes NFSv4 state, as in backports of Linux 6.9, it can crash a kernel that has no threads.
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
