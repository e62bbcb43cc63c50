//! Throwaway QEMU guests: the only place where tests run nfsprep. `docs/testing.md` is the manual.
//!
//! This is a test harness, so whatever goes wrong in a guest is a panic that shows the evidence.

mod binary;
mod claims;
mod cluster;
mod containerd;
mod deployments;
mod emulator;
mod failover;
mod guest;
mod image;
mod lan;
mod machine;
mod markdown;
mod nfs;
mod outcome;
mod pacemaker;
mod pod;
mod site;
mod state;
mod writer;

pub use self::failover::{Failover, Move, NodeFault, drop_answers_from};
pub use self::markdown::sh_blocks;
pub use binary::{STATIC_RUSTFLAGS, binary, released_binary, target_folder, turn_to_build};
pub use claims::{
    ClaimPod, Disturbance, FileSystem, MovingServer, Nas, PrivateNas, SingleNode, Stall, claim, claims_manual,
    data_manual, nas_manual, upgrade_manual,
};
pub use cluster::Cluster;
pub use containerd::{CTR_HOST_PID, ctr_volume};
pub use deployments::Restarts;
pub use guest::Guest;
pub use image::{Image, server_root};
pub use lan::Lan;
pub use nfs::NfsServer;
pub use outcome::Outcome;
pub use pacemaker::{Agents, Client, LockUser, Node, Pacemaker};
pub use pod::{Pod, RunningPod};
pub use site::{Site, on_the_client, on_the_other_client};
pub use state::State;
pub use writer::Writer;

/// `text` as one word of a shell script.
pub fn quote(text: &str) -> String {
    shlex::try_quote(text).expect("a script holds no NUL").into_owned()
}
