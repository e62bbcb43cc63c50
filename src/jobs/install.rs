//! An install that is under way, for the jobs that must not work beside one.

use anyhow::Result;

use crate::adapters::packages;
use crate::engine::lock::Lock;
use crate::host::Host;

/// The job that installs.
pub const JOB_NAME: &str = "ensure-nfs";

/// The lock covers an nfsprep that is between two commands of its install.
pub fn wait_for_its_end(host: &Host) -> Result<()> {
    let _lock = Lock::on_job(host, JOB_NAME)?;
    packages::join_running_install(host)
}
