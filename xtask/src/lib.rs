//! What the project needs beside the product: throwaway guests, and the builds that run in them.

pub mod cache;
pub mod checkout;
pub mod command;
pub mod container;
pub mod dist;
pub mod lab;
pub mod tools;

use std::path::Path;

/// The top of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}
