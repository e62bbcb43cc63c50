//! The host's modprobe.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit::NotReady;
use crate::host::{Host, RUN_DIR, files, program, sysctl};

/// A modprobe is killed when the module crashes in the kernel, and a second try can hang the node. The note lies
/// under `/run`, so it outlives a restarted pod and ends at reboot.
const KILLED_NOTE: &str = "/run/nfsprep/modprobe-killed";

pub fn find() -> Result<Option<PathBuf>> {
    // Hardened hosts point the kernel at `/bin/true` or at nothing, to stop modules from loading on demand.
    let kernels = sysctl::read("kernel.modprobe")?.map(PathBuf::from);
    Ok(kernels
        .filter(|path| path.ends_with("modprobe") && program::is_executable(path))
        .or_else(|| program::find("modprobe")))
}

pub fn run(host: &Host, modprobe: &Path, name: &str) -> Result<()> {
    let finished = program::run(host, modprobe, &[name])?;
    if finished.status.signal().is_some() {
        files::create_folder(Path::new(RUN_DIR))?;
        files::replace(Path::new(KILLED_NOTE), &fingerprint(modprobe)?, 0o644)?;
        return Err(killed(&format!("`modprobe {name}` was killed ({})", finished.status)));
    }
    if !finished.status.success() {
        return Err(super::explain_refusal(name, &format!("{} ({})", finished.output, finished.status)));
    }
    Ok(())
}

pub fn ensure_never_killed(modprobe: &Path) -> Result<()> {
    if files::read_if_present(KILLED_NOTE)? == Some(fingerprint(modprobe)?) {
        return Err(killed("modprobe was killed earlier in this boot"));
    }
    Ok(())
}

fn killed(what: &str) -> anyhow::Error {
    NotReady::because(format!(
        "{what}, and is not tried again. Look in `dmesg` for a kernel fault or a lack of memory, then reboot, \
         or remove {KILLED_NOTE} to allow another try."
    ))
}

/// A modprobe that was replaced since deserves a try of its own.
fn fingerprint(modprobe: &Path) -> Result<String> {
    let file = modprobe.metadata()?;
    Ok(format!("{} inode {} modified {}\n", modprobe.display(), file.ino(), file.mtime()))
}
