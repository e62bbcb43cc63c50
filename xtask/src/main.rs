//! `cargo xtask`: the demo, the tests, the benchmark, the soak and the release build.

mod bench;
mod demo;
mod soak;
mod suite;
mod whole_run;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use xtask::dist::Dist;
use xtask::lab::{Guest, Image};

/// Builds and tests nfsprep. Installs what it needs, through sudo if you are not root.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the server image in a throwaway guest, and mount from it
    Demo,
    /// Run the lints, the unit tests and the core guest tests
    Test {
        /// Also run the slow guest tests, and leave out those that have passed at this commit
        #[arg(long)]
        all: bool,
        /// Run only the guest tests whose names hold one of these, slow or not
        filter: Vec<String>,
    },
    /// Measure the release binary against its targets
    Bench {
        /// All of them, if none is named
        parts: Vec<bench::Part>,
        /// An x86_64 build to run in the guests, in place of this checkout's
        #[arg(long)]
        binary: Option<PathBuf>,
    },
    /// Break a guest at random, while its clients work
    Soak {
        #[arg(default_value = "node")]
        kind: soak::Kind,
        /// Chooses the faults
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value_t = 20)]
        minutes: u32,
        /// For node: with hold the server is serve, and otherwise the stand-in for the third-party image
        #[arg(long, default_value = "hold", value_parser = ["hold", "host", "transient"])]
        nfsd_mount: String,
    },
    /// Build the binaries, packages and container images for x86_64 and aarch64, in dist/
    Dist,
    /// Run a script in a throwaway guest, which has nfsprep unless it is arm64
    Guest {
        image: Image,
        /// Bash commands, such as 'nfsprep apply server; ss -lntu'
        script: String,
        /// Files to copy into /lab, where the script runs
        files: Vec<PathBuf>,
    },
    /// Build guest images ahead of their first use
    Images {
        #[arg(required = true)]
        images: Vec<Image>,
    },
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Demo => demo::run()?,
        Task::Test { all, filter } => suite::run(all, &filter)?,
        Task::Bench { parts, binary } => bench::run(&parts, binary)?,
        Task::Soak { kind, seed, minutes, nfsd_mount } => match kind {
            soak::Kind::Node => soak::node::run(seed, nfsd_mount, Duration::from_secs(60) * minutes),
            soak::Kind::Locks => soak::locks::run(seed, Duration::from_secs(60) * minutes),
        },
        Task::Dist => println!("The release is in {}", Dist::build()?.folder.display()),
        Task::Guest { image, script, files } => return run_in_guest(image, &script, &files),
        Task::Images { images } => images.into_iter().try_for_each(|image| image.build().map(drop))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn run_in_guest(image: Image, script: &str, files: &[PathBuf]) -> Result<ExitCode> {
    let guest = if image == Image::Arm64 { Guest::without_nfsprep(image) } else { Guest::start(image) };
    for file in files {
        let name = file.file_name().with_context(|| format!("{} is not a file", file.display()))?;
        guest.put_file(file, &format!("/lab/{}", name.display()));
    }
    let status = guest.command(&format!("set +e; {script}")).status()?;
    Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}
