//! Tests that run nfsprep on a real kernel, in throwaway guests. `cargo xtask test` runs them; see `docs/testing.md`.

mod agent;
mod client;
mod crashes;
mod doctor;
mod hosts;
mod image;
mod journal;
mod kubernetes;
mod lab;
mod looks;
mod node;
mod orphans;
mod persist;
mod ports;
mod refusals;
mod release;
mod revert;
mod serve;
mod server;
mod versions;
mod vitals;
mod watch;
