//! A number for each cold start, which every `serve` that adopts its threads finds again.
//!
//! It is the state number of the notices to NFSv3 clients. A client ignores a notice with the number that it saw last,
//! so each cold start needs a new one. Within one grace period it must stay the same: a client that is made to reclaim
//! again just as the period ends is refused, and forgets locks that it had already reclaimed.
//!
//! It comes from the kernel alone. A counter in the state folder may be unwritable, lost or restored from a backup, and
//! the clock of a machine without a battery starts at the same time at each boot.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};

use crate::adapters::nfsd::Control;
use crate::host::sockets::{self, Protocol};
use crate::host::{self, Host};

/// Call this while the threads run.
pub fn read(host: &Host, control: &Control, nfs_port: u16) -> Result<u32> {
    let listeners = sockets::listeners(host, |port| port == nfs_port)?;
    let listener = listeners.iter().find(|it| it.protocol == Protocol::Tcp).context("nfsd does not listen")?;
    let boot = host::boot_id(host)?;
    let boot = boot.get(..8).and_then(|digits| u32::from_str_radix(digits, 16).ok()).context("reading the boot ID")?;
    // Copies of a running virtual machine share their boot ID. The time at which nfsd was mounted tells them apart.
    let mounted = control.open_root()?.metadata().context("looking at nfsd's mount")?.mtime_nsec();
    Ok(state_number(boot ^ mounted as u32, listener.inode))
}

/// Each cold start makes a new listener, and the kernel counts their inode numbers up. A state number is positive, and
/// odd while its host is up.
fn state_number(offset: u32, inode: u64) -> u32 {
    ((offset.wrapping_add(inode as u32) << 1) | 1) & i32::MAX.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_listener_of_a_boot_has_an_odd_and_positive_number_of_its_own() {
        for offset in [0, 0x3fff_fff0, u32::MAX - 5] {
            let numbers = BTreeSet::from_iter((0..100).map(|inode| state_number(offset, inode)));
            assert_eq!(numbers.len(), 100);
            assert!(numbers.iter().all(|&number| number % 2 == 1 && i32::try_from(number).is_ok()));
        }
    }
}
