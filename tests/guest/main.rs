//! Tests that run nfsprep on a real kernel, in throwaway guests. `cargo xtask test` runs them; see `docs/testing.md`.

mod agent;
mod doctor;
mod lab;
