//! Gets a Linux node ready for NFS, verifies it, and can undo its work.

pub mod adapters;
pub mod doctor;
