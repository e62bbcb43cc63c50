//! `nfsprep health`: asks the `serve` of its own container, which alone sees the exports as mountd does.

use anyhow::{Result, bail};

use super::view;
use crate::adapters::serve_socket::{self, Word};
use crate::problem::Problem;

/// Why it is not ready or, with `live`, why a restart would help. Nothing, if all is well.
pub fn obstacles(live: bool) -> Result<Vec<String>> {
    if !nix::unistd::geteuid().is_root() {
        bail!(Problem::new("serve answers only root", "Run `nfsprep health` with sudo, or ask /readyz of --listen."));
    }
    let question = if live { Word::IsLive } else { Word::IsReady };
    let none_runs = || vec!["no nfsprep serve runs in this container or, outside of one, on this host".to_owned()];
    Ok(serve_socket::obstacles(serve_socket::own_servers(&view::host()?)?, question).unwrap_or_else(none_runs))
}
