//! `cargo xtask test`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::command::{Run, cargo};
use xtask::{lab, tools, workspace};

use crate::whole_run;

pub fn run(all: bool, filter: &[String]) -> Result<()> {
    if filter.is_empty() {
        lint()?;
        step("test --workspace").run()?;
    }
    // Built before the tests start, so that a compile error shows once. Most tests wait for this image.
    std::thread::scope(|scope| {
        let image = scope.spawn(|| lab::Image::Debian12Nfs.build());
        lab::binary();
        image.join().expect("a build does not panic")
    })?;
    if all {
        return whole_run::resume(filter);
    }
    let mut guests = step("test --features guest-tests --test guest -- --test-threads=2");
    if filter.is_empty() {
        guests.args(["--skip", "slow::"]);
    }
    guests.args(filter).run()
}

fn lint() -> Result<()> {
    tools::rust_component("fmt", "rustfmt")?;
    tools::rust_component("clippy", "clippy")?;
    tools::debian(&["shellcheck"])?;
    step("fmt --all --check").run()?;
    step("clippy --workspace --all-targets --all-features -- -D warnings").run()?;
    // What users build has none of the test features.
    step("check").run()?;
    // The product's own `unused_crate_dependencies` fails clippy above for a dependency that it does not use.
    eprintln!("== cargo deny");
    let deny = tools::cargo_program("cargo-deny", &["--version=0.19.9"])?;
    Command::new(deny).current_dir(workspace()).args(["--locked", "check", "licenses", "bans", "sources"]).run()?;
    eprintln!("== shellcheck");
    Command::new("shellcheck").args(scripts(workspace())?).run()
}

fn step(arguments: &str) -> Command {
    eprintln!("== cargo {arguments}");
    let mut cargo = cargo();
    cargo.args(arguments.split(' '));
    cargo
}

/// Every shell script under `folder`, by its name or its first line.
fn scripts(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            if ![".git", "target", "dist"].iter().any(|output| path == workspace().join(output)) {
                found.extend(scripts(&path)?);
            }
        } else if path.extension().is_some_and(|extension| extension == "sh") || has_shell_line(&fs::read(&path)?) {
            found.push(path);
        }
    }
    Ok(found)
}

fn has_shell_line(contents: &[u8]) -> bool {
    ["#!/bin/sh", "#!/bin/bash", "#!/usr/bin/env bash"].iter().any(|line| contents.starts_with(line.as_bytes()))
}
