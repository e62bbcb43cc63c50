//! `cargo xtask bench`: the release binary against the shell version, by turns in one guest.

mod agent;
mod samples;
mod speed;

use std::fs;

use anyhow::Result;
use xtask::container::build_archive;
use xtask::dist::{AMD64, ARM64};
use xtask::lab::{Guest, Image};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// A first apply, and one on a ready node
    Apply,
    /// A ready node with many processes, mounts and sockets
    Load,
    /// The memory and CPU of watch
    Watch,
    /// The size of the image
    Image,
}

pub fn run(parts: &[Part]) -> Result<()> {
    let binary = AMD64.build()?;
    let guest = || {
        let guest = Guest::without_nfsprep(Image::Debian12Nfs);
        guest.put_file(&binary, "/usr/local/bin/nfsprep");
        guest.sh("mkdir /lab/image; ln /usr/local/bin/nfsprep /lab/image/").ok();
        guest
    };
    for part in parts {
        match part {
            Part::Apply => speed::first_and_ready(&guest()),
            Part::Load => speed::under_load(&guest()),
            Part::Watch => agent::measure(&guest()),
            Part::Image => image_sizes()?,
        }
    }
    Ok(())
}

/// Prints one figure beside its target.
fn judge(measure: &str, figure: f64, unit: &str, at_most: f64) {
    let verdict = if figure <= at_most { "met" } else { "MISSED" };
    println!("  {measure}: {}{unit} (target: at most {at_most}{unit}, {verdict})", (figure * 1e4).round() / 1e4);
}

/// An OCI archive is an uncompressed tar of the compressed layer and its manifests: what a node pulls.
fn image_sizes() -> Result<()> {
    println!("image");
    let scratch = tempfile::tempdir()?;
    for platform in [AMD64, ARM64] {
        let archive = scratch.path().join(platform.name);
        build_archive(&[(platform.name, &platform.build()?)], "nfsprep:bench", &archive)?;
        judge(platform.name, fs::metadata(archive)?.len() as f64 / 1e6, " MB", 4.0);
    }
    Ok(())
}
