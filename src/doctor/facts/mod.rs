//! What doctor gathers. Nothing here judges.

pub mod client;
pub mod inotify;
pub mod mount_trial;
pub mod ports;
pub mod server;
pub mod survey;
