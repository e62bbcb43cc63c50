//! The host's rpcbind and statd units: what state they are in, and the changes that take them out of the way.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::HOST_SERVERS;
use crate::adapters::rpcbind::{SERVICE, SOCKET};
use crate::adapters::systemd::unit_files::{self, Link};
use crate::adapters::systemd::{Systemd, Unit};
use crate::engine::setting::{self, DISABLED, ENABLED, MASKED, RUNNING, STOPPED, either};
use crate::engine::{Action, Plan, Setting};
use crate::exit::NotReady;

const STATD: &str = "rpc-statd.service";

pub struct Seen {
    rpcbind: Vec<SeenUnit>,
    statd_is_running: bool,
}

struct SeenUnit {
    unit: Unit,
    mask: String,
    /// None while the unit is masked: they then do nothing, and systemd would not remove them.
    links: Vec<Link>,
    own_copy: Option<PathBuf>,
}

impl Seen {
    pub fn rpcbind_is_running(&self) -> bool {
        self.rpcbind.iter().any(|seen| seen.unit.is_running())
    }
}

pub fn refuse_if_in_use(systemd: &Systemd, servers: &[Unit]) -> Result<()> {
    for server in servers {
        let state = match server {
            _ if server.is_running() => "active",
            _ if server.load_state == "loaded" && systemd.is_enabled(&server.name)? => "enabled",
            _ => continue,
        };
        bail!(
            "the host's own NFS server ({}) is {state}, and needs the host's rpcbind. Use the role host-server, \
             which keeps it, or disable that server. --force masks rpcbind all the same.",
            server.name
        );
    }
    Ok(())
}

pub fn observe(systemd: &Systemd, force: bool) -> Result<Seen> {
    let units = systemd.units(&[&[SOCKET, SERVICE, STATD][..], &HOST_SERVERS].concat())?;
    let ([socket, service, statd], servers) = units.split_first_chunk().context("systemd lists too few units")?;
    // Asked again here, so that nothing is masked on the strength of a first look that failed.
    if !force {
        refuse_if_in_use(systemd, servers)?;
    }
    let see = |name: &str, unit: &Unit| -> Result<SeenUnit> {
        let mask = setting::mask_state(name);
        let links = if mask == MASKED || unit_files::is_masked_until_reboot(name) {
            Vec::new()
        } else {
            unit_files::links(name)?
        };
        Ok(SeenUnit {
            unit: Unit { name: name.to_owned(), ..unit.clone() },
            mask,
            links,
            own_copy: unit_files::own_copy(name),
        })
    };
    Ok(Seen { rpcbind: vec![see(SOCKET, socket)?, see(SERVICE, service)?], statd_is_running: statd.is_running() })
}

/// Disable, mask, reload once, stop. In any other order, something could start the units again in between.
pub fn plan(seen: &Seen, plan: &mut Plan) -> Result<()> {
    if let Some(copy) = seen.rpcbind.iter().find_map(|seen| seen.own_copy.as_ref()) {
        return Err(NotReady::because(format!(
            "{} is a unit file of the host's own, and lies where the mask must go. Move it away, then run nfsprep again.",
            copy.display()
        )));
    }
    for SeenUnit { unit, links, .. } in &seen.rpcbind {
        for Link { path, target } in links.iter().cloned() {
            plan.want(Setting::UnitLink { unit: unit.name.clone(), path, target }, ENABLED, DISABLED);
        }
    }
    for SeenUnit { unit, mask, .. } in &seen.rpcbind {
        plan.want(Setting::UnitMask { unit: unit.name.clone() }, mask, MASKED);
    }
    // A mask is not in force before a reload, and systemd's NeedDaemonReload does not tell.
    if seen.rpcbind.iter().any(|seen| seen.mask != MASKED || seen.unit.load_state != "masked") {
        plan.act(Action::reload_systemd());
    }
    for SeenUnit { unit, .. } in &seen.rpcbind {
        plan.want(Setting::UnitRun { unit: unit.name.clone() }, either(unit.is_running(), RUNNING, STOPPED), STOPPED);
    }
    if seen.statd_is_running {
        plan.want(Setting::UnitRun { unit: STATD.to_owned() }, RUNNING, STOPPED);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::setting::{NOT_INSTALLED, UNMASKED};

    fn changes(mask: &str, load_state: &str, active_state: &str, enabled: bool) -> Vec<String> {
        let unit = Unit {
            name: SOCKET.to_owned(),
            load_state: load_state.to_owned(),
            active_state: active_state.to_owned(),
            has_job: false,
        };
        let link =
            Link { path: "/etc/systemd/system/sockets.target.wants/rpcbind.socket".into(), target: "/lib/x".into() };
        let seen =
            SeenUnit { unit, mask: mask.to_owned(), links: Vec::from_iter(enabled.then_some(link)), own_copy: None };
        let mut planned = Plan::default();
        plan(&Seen { rpcbind: vec![seen], statd_is_running: false }, &mut planned).unwrap();
        planned.describe_changes()
    }

    #[test]
    fn each_starting_state_gets_only_what_it_lacks() {
        let disable = "rpcbind.socket in sockets.target.wants: enabled -> disabled";
        let mask = "rpcbind.socket unit file: unmasked -> masked";
        let reload = "systemd's view of unit files: stale -> reloaded";
        let stop = "rpcbind.socket: running -> stopped";
        assert_eq!(changes(UNMASKED, "loaded", "active", true), [disable, mask, reload, stop]);
        assert_eq!(changes(UNMASKED, "loaded", "failed", false), [mask, reload]);
        assert_eq!(
            changes(NOT_INSTALLED, "not-found", "inactive", false),
            ["rpcbind.socket unit file: not installed -> masked", reload]
        );
        assert_eq!(changes(MASKED, "loaded", "inactive", false), [reload]);
        assert_eq!(changes(MASKED, "masked", "activating", false), [stop]);
        assert_eq!(changes(MASKED, "masked", "inactive", false), [""; 0]);
    }
}
