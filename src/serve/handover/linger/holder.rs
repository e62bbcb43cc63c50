//! `nfsprep hold`: keeps nfsd mounted from a second container, for a `serve` that is not in the host's network
//! namespace. The mount is detached, so it ends with this process, and the threads end with the pod.

use anyhow::Result;
use caps::Capability;

use super::unmounts::Unmounts;
use crate::adapters::nfsd::{Control, HeldMount};
use crate::host::{Host, preflight};
use crate::stop::Stop;

pub async fn hold(stop: &Stop) -> Result<()> {
    preflight::require(&[Capability::CAP_SYS_ADMIN])?;
    let host = &Host::resident(stop)?;
    let held = HeldMount::new(host, Control::detached(host)?)?;
    let _unmounts = Unmounts::let_pass(&held.control);
    tracing::info!("holding nfsd's mount, so that the kernel serves on while serve restarts");
    stop.requested().await;
    Ok(())
}
