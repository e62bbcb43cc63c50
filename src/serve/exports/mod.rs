//! From what the user wrote to what mountd serves. Each export has a state of its own.
//!
//! ```text
//! source -> wanted ----.
//! memory --------------+-> compare, judge -> status -> layout -> tree
//! survey, mount_tables-'                            `-> table
//! ```

mod compare;
mod describe;
mod follower;
mod handles;
mod judge;
mod layout;
mod log;
mod memory;
mod mount_tables;
mod names;
mod source;
mod status;
mod summary;
mod survey;
mod table;
pub mod tasks;
pub mod traffic;
mod tree;
mod volume;
mod wanted;

pub use self::follower::{Exports, Kernel, NothingToExport, Reload};
pub use self::memory::Memory;
pub use self::source::Source;
#[cfg(test)]
pub use self::wanted::from_text as wanted_from_text;
pub use self::wanted::{Rules, Wanted, v4_paths};
