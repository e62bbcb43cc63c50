//! Exit codes, and the errors that choose one.

use std::fmt;
use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotReady = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// The node was read without trouble, and is wrong in a way that `apply` must not or cannot put right.
/// Any other error means that nfsprep failed or could not tell.
#[derive(Debug)]
pub struct NotReady {
    message: String,
    pub needs_reboot: bool,
}

impl NotReady {
    pub fn because(message: impl Into<String>) -> anyhow::Error {
        Self { message: message.into(), needs_reboot: false }.into()
    }

    pub fn until_reboot(message: impl Into<String>) -> anyhow::Error {
        Self { message: message.into(), needs_reboot: true }.into()
    }
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for NotReady {}
