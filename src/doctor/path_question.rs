//! Whether a server would let this machine mount a path, for a caller that judges the answer itself.

use std::net::IpAddr;
use std::path::Path;

use super::facts::mount_trial::MountTrial;
use super::facts::survey::{Survey, Target};
use crate::adapters::rpc::mount::Access;

pub struct PathAnswer {
    /// The error says why there is no answer.
    pub access: Result<Access, String>,
    /// `None` if no mountd lists them.
    pub exports: Option<Vec<String>>,
}

/// Surveys the server once, and returns what asks it about a path.
pub fn path_asker(address: IpAddr, nfs_port: u16, is_v3: bool) -> impl Fn(&Path) -> PathAnswer {
    let survey = Survey::take(Target { nfs_port, ..Target::new(address) });
    let version = if is_v3 { 3 } else { 4 };
    move |path| {
        // After an NFSv3 mount request, the server's kernel holds on to that folder even if it is removed.
        let trial = MountTrial::of_versions(&survey, &path.to_string_lossy(), &[version]);
        let access = match trial.v3.or(trial.v4) {
            Some(attempt) => attempt.map(|attempt| attempt.access).map_err(|error| format!("{address}: {error}")),
            None => Err(format!("no NFSv{version} server answers at {address}")),
        };
        let is_listed = matches!(survey.exports, Some(Ok(_)));
        PathAnswer { access, exports: is_listed.then(|| trial.listed.into_iter().map(|export| export.path).collect()) }
    }
}
