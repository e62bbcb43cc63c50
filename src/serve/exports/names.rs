//! The addresses of the clients that are given by name. mountd drops a name that does not resolve at the moment when it
//! reads its table, so `serve` looks names up too, keeps their last addresses, and tries again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};

use crate::adapters::exports::clients;
use crate::adapters::resolver;
use crate::host::{Host, program};
use crate::serve::sys::children::Child;
use crate::serve::sys::{clock, wait};
use crate::stop::Stop;

const GETENT_TIMEOUT: Duration = Duration::from_secs(15);
const CONCURRENT_LOOKUPS: usize = 32;

type Answers = Vec<(String, Vec<IpAddr>)>;

#[derive(Default)]
pub struct Names {
    /// Whether each name resolved when it was last looked up.
    resolves: BTreeMap<String, bool>,
    /// The names to look up next.
    due: BTreeSet<String>,
    in_flight: Option<Receiver<Answers>>,
    last_retry: Option<Instant>,
}

impl Names {
    /// Sets the names to track, and schedules a new look-up of each.
    pub fn want(&mut self, names: BTreeSet<String>) {
        self.resolves.retain(|name, _| names.contains(name));
        self.due = names;
    }

    /// The client's forms in mountd's table: its name, if that resolves, and its last addresses. mountd treats a name
    /// and its addresses as one client, so the addresses matter only if mountd's own look-up fails.
    pub fn spellings(&self, client: &str, addresses: &BTreeMap<String, Vec<IpAddr>>) -> Vec<String> {
        let addresses = addresses.get(client).into_iter().flatten().map(ToString::to_string);
        let is_usable = !clients::is_host_name(client) || self.resolves.get(client) == Some(&true);
        is_usable.then(|| client.to_owned()).into_iter().chain(addresses).collect()
    }

    pub fn failing(&self) -> impl Iterator<Item = &String> {
        self.resolves.iter().filter(|(_, resolves)| !**resolves).map(|(name, _)| name)
    }

    pub fn is_settled(&self) -> bool {
        self.due.is_empty() && self.in_flight.is_none()
    }

    /// Waits up to `timeout` for look-ups, and stores the results in `addresses`. Returns whether anything has changed.
    pub fn update(&mut self, addresses: &mut BTreeMap<String, Vec<IpAddr>>, timeout: Duration) -> bool {
        if self.in_flight.is_none() {
            if self.due.is_empty() && self.last_retry.is_some_and(|last| last.elapsed() >= clock::NAME_RETRY) {
                self.due = self.failing().cloned().collect();
            }
            if !self.due.is_empty() {
                let names = self.due.clone();
                self.in_flight = wait::run_on_a_thread(move || look_up(names).unwrap_or_default()).ok();
                self.due.retain(|_| self.in_flight.is_none());
            }
        }
        let Some(answers) = self.in_flight.as_ref().and_then(|answers| answers.recv_timeout(timeout).ok()) else {
            return false;
        };
        (self.in_flight, self.last_retry) = (None, Some(Instant::now()));
        let mut has_changed = false;
        for (name, found) in answers {
            has_changed |= self.resolves.insert(name.clone(), !found.is_empty()) != Some(!found.is_empty());
            if !found.is_empty() {
                has_changed |= addresses.insert(name, found.clone()) != Some(found);
            }
        }
        has_changed
    }
}

fn look_up(names: BTreeSet<String>) -> Result<Answers> {
    let host = &Host::resident(&Stop::never())?;
    let in_hosts_or_dns = async |name: String| {
        let addresses = resolver::resolve(&name).await.unwrap_or_default();
        (name, addresses)
    };
    let mut answers: Answers =
        host.block_on(stream::iter(names).map(in_hosts_or_dns).buffered(CONCURRENT_LOOKUPS).collect())?;
    for (name, addresses) in &mut answers {
        if addresses.is_empty() {
            *addresses = through_nss(host, name).unwrap_or_default();
        }
        addresses.sort();
        addresses.dedup();
    }
    Ok(answers)
}

/// Resolves with `getent`, since on a bare host mountd also uses other NSS sources, such as mDNS for `pi.local`. The
/// server image has none.
fn through_nss(host: &Host, name: &str) -> Result<Vec<IpAddr>> {
    let Some(getent) = program::find(host, "getent")? else { return Ok(Vec::new()) };
    let (sender, found) = mpsc::channel();
    let on_line = move |line: &str| {
        if let Some(address) = line.split(' ').next().and_then(|word| word.parse().ok()) {
            sender.send(address).ok();
        }
    };
    let _child =
        Child::spawn(host, &getent, &["ahosts".to_owned(), name.to_owned()], File::open("/dev/null")?, on_line)?;
    Ok(std::iter::from_fn(|| found.recv_timeout(GETENT_TIMEOUT).ok()).collect())
}
