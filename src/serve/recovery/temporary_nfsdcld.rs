//! Changes nfsdcld's database while the supervised nfsdcld does not run.
//!
//! nfsdcld takes requests only through the kernel's upcall pipe, so a temporary instance gets a pseudo-terminal in the
//! pipe's place: no other file that it can open carries data both ways.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::pty::{OpenptyResult, openpty};
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};

use crate::adapters::nfsd::{cld, clients};
use crate::host::files;
use crate::serve::daemons::{self, Launcher};
use crate::serve::sys::mount_namespace::PIPES_STAND_IN;
use crate::serve::sys::wait;

const TIMEOUT: Duration = Duration::from_secs(20);
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// `names` are as the kernel lists them.
pub fn record(launcher: &Launcher, state: &Path, names: Vec<String>) -> Result<()> {
    let log = |line: &str| tracing::info!(daemon = daemons::NFSDCLD.name, "{line}");
    run(launcher, state, &[], log, move |terminal| {
        names.iter().try_for_each(|name| cld::record_client(terminal, &clients::name_as_sent(name)))
    })
}

/// Ends the grace period in the database, if it still runs there. Told so at any other time, nfsdcld would forget every
/// client. Only its debug output tells which is the case.
pub fn end_grace_period(launcher: &Launcher, state: &Path) -> Result<()> {
    let (sender, lines) = mpsc::channel();
    let pass_on = move |line: &str| _ = sender.send(line.to_owned());
    run(launcher, state, &["--debug"], pass_on, move |terminal| match is_in_grace(&lines)? {
        true => cld::end_grace_period(terminal),
        false => Ok(()),
    })
}

fn is_in_grace(lines: &Receiver<String>) -> Result<bool> {
    let epoch = lines.iter().find_map(|line| line.split_once("recovery_epoch=")?.1.parse::<u64>().ok());
    Ok(epoch.context("nfsdcld has ended")? != 0)
}

fn run(
    launcher: &Launcher,
    state: &Path,
    flags: &[&str],
    on_line: impl Fn(&str) + Send + 'static,
    ask: impl FnOnce(&File) -> Result<()> + Send + 'static,
) -> Result<()> {
    let OpenptyResult { master, slave } = openpty(None, None).context("opening /dev/ptmx")?;
    let mut mode = tcgetattr(&slave)?;
    cfmakeraw(&mut mode);
    tcsetattr(&slave, SetArg::TCSANOW, &mode)?;
    let pipe = Path::new(PIPES_STAND_IN).join("nfsd/cld");
    if !files::exists(launcher.host, PIPES_STAND_IN)? {
        fs::create_dir_all(pipe.parent().context("no folder")?)?;
        symlink("/proc/self/fd/0", pipe)?;
    }
    let arguments = [&["--pipefsdir", PIPES_STAND_IN], flags].concat();
    let nfsdcld = daemons::NFSDCLD.spawn_once(launcher, state, &arguments, slave.into(), on_line)?;

    let asked = wait::run_on_a_thread(move || ask(&File::from(master)))?.recv_timeout(TIMEOUT);
    nfsdcld.kill(KILL_TIMEOUT);
    asked.with_context(|| format!("nfsdcld did not finish within {} s", TIMEOUT.as_secs()))?
}
