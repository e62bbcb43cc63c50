//! `nfsprep health`: asks the `serve` of its own container, which alone sees the exports as mountd does.

use std::time::Duration;

use anyhow::{Result, bail};

use super::control::{self, Word};
use crate::problem::Problem;

/// Longer than `serve` waits for a check of its own.
const PATIENCE: Duration = Duration::from_secs(12);

/// Why it is not ready or, with `live`, why a restart would help. Nothing, if all is well.
pub fn obstacles(live: bool) -> Result<Vec<String>> {
    if !nix::unistd::geteuid().is_root() {
        bail!(Problem::new("serve answers only root", "Run `nfsprep health` with sudo, or ask /readyz of --listen."));
    }
    let mut obstacles = Vec::new();
    // On a bare host, one that has handed over may still run beside its successor.
    for line in control::own_servers()? {
        match line.ask(if live { Word::IsLive } else { Word::IsReady }, PATIENCE) {
            Ok(its) if its.is_empty() => return Ok(its),
            Ok(its) => obstacles.extend(its),
            Err(_) => obstacles.push("nfsprep serve does not answer".to_owned()),
        }
    }
    if obstacles.is_empty() {
        obstacles.push("no nfsprep serve runs in this container or, outside of one, on this host".to_owned());
    }
    Ok(obstacles)
}
