//! Each adapter speaks one outside protocol, and knows nothing of jobs.

pub mod resolver;
pub mod rpc;
