//! The nfsprep that guests run.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, process};

use anyhow::{Context, Result};

use crate::command::{Run, cargo};

pub const STATIC_RUSTFLAGS: &str = "-C target-feature=+crt-static";
const TARGET: &str = "x86_64-unknown-linux-gnu";

/// A static build of this checkout with its crash points, made once a process. Never run it outside a guest.
pub fn binary() -> &'static Path {
    static BUILT: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        cargo()
            .env("RUSTFLAGS", STATIC_RUSTFLAGS)
            .args(["build", "--profile", "lab", "--target", TARGET, "--features", "crash-points"])
            .run()?;
        // A copy, since a build with other features replaces Cargo's file.
        let built = target_folder()?.join(TARGET).join("lab/nfsprep");
        let (copy, kept) = (built.with_extension(process::id().to_string()), built.with_extension("guests"));
        fs::copy(&built, &copy)?;
        fs::rename(copy, &kept)?;
        Ok(kept)
    });
    BUILT.as_ref().unwrap_or_else(|error| panic!("building nfsprep for the guests: {error:#}"))
}

/// Where Cargo builds.
pub fn target_folder() -> Result<PathBuf> {
    let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("Cargo names no target folder")?.into())
}
