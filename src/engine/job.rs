//! What the engine needs to know of a job.

use std::fmt;

use anyhow::Result;

use super::Plan;
use crate::host::{Door, Host};
use crate::settings::Settings;

/// Observes the host and adds what it finds to the plan. It changes nothing. If it fails, none of its plan is carried out.
pub type Step = fn(&Host, &Settings, &mut Plan) -> Result<()>;

pub struct Job {
    pub name: &'static str,
    pub about: &'static str,
    pub steps: &'static [Step],
    pub needs_host_network: bool,
    /// Whether `--host-root` applies to it.
    pub can_chroot: bool,
    /// A job that must have succeeded, if it was asked for too, before this one changes anything.
    pub after: Option<&'static Job>,
    /// Refuses the whole run, before any job changes anything. The steps must not pass while it refuses.
    pub admit: fn(&Host, &Settings) -> Result<()>,
    /// Waits for work that an earlier run left going. The job's lock is held.
    pub before_changes: fn(&Host) -> Result<()>,
    /// Waits for work that would spoil a revert. The job's lock is not yet held.
    pub before_revert: fn(&Host) -> Result<()>,
    /// The units that it masks. `watch` listens to systemd about them.
    pub masks: &'static [&'static str],
    /// Whether `watch` should look again when the host's mounts change.
    pub follows_mounts: bool,
}

impl Job {
    /// What a job has unless it says otherwise.
    pub const PLAIN: Self = Self {
        name: "",
        about: "",
        steps: &[],
        needs_host_network: false,
        can_chroot: false,
        after: None,
        admit: |_, _| Ok(()),
        before_changes: |_| Ok(()),
        before_revert: |_| Ok(()),
        masks: &[],
        follows_mounts: false,
    };

    pub fn door(&self, settings: &Settings) -> Door {
        settings.host_root.clone().filter(|_| self.can_chroot).map_or(Door::Namespaces, Door::Root)
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
