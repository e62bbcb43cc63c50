//! What the server tells others, and what they may ask of it.

pub mod control_server;
pub mod inbox;
pub mod metrics;
pub mod mount_lines;
pub mod refusals;
pub mod status;
