//! What the server needs of the operating system: intervals, timeouts, children, its own mounts, and a process for disk I/O.

pub mod children;
pub mod clock;
pub mod disk_worker;
pub mod mount_namespace;
mod spare_threads;
pub mod wait;
