//! `nfsprep doctor`: why NFS does not work, and what to do about it.
//!
//! Facts are gathered first. The checks are tables of pure functions that judge them.

mod checks;
mod claims;
pub mod examinations;
mod facts;
mod mount;
mod node;
mod path_question;
mod remote;
mod report;

pub use claims::examine_claims;
pub use mount::examine_mount;
pub use node::{examine_node, refused};
pub use path_question::{PathAnswer, path_asker};
pub use remote::{Question, examine_server, parse_export, parse_server};
pub use report::Diagnosis;
