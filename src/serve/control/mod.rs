//! What the server tells others, and what they may ask of it. The main thread answers from the status, and touches no
//! disk.
//!
//! Never borrow the status twice at once. The second borrow would wait for a writer that waits for the first.

mod http;
pub mod inbox;
pub mod metrics;
pub mod mount_lines;
pub mod refusals;
pub mod socket;
pub mod status;
pub mod systemd;
