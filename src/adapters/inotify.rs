//! The kernel's limits on inotify, each of which holds for every user alone.

pub const INSTANCES: &str = "fs.inotify.max_user_instances";
pub const WATCHES: &str = "fs.inotify.max_user_watches";
