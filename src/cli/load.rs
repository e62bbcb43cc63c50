//! Puts flags, variables and the configuration file together.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, Command, CommandFactory, FromArgMatches, Id};

use super::config_file::ConfigFile;
use super::{Cli, help};
use crate::input::shorten;
use crate::jobs::Name;
use crate::problem::Problem;
use crate::settings::flags::{as_switch, in_any_case, is_list};
use crate::settings::{InForce, NfsdMount};

pub struct Invocation {
    pub cli: Cli,
    /// The `jobs` of the configuration file.
    pub configured: Vec<Name>,
    /// A warning for each invalid key of that file that was ignored.
    pub warnings: Vec<String>,
}

/// Reads the process's arguments and environment. Every error is a usage error, and may be a `clap::Error`.
pub fn load() -> Result<Invocation> {
    let command = || with_the_units_linger(Cli::command()).mut_args(|arg| in_any_case(as_switch(unset_if_empty(arg))));
    let whole_command = || command().mut_subcommands(|subcommand| subcommand.mut_args(in_any_case));
    let command = || without_other_subcommands(whole_command());
    let mut matches = command().mut_args(split_into_lines).try_get_matches().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            help::tailor(whole_command()).try_get_matches().err().unwrap_or(error)
        }
        _ => shorten_quotes(error),
    })?;
    let mut file = ConfigFile::read(matches.get_one::<PathBuf>("config").map(PathBuf::as_path))?;
    if !file.faults.is_empty() && !Cli::from_arg_matches(&matches)?.command.is_needed_in_a_rollback() {
        return Err(file.faults.remove(0));
    }
    let warnings = file.faults.iter().map(|fault| format!("passed over: {fault:#}")).collect();
    if !file.values.is_empty() {
        // As defaults, the file's values lose to flags and variables and win over the built-in ones.
        let set_default =
            |command: Command, (id, values): (Id, _)| command.mut_arg(id, |arg| with_default(arg, values));
        matches = file
            .values
            .into_iter()
            .fold(command(), set_default)
            .mut_args(split_into_lines)
            .try_get_matches()
            .map_err(shorten_quotes)?;
    }
    let mut cli = Cli::from_arg_matches(&matches)?;
    cli.settings.in_force = InForce::of(&matches);
    cli.settings.listen_may_be_shared = matches.value_source("listen") == Some(ValueSource::DefaultValue);
    restrict_hold_to_watch(&mut cli)?;
    ensure!(
        cli.settings.startup_taint.is_none() || cli.settings.node_name.is_some(),
        Problem::new(
            "--startup-taint needs to know its Node",
            "Add --node-name, in a pod from the field spec.nodeName."
        )
    );
    Ok(Invocation { cli, configured: file.jobs, warnings })
}

/// clap copies every setting into every subcommand. That takes more than half a MiB, which glibc would keep for as long
/// as the process runs. So if the first argument names a subcommand, the others are left out.
fn without_other_subcommands(command: Command) -> Command {
    match std::env::args_os().nth(1).and_then(|name| command.find_subcommand(name)) {
        Some(named) => Command::new("nfsprep").args(command.get_arguments()).subcommand(named),
        None => command,
    }
}

/// Only `watch` can use `--nfsd-mount hold`, so `apply` refuses it. Other commands treat it as `transient`, which
/// leaves the host in the same state, because a pod's probe inherits the settings of its `watch`.
fn restrict_hold_to_watch(cli: &mut Cli) -> Result<()> {
    match (&cli.command, cli.settings.nfsd_mount) {
        (super::Command::Apply { .. } | super::Command::Shorthand(_), NfsdMount::Hold) => bail!(Problem::new(
            "--nfsd-mount hold is for watch only, since the mount ends with the process that holds it",
            "Give apply --nfsd-mount transient.",
        )),
        (super::Command::Watch(_), _) => {}
        (_, NfsdMount::Hold) => {
            cli.settings.nfsd_mount = NfsdMount::Transient;
            cli.settings.in_force.set("nfsd-mount", "transient");
        }
        _ => {}
    }
    Ok(())
}

fn shorten_quotes(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidValue, ContextKind::InvalidArg, ContextKind::InvalidSubcommand] {
        if let Some(ContextValue::String(text)) = error.get(kind).cloned()
            && shorten(&text) != text
        {
            error.insert(kind, ContextValue::String(shorten(&text)));
            // clap's suggestion would repeat the full text.
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// `NFSPREP_LINGER` in `nfsprep-serve.service` would win over the configuration file. So that unit sets this variable,
/// which replaces only the built-in default.
fn with_the_units_linger(command: Command) -> Command {
    match std::env::var("NFSPREP_DEFAULT_LINGER") {
        Ok(time) if !time.is_empty() => command.mut_arg("linger", |arg| with_default(arg, vec![time])),
        _ => command,
    }
}

fn with_default(arg: Arg, values: Vec<String>) -> Arg {
    arg.default_values(values.into_iter().map(|value| &*value.leak()))
}

/// Only a variable is split into lines. In a flag or a key, a newline must not add an entry.
fn split_into_lines(arg: Arg) -> Arg {
    match arg.get_env().filter(|_| is_list(&arg)).and_then(|name| std::env::var(name).ok()) {
        Some(text) => {
            let entries = text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned);
            with_default(arg.env(None), entries.collect())
        }
        None => arg,
    }
}

/// Manifests and environment files leave a variable empty to mean "not set".
fn unset_if_empty(arg: Arg) -> Arg {
    if arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty()) { arg.env(None) } else { arg }
}
