//! From what the user wrote to what mountd serves. Each export has a state of its own.
//!
//! ```text
//! files --------> wanted -----.
//! remembered ---> memory -----+-> compare -> layout -> plan -> executor
//! observer -----> observed ---'   \________ pure ________/
//! ```
//!
//! `follower` decides when that runs.

mod access;
mod bare_folders;
mod busy_disks;
mod compare;
mod describe;
mod executor;
mod faults;
mod files;
mod follower;
mod handles;
mod inner_disks;
mod judge;
mod layout;
mod log;
mod memory;
mod mount_tables;
mod mount_watch;
mod mounting;
mod names;
mod observed;
mod observer;
mod plan;
mod reconcile;
mod remembered;
mod source;
mod start;
mod status;
mod summary;
mod survey;
mod table;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod traffic;
mod tree;
mod volume;
mod wanted;
mod warnings;

pub use self::bare_folders::{LookBeneath, TouchParents};
pub use self::executor::Kernel;
pub use self::follower::{Exports, Reload};
pub use self::memory::Memory;
pub use self::mounting::{HasFailed, Mount, Unmount};
pub use self::observed::HeldFiles;
pub use self::remembered::{Stored, ToSave};
pub use self::source::Source;
pub use self::start::NothingToExport;
#[cfg(test)]
pub use self::wanted::from_text as wanted_from_text;
pub use self::wanted::{Rules, Wanted, v4_paths};
