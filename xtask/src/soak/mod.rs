//! `cargo xtask soak`: breaks a guest at random, and leaves every repair to nfsprep.

pub mod locks;
pub mod node;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// A node under watch, while a client writes
    Node,
    /// A server whose clients hold locks, while a rival tries to take them
    Locks,
}
