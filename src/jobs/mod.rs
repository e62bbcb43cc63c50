//! The jobs and the roles. A new job is a file here and a line in [`ALL`].

pub mod disable_host_rpcbind;
mod ensure_nfs;
mod install;
pub mod load_nfsd;
mod recipe;
mod tune_inotify;

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

pub use self::recipe::Recipe;
use self::recipe::Request;
use crate::engine::Job;
use crate::input::shorten;
use crate::settings::Settings;

/// In the order in which they run, whatever order was typed.
pub static ALL: &[&Recipe] = &[&tune_inotify::JOB, &disable_host_rpcbind::JOB, &load_nfsd::JOB, &ensure_nfs::JOB];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    HostServer,
    Client,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Server, Self::HostServer, Self::Client];

    pub fn jobs(self) -> Vec<&'static Recipe> {
        match self {
            Self::Server => vec![&tune_inotify::JOB, &disable_host_rpcbind::JOB, &load_nfsd::JOB],
            Self::HostServer => vec![&tune_inotify::JOB, &load_nfsd::JOB],
            Self::Client => vec![&ensure_nfs::JOB],
        }
    }
}

/// What a user names on the command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Name {
    Role(Role),
    Job(&'static Recipe),
}

impl Name {
    fn all() -> impl Iterator<Item = Self> {
        Role::ALL.map(Self::Role).into_iter().chain(Self::jobs())
    }

    pub fn jobs() -> impl Iterator<Item = Self> {
        ALL.iter().copied().map(Self::Job)
    }

    fn word_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::Role(Role::Server) => {
                ("server", "For an NFS server in a pod: tune-inotify, disable-host-rpcbind, load-nfsd")
            }
            Self::Role(Role::HostServer) => ("host-server", "For the host's own NFS server: tune-inotify, load-nfsd"),
            Self::Role(Role::Client) => ("client", "For a node that mounts NFS: ensure-nfs"),
            Self::Job(job) => (job.name, job.about),
        }
    }

    pub fn choices() -> String {
        Self::all().map(|name| name.word_and_help().0).collect::<Vec<_>>().join(", ")
    }
}

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(word: &str) -> Result<Self> {
        Self::all()
            .find(|name| name.word_and_help().0.eq_ignore_ascii_case(word))
            .ok_or_else(|| anyhow!("unknown job or role {:?}; give one of: {}", shorten(word), Self::choices()))
    }
}

pub fn name_parser() -> impl TypedValueParser<Value = Name> {
    let choices = Name::all().map(Name::word_and_help).map(|(word, help)| PossibleValue::new(word).help(help));
    PossibleValuesParser::new(choices).try_map(|word| word.parse::<Name>())
}

/// Each job that the names stand for, once, in running order.
pub fn select(names: &[Name], settings: &Settings) -> Vec<Arc<Job>> {
    let expand = |name: &Name| match *name {
        Name::Role(role) => role.jobs(),
        Name::Job(job) => vec![job],
    };
    let mut named: Vec<&Recipe> = names.iter().flat_map(expand).collect();
    if settings.no_rpcbind && named.contains(&&ensure_nfs::JOB) {
        named.push(&disable_host_rpcbind::JOB);
    }
    let request = Request { settings, is_for_the_hosts_server: names.contains(&Name::Role(Role::HostServer)) };
    ALL.iter().filter(|recipe| named.contains(recipe)).map(|recipe| Arc::new(recipe.job(&request))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_each_jobs_finding_and_checks() {
        let page = include_str!("../../docs/troubleshooting.md");
        for job in select(&Name::jobs().collect::<Vec<_>>(), &Settings::with(&[])) {
            for id in job.checks.iter().flat_map(|checks| (checks.ids)()).chain([job.name]) {
                assert!(page.contains(&format!("\n| `{id}` |")), "docs/troubleshooting.md has no row for {id}");
            }
        }
    }

    #[test]
    fn jobs_run_once_each_and_in_their_own_order() {
        for (names, flags, expected) in [
            ("client server load-nfsd", &[][..], "[tune-inotify, disable-host-rpcbind, load-nfsd, ensure-nfs]"),
            ("Host-Server", &[], "[tune-inotify, load-nfsd]"),
            ("client", &["--no-rpcbind"], "[disable-host-rpcbind, ensure-nfs]"),
            ("tune-inotify", &["--no-rpcbind"], "[tune-inotify]"),
        ] {
            let names: Vec<Name> = names.split(' ').map(|name| name.parse().unwrap()).collect();
            assert_eq!(format!("{:?}", select(&names, &Settings::with(flags))), expected);
        }
    }
}
