//! The state folder: what statd and nfsdcld keep so that clients can reclaim their locks, and what `serve` remembers.
//!
//! Running threads do not need it. While it is full, read-only or hung, those two daemons use a stand-in folder on a
//! tmpfs, and the writes of `serve` are queued. Both are written to the real folder once that works again.

mod cold_start;
mod daemon_files;
pub mod exports_memory;
mod folder;
pub mod format;
mod lock;
mod record;
pub mod tasks;

pub use self::folder::StateFolder;
pub use self::lock::LockAttempt;
pub use self::record::Record;
