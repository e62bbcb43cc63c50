//! What a `serve` says of itself. Another release reads it, so fields are only ever added.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::problem::{Problem, SerializedProblem};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// False for a `serve` that is starting, or has handed over.
    pub is_owner: bool,
    pub exports: Vec<ExportDescription>,
    pub warnings: Vec<Warning>,
    /// Each export that is served, and each mount inside one that clients may enter.
    pub places: Vec<Place>,
    pub nfs_port: u16,
    pub has_v3: bool,
    /// The clients that have asked mountd for a mount since this `serve` started, and have not reported an unmount.
    pub mounted_over_v3: Vec<IpAddr>,
    /// The clients that have taken an NFSv3 lock.
    pub lock_holders: Vec<IpAddr>,
    /// Why `lock_holders` is not known, and so empty.
    pub lock_holders_error: Option<String>,
    /// What would be lost if the server moved to another node.
    pub risks_of_a_move: Vec<Warning>,
    /// An address that clients use and that is not the first of its interface, which suggests a virtual IP.
    pub second_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The path as clients see it.
    pub path: PathBuf,
    /// The path as the server's container sees it.
    pub folder: PathBuf,
    /// As `MAJOR:MINOR`.
    pub device: String,
    pub file_system: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportDescription {
    pub path: String,
    pub clients: Vec<AllowedClient>,
    pub state: ExportState,
    /// Why it waits, or what is wrong with it though it is served.
    pub reason: Option<String>,
    /// The size of its disk or its quota. `None` while it waits.
    pub size_bytes: Option<u64>,
    pub available_bytes: Option<u64>,
    /// Bytes read and written by clients since this `serve` started. `None` where the kernel does not count them.
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllowedClient {
    pub client: String,
    pub options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExportState {
    Serving,
    #[default]
    #[serde(other)]
    Waiting,
}

/// A problem, with its cause and its cure as fields of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning(#[serde(with = "SerializedProblem")] pub Problem);

impl ExportDescription {
    pub fn works(&self) -> bool {
        self.state == ExportState::Serving && self.reason.is_none()
    }
}

impl ExportState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::Waiting => "waiting",
        }
    }
}
