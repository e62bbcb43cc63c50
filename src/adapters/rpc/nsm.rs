//! statd, through which the two ends of an NFSv3 lock are notified of each other's restarts.

use std::net::SocketAddr;
use std::time::Duration;

use super::client::NULL;
use super::xdr::Writer;
use super::{Client, Endpoint, PORTMAPPER_PORT, Program, Protocol, Result, portmap};

const VERSION: u32 = 1;
const NOTIFY: u32 = 6;
const TIMEOUT: Duration = Duration::from_secs(1);

/// Connects to a client's statd, and fails unless it answers now. One that is paused would keep a notice, and act on it
/// at any later time.
pub fn connect(client: SocketAddr, from: SocketAddr) -> Result<Client> {
    let connect = |port| {
        let mut address = client;
        address.set_port(port);
        Endpoint { address, protocol: Protocol::Udp, timeout: TIMEOUT }.connect_from(from)
    };
    let port = portmap::udp_port(&mut connect(PORTMAPPER_PORT)?, Program::STATD, VERSION)?;
    let mut statd = connect(port)?;
    statd.call(Program::STATD, VERSION, NULL, &Writer::default())?;
    Ok(statd)
}

/// Sends SM_NOTIFY, which tells a client that its server has restarted. The client reclaims its locks if it has mounted
/// the source address or `name`, and `state_number` is not the one that it saw last. Its reply does not say whether it
/// will.
pub fn notify(statd: &mut Client, name: &str, state_number: u32) -> Result<()> {
    statd.call(Program::STATD, VERSION, NOTIFY, &Writer::default().string(name).u32(state_number)).map(drop)
}
