//! What doctor gathers. Nothing here judges.

pub mod claims;
pub mod client;
pub mod disks;
pub mod groups;
pub mod inotify;
pub mod longhorn;
pub mod mount_state;
pub mod mount_trial;
pub mod mounted;
pub mod netboot;
pub mod path_trial;
pub mod ports;
pub mod remotes;
pub mod server;
pub mod survey;
pub mod threads;
pub mod times;
