//! The value of `--nfs-versions`.

use std::str::FromStr;

use crate::adapters::nfsd::Versions;

/// What the jobs set where the setting is not given.
pub const DEFAULT_VERSIONS: Versions = Versions::V3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionChoice {
    Keep,
    Set(Versions),
}

impl FromStr for VersionChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("keep") {
            return Ok(Self::Keep);
        }
        text.parse().map(Self::Set).map_err(|error| format!("{error}, or keep"))
    }
}
