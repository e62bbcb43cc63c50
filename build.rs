//! Gives `--version` the commit that is being built, as `NFSPREP_COMMIT`.

use std::path::Path;
use std::process::Command;

fn main() {
    // With no such line, Cargo would run this again after a change to any file.
    println!("cargo::rerun-if-changed=build.rs");
    // Without this test, sources unpacked inside another repository would take that one's commit.
    let commit = if Path::new(".git").exists() { commit() } else { None };
    println!("cargo::rustc-env=NFSPREP_COMMIT={}", commit.as_deref().unwrap_or("unknown commit"));
}

fn commit() -> Option<String> {
    let branch = git(&["rev-parse", "--symbolic-full-name", "HEAD"])?;
    // A branch that is packed has no file, and then the reflog shows that it moved.
    for name in ["HEAD", "logs/HEAD", &branch] {
        let file = git(&["rev-parse", "--git-path", name])?;
        // Cargo takes a missing file as changed, every time.
        if Path::new(&file).exists() {
            println!("cargo::rerun-if-changed={file}");
        }
    }
    git(&["rev-parse", "--short=12", "HEAD"])
}

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
