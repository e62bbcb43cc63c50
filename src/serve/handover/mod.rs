//! Passes the kernel's running threads from one `serve` to the next.

pub mod linger;
pub mod ownership;
pub mod pod;
pub mod predecessor;
pub mod successors;
