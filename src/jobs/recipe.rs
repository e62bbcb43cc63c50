//! How a job is made.

use crate::engine::Job;
use crate::resources::KINDS;
use crate::settings::Settings;

pub struct Recipe {
    pub name: &'static str,
    pub about: &'static str,
    /// Is given a job of that name with nothing to do yet.
    pub build: fn(Job, &Request) -> Job,
}

/// What the user asked for.
pub struct Request<'a> {
    pub settings: &'a Settings,
    /// Whether the role `host-server` was named.
    pub is_for_the_hosts_server: bool,
}

impl Recipe {
    pub fn job(&self, request: &Request) -> Job {
        (self.build)(Job::new(self.name, &KINDS), request)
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
