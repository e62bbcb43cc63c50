//! Kernel parameters: their live values, and what `sysctl.d` sets at boot.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::{Host, files};
use crate::problem::{Cure, Problem};

fn path(name: &str) -> String {
    format!("/proc/sys/{}", name.replace('.', "/"))
}

/// `None` where the kernel has no such parameter, or its module is not loaded.
pub fn read(host: &Host, name: &str) -> Result<Option<String>> {
    Ok(files::read_if_present(host, path(name))?.map(|value| value.trim().to_owned()))
}

pub fn read_number(host: &Host, name: &str) -> Result<Option<u64>> {
    read(host, name)?
        .map(|value| value.parse().with_context(|| format!("{name} is {value:?}, not a number")))
        .transpose()
}

pub fn require_number(host: &Host, name: &str) -> Result<u64> {
    read_number(host, name)?
        .with_context(|| format!("this kernel has no {name}"))
        .cure("Boot one that was built with it.")
}

pub fn write(_: &Host, name: &str, value: &str) -> Result<()> {
    let written = OpenOptions::new().write(true).open(path(name)).and_then(|mut file| file.write_all(value.as_bytes()));
    written.map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
                "Make the host's /proc/sys writable or, if the node is a container, set it on the machine that runs it."
            }
            _ => "Choose a value that this kernel accepts.",
        };
        anyhow!(Problem::new(format!("cannot set {name} to {value}: {error}"), cure))
    })
}

/// Each file that sets `name` at boot, with its value, in the order in which they are applied.
pub fn at_boot(host: &Host, name: &str) -> Result<Vec<(PathBuf, u64)>> {
    let mut found = Vec::new();
    for file in files::drop_ins(host, "sysctl.d")?.into_iter().chain(["/etc/sysctl.conf".into()]) {
        if let Some(value) = files::read_if_present(host, &file)?.and_then(|text| assigned(&text, name)) {
            found.push((file, value));
        }
    }
    Ok(found)
}

fn assigned(text: &str, name: &str) -> Option<u64> {
    text.lines().rev().find_map(|line| {
        let (key, value) = line.split_once('=')?;
        let key = key.trim().trim_start_matches(['-', '/']).replace('/', ".");
        (key == name).then(|| value.split_whitespace().next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_assignment_of_a_file_counts_in_every_spelling() {
        for (text, expected) in [
            ("fs.a_b=1", Some(1)),
            ("  fs.a_b = 1 \r\nfs/a_b\t=\t2\r\n", Some(2)),
            ("-fs.a_b = 3", Some(3)),
            ("fs.a_b = 4\n# fs.a_b = 5\n;fs.a_b = 6", Some(4)),
            ("fs.a_bc = 1\nfs.a_b =", None),
        ] {
            assert_eq!(assigned(text, "fs.a_b"), expected, "{text:?}");
        }
    }

    #[test]
    fn no_fuzzed_line_outlasts_a_later_one() {
        crate::fuzz::mutations(&["# a\n-fs/a_b = 1\nfs.a_b=2"], |text| {
            assert!(assigned(text, "fs.a_b").is_none() || text.contains("a_b"));
            assert_eq!(assigned(&format!("{text}\nfs.a_b=7"), "fs.a_b"), Some(7));
        });
    }
}
