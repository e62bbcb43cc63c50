//! Judges whether this client may mount a path.

use std::path::Path;

use crate::adapters::rpc;
use crate::adapters::rpc::mount::Access;
use crate::doctor::facts::mount_trial::{Attempt, MountTrial};
use crate::report::finding::{Status, Verdict};

const MAX_SUGGESTIONS: usize = 3;

pub fn v3(trial: &MountTrial) -> Option<Verdict> {
    let is_listed = trial.listed.iter().any(|export| Path::new(&trial.path).starts_with(&export.path));
    let advice = (!is_listed && !trial.listed.is_empty()).then(|| {
        let paths: Vec<_> = trial.listed.iter().take(MAX_SUGGESTIONS).map(|export| export.path.as_str()).collect();
        let rule =
            if trial.path == "/" { "`fsid=0` makes an export / only for NFSv4" } else { "this path is not exported" };
        format!("{rule}: mount an export by its real path, such as {}", paths.join(" or "))
    });
    Some(judge("NFSv3", &trial.path, trial.v3.as_ref()?, advice, &trial.v4))
}

pub fn v4(trial: &MountTrial) -> Option<Verdict> {
    const CHECK_THE_PATH: &str = "check the path and that it is exported to this client; for NFSv4 it starts at the \
                                  export with `fsid=0`, if there is one";
    let (attempt, advice) = match trial.v4.clone()? {
        // nfs-ganesha hides an export from a caller whose port it refuses.
        Ok(hidden @ Attempt { access: Access::NoSuchPath, from_reserved_port: false }) => (
            Ok(Attempt { access: Access::Denied, ..hidden }),
            Some(format!("run this again with sudo, and {CHECK_THE_PATH}")),
        ),
        absent @ Ok(Attempt { access: Access::NoSuchPath, .. }) => (absent, Some(CHECK_THE_PATH.to_owned())),
        other => (other, None),
    };
    Some(judge("NFSv4", &trial.path, &attempt, advice, &trial.v3))
}

fn judge(
    version: &str,
    path: &str,
    attempt: &rpc::Result<Attempt>,
    advice: Option<String>,
    other_version: &Option<rpc::Result<Attempt>>,
) -> Verdict {
    let refused = |reason: &str| format!("an {version} mount of {path} is refused: {reason}");
    let mut verdict = match attempt {
        Err(error) => Verdict::could_not_tell(
            format!("the server did not answer an {version} request for {path} ({error})"),
            "read the server's log, and check that the exported folder is not on a hung mount",
        ),
        Ok(Attempt { access: Access::Granted, .. }) => {
            return Verdict::ok(format!("this client may mount {path} with {version}"));
        }
        Ok(Attempt { access: Access::Denied, from_reserved_port: false }) => Verdict::could_not_tell(
            format!(
                "an {version} request for {path} was refused, but it came from an unreserved port, unlike a real mount"
            ),
            advice
                .unwrap_or("run this again with sudo: an export without `insecure` takes only ports below 1024".into()),
        ),
        Ok(Attempt { access: Access::Denied, .. }) => Verdict::problem(
            refused("access denied"),
            advice.unwrap_or("add this client's address to the export, and run `exportfs -r` on the server".into()),
        ),
        Ok(Attempt { access: Access::NoSuchPath, .. }) => Verdict::problem(
            refused("no such folder"),
            advice.unwrap_or("check the path, or create it on the server".into()),
        ),
        Ok(Attempt { access: Access::WrongSecurity, .. }) => Verdict::could_not_tell(
            format!("{path} takes another kind of authentication than sec=sys, the only one that doctor has"),
            "try a real mount with the export's own `sec=` option",
        ),
        Ok(Attempt { access: Access::Failed(status), .. }) => {
            Verdict::problem(refused(&format!("error {status}")), "read the server's log")
        }
    };
    if matches!(other_version, Some(Ok(Attempt { access: Access::Granted, .. }))) {
        verdict.status = Status::Warning;
    }
    verdict
}
