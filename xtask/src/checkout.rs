//! What git says of this checkout.

use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::workspace;

/// As `nfsprep --version` shows it.
pub fn commit() -> Result<String> {
    git(&["rev-parse", "--short=12", "HEAD"])
}

pub fn full_commit() -> Result<String> {
    git(&["rev-parse", "HEAD"])
}

/// Empty if all is committed.
pub fn changes() -> Result<String> {
    Ok(git(&["status", "--porcelain"])? + &git(&["diff", "HEAD"])?)
}

fn git(arguments: &[&str]) -> Result<String> {
    Command::new("git").current_dir(workspace()).args(arguments).read()
}
