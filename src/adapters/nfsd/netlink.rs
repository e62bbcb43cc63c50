//! nfsd's netlink interface, of Linux 6.10 and later. It reports on this network namespace's server without a mount.

use std::io;

use anyhow::{Context, Result};
use nix::libc::EOPNOTSUPP;

use crate::adapters::netlink::{Answer, Family, values};
use crate::host::Host;

const THREADS_GET: u8 = 3;
const LISTENER_GET: u8 = 7;
/// The attribute with the threads of one pool.
const THREADS: i32 = 1;

/// Whether there are threads or listeners. `None` if this kernel cannot be asked.
pub fn is_serving(_: &Host) -> Result<Option<bool>> {
    match ask_nfsd() {
        Err(error) if error.raw_os_error() == Some(EOPNOTSUPP) => Ok(None),
        answer => answer.context("asking nfsd over netlink whether it serves"),
    }
}

fn ask_nfsd() -> io::Result<Option<bool>> {
    let Some(nfsd) = Family::find("nfsd")? else { return Ok(None) };
    let ask = |command| nfsd.request(command, &[], Answer::One).map(|parts| parts.concat());
    let has_threads = values(&ask(THREADS_GET)?, THREADS).iter().any(|count| *count != [0; 4]);
    Ok(Some(has_threads || !ask(LISTENER_GET)?.is_empty()))
}
