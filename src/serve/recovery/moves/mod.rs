//! Makes a failover to another node look like a quick reboot to clients. Moving the disk and the address is left to
//! other tools.

mod connections;
mod list;
mod nfs4;
pub mod nfs40;
mod risks;
pub mod tasks;
mod waker;

use std::time::Duration;

pub use self::list::ClientList;
pub use self::risks::{is_a_second_address, risks};
pub use self::waker::Waker;
use crate::adapters::nfsd::release::Release;
use crate::adapters::tcp_connections;
use crate::host::Host;
use crate::serve::sys::wait;

/// A reachable client acknowledges the close of its connection within this time.
const CLOSING_TIMEOUT: Duration = Duration::from_millis(500);
/// On older kernels, destroying a connection that is still closing would leave it there for ever.
const KERNEL_DROPS_CLOSING_CONNECTIONS: Release = Release(6, 11, 0);

/// Destroys the closed TCP connections, after the threads have stopped. A client reuses its source port towards the
/// next node, so after a move back, the remains of its old connection here would prevent the reset that it needs.
pub fn forget_closed_connections(host: &Host, ports: &[u16]) {
    let also_closing = Release::of_kernel(host).is_ok_and(|it| it >= Some(KERNEL_DROPS_CLOSING_CONNECTIONS));
    let forget = || {
        let left = ports.iter().map(|&port| tcp_connections::forget_closed(host, port, also_closing));
        Ok((left.sum::<anyhow::Result<usize>>()? == 0).then_some(()))
    };
    if let Err(error) = wait::poll(CLOSING_TIMEOUT, forget) {
        tracing::info!(
            "the kernel keeps the closed connections for a minute, in which a move back to this node is slow: {error:#}. \
             Dropping them takes CAP_NET_ADMIN and Linux 6.0."
        );
    }
}
