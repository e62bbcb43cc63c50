//! The kernel's side of the server: its threads, their settings, and what they leave behind.

pub mod figures;
pub mod kernel_changes;
pub mod left_locks;
pub mod leftover_groups;
pub mod stuck_questions;
pub mod thread_pool;
pub mod threads;
