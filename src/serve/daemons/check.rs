//! The health check: calls each RPC service as a mounting client would. It adds no export, and works even if no export
//! allows loopback.

use std::net::Ipv4Addr;
use std::time::Duration;

use crate::adapters::nfsd::caches;
use crate::adapters::rpc::{self, Endpoint, Program, Protocol, nfs4};
use crate::serve::config::Config;
use crate::serve::daemons::{self, MOUNTD};

const NFSD: &str = "nfsd";
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A sound service on a server with time to spare answers well within this.
const QUICK_TIMEOUT: Duration = Duration::from_millis(100);
/// The probe's source address. No real client uses it, so its entry in the kernel's cache can safely be expired.
pub const PROBE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 78, 70, 83);

pub fn local(port: u16) -> Endpoint {
    Endpoint { timeout: PROBE_TIMEOUT, ..Endpoint::new((Ipv4Addr::LOCALHOST, port).into(), Protocol::Tcp) }
}

/// Makes an NFSv4 call that the kernel can accept or deny only after an upcall to mountd.
pub fn through_mountd(nfs_port: u16) -> rpc::Result<()> {
    call_through_mountd(local(nfs_port))
}

fn call_through_mountd(nfsd: Endpoint) -> rpc::Result<()> {
    caches::forget_client(PROBE_ADDRESS).map_err(|error| rpc::Error::Io(format!("{error:#}")))?;
    match nfs4::ping_minor_version(&mut nfsd.connect_from((PROBE_ADDRESS, 0).into())?, 0) {
        // The upcall precedes the version check, so even a disabled minor version shows that mountd has answered.
        Err(rpc::Error::Denied | rpc::Error::NotServed) => Ok(()),
        answer => answer,
    }
}

#[derive(Default)]
pub struct Findings {
    pub faults: Vec<String>,
    /// The services that did not answer.
    pub silent: Vec<&'static str>,
}

impl Findings {
    pub fn nfsd_is_silent(&self) -> bool {
        self.silent.contains(&NFSD)
    }
}

#[derive(Clone, Copy)]
enum Call {
    Ping(Endpoint, Program, u32),
    ThroughMountd(Endpoint),
}

impl Call {
    fn make(self, timeout: Duration) -> rpc::Result<()> {
        match self {
            Self::Ping(endpoint, program, version) => Endpoint { timeout, ..endpoint }.ping(program, version).map(drop),
            Self::ThroughMountd(nfsd) => call_through_mountd(Endpoint { timeout, ..nfsd }),
        }
    }
}

/// With `looks_up_names`, the call through mountd is skipped: each check would cause a reverse DNS look-up of the
/// probe's address.
///
/// Silent services must be waited for together, which takes a thread for each, and threads cost more than the calls. So
/// unless it `expects_silence`, it first tries whether all answer at once.
pub fn call_services(
    config: &Config,
    lockd_port: Option<u16>,
    looks_up_names: bool,
    expects_silence: bool,
) -> Findings {
    let calls = calls(config, lockd_port, looks_up_names);
    if !expects_silence && calls.iter().all(|(_, call)| call.make(QUICK_TIMEOUT).is_ok()) {
        return Findings::default();
    }
    let answers = rpc::call_in_parallel(calls.into_iter(), |(service, call)| (service, call.make(PROBE_TIMEOUT)));
    let mut findings = Findings::default();
    for (service, answer) in answers {
        if let Err(error) = answer {
            findings.faults.push(format!("{service} does not answer: {error}"));
            findings.silent.push(service);
        }
    }
    findings.faults.dedup();
    // With NFSv4 alone, mountd is probed through nfsd. If nfsd does not answer, that says nothing about mountd.
    if findings.nfsd_is_silent() && !config.has_v3() {
        findings.silent.retain(|service| *service != MOUNTD.name);
    }
    findings
}

fn calls(config: &Config, lockd_port: Option<u16>, looks_up_names: bool) -> Vec<(&'static str, Call)> {
    let nfs = local(config.ports.nfs);
    let mut calls = Vec::new();
    if config.has_v4() {
        calls.push((NFSD, Call::Ping(nfs, Program::NFS, 4)));
    }
    if config.has_v3() {
        calls.push((NFSD, Call::Ping(nfs, Program::NFS, 3)));
        calls.push((NFSD, Call::Ping(Endpoint { protocol: Protocol::Udp, ..nfs }, Program::NFS, 3)));
        for (name, service) in daemons::services(config) {
            calls.push((name, Call::Ping(local((service.port)(config)), service.program, service.versions[0])));
        }
        calls.extend(lockd_port.map(|port| ("lockd", Call::Ping(local(port), Program::LOCKD, 1))));
    } else if !looks_up_names {
        let answerer = if config.volumes.is_some() { "serve's thread for the kernel's questions" } else { MOUNTD.name };
        calls.push((answerer, Call::ThroughMountd(nfs)));
    }
    calls
}
