//! Puts flags, variables and the configuration file together.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command, CommandFactory, FromArgMatches};

use super::Settings;
use super::file::ConfigFile;
use crate::cli::Cli;
use crate::jobs::Name;

pub struct Invocation {
    pub cli: Cli,
    /// The `jobs` of the configuration file.
    pub configured: Vec<Name>,
}

/// Reads the process's arguments and environment. Every error is one of usage, and may be a `clap::Error`.
pub fn load() -> Result<Invocation> {
    let mut command = Cli::command().mut_args(|arg| as_switch(unset_if_empty(arg)));
    let mut matches = command.clone().try_get_matches()?;
    let file = ConfigFile::read(matches.get_one::<PathBuf>("config").map(PathBuf::as_path))?;
    if !file.values.is_empty() {
        // As defaults, the file's values lose to flags and variables and win over the built-in ones.
        for (id, value) in file.values {
            command = command.mut_arg(id, |arg| arg.default_value(&*value.leak()));
        }
        matches = command.try_get_matches()?;
    }
    let cli = Cli::from_arg_matches(&matches)?;
    ensure!(
        cli.settings.startup_taint.is_none() || cli.settings.node_name.is_some(),
        "--startup-taint needs to know its Node. Add --node-name, in a pod from the field spec.nodeName."
    );
    Ok(Invocation { cli, configured: file.jobs })
}

/// The settings alone, deaf to the environment.
pub(super) fn flags_only() -> Command {
    Settings::augment_args(Command::new("nfsprep").no_binary_name(true)).mut_args(|arg| as_switch(arg.env(None)))
}

/// Manifests and environment files leave a variable empty to mean "not set".
fn unset_if_empty(arg: Arg) -> Arg {
    if arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty()) { arg.env(None) } else { arg }
}

/// Lets a switch take `=false`, so that a flag can turn off what a variable or the file turned on.
fn as_switch(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    arg.action(ArgAction::Set)
        .value_parser(BoolishValueParser::new())
        .value_name("BOOL")
        .required(false)
        .num_args(0..=1)
        .require_equals(true)
        .default_value("false")
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_has_the_variable_that_its_flag_implies() {
        for arg in Settings::augment_args(Command::new("nfsprep")).get_arguments() {
            let expected = format!("NFSPREP_{}", arg.get_long().unwrap().to_uppercase().replace('-', "_"));
            assert_eq!(arg.get_env().unwrap(), expected.as_str());
        }
    }

    #[test]
    fn a_switch_is_off_until_named_and_can_be_turned_off_again() {
        for (flags, on) in [(&[][..], false), (&["--force"], true), (&["--force=no"], false), (&["--force=1"], true)] {
            assert_eq!(Settings::with(flags).force, on, "{flags:?}");
        }
    }
}
