//! The commands that stand beside a running server, and the disk worker's list of tasks.

pub mod client;
pub mod clients;
pub mod disk_tasks;
pub mod dry_run;
