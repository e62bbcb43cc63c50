//! `cargo xtask bench`: the release binary against its targets. `docs/performance.md` has the method.

mod agent;
mod claims;
mod clones;
mod mounts;
mod private_volumes;
mod samples;
mod serve;
mod speed;
mod targets;

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use xtask::container::{Archive, Flavour};
use xtask::dist::{AMD64, ARM64};
use xtask::lab::{Guest, Image};

use self::targets::Targets;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// A first apply, and one on a ready node
    Apply,
    /// A ready node with many processes, mounts and sockets
    Load,
    /// The memory and CPU of watch
    Watch,
    /// Doctor and watch with many mounts, some of them hung
    Mounts,
    /// How long clients stall at a crash, an update and a cold restart of serve
    Stalls,
    /// The same under the README's Docker command, Compose and systemd
    Restarts,
    /// From the start of serve to the first mount
    Start,
    /// How a start, a reload and the idle CPU of serve grow with the exports
    Exports,
    /// What adding, removing or losing one export costs the others, and what unrelated mounts cost serve
    ExportChanges,
    /// The time and memory of a reload with a large or bad exports file, and whether serve answers meanwhile
    LargeFiles,
    /// How long a client stalls when its server's address moves
    Failover,
    /// How long clients wait after a power cut under Pacemaker, with serve and with Pacemaker's own NFS agents
    Pacemaker,
    /// serve against Debian's own server and nfs-ganesha
    Throughput,
    /// The same three on a slow disk and beside a frozen one, and the threads of serve afterwards
    SlowDisks,
    /// How the time of `nfsprep clients` grows with the clients and their files
    Clients,
    /// The memory of serve and its daemons
    Footprint,
    /// The CPU that serve and its daemons use with no client
    Idle,
    /// How long provision takes for one claim and for many, its memory, and what a quota costs a writer
    Claims,
    /// How soon a private volume is bound, and its speed against a folder and against nfs-ganesha
    Volumes,
    /// How the time, the memory and the idle CPU of the server for claims grow from 3 private volumes to 300
    ManyVolumes,
    /// How long clients wait while a volume with 64 writers is cloned
    Clones,
    /// How long a pod stalls when the server for claims crashes, is replaced or moves
    ClaimMoves,
    /// How much longer a node takes to shut down while a pod writes to a claim of its own server
    Shutdown,
    /// The sizes of the images
    Image,
}

pub fn run(parts: &[Part], binary: Option<PathBuf>) -> Result<()> {
    let binary = binary.map_or_else(|| AMD64.build(), Ok)?;
    let guest = || Guest::with_nfsprep(Image::Debian12Nfs, &binary);
    let mut targets = Targets::default();
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        match part {
            Part::Apply => speed::first_and_ready(&guest(), &mut targets),
            Part::Load => speed::under_load(&guest(), &mut targets),
            Part::Watch => agent::measure(&guest(), &mut targets),
            Part::Mounts => mounts::measure(guest(), &mut targets),
            Part::Stalls => serve::stalls::at_restarts(&serve::site(&binary)?, &mut targets),
            Part::Restarts => serve::restarts::measure(&binary, &mut targets),
            Part::Exports => serve::many_exports::measure(&serve::site(&binary)?, &mut targets),
            Part::ExportChanges => serve::export_changes::measure(&serve::site(&binary)?, &mut targets),
            Part::LargeFiles => serve::large_files::measure(&serve::site(&binary)?, &mut targets),
            Part::Start => serve::start::measure(&serve::site(&binary)?, &mut targets),
            Part::Failover => serve::failover::measure(&binary, &mut targets),
            Part::Pacemaker => serve::pacemaker::measure(&binary, &mut targets),
            Part::Throughput => serve::throughput::measure(&serve::site(&binary)?, &mut targets),
            Part::SlowDisks => serve::slow_disks::measure(&serve::site(&binary)?, &mut targets),
            Part::Clients => serve::many_clients::measure(&serve::site(&binary)?, &mut targets),
            Part::Footprint => serve::footprint::measure(&serve::site(&binary)?, &mut targets),
            Part::Idle => serve::footprint::idle_cpu(&serve::site(&binary)?, &mut targets),
            Part::Claims => claims::measure(&binary, &mut targets),
            Part::Volumes => private_volumes::speed(&binary, &mut targets),
            Part::ManyVolumes => private_volumes::growth(&binary, &mut targets),
            Part::Clones => clones::measure(&binary, &mut targets),
            Part::ClaimMoves => claims::moves(&binary, &mut targets),
            Part::Shutdown => claims::shutdown(&binary, &mut targets),
            Part::Image => image_sizes(&mut targets)?,
        }
    }
    targets.all_met()
}

fn image_sizes(targets: &mut Targets) -> Result<()> {
    let (amd64, arm64) = (AMD64.build()?, ARM64.build()?);
    let file = tempfile::NamedTempFile::new()?;
    for flavour in [Flavour::Bare, Flavour::Server] {
        println!("image {}", flavour.repository());
        flavour.build(&[(AMD64, &amd64), (ARM64, &arm64)], "bench", file.path())?;
        let archive = Archive::open(file.path())?;
        for platform in [AMD64, ARM64] {
            let bytes = archive.image(platform)?.bytes;
            targets.judge(platform.name, bytes as f64 / 1e6, " MB", flavour.max_bytes() as f64 / 1e6);
        }
    }
    Ok(())
}
