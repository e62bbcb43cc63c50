//! What keeps a setting from going back to its old value.

use anyhow::Result;

use crate::adapters::nfsd::{self, Access};
use crate::adapters::rpc::PORTMAPPER_PORT;
use crate::adapters::rpcbind;
use crate::adapters::systemd::unit_files;
use crate::engine::journal::Journal;
use crate::engine::setting::Setting;
use crate::host::{Host, files};

pub enum Obstacle {
    ForGood(String),
    /// The entry stays in the journal.
    ForNow {
        why: String,
        cure: &'static str,
    },
}

pub fn to_restoring(host: &Host, setting: &Setting, journal: &Journal) -> Result<Option<Obstacle>> {
    let for_good = |why: &str| Some(Obstacle::ForGood(why.to_owned()));
    Ok(match setting {
        Setting::NfsdMount | Setting::NfsdVersions => match nfsd::access(None)? {
            Access::NoModule => for_good("the nfsd module is no longer loaded"),
            Access::Open(control) if !control.is_serving()? => None,
            _ => Some(Obstacle::ForNow {
                why: "nfsd is serving".to_owned(),
                cure: "Stop the NFS server (or its orphans, with `apply --stop-orphans`)",
            }),
        },
        Setting::UnitLink { path, target, .. } if !path.with_file_name(target).exists() && target.is_absolute() => {
            for_good("its unit is no longer installed")
        }
        Setting::UnitRun { unit } => {
            let is_ours = journal.entry(&Setting::UnitMask { unit: unit.clone() }).is_some();
            if !unit_files::is_installed(unit) {
                for_good("it is no longer installed")
            } else if unit_files::is_masked_until_reboot(unit) || (unit_files::is_masked(unit) && !is_ours) {
                for_good("someone else masked it, and a masked unit cannot start")
            } else {
                port_taken(host)?
            }
        }
        Setting::Folder { path } => {
            let is_foreign =
                |file: &std::path::PathBuf| journal.entry(&Setting::DropIn { path: file.clone() }).is_none();
            files::list(path)?.iter().any(is_foreign).then(|| for_good("it holds someone else's files")).flatten()
        }
        _ => None,
    })
}

/// Every unit that nfsprep stops needs port 111 to start again.
fn port_taken(host: &Host) -> Result<Option<Obstacle>> {
    let holders = rpcbind::holders_of_the_port(host)?;
    Ok(holders.iter().find(|holder| !rpcbind::is_one_of_the_units(holder)).map(|holder| {
        let (whose, cure) =
            if holder.is_the_hosts() { ("the host's", "Stop that process") } else { ("a pod's", "Remove that pod") };
        Obstacle::ForNow { why: format!("{whose} {holder} still holds port {PORTMAPPER_PORT}"), cure }
    }))
}
