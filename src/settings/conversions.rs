//! Turns the settings in force back into JSON, flags and [`Settings`]. That takes the definitions of the flags.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use clap::FromArgMatches;
use serde_json::Value;

use super::flags::{self, flags_only};
use super::{InForce, Settings};

fn is_list(key: &str) -> bool {
    static LISTS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let all = flags_only();
        all.get_arguments().filter(|arg| flags::is_list(arg)).filter_map(|arg| Some(arg.get_long()?.into())).collect()
    });
    LISTS.iter().any(|list| list == key)
}

impl InForce {
    /// The list entries that are missing from `later`, as `KEY: ENTRY`. Entries are compared by name, ignoring any
    /// value.
    pub fn entries_not_in(&self, later: &Self) -> Vec<String> {
        let lists = self.0.iter().filter(|(key, _)| is_list(key));
        let entries =
            lists.flat_map(|(key, entries)| entries.iter().map(move |entry| format!("{key}: {}", entry.trim())));
        entries.filter(|entry| !later.has_entry(entry)).collect()
    }

    /// With the types that the configuration file gives them.
    pub fn to_json(&self) -> Value {
        let typed = |text: &String| text.parse::<bool>().map(Value::from).or(text.parse::<u64>().map(Value::from));
        let value = |key: &str, values: &[String]| match values {
            [one] if !is_list(key) => typed(one).unwrap_or_else(|_| one.as_str().into()),
            list => list.into(),
        };
        self.0.iter().map(|(key, values)| (key.clone(), value(key, values))).collect()
    }

    /// As words for a shell, without those that have their default.
    pub fn flags(&self) -> Vec<String> {
        let defaults = Self::of(&flags_only().get_matches_from::<_, &str>([]));
        let given = self.0.iter().filter(|(key, values)| defaults.0.get(*key) != Some(values));
        let is_switch = |key: &str| defaults.0.get(key).is_some_and(|default| default == &["false"]);
        let flag = |key: &str, value: &str| match value {
            "true" if is_switch(key) => format!("--{key}"),
            _ => format!("--{key}={}", crate::input::quote(value)),
        };
        given.flat_map(|(key, values)| values.iter().map(|value| flag(key, value))).collect()
    }
}

impl Settings {
    /// The same settings, of which [`Self::apply_command`] repeats only `keys`.
    pub fn repeating_only(&self, keys: &[&str]) -> Self {
        Self { in_force: self.in_force.only(keys), ..self.clone() }
    }

    /// The command that applies `job` with these settings, and with `changes` on top. A cure that left the settings out
    /// would undo them.
    pub fn apply_command(&self, job: &str, changes: &[(&str, &str)]) -> String {
        let mut settings = self.in_force.clone();
        changes.iter().for_each(|(key, value)| settings.set(key, value));
        [vec![format!("nfsprep apply {job}")], settings.flags()].concat().join(" ")
    }

    /// A copy of these settings, with the values of `keys` taken from `recorded`.
    pub fn as_recorded(&self, keys: &[&str], recorded: &InForce) -> Result<Self> {
        let mut in_force = self.in_force.clone();
        in_force.0.retain(|key, _| !keys.contains(&key.as_str()));
        in_force.0.extend(recorded.only(keys).0);
        let flags =
            in_force.0.iter().flat_map(|(key, values)| values.iter().map(move |value| format!("--{key}={value}")));
        let matches = flags_only().try_get_matches_from(flags).map_err(|error| anyhow!("{}", error.kind()))?;
        Ok(Self { in_force: InForce::of(&matches), ..Self::from_arg_matches(&matches)? })
    }
}

#[cfg(test)]
impl Settings {
    /// The defaults with these flags on top, whatever the environment holds.
    pub fn with(flags: &[&str]) -> Self {
        let matches = flags_only().try_get_matches_from(flags).unwrap();
        Self { in_force: InForce::of(&matches), ..Self::from_arg_matches(&matches).unwrap() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_settings_come_back_and_show_what_was_dropped() {
        let then = Settings::with(&["--sysctls=a.b=1,2", "--sysctls=a.c>=1", "--modules=x,y", "--persist"]).in_force;
        let now = Settings::with(&["--sysctls=a.c=5", "--modules=y", "--lockd-port=7", "--force"]);
        assert_eq!(then.entries_not_in(&now.in_force), ["modules: x", "sysctls: a.b=1,2"]);
        let back = now.as_recorded(&["modules", "sysctls", "force", "persist"], &then).unwrap();
        assert_eq!((back.extras.sysctls.len(), back.persist, back.force, back.lockd_port), (2, true, false, Some(7)));
        let json = now.in_force.to_json();
        assert_eq!(
            [&json["modules"], &json["lockd-port"], &json["force"]],
            [&vec!["y"].into(), &Value::from(7), &true.into()]
        );
        assert_eq!(Settings::with(&["--exports-file=/one"]).in_force.to_json()["exports-file"], Value::from(["/one"]));
    }

    #[test]
    fn a_cure_repeats_what_was_given_and_no_default() {
        let settings = Settings::with(&["--state-dir=/my state", "--persist=yes", "--nfsd-mount=host", "-o", "json"]);
        let settings = settings.repeating_only(&["state-dir", "nfsd-mount", "persist"]);
        assert_eq!(
            settings.apply_command("load-nfsd", &[("stop-orphans", "true")]),
            "nfsprep apply load-nfsd --persist --state-dir='/my state' --stop-orphans"
        );
    }

    #[test]
    fn only_a_switch_loses_its_value_true() {
        let settings = Settings::with(&["--package=true", "--force=true"]);
        assert_eq!(settings.in_force.flags(), ["--force", "--package=true"]);
    }
}
