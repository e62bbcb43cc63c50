//! What a job can have `doctor` examine: each joins the gathering of some facts to the tables that judge them.

use std::path::Path;

use anyhow::Result;

use super::checks;
use super::facts::{client, inotify, ports, server};
use super::report::listings;
use crate::adapters::nfsd::{self, USUAL_STATE_DIR};
use crate::adapters::rpc::PORTMAPPER_PORT;
use crate::engine::Checks;
use crate::host::{Host, mounts};
use crate::report::finding::{Check, Examination, ids, judge};
use crate::settings::Settings;

pub const INOTIFY: Checks = Checks {
    ids: || ids(checks::INOTIFY),
    examine: |host, _| judged(checks::INOTIFY, &inotify::gather(host)?),
    adapt: |_, _| Ok(()),
};

pub const PORT_111: Checks = Checks {
    ids: || ids(checks::RPCBIND),
    examine: |host, _| judged(checks::RPCBIND, &ports::held(host, &[PORTMAPPER_PORT])?),
    adapt: |_, _| Ok(()),
};

pub const CLIENT: Checks = Checks {
    ids: || ids(checks::CLIENT),
    examine: |host, settings| judged(checks::CLIENT, &client::gather(host, settings)?),
    adapt: |_, _| Ok(()),
};

pub const SERVER: Checks = Checks {
    ids: || [ids(checks::SERVICES), ids(checks::SERVER)].concat(),
    examine: |host, settings| {
        let server = server::gather(host, settings)?;
        let mut findings = judge(checks::SERVICES, &server.survey);
        findings.extend(judge(checks::SERVER, &server));
        Ok(Examination { findings, rpc: Some(listings(&server.survey)) })
    },
    adapt: use_the_servers_state_volume,
};

fn judged<Facts>(table: &[Check<Facts>], facts: &Facts) -> Result<Examination> {
    Ok(Examination { findings: judge(table, facts), rpc: None })
}

/// The state folder that matters beside a pod's server is that pod's volume, wherever doctor itself runs.
fn use_the_servers_state_volume(host: &Host, settings: &mut Settings) -> Result<()> {
    let usual = Path::new(USUAL_STATE_DIR);
    if settings.state_dir == usual
        && let Some(daemon) = nfsd::server_daemon(host)?
        && !daemon.is_the_hosts(host)?
        && mounts::of_process(host, &daemon, |_| true)?.iter().any(|mount| mount.mount_point == usual)
    {
        settings.state_dir = daemon.path(&format!("root{USUAL_STATE_DIR}"));
    }
    Ok(())
}
