//! Whether a mount would work: calls each service, and asks each volume. It adds no export, and needs loopback to be
//! no allowed client.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use anyhow::Result;

use super::config::Config;
use super::daemons::{self, MOUNTD};
use super::exports::Checked;
use super::{kernel, patience};
use crate::adapters::rpc::{self, Endpoint, Program, Protocol, mount, nfs4};

const PATIENCE: Duration = Duration::from_secs(3);
/// A client that is nobody else, so that the kernel may be made to forget it.
const STRANGER: Ipv4Addr = Ipv4Addr::new(127, 78, 70, 83);

pub fn local(port: u16) -> Endpoint {
    Endpoint { timeout: PATIENCE, ..Endpoint::new((Ipv4Addr::LOCALHOST, port).into(), Protocol::Tcp) }
}

/// Makes an NFSv4 call that the kernel can answer, with yes or no, only after it has asked mountd.
pub fn through_mountd(nfs_port: u16) -> rpc::Result<()> {
    kernel::forget_client(STRANGER).map_err(|error| rpc::Error::Io(format!("{error:#}")))?;
    match nfs4::ping_minor_version(&mut local(nfs_port).connect_from(STRANGER.into())?, 0) {
        Err(rpc::Error::Denied) => Ok(()),
        answer => answer,
    }
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<String>,
    /// The services that did not answer.
    pub silent: Vec<&'static str>,
    pub a_volume_hangs: bool,
}

/// A volume's probe that has not come back. No other is sent after it.
struct Stuck {
    path: String,
    answer: Receiver<Result<()>>,
}

pub struct Checker {
    state_folder: PathBuf,
    lockd_port: Option<u16>,
    stuck: Vec<Stuck>,
}

type Call<'a> = (&'static str, Box<dyn Fn() -> rpc::Result<Option<String>> + Send + Sync + 'a>);

impl Checker {
    pub fn new(state_folder: PathBuf, lockd_port: Option<u16>) -> Self {
        Self { state_folder, lockd_port, stuck: Vec::new() }
    }

    pub fn check(&mut self, config: &Config, exports: &Arc<Checked>) -> Result<Findings> {
        let calls = calls(config, exports, self.lockd_port);
        let mut findings = Findings::default();
        let answers = std::thread::scope(|scope| {
            let answers = scope.spawn(|| rpc::at_once(calls.iter(), |(service, call)| (*service, call())));
            self.ask_volumes(exports, &mut findings)?;
            anyhow::Ok(answers.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
        })?;
        for (service, answer) in answers {
            match answer {
                Ok(fault) => findings.faults.extend(fault),
                Err(error) => {
                    findings.faults.push(format!("{service} does not answer: {error}"));
                    findings.silent.push(service);
                }
            }
        }
        findings.faults.dedup();
        // A call through busy threads says nothing of mountd.
        if findings.silent.contains(&"nfsd") && !config.has_v3() {
            findings.silent.retain(|service| *service != MOUNTD.name);
        }
        Ok(findings)
    }

    fn ask_volumes(&mut self, exports: &Arc<Checked>, findings: &mut Findings) -> Result<()> {
        let state_folder = format!("the state folder {}", self.state_folder.display());
        let names: Vec<&String> = exports.volumes.iter().map(|volume| &volume.path).chain([&state_folder]).collect();
        self.stuck.retain(|stuck| matches!(stuck.answer.try_recv(), Err(TryRecvError::Empty)));
        let mut hung = self.stuck.iter().map(|stuck| stuck.path.clone()).find(|path| names.contains(&path));
        if hung.is_none() {
            let (exports, folder) = (Arc::clone(exports), self.state_folder.clone());
            let answer =
                patience::in_turn((0..names.len()).collect(), move |index| match exports.volumes.get(index) {
                    Some(volume) => volume.probe(),
                    None => Ok(rustix::fs::statvfs(&folder).map(drop)?),
                })?;
            for &name in &names {
                match answer.recv_timeout(PATIENCE) {
                    Ok(probed) => findings.faults.extend(probed.err().map(|error| format!("{name}: {error:#}"))),
                    Err(_) => {
                        self.stuck.push(Stuck { path: name.clone(), answer });
                        hung = Some(name.clone());
                        break;
                    }
                }
            }
        }
        findings.a_volume_hangs = hung.is_some();
        findings.faults.extend(hung.map(|name| format!("{name} does not answer")));
        Ok(())
    }
}

fn calls<'a>(config: &Config, exports: &'a Checked, lockd_port: Option<u16>) -> Vec<Call<'a>> {
    let ports = config.ports;
    let ping = |service, endpoint: Endpoint, program, version| -> Call<'a> {
        (service, Box::new(move || endpoint.ping(program, version).map(|_| None)))
    };
    let mut calls = Vec::new();
    if config.has_v4() {
        calls.push(ping("nfsd", local(ports.nfs), Program::NFS, 4));
    }
    if config.has_v3() {
        calls.extend([
            ping("nfsd", local(ports.nfs), Program::NFS, 3),
            ping("nfsd", Endpoint { protocol: Protocol::Udp, ..local(ports.nfs) }, Program::NFS, 3),
            (MOUNTD.name, Box::new(move || unlisted(ports.mountd, exports))),
        ]);
        for (name, service) in daemons::services(config).filter(|(name, _)| *name != MOUNTD.name) {
            calls.push(ping(name, local((service.port)(config)), service.program, service.versions[0]));
        }
        calls.extend(lockd_port.map(|port| ping("lockd", local(port), Program::LOCKD, 1)));
    } else if !exports.exports.iter().any(|export| is_matched_by_name(&export.client)) {
        calls.push((MOUNTD.name, Box::new(move || through_mountd(ports.nfs).map(|()| None))));
    }
    calls
}

/// For these, mountd looks up the name of each new client, and would ask DNS about the stranger at every check.
fn is_matched_by_name(client: &str) -> bool {
    client != "*" && client.contains(['*', '?', '[', '@'])
}

/// mountd leaves out a path if it can resolve none of its clients' names.
fn unlisted(port: u16, exports: &Checked) -> rpc::Result<Option<String>> {
    let listed: HashSet<String> =
        mount::exports(&mut local(port).connect()?)?.into_iter().map(|export| export.path).collect();
    let missing = exports.volumes.iter().find(|volume| !listed.contains(&volume.path));
    Ok(missing.map(|volume| {
        format!("mountd does not export {}; do its clients' names resolve? SIGHUP tries again", volume.path)
    }))
}
