//! Runs one package manager command so that it outlives nfsprep: as a transient unit where systemd is in reach,
//! else as a child. It writes to a file, since a pipe would kill it when nfsprep goes. It is never killed.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::proxy;
use crate::adapters::systemd::{Ended, Systemd, Transient};
use crate::host::{Host, RUN_DIR, files, program};

const UNIT: &str = "nfsprep-install.service";
/// Only root can read these two, since they may hold a proxy's credentials. They exist from just before a command
/// starts until an nfsprep has seen it end.
const LOG: &str = "/run/nfsprep/install.log";
const ENVIRONMENT_FILE: &str = "/run/nfsprep/install.env";
const LINES_KEPT: usize = 200;

pub struct Outcome {
    pub ended: Ended,
    /// The last lines, without credentials.
    pub output: Vec<String>,
}

/// Whether a command was started that no nfsprep has seen end.
pub fn is_under_way() -> bool {
    Path::new(LOG).exists()
}

pub fn run(host: &Host, command: &[String], environment: &[(&str, &str)]) -> Result<Outcome> {
    host.ensure_in_time("the package manager")?;
    let fixed =
        program::ENVIRONMENT.iter().chain(environment).map(|(name, value)| (name.to_string(), value.to_string()));
    let environment: Vec<(String, String)> = fixed.chain(proxy::variables()).collect();
    let systemd = Systemd::of(host).filter(|systemd| {
        let fall_back =
            |error: &anyhow::Error| tracing::warn!("{}: running the package manager as a child: {error:#}", host.name);
        systemd.unit(UNIT).inspect_err(fall_back).is_ok()
    });
    files::create_folder(Path::new(RUN_DIR))?;
    files::replace(Path::new(LOG), "", 0o600)?;
    let Some(systemd) = systemd else { return run_as_child(host, command, environment) };
    let (environment_file, log) = (Path::new(ENVIRONMENT_FILE), Path::new(LOG));
    files::replace(environment_file, &environment_file_text(&environment), 0o600)?;
    systemd.start_transient(&Transient {
        unit: UNIT,
        description: "nfsprep installing a package",
        command,
        environment_file,
        log,
    })?;
    follow_unit(host, &systemd)
}

/// Follows the unit of an earlier nfsprep to its end, if there is one.
pub fn join_unit(host: &Host) -> Result<()> {
    if let Some(systemd) = Systemd::of(host).filter(|_| Path::new(ENVIRONMENT_FILE).exists())
        && systemd.unit(UNIT)?.load_state == "loaded"
    {
        if systemd.transient_result(UNIT)?.is_none() {
            tracing::info!("{}: joining the install that is under way in {UNIT}", host.name);
        }
        follow_unit(host, &systemd)?;
    }
    Ok(())
}

pub fn forget() -> Result<()> {
    files::remove(Path::new(ENVIRONMENT_FILE))?;
    files::remove(Path::new(LOG))
}

fn follow_unit(host: &Host, systemd: &Systemd) -> Result<Outcome> {
    // A package may restart D-Bus or systemd, so a call that fails is only a reason to ask again.
    let outcome = follow(host, &format!("the install, which goes on in {UNIT}"), || {
        Ok(systemd.transient_result(UNIT).unwrap_or(None))
    })?;
    if systemd.unit(UNIT)?.load_state == "loaded" {
        systemd.stop(UNIT)?;
    }
    forget()?;
    Ok(outcome)
}

fn run_as_child(host: &Host, command: &[String], environment: Vec<(String, String)>) -> Result<Outcome> {
    let log = File::options().append(true).open(LOG)?;
    let spawned = program::command(Path::new(&command[0]), &command[1..], &log)?.envs(environment).spawn();
    let mut child = spawned.with_context(|| format!("starting {}", command[0]))?;
    let ended = |status: std::process::ExitStatus| {
        status.code().map_or(Ended::Killed(status.signal().unwrap_or_default()), Ended::Exited)
    };
    let outcome = follow(host, "the install, which goes on", || Ok(child.try_wait()?.map(ended)));
    if outcome.is_err() {
        std::thread::spawn(move || child.wait());
        return outcome;
    }
    forget()?;
    outcome
}

/// Logs the output as it comes, until `has_ended` says so.
fn follow(host: &Host, what: &str, mut has_ended: impl FnMut() -> Result<Option<Ended>>) -> Result<Outcome> {
    let mut log = BufReader::new(File::open(LOG).context(LOG)?);
    let proxies = proxy::variables();
    let (mut line, mut output) = (Vec::new(), VecDeque::new());
    let ended = host.wait_for(what, || {
        let ended = has_ended()?;
        // Half a line waits for its rest, which may hold the end of a credential.
        while log
            .read_until(b'\n', &mut line)
            .map(|_| line.ends_with(b"\n") || (ended.is_some() && !line.is_empty()))?
        {
            let text = String::from_utf8_lossy(&line).replace(char::is_control, " ");
            let text = proxy::redact(text.trim_end(), &proxies);
            tracing::info!("  {text}");
            output.push_back(text);
            output.drain(..output.len().saturating_sub(LINES_KEPT));
            line.clear();
        }
        Ok(ended)
    })?;
    Ok(Outcome { ended, output: output.into() })
}

/// Within double quotes, systemd gives only `\` and `"` a meaning.
fn environment_file_text(environment: &[(String, String)]) -> String {
    environment
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\"")))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_cannot_close_its_quotes_and_set_another_variable() {
        let text = super::environment_file_text(&[("no_proxy".to_owned(), "a\\\"\nLD_PRELOAD=/x".to_owned())]);
        assert_eq!(text, "no_proxy=\"a\\\\\\\"\nLD_PRELOAD=/x\"\n");
    }
}
