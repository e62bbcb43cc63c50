//! Whether a server would let this machine mount a path, for a caller that judges the answer itself.

use std::net::IpAddr;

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
pub fn path_asker(address: IpAddr, nfs_port: u16, is_v3: bool) -> impl Fn(&str) -> PathAnswer {
    let survey = Survey::take(Target { nfs_port, ..Target::new(address) });
    move |path| {
        let trial = MountTrial::run(&survey, path);
        let access = match if is_v3 { trial.v3 } else { trial.v4 } {
            Some(attempt) => attempt.map(|attempt| attempt.access).map_err(|error| format!("{address}: {error}")),
            None => Err(format!("no NFSv{} server answers at {address}", if is_v3 { 3 } else { 4 })),
        };
        let is_listed = matches!(survey.exports, Some(Ok(_)));
        PathAnswer { access, exports: is_listed.then(|| trial.listed.into_iter().map(|export| export.path).collect()) }
    }
}
