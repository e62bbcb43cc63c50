//! Judges whether this client may mount a path.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;

use crate::adapters::rpc;
use crate::adapters::rpc::mount::Access;
use crate::doctor::facts::mount_trial::{Attempt, MountTrial};
use crate::report::finding::{Status, Verdict};

const MAX_SUGGESTIONS: usize = 3;
const NFS4_ROOT_ADVICE: &str = "this client is on the export's list. For NFSv4 a path starts at the export with `fsid=0`, \
    and a server in a container may have no root without one: `nfsprep doctor server` on its node says";

pub fn v3(trial: &MountTrial) -> Option<Verdict> {
    let is_listed = trial.listed.iter().any(|export| Path::new(&trial.path).starts_with(&export.path));
    let advice = (!is_listed && !trial.listed.is_empty()).then(|| {
        let paths: Vec<_> = trial.listed.iter().take(MAX_SUGGESTIONS).map(|export| export.path.as_str()).collect();
        let rule =
            if trial.path == "/" { "`fsid=0` makes an export / only for NFSv4" } else { "this path is not exported" };
        format!("{rule}: mount an export by its real path, such as {}", paths.join(" or "))
    });
    Some(judge("NFSv3", trial, trial.v3.as_ref()?, advice, &trial.v4))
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
        absent @ Ok(Attempt { access: Access::NoSuchPath, .. }) => match export_lists_client(trial) {
            Some(true) => (absent, Some(NFS4_ROOT_ADVICE.to_owned())),
            Some(false) => (absent, Some(cure_for_a_denial(trial))),
            None => (absent, Some(CHECK_THE_PATH.to_owned())),
        },
        other => (other, None),
    };
    Some(judge("NFSv4", trial, &attempt, advice, &trial.v3))
}

fn judge(
    version: &str,
    trial: &MountTrial,
    attempt: &rpc::Result<Attempt>,
    advice: Option<String>,
    other_version: &Option<rpc::Result<Attempt>>,
) -> Verdict {
    let path = &trial.path;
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
        Ok(Attempt { access: Access::Denied, .. }) => {
            Verdict::problem(refused("access denied"), advice.unwrap_or_else(|| cure_for_a_denial(trial)))
        }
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

fn cure_for_a_denial(trial: &MountTrial) -> String {
    match export_lists_client(trial) {
        Some(true) => {
            "this client is on the export's list, so the server cannot export that folder, as from a container's overlay, or \
             sees another address, as behind NAT. `nfsprep doctor server` on its node names the file system"
                .to_owned()
        }
        Some(false) => {
            let address = trial.own_address.map(|address| format!(", {address},")).unwrap_or_default();
            format!("add this client's address{address} to the export. Any server but nfsprep's must then reload its exports")
        }
        None => "check that the export's list covers this client, as the server resolves its name. If it does, run \
                 `nfsprep doctor server` on the server's node"
            .to_owned(),
    }
}

/// Whether an export of the path lists this client. `None` if that depends on name resolution, or there is no list.
fn export_lists_client(trial: &MountTrial) -> Option<bool> {
    let mut exports = trial.listed.iter().filter(|export| Path::new(&trial.path).starts_with(&export.path)).peekable();
    let mut verdict = exports.peek().map(|_| false);
    for export in exports {
        let answers: Vec<_> = export.clients.iter().map(|client| covers(client, trial.own_address?)).collect();
        if answers.is_empty() || answers.contains(&Some(true)) {
            return Some(true);
        }
        verdict = verdict.filter(|_| !answers.contains(&None));
    }
    verdict
}

fn covers(client: &str, address: IpAddr) -> Option<bool> {
    if client == "*" {
        return Some(true);
    }
    let Some((network, mask)) = client.split_once('/') else { return Some(client.parse::<IpAddr>().ok()? == address) };
    let network = network.parse().ok()?;
    let network = mask.parse().map_or_else(
        |_| IpNet::with_netmask(network, mask.parse().ok()?).ok(),
        |length| IpNet::new(network, length).ok(),
    );
    Some(network?.contains(&address))
}
