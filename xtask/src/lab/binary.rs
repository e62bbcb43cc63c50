//! The nfsprep that guests run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;

use anyhow::{Context, Result};

use crate::command::{Run, cargo};
use crate::{cache, workspace};

pub const STATIC_RUSTFLAGS: &str = "-C target-feature=+crt-static";
const TARGET: &str = "x86_64-unknown-linux-gnu";

/// A static build of this checkout with its crash points, made once a process. Never run it outside a guest.
pub fn binary() -> &'static Path {
    static BUILT: LazyLock<Result<PathBuf>> = LazyLock::new(|| {
        let _turn = turn_to_build()?;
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

/// The same build of a released commit, which must be in this checkout's history. Never run it outside a guest.
pub fn released_binary(commit: &str) -> Result<PathBuf> {
    let entry = cache::entry("release", commit, |entry| {
        let (source, archive) = (entry.join("source"), entry.join("source.tar"));
        Command::new("git").current_dir(workspace()).args(["archive", commit, "--output"]).arg(&archive).run()?;
        fs::create_dir(&source)?;
        Command::new("tar").arg("-xmf").arg(&archive).arg("-C").arg(&source).run()?;
        let _turn = turn_to_build()?;
        cargo()
            .current_dir(&source)
            .env("RUSTFLAGS", STATIC_RUSTFLAGS)
            .env("CARGO_TARGET_DIR", target_folder()?)
            .args(["build", "--locked", "--profile", "lab", "--target", TARGET, "--features", "crash-points"])
            .run()?;
        fs::copy(target_folder()?.join(TARGET).join("lab/nfsprep"), entry.join("nfsprep"))?;
        Ok(())
    })?;
    Ok(entry.join("nfsprep"))
}

/// Every build for the guests leaves its nfsprep in the same file of the target folder, and Cargo's own lock ends before
/// that is copied. So hold this from the build until after the copy.
pub fn turn_to_build() -> Result<File> {
    cache::turn("build", target_folder()?)
}

/// Where Cargo builds.
pub fn target_folder() -> Result<PathBuf> {
    let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("Cargo names no target folder")?.into())
}
