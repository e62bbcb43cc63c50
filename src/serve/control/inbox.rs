//! What the other threads pass to the server's thread.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use tokio::sync::oneshot;

use crate::adapters::serve_socket::{ControlConnection, Description};
use crate::serve::daemons::mountd_log::MountdMessage;
use crate::serve::lifecycle::StopMode;

pub enum Request {
    /// SIGCHLD: a child has ended.
    Wake,
    Check,
    Reload,
    Stop(StopMode),
    HandOver(ControlConnection),
    MountdLogged(MountdMessage),
    Describe(oneshot::Sender<Description>),
    Command(Command, oneshot::Sender<Result<()>>),
}

/// From an admin in the server's own container.
pub enum Command {
    Forget(PathBuf),
    DropLocks(IpAddr),
}
