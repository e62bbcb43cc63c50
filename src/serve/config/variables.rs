//! The environment variables of ehough's NFS server image and its fork, with the meaning that they have there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use crate::adapters::nfsd::Versions;
use crate::problem::Problem;

/// In order of name, which is the order of the exports. An empty one counts as unset.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn of_process() -> Self {
        let text = |bytes: std::ffi::OsString| bytes.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    pub fn new(all: impl IntoIterator<Item = (String, String)>) -> Self {
        // For a Service named `nfs`, Kubernetes sets NFS_PORT=tcp://… in every pod of its namespace.
        let is_injected = |value: &str| ["tcp://", "udp://", "sctp://"].iter().any(|start| value.starts_with(start));
        Self(all.into_iter().filter(|(_, value)| !value.is_empty() && !is_injected(value)).collect())
    }

    /// Any value is true, `0` and `false` too.
    pub fn is_set(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn number(&self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        match value.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => bail!(bad(name, value, &format!("a number from {} to {}", range.start(), range.end()))),
        }
    }

    /// From the first of these that is set.
    pub fn port(&self, names: &[&str]) -> Result<Option<u16>> {
        let Some(name) = names.iter().find(|name| self.is_set(name)) else { return Ok(None) };
        Ok(self.number(name, 1..=65_535)?.map(|port| port as u16))
    }

    /// Only `NFS_VERSION=3` turns anything off: with `4` or `4.1`, those images still serve every minor version.
    pub fn versions(&self) -> Result<Versions> {
        match (self.0.get("NFS_VERSION").map(String::as_str), self.is_set("NFS_DISABLE_VERSION_3")) {
            (Some("3"), false) => Ok(Versions::V3),
            (Some("3"), true) => bail!(Problem::new(
                "NFS_VERSION=3 and NFS_DISABLE_VERSION_3 leave no version to serve",
                "Remove one of them."
            )),
            (None | Some("4" | "4.1" | "4.2"), true) => Ok(Versions::V4),
            (None | Some("4" | "4.1" | "4.2"), false) => Ok(Versions::V3 | Versions::V4),
            (Some(other), _) => bail!(bad("NFS_VERSION", other, "3, 4, 4.1 or 4.2")),
        }
    }

    pub fn debug(&self) -> Result<bool> {
        let level = self.0.get("NFS_LOG_LEVEL").map_or("INFO".to_owned(), |level| level.to_uppercase());
        if !level.contains("DEBUG") && !level.contains("INFO") {
            bail!(bad("NFS_LOG_LEVEL", &level, "INFO or DEBUG"));
        }
        Ok(level == "DEBUG")
    }

    /// Each export variable's name and value. `NFS_EXPORT_<n>` may stand anywhere in the name.
    pub fn exports(&self) -> Vec<(String, String)> {
        let is_export = |name: &str| name.split("NFS_EXPORT_").skip(1).any(|rest| rest.starts_with(char::is_numeric));
        self.0.iter().filter(|(name, _)| is_export(name)).map(|(name, line)| (name.clone(), line.clone())).collect()
    }
}

fn bad(name: &str, value: &str, valid: &str) -> Problem {
    Problem::new(format!("bad value {value:?} for {name}"), format!("Give {valid}."))
}
