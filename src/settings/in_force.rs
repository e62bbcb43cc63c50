//! The settings as the words that gave them, so that they can be shown, recorded and given again.

use std::collections::BTreeMap;

use clap::ArgMatches;
use serde::{Deserialize, Serialize};

use super::{Settings, flags_only};

/// Those that say what a prepared node looks like.
const OF_THE_NODE: [&str; 10] = [
    "inotify-instances",
    "inotify-watches",
    "nfs-versions",
    "state-dir",
    "nfsd-mount",
    "lockd-port",
    "force",
    "package",
    "no-rpcbind",
    "persist",
];

/// By key. Only a list has more than one value, and a setting that is unset is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InForce(BTreeMap<String, Vec<String>>);

impl InForce {
    pub fn of(matches: &ArgMatches) -> Self {
        let values = |id: &str| match matches.try_get_one::<bool>(id) {
            Ok(switch) => Some(vec![switch?.to_string()]),
            Err(_) => Some(matches.get_raw(id)?.map(|value| value.to_string_lossy().into_owned()).collect()),
        };
        // clap also lists each struct of arguments, under the struct's name.
        let ids = matches.ids().map(|id| id.as_str()).filter(|id| !id.starts_with(char::is_uppercase));
        Self(ids.filter_map(|id| Some((id.replace('_', "-"), values(id)?))).collect())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.to_owned(), vec![value.to_owned()]);
    }

    pub fn only(&self, keys: &[&str]) -> Self {
        Self(self.0.clone().into_iter().filter(|(key, _)| keys.contains(&key.as_str())).collect())
    }

    /// As words for a shell, without those that have their default.
    pub fn flags(&self) -> Vec<String> {
        let defaults = Self::of(&flags_only().get_matches_from::<_, &str>([]));
        let given = self.0.iter().filter(|(key, values)| defaults.0.get(*key) != Some(values));
        let flag = |key: &str, value: &str| match value {
            "true" => format!("--{key}"),
            _ => format!("--{key}={}", crate::input::quote(value)),
        };
        given.flat_map(|(key, values)| values.iter().map(|value| flag(key, value))).collect()
    }
}

impl Settings {
    /// The command that applies `job` with these settings, and with `changes` on top. A cure that left the settings out
    /// would undo them.
    pub fn apply_command(&self, job: &str, changes: &[(&str, &str)]) -> String {
        let mut settings = self.in_force.only(&OF_THE_NODE);
        changes.iter().for_each(|(key, value)| settings.set(key, value));
        [vec![format!("nfsprep apply {job}")], settings.flags()].concat().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cure_repeats_what_was_given_and_no_default() {
        let settings = Settings::with(&["--state-dir=/my state", "--persist=yes", "--nfsd-mount=host", "-o", "json"]);
        assert_eq!(
            settings.apply_command("load-nfsd", &[("stop-orphans", "true")]),
            "nfsprep apply load-nfsd --persist --state-dir='/my state' --stop-orphans"
        );
    }
}
