//! What a record keeps of its PersistentVolume, so that the disk alone can bring that back.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Binding {
    /// The last claim that it was bound to. A retained or an undeleted volume may go to another than its first.
    pub claim: ClaimName,
    /// When the PersistentVolume that was first bound to that claim was made, by the API server's clock, in RFC 3339.
    pub since: String,
    pub class: String,
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    pub reclaim_policy: String,
    pub state: VolumeState,
    /// Whether it had lost its claim before it went missing.
    pub was_released: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimName {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VolumeState {
    Released,
    /// Somebody has deleted it, with the policy `Delete`. It vanishes as soon as its claim goes.
    Doomed,
    /// The volume is an orphan.
    Missing,
    #[default]
    #[serde(other)]
    Present,
}
