//! Gets a Linux node ready for NFS, verifies it, and can undo its work.

pub mod adapters;
mod agent;
pub mod cli;
pub mod commands;
mod crash;
pub mod doctor;
pub mod engine;
pub mod exit;
#[cfg(test)]
mod fuzz;
pub mod host;
pub mod input;
pub mod jobs;
mod log;
pub mod problem;
pub mod report;
pub mod resources;
pub mod serve;
pub mod settings;
pub mod stop;
pub mod watch;
