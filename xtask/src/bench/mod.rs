//! `cargo xtask bench`: the release binary against its targets. `docs/performance.md` has the method.

mod agent;
mod samples;
mod speed;
mod targets;

use std::fs;

use anyhow::Result;
use xtask::container::build_archive;
use xtask::dist::{AMD64, ARM64};
use xtask::lab::{Guest, Image};

use self::targets::Targets;

/// The lab turns this off for speed. What is measured runs as on a real node, with it on.
const RANDOMISATION: &str = "/proc/sys/kernel/randomize_va_space";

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
    let guest = || Guest::with_nfsprep(Image::Debian12Nfs, &binary);
    let mut targets = Targets::default();
    for part in parts {
        match part {
            Part::Apply => speed::first_and_ready(&guest(), &mut targets),
            Part::Load => speed::under_load(&guest(), &mut targets),
            Part::Watch => agent::measure(&guest(), &mut targets),
            Part::Image => image_sizes(&mut targets)?,
        }
    }
    targets.all_met()
}

/// An OCI archive is an uncompressed tar of the compressed layer and its manifests: what a node pulls.
fn image_sizes(targets: &mut Targets) -> Result<()> {
    println!("image");
    let scratch = tempfile::tempdir()?;
    for platform in [AMD64, ARM64] {
        let archive = scratch.path().join(platform.name);
        build_archive(&[(platform.name, &platform.build()?)], "nfsprep:bench", &archive)?;
        targets.judge(platform.name, fs::metadata(archive)?.len() as f64 / 1e6, " MB", 4.0);
    }
    Ok(())
}
