//! How a job is made.

use super::install::{Along, Needs};
use crate::engine::Job;
use crate::resources::KINDS;
use crate::settings::{NfsdMount, Settings, keys};

pub struct Recipe {
    pub name: &'static str,
    pub about: &'static str,
    /// What an earlier job of the same run is to install for this one, so that the package manager runs once.
    pub packages: Option<Needs>,
    /// Is given a job of that name with nothing to do yet.
    pub build: fn(Job, &Request) -> Job,
}

/// What the user asked for.
pub struct Request<'a> {
    pub settings: &'a Settings,
    /// Whether the role `host-server` was named.
    pub is_for_the_hosts_server: bool,
    /// All those of the run.
    pub jobs: Vec<&'static str>,
    pub along: Along,
}

impl Recipe {
    pub fn job(&self, request: &Request) -> Job {
        let mut remembered = request.settings.in_force.only(keys::of_job(self.name));
        // To the host, that is what it is.
        if request.settings.nfsd_mount == NfsdMount::Hold && keys::of_job(self.name).contains(&"nfsd-mount") {
            remembered.set("nfsd-mount", "transient");
        }
        (self.build)(Job { remembered, ..Job::new(self.name, &KINDS) }, request)
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Recipe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
