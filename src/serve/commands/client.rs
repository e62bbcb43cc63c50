//! The control socket's client, for `nfsprep health` and `nfsprep exports`. They ask the `serve` in their own
//! container, since only that sees the exports as mountd does.

use anyhow::{Context, Result, bail};

use crate::adapters::serve_socket::{self, ControlConnection, Description, Message};
use crate::host::Host;
use crate::problem::Problem;
use crate::report::listings;
use crate::stop::Stop;

const NO_SERVER_MESSAGE: &str = "no nfsprep serve runs in this container or, outside of one, on this host";

fn own_servers() -> Result<Vec<ControlConnection>> {
    if !nix::unistd::geteuid().is_root() {
        bail!(Problem::new("serve answers only root", "Run this with sudo. Anybody may ask /readyz of --listen."));
    }
    serve_socket::own_servers(&Host::resident(&Stop::never())?)
}

fn no_owner() -> Problem {
    Problem::new(
        NO_SERVER_MESSAGE,
        "Run this where serve runs, as with `docker exec` or `kubectl exec`, and once it serves.",
    )
}

/// The server's answer to a question about its health. Empty if it is healthy.
pub fn obstacles(question: Message) -> Result<Vec<String>> {
    Ok(serve_socket::obstacles(own_servers()?, question).unwrap_or_else(|| vec![NO_SERVER_MESSAGE.to_owned()]))
}

pub fn description() -> Result<Description> {
    Ok(serve_socket::owners_description(own_servers()?).ok_or_else(no_owner)?)
}

/// Lists the exports. With `forget`, the server first forgets the remembered disk of that export.
pub fn exports(forget: Option<&str>) -> Result<listings::Exports> {
    forget.map_or(Ok(()), |path| command(Message::Forget, path))?;
    let Description { exports, warnings, .. } = description()?;
    Ok(listings::Exports { exports, warnings })
}

/// Sends a command to the server. The reply has the format of a `health` reply, and is empty on success.
pub fn command(message: Message, argument: &str) -> Result<()> {
    let mut refusal = None;
    for server in own_servers()? {
        match server.ask(message, Some(argument)).context("nfsprep serve does not answer")?.pop() {
            None => return Ok(()),
            obstacle => refusal = obstacle,
        }
    }
    Err(refusal.map_or_else(|| no_owner().into(), anyhow::Error::msg))
}
