//! Handles the queries and commands from `nfsprep exports`, `nfsprep clients`, doctor and a successor.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::context::Server;
use super::kernel::RunningKernel;
use super::served::Served;
use super::supervise;
use crate::adapters::rpc::nlm;
use crate::adapters::serve_socket::{Description, Warning};
use crate::adapters::{addresses, tcp_connections};
use crate::host::Host;
use crate::serve::control::inbox::Command;
use crate::serve::daemons::{Launcher, check};
use crate::serve::recovery::moves;
use crate::serve::sys::mount_namespace::TABLES;

pub fn describe(server: &mut Server) -> Description {
    let Launcher { host, config, .. } = server.launcher;
    if server.running.is_none() {
        return Description { is_owner: server.ownership.is_some(), ..Description::default() };
    }
    supervise::count_traffic(server);
    let holders = server.state.lock_holders(host);
    let (exports, places) = (server.served.describe(&server.traffic), server.served.places());
    // A private volume's device says nothing about the disk that has its file.
    let disks = if server.served.volumes().is_some() { &[] } else { &places[..] };
    let risks = server.state.location().map(|state| moves::risks(&exports, disks, &state)).unwrap_or_default();
    Description {
        is_owner: true,
        exports,
        warnings: server.served.warnings().into_iter().map(Warning).collect(),
        places,
        risks_of_a_move: risks.into_iter().map(Warning).collect(),
        second_address: second_address_in_use(host, config.ports.nfs),
        nfs_port: config.ports.nfs,
        has_v3: config.has_v3(),
        mounted_over_v3: mounted_over_v3(),
        lock_holders: BTreeSet::from_iter(holders.iter().flatten().map(|holder| holder.address)).into_iter().collect(),
        lock_holders_error: holders.err().filter(|_| config.has_v3()).map(|error| format!("{error:#}")),
    }
}

fn second_address_in_use(host: &Host, port: u16) -> Option<IpAddr> {
    let (all, connections) = (addresses::list(host).ok()?, tcp_connections::to_port(host, port).ok()?);
    let used = BTreeSet::from_iter(connections.iter().filter(|it| it.is_in_use()).map(|it| it.own.ip()));
    used.into_iter().find(|&address| moves::is_a_second_address(address, &all))
}

/// mountd's `rmtab` has a line for each mount, `ADDRESS:PATH:COUNT`, with a semicolon for each colon of an IPv6
/// address.
fn mounted_over_v3() -> Vec<IpAddr> {
    let list = std::fs::read_to_string(Path::new(TABLES).join("rmtab")).unwrap_or_default();
    let addresses = list.lines().filter_map(|line| line.split(':').next()?.replace(';', ":").parse::<IpAddr>().ok());
    BTreeSet::from_iter(addresses.map(|address| address.to_canonical())).into_iter().collect()
}

pub fn carry_out(server: &mut Server, command: Command) -> Result<()> {
    let (host, running) = (server.launcher.host, server.running.as_mut().context("it does not serve")?);
    match command {
        Command::Forget(path) => {
            let Served::Exports(exports) = &mut server.served else { bail!("private volumes have no disk to forget") };
            let kernel = &mut RunningKernel { running, state: &mut server.state, traffic: &mut server.traffic };
            let forgotten = exports.forget(host, kernel, &path);
            supervise::check(server);
            forgotten
        }
        Command::DropLocks(address) => {
            let [port, _] = running.lockd_ports().context("this server has no NFSv3")?;
            for holder in server.state.lock_holders(host)?.iter().filter(|holder| holder.address == address) {
                nlm::report_restart(&mut check::local(port).connect_reserved()?, holder).context("calling lockd")?;
            }
            tracing::info!("dropped the NFSv3 locks of {address}, as was asked");
            Ok(())
        }
    }
}
