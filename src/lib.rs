//! Gets a Linux node ready for NFS, verifies it, and can undo its work.

// The tests see the development dependencies too, some of which are only for other targets.
#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod adapters;
mod agent;
mod backoff;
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
mod provision;
pub mod report;
pub mod resources;
pub mod secret;
pub mod serve;
pub mod settings;
mod status;
pub mod stop;
pub mod watch;
