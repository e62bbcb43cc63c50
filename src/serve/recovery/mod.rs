//! Gets clients their locks and their connections back, after a cold start or a move.

pub mod grace_period;
pub mod late_disks;
pub mod moves;
mod reclaim;
