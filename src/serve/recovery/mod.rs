//! Gets clients their locks and their connections back, after a cold start or a move.

pub mod grace_period;
pub mod hosts_nfsdcld;
pub mod late_disks;
pub mod lost_questions;
mod monitoring;
pub mod moves;
mod reclaim;
mod start_number;
mod temporary_nfsdcld;
