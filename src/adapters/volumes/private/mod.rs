//! Private volumes: an ext4 in a file for each claim. `provision` makes the files, and `serve` mounts them.

pub(super) mod allocation;
mod attach;
mod changes;
pub mod clone;
mod e2fsprogs;
pub mod layout;
pub mod listing;
mod store;

pub use self::attach::{DATA, Damage, Mounted, VolumeFile, let_go};
pub use self::changes::PrivateVolumes;
pub(super) use self::changes::ensure_room;
pub use self::e2fsprogs::{E2FSCK, MKE2FS};
pub use self::store::{CloneProgress, Store};
