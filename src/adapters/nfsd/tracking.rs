//! How the kernel remembers its NFSv4 clients, which may reclaim their locks after a restart only if it does. It
//! chooses a method once, when the threads start, and tells which only in its log.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::cld_pipe::PIPE;
use super::other_daemons::{self, Kind};
use crate::host::{Host, files, kernel_log};
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Nfsdcld,
    /// What the kernel falls back to when its first calls to nfsdcld go wrong, as they can where two answer.
    OldNfsdcld,
    /// It runs the host's nfsdcltrack for each client.
    Helper,
    /// It keeps the folder `v4recovery` by itself.
    Folder,
    Untracked,
}

/// The client tracking of this network namespace's server, while its threads run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tracking {
    /// `None` if the log cannot be read, or no longer reaches back to the start.
    pub method: Option<Method>,
    /// How many nfsdcld processes run, including those of `nfsprep serve`.
    pub nfsdclds: usize,
    /// Whether one of them has the kernel's pipe open.
    pub is_connected: bool,
}

impl Tracking {
    pub fn observe(host: &Host) -> Result<Self> {
        let mut tracking = Self { method: logged_method(host)?, ..Self::default() };
        for daemon in other_daemons::find_including_serve(host)?.iter().filter(|daemon| daemon.kind == Kind::Nfsdcld) {
            tracking.nfsdclds += 1;
            tracking.is_connected |= daemon.process.has_open(host, |file| file.ends_with(PIPE))?;
        }
        Ok(tracking)
    }
}

/// A problem if tracking through nfsdcld did not start. Call it after a cold start, with this network namespace's
/// rpc_pipefs mounted at `pipefs`.
pub fn tracking_problem(host: &Host, pipefs: &Path) -> Result<Option<Problem>> {
    let has_pipe = files::exists(host, pipefs.join(PIPE))?;
    let problem = |why| {
        Problem::new(
            format!(
                "NFSv4 client tracking did not start properly: {why}. At a restart, clients can stall for the whole grace \
                 period and lose their locks"
            ),
            "Stop any other nfsdcld of this node, as --prepare does. Then stop the server with its threads, and start it \
             again. `dmesg | grep NFSD` has the kernel's words.",
        )
    };
    Ok(why_not_started(logged_method(host)?, has_pipe).map(problem))
}

/// Why an nfsdcld that runs does not track the clients. The pipe shows the current state, so it takes precedence over
/// the log.
pub fn why_not_started(method: Option<Method>, has_pipe: bool) -> Option<&'static str> {
    match (method, has_pipe) {
        (Some(Method::OldNfsdcld), true) => Some("the kernel took nfsdcld for an old one, as it can when two answer"),
        (_, true) => None,
        (Some(Method::Helper), false) => Some("the kernel did not reach nfsdcld, and runs the host's nfsdcltrack"),
        (Some(Method::Folder), false) => Some("the kernel did not reach nfsdcld, and keeps a list of its own"),
        (_, false) => Some("the kernel did not reach nfsdcld"),
    }
}

fn logged_method(host: &Host) -> Result<Option<Method>> {
    let network = fs::metadata("/proc/thread-self/ns/net").context("reading this network's number")?.ino();
    Ok(method_at_last_start(&kernel_log::messages(host, |text| text.starts_with("NFSD: ")), network))
}

/// The log has the server starts of all network namespaces. Each start logs its method, and then a line with its grace
/// period and its namespace.
fn method_at_last_start(log: &[String], network: u64) -> Option<Method> {
    let is_a_start =
        |line: &&String| line.starts_with("NFSD: starting ") || line.starts_with("NFSD: no clients to reclaim");
    let namespace_suffix = format!("(net {network:x})");
    let start = log.iter().rposition(|line| is_a_start(&line) && line.ends_with(&namespace_suffix))?;
    log[..start].iter().rev().take_while(|line| !is_a_start(line)).find_map(|line| method_in(line))
}

fn method_in(line: &str) -> Option<Method> {
    let beginnings = [
        ("NFSD: Using nfsdcld ", Method::Nfsdcld),
        ("NFSD: Using old nfsdcld ", Method::OldNfsdcld),
        ("NFSD: Using UMH ", Method::Helper),
        ("NFSD: Using legacy ", Method::Folder),
        ("NFSD: Unable to initialize client recovery tracking", Method::Untracked),
    ];
    beginnings.into_iter().find(|(beginning, _)| line.starts_with(beginning)).map(|(_, method)| method)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_start_in_this_network_counts() {
        let good = "NFSD: Using nfsdcld client tracking operations.";
        let old = "NFSD: Using old nfsdcld client tracking operations.";
        let failed = "NFSD: Unable to initialize client recovery tracking! (-110)";
        let hint = "NFSD: Is nfsdcld running? If not, enable CONFIG_NFSD_LEGACY_CLIENT_TRACKING.";
        let grace = "NFSD: starting 90-second grace period (net f0000000)";
        let no_grace = "NFSD: no clients to reclaim, skipping NFSv4 grace period (net f0000000)";
        let ended = "NFSD: all clients done reclaiming, ending NFSv4 grace period (net f0000000)";
        let elsewhere = "NFSD: starting 90-second grace period (net f0000123)";
        for (log, expected) in [
            (&[][..], None),
            (&[good, grace, ended], Some(Method::Nfsdcld)),
            (&[old, grace, good, no_grace], Some(Method::Nfsdcld)),
            (&[good, no_grace, old, grace], Some(Method::OldNfsdcld)),
            (&[good, grace, failed, hint, elsewhere], Some(Method::Nfsdcld)),
            (&[good, elsewhere, failed, hint, grace], Some(Method::Untracked)),
            (&[old, elsewhere, grace], None),
            (&[old, elsewhere], None),
        ] {
            let log: Vec<String> = log.iter().map(ToString::to_string).collect();
            assert_eq!(method_at_last_start(&log, 0xf000_0000), expected, "{log:?}");
        }
    }

    #[test]
    fn without_a_log_the_pipe_decides() {
        for (method, has_pipe, has_started) in [
            (None, true, true),
            (None, false, false),
            (Some(Method::Nfsdcld), true, true),
            (Some(Method::Nfsdcld), false, false),
            (Some(Method::OldNfsdcld), true, false),
            (Some(Method::Helper), false, false),
        ] {
            assert_eq!(why_not_started(method, has_pipe).is_none(), has_started, "{method:?} {has_pipe}");
        }
    }
}
