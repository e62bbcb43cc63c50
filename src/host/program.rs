//! The host's programs: found by absolute path, run with an argument list, no shell and none of the caller's
//! environment.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Host, files};

/// The usual folders, then those of NixOS, and of systems whose `/usr` is read-only.
const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin:\
                    /run/wrappers/bin:/run/current-system/sw/bin:/run/current-system/sw/sbin:/opt/sbin:/opt/bin";

/// The whole environment of a host program. nfsprep parses its messages, so they must not be translated.
pub const ENVIRONMENT: [(&str, &str); 2] = [("PATH", PATH), ("LC_ALL", "C")];

const OUTPUT_LIMIT: u64 = 64 << 10;

pub struct Finished {
    pub status: ExitStatus,
    /// Standard output and standard error, as they came.
    pub output: String,
}

pub fn find(host: &Host, name: &str) -> Result<Option<PathBuf>> {
    first_executable(host, PATH.split(':').map(|folder| Path::new(folder).join(name)))
}

pub fn first_executable(host: &Host, paths: impl IntoIterator<Item = PathBuf>) -> Result<Option<PathBuf>> {
    let is_executable = |file: Metadata| file.is_file() && file.len() > 0 && file.permissions().mode() & 0o111 != 0;
    for path in paths {
        if files::metadata(host, &path)?.is_some_and(is_executable) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// For a child that nfsprep has stopped waiting for. If no thread can be spawned, it stays a zombie until nfsprep ends.
pub fn reap_later(mut child: Child) {
    std::thread::Builder::new().spawn(move || child.wait()).ok();
}

/// The program gets a process group of its own, so that Ctrl-C reaches nfsprep alone.
pub fn command(_: &Host, program: &Path, arguments: &[impl AsRef<OsStr>], output: &File) -> Result<Command> {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(ENVIRONMENT).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    Ok(command)
}

/// For short-lived programs that are safe to kill, as happens at the deadline.
pub fn run(host: &Host, program: &Path, arguments: &[&str]) -> Result<Finished> {
    run_with(host, program, arguments, &[])
}

/// Like [`run`], with more in its environment.
pub fn run_with(
    host: &Host,
    program: &Path,
    arguments: &[&str],
    extra_environment: &[(&str, &str)],
) -> Result<Finished> {
    let line = format!("`{} {}`", program.display(), arguments.join(" "));
    let mut captured = File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC)?);
    let spawned = command(host, program, arguments, &captured)?.envs(extra_environment.iter().copied()).spawn();
    let mut child = spawned.with_context(|| format!("starting {line}"))?;
    let status = host.wait_for(&line, || Ok(child.try_wait()?)).inspect_err(|_| {
        child.kill().ok();
        // A child that is stuck in the kernel survives SIGKILL, so another thread reaps it.
        reap_later(child);
    })?;
    let mut output = Vec::new();
    captured.rewind()?;
    captured.take(OUTPUT_LIMIT).read_to_end(&mut output)?;
    Ok(Finished { status, output: String::from_utf8_lossy(&output).trim().to_owned() })
}

/// This program in a file that is only in memory, which the host's systemd can run although it is in a container.
pub fn copy_of_this_one(name: &str) -> Result<std::fs::File> {
    let mut copy = std::fs::File::from(nix::sys::memfd::memfd_create(name, nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?);
    std::io::copy(&mut std::fs::File::open("/proc/self/exe")?, &mut copy)?;
    Ok(copy)
}
