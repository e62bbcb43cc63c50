//! The file systems that clients keep busy, with an open file, a lock or a delegation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::clients;
use super::control::Control;
use crate::host::Host;

/// The kernel does not say whose an NFSv3 lock is.
const AN_NFS3_CLIENT: &str = "an NFSv3 client";

/// For each device, as `MAJOR:MINOR`, the clients that hold something on it.
pub type Holders = BTreeMap<String, BTreeSet<String>>;

/// NFSv3 locks may be another server's, so they count only if this one `has_v3_locks` at all.
pub fn holders(host: &Host, control: &Control, has_v3_locks: bool) -> Result<Holders> {
    let mut holders = Holders::new();
    for client in clients::v4_clients(host, control)? {
        for file in client.read_held_files()? {
            holders.entry(file.device).or_default().insert(client.address.ip().to_string());
        }
    }
    if has_v3_locks {
        for lock in clients::v3_locks(host)? {
            holders.entry(lock.device).or_default().insert(AN_NFS3_CLIENT.to_owned());
        }
    }
    Ok(holders)
}
