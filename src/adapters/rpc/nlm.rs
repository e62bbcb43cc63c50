//! lockd, the lock manager of NFSv3.

use super::xdr::Writer;
use super::{Client, Program, Result, client};
use crate::adapters::statd::MonitoredHost;

/// lockd registers the caller of this procedure with statd, before it looks for the file.
pub const LOCK: u32 = 2;
pub const UNMONITORED_LOCK: u32 = 22;
const VERSION: u32 = 4;

/// A datagram that asks for a lock with an empty file handle, which lockd cannot grant.
pub fn lock_of_no_file(caller: &str, procedure: u32) -> Result<Vec<u8>> {
    // Before the name: a cookie, "wait" and "exclusive". After it: the handle, the owner, its process, an offset and a
    // length of two words each, "reclaim" and the caller's state number.
    let arguments = Writer::default().words(&[0; 3]).string(caller).words(&[0; 9]);
    Ok(client::record(fastrand::u32(..), (0, 0), Program::LOCKD, VERSION, procedure, &arguments)?.split_off(4))
}

/// Says, as statd would, that a host has restarted, so that lockd drops its locks and nobody else's. lockd accepts this
/// only from a reserved port on loopback.
pub fn report_restart(client: &mut Client, host: &MonitoredHost) -> Result<()> {
    // lockd ignores a state number (statd's restart counter) that it has already seen. A real host's is odd, so use an
    // even one.
    let count = fastrand::u32(..) & !1;
    let arguments = Writer::default().string(&host.address.to_string()).u32(count).fixed(&host.cookie);
    client.call(Program::LOCKD, host.version, host.procedure, &arguments).map(drop)
}
