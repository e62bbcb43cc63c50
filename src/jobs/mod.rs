//! The jobs and the roles. A new job is a file here and a line in [`ALL`].

pub mod before_serving;
pub mod disable_host_rpcbind;
mod ensure_iscsi;
mod ensure_nfs;
mod extras;
mod install;
pub mod load_nfsd;
mod longhorn_tools;
mod recipe;
mod stop_host_nfs_daemons;
mod tune_inotify;
mod unmount_at_shutdown;

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use self::install::SharedInstall;
pub use self::recipe::Recipe;
use self::recipe::Request;
use crate::engine::Job;
use crate::engine::applied::Applied;
use crate::input::shorten;
use crate::resources::package::InstalledEarlier;
use crate::settings::Settings;

/// In the order in which they run, whatever order was typed.
pub static ALL: &[&Recipe] = &[
    &stop_host_nfs_daemons::JOB,
    &tune_inotify::JOB,
    &disable_host_rpcbind::JOB,
    &load_nfsd::JOB,
    &ensure_nfs::JOB,
    &ensure_iscsi::JOB,
    &longhorn_tools::JOB,
    &unmount_at_shutdown::JOB,
    &extras::JOB,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Server,
    HostServer,
    Client,
    Longhorn,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Server, Self::HostServer, Self::Client, Self::Longhorn];

    pub fn jobs(self) -> Vec<&'static Recipe> {
        match self {
            Self::Server => vec![&tune_inotify::JOB, &disable_host_rpcbind::JOB, &load_nfsd::JOB],
            Self::HostServer => vec![&tune_inotify::JOB, &load_nfsd::JOB],
            Self::Client => vec![&ensure_nfs::JOB],
            Self::Longhorn => vec![&ensure_nfs::JOB, &ensure_iscsi::JOB, &longhorn_tools::JOB],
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
            Self::Role(Role::Longhorn) => {
                ("longhorn", "For a node of Longhorn's: ensure-nfs, ensure-iscsi, longhorn-tools")
            }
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
    let recipes: Vec<&Recipe> = ALL.iter().copied().filter(|recipe| named.contains(recipe)).collect();
    let brought = InstalledEarlier::default();
    let job = |(index, recipe): (usize, &&Recipe)| {
        let later = recipes[index + 1..].iter().filter_map(|later| later.packages).collect();
        Arc::new(recipe.job(&Request {
            settings,
            is_for_the_hosts_server: names.contains(&Name::Role(Role::HostServer)),
            jobs: recipes.iter().map(|recipe| recipe.name).collect(),
            known: ALL,
            shared_install: SharedInstall { later, brought: brought.clone() },
        }))
    };
    recipes.iter().enumerate().map(job).collect()
}

/// Refuses settings that are each valid, and wrong for these jobs together.
pub fn ensure_consistent(jobs: &[Arc<Job>], settings: &Settings) -> Result<()> {
    let names: Vec<_> = jobs.iter().map(|job| job.name).collect();
    if names.contains(&extras::JOB.name) { extras::refusals::validate_lists(settings, &names) } else { Ok(()) }
}

/// The job as it was last applied. Without a record, which older releases did not keep, it has `settings`.
pub fn as_applied(recipe: &Recipe, record: Option<&Applied>, settings: &Settings) -> Result<Arc<Job>> {
    let mut settings = settings.clone();
    if let Some(record) = record {
        let recorded = settings.as_recorded(recipe.settings, &record.settings);
        settings = recorded.with_context(|| format!("reading the settings with which {} was applied", recipe.name))?;
        settings.skips_state_folder = record.in_a_container;
    }
    let is_for_the_hosts_server = record.is_some_and(|record| record.role.is_some());
    let request = Request {
        settings: &settings,
        is_for_the_hosts_server,
        jobs: Vec::new(),
        known: ALL,
        shared_install: SharedInstall::default(),
    };
    let job = recipe.job(&request);
    Ok(Arc::new(Job { own_settings: Some(Arc::new(settings)), ..job }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_each_jobs_finding_and_checks() {
        let page = include_str!("../../docs/troubleshooting.md");
        for job in select(&Name::jobs().collect::<Vec<_>>(), &Settings::with(&[])) {
            for id in job.checks.iter().flat_map(|checks| (checks.ids)()).chain([job.name]) {
                assert!(page.contains(&format!("`{id}`")), "docs/troubleshooting.md does not explain {id}");
            }
        }
    }

    #[test]
    fn a_job_declares_only_settings_that_exist() {
        let flags = crate::settings::flags::flags_only();
        for key in ALL.iter().flat_map(|job| [job.settings, job.unrecorded_settings].concat()) {
            assert!(flags.get_arguments().any(|flag| flag.get_long() == Some(key)), "there is no --{key}");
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
