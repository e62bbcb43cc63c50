//! A kernel parameter that holds numbers.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::drop_in::DropIn;
use super::words::ABSENT;
use crate::engine::{AnyResource, Kind, Plan, Resource, Step, Transition};
use crate::host::{Host, sysctl};
use crate::settings::Settings;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sysctl {
    pub name: String,
}

impl Kind for Sysctl {
    const NAME: &'static str = "sysctl";
}

impl Resource for Sysctl {
    fn item(&self) -> String {
        self.name.clone()
    }

    fn read(&self, host: &Host) -> Result<String> {
        Ok(sysctl::read(host, &self.name)?.unwrap_or(ABSENT.to_owned()))
    }

    fn write(&self, host: &Host, value: &str) -> Result<()> {
        sysctl::write(host, &self.name, value)
    }

    fn is_valid(&self, value: &str) -> bool {
        value.split('\t').all(|number| number.parse::<i128>().is_ok())
    }

    /// Any name that cannot lead out of `/proc/sys`.
    fn is_within_bounds(&self) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        self.name.split('.').all(|part| !part.is_empty() && part.chars().all(is_plain))
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn ends_at_reboot(&self, persist: bool) -> bool {
        !persist
    }

    /// A job's drop-ins are written for its sysctls.
    fn carried_over(&self, _: &Host, change: &Transition, recorded: &[AnyResource]) -> Result<Option<String>> {
        Ok(recorded.iter().any(|other| other.as_kind::<DropIn>().is_some()).then(|| change.after.clone()))
    }
}

/// Keeps a parameter at a floor. A higher value stays.
pub fn at_least(name: &'static str, floor: u64) -> impl Step {
    move |host: &Host, _: &Settings, plan: &mut Plan| {
        let live = sysctl::require_number(host, name)?;
        plan.want(Sysctl { name: name.to_owned() }, live, live.max(floor));
        Ok(())
    }
}
