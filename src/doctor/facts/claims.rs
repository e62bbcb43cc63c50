//! The folder of `provision`, and the server that runs beside it.

use anyhow::Result;

use crate::adapters::nfsd;
use crate::adapters::volumes::{Disk, Survey};
use crate::host::Host;

pub struct Claims {
    pub survey: Survey,
    /// As `NAMESPACE/CLAIM`.
    pub without_their_quota: Vec<String>,
    /// Whether a mountd runs here that looks each user's groups up. `None` if none can be seen.
    pub groups_are_looked_up: Option<bool>,
}

pub fn gather(host: &Host, disk: &Disk) -> Result<Claims> {
    let survey = Survey::take(host, disk)?;
    let without_their_quota =
        survey.without_their_quota(host, disk)?.iter().map(|entry| entry.record.label()).collect();
    let daemon = nfsd::server_daemon(host).ok().flatten();
    let groups_are_looked_up = daemon.and_then(|daemon| nfsd::manages_groups(host, &daemon).ok().flatten());
    Ok(Claims { survey, without_their_quota, groups_are_looked_up })
}
