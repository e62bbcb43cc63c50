//! Installs what a fresh Debian machine lacks.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::{Run, as_root, cargo};

/// Installs those of `packages` that are missing.
pub fn debian(packages: &[&str]) -> Result<()> {
    let _lock = lock_apt()?;
    // Installing QEMU can push out a backported qemu-utils, which a second round brings back.
    for _ in 0..2 {
        let known = Command::new("dpkg-query")
            .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
            .read()
            .context("the lab needs a Debian machine")?;
        let installed: Vec<_> = known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
        let missing: Vec<_> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
        if missing.is_empty() {
            break;
        }
        eprintln!("lab: installing {}", missing.join(" "));
        update_lists();
        as_root("install them", "env")
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "-y", "--no-install-recommends"])
            .args(["-o", "DPkg::Lock::Timeout=600"])
            .args(missing)
            .read()?;
    }
    Ok(())
}

/// apt fails at once if another run holds its lists, so the lab serialises its own runs with a `flock`.
fn lock_apt() -> Result<std::fs::File> {
    cache::turn("apt", ())
}

pub(crate) fn refresh_apt() -> Result<()> {
    lock_apt().map(|_lock| update_lists())
}

fn update_lists() {
    // One dead third-party source fails the refresh, and need not fail what follows.
    if let Err(error) = as_root("refresh apt's lists", "apt-get").args(["update", "-qq"]).read() {
        eprintln!("lab: {error}");
    }
}

/// Makes sure that `cargo SUBCOMMAND` exists.
pub fn rust_component(subcommand: &str, component: &str) -> Result<()> {
    if cargo().args([subcommand, "--version"]).read().is_ok() {
        return Ok(());
    }
    eprintln!("lab: installing {component}");
    Command::new("rustup").args(["component", "add", component]).run()
}

/// The `bin` folder of a cached conda-forge environment. `packages` are arguments of `micromamba create`.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let entry = cache::entry(name, packages, |entry| {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(entry.join("env"))
            .args(packages)
            .run()
            .context("these programs come from conda-forge, which needs `micromamba` on the PATH")
    })?;
    Ok(entry.join("env/bin"))
}

/// The program of a crate from crates.io, built without optimisation: it runs for a second, and builds for minutes.
pub fn cargo_program(name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let entry = cache::entry(name, arguments, |entry| {
        cargo()
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .args(["install", "--quiet", "--locked", "--debug", name])
            .args(arguments)
            .arg("--root")
            .arg(entry)
            .run()
    })?;
    Ok(entry.join("bin").join(name))
}
