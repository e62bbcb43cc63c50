//! `nfs.conf`, from which a host's own server sets the versions again each time it starts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Versions;
use crate::host::files;

/// The main file, then its drop-ins: the last word on a key counts.
#[derive(Default)]
pub struct NfsConf(HashMap<(String, String), (String, PathBuf)>);

impl NfsConf {
    pub fn read() -> Result<Self> {
        let mut conf = Self::default();
        let drop_ins = files::list("/etc/nfs.conf.d")?
            .into_iter()
            .filter(|path| path.extension().is_some_and(|end| end == "conf"));
        for path in ["/etc/nfs.conf".into()].into_iter().chain(drop_ins) {
            conf.add(&path, &files::read_if_present(&path)?.unwrap_or_default());
        }
        Ok(conf)
    }

    fn add(&mut self, path: &Path, text: &str) {
        let mut section = String::new();
        for line in text.lines().map(|line| line.split(['#', ';']).next().unwrap_or_default().trim().to_lowercase()) {
            if let Some(name) = line.strip_prefix('[') {
                section = name.trim_end_matches(']').trim().to_owned();
            } else if let Some((key, value)) = line.split_once('=') {
                let value = value.trim().trim_matches(['"', '\'']).to_owned();
                self.0.insert((section.clone(), key.trim().to_owned()), (value, path.to_owned()));
            }
        }
    }

    /// The value, and the file that gave it.
    pub fn get(&self, section: &str, key: &str) -> Option<&(String, PathBuf)> {
        self.0.get(&(section.to_owned(), key.to_owned()))
    }

    pub fn versions(&self) -> Versions {
        let switch = |name: &str| {
            self.get("nfsd", &format!("vers{name}"))
                .map(|(value, _)| ["1", "t", "true", "y", "yes", "on"].contains(&value.as_str()))
        };
        // A major version comes before its minor ones, which so have the last word, as in rpc.nfsd.
        Versions::NAMED.iter().fold(Versions::V3 | Versions::V4, |on, &(name, version)| match switch(name) {
            Some(true) => on | version,
            Some(false) => on.without(version),
            None => on,
        })
    }

    pub fn files_that_set_versions(&self) -> impl Iterator<Item = &PathBuf> {
        Versions::NAMED.iter().filter_map(|(name, _)| self.get("nfsd", &format!("vers{name}"))).map(|(_, path)| path)
    }
}

pub fn section_for(versions: Versions) -> String {
    let line = |&(name, version): &(&str, Versions)| {
        format!("vers{name} = {}\n", if versions.has_any(version) { "y" } else { "n" })
    };
    format!("[nfsd]\n{}", Versions::NAMED.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions_of(texts: &[&str]) -> Versions {
        let mut conf = NfsConf::default();
        texts.iter().for_each(|text| conf.add(Path::new("nfs.conf"), text));
        conf.versions()
    }

    #[test]
    fn what_the_server_would_set() {
        for (texts, expected) in [
            (&["[nfsd]\n# vers3=n\n[mountd]\nvers4=n"][..], "3,4"),
            (&["[ NFSD ]\r\nvers4 = N # no v4\r\n"], "3"),
            (&["[nfsd]\nvers3=no\nvers4.0=\"off\""], "4.1,4.2"),
            (&["[nfsd]\nvers3=n", "[nfsd]\nvers3=y"], "3,4"),
        ] {
            assert_eq!(versions_of(texts), expected.parse().unwrap(), "{texts:?}");
        }
    }

    #[test]
    fn our_section_overrides_whatever_came_before() {
        for wanted in ["3", "4", "4.1", "3,4.0,4.2"].map(|text| text.parse().unwrap()) {
            assert_eq!(versions_of(&["[nfsd]\nvers3=n\nvers4=y\nvers4.1=n\nvers4.2=y", &section_for(wanted)]), wanted);
        }
    }

    #[test]
    fn no_fuzzed_file_gets_past_our_section() {
        let wanted = "3,4.1".parse().unwrap();
        crate::fuzz::mutations(&["[nfsd]\n# a\nvers3 = n\nvers4.2=\"y\"\n[lockd]\nport=1"], |text| {
            assert_eq!(versions_of(&[text, &section_for(wanted)]), wanted);
        });
    }
}
