//! Gets clients their locks and their connections back, after a cold start or a move.

pub mod grace_period;
pub mod moves;
mod reclaim;
