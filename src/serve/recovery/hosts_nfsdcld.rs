//! The nfsdcld that runs on after the host's own server has been stopped. It takes some of the kernel's questions, so
//! clients go unrecorded, and lose their locks at the next cold start.

use anyhow::Result;

use crate::adapters::nfsd::other_daemons::{self, Kind};
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::state::{Record, StateFolder};

/// Refuses the very first start beside it. A later start may be a failover that nobody watches, where not serving
/// would cost more than the locks, so that one only warns.
pub fn ensure_none_at_the_first_start(host: &Host, config: &Config, state: &mut StateFolder) -> Result<()> {
    let is_the_first_start = matches!(state.read_bytes(Record::FILE), Ok(None));
    if !is_the_first_start || !config.has_v4() {
        return Ok(());
    }
    let daemons = other_daemons::find(host)?;
    match daemons.iter().find(|daemon| daemon.kind == Kind::Nfsdcld && daemon.is_in_its_unit) {
        Some(nfsdcld) => Err(nfsdcld.problem().into()),
        None => Ok(()),
    }
}
