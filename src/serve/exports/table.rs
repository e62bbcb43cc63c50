//! mountd's table, `etab`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::handles;
use super::status::Status;
use super::wanted::Wanted;
use crate::adapters::exports::{self, Export};
use crate::serve::sys::mount_namespace::TABLES;

/// While a client has an export whose `mountpoint` is not mounted, mountd reports none of its file handles as stale. It
/// leaves the kernel's upcall unanswered, and the client waits.
const NEVER_MOUNTED: &str = "mountpoint=/.nfsprep-waiting";

/// `is_covered` says whether the tree has a `Content::Cover` at a path. `spellings` gives the name and addresses under
/// which a client is listed.
pub fn render(
    wanted: &Wanted,
    statuses: &BTreeMap<PathBuf, Status>,
    is_covered: impl Fn(&Path) -> bool,
    spellings: impl Fn(&str) -> Vec<String>,
) -> String {
    let mut lines = Vec::new();
    for (path, entries) in wanted {
        for entry in entries {
            let line = |path: &Path, options: Vec<String>| Export {
                path: path.display().to_string(),
                options,
                ..entry.clone()
            };
            let mut options = entry.options.clone();
            options.retain(|option| !["mountpoint", "mp"].contains(&option.split('=').next().unwrap_or_default()));
            let own = match statuses.get(path).and_then(Status::served) {
                Some(served) => vec![line(path, served.fsid_for(entry, wanted).into_iter().chain(options).collect())],
                // The kernel crosses into a mount only if that is exported, and else shows the folder beneath it.
                None if is_covered(path) => {
                    let waiting = path.join(".waiting");
                    let cover =
                        ["ro".to_owned(), "nohide".to_owned(), format!("fsid={}", handles::number_of(&waiting))];
                    let flavours =
                        options.into_iter().filter(|option| option.starts_with("sec=") || option == "insecure");
                    vec![
                        line(path, cover.into_iter().chain(flavours).collect()),
                        line(&waiting, vec![NEVER_MOUNTED.to_owned()]),
                    ]
                }
                None => {
                    // Its `fsid=0` still decides what NFSv4 clients have as their root.
                    options.retain(|option| option.starts_with("fsid="));
                    vec![line(path, options.into_iter().chain([NEVER_MOUNTED.to_owned()]).collect())]
                }
            };
            for client in spellings(&entry.client) {
                lines.extend(own.iter().map(|line| Export { client: client.clone(), ..line.clone() }));
            }
        }
    }
    exports::render(&lines)
}

pub fn write(text: &str) -> Result<()> {
    // mountd rereads the table when its inode changes, so replace it by a rename.
    let (unfinished, table) = (Path::new(TABLES).join("etab.new"), Path::new(TABLES).join("etab"));
    fs::write(&unfinished, text).and_then(|()| fs::rename(&unfinished, table)).context("writing mountd's table")
}

#[cfg(test)]
mod tests {
    use super::super::status::Served;
    use super::super::wanted::from_text;
    use super::*;

    #[test]
    fn each_state_has_its_lines() {
        // A path with `wait` in it waits, and one with `uuid` needs no fsid.
        for (text, expected) in [
            ("/uuid a(rw,mp)", "/uuid a(rw)"),
            ("/a a(fsid=7) b(rw)", "/a a(fsid=7) /a b(fsid=5,rw)"),
            ("/ a(ro)", "/ a(fsid=0,ro)"),
            ("/wait a(rw,fsid=0,mp=/x)", "/wait a(fsid=0,mountpoint=/.nfsprep-waiting)"),
            (
                "/uuid/wait a(rw,insecure)",
                "/uuid/wait a(ro,nohide,fsid=N,insecure) /uuid/wait/.waiting a(mountpoint=/.nfsprep-waiting)",
            ),
            ("/uuid named(rw)", "/uuid named(rw) /uuid 10.9.0.2(rw)"),
        ] {
            let wanted = from_text(text, &Wanted::new()).wanted;
            let status = |path: &PathBuf| match path.to_str().unwrap() {
                name if name.contains("wait") => Status::Waiting(crate::problem::Problem::new("", "")),
                name => Status::Serving(Served {
                    volume: Default::default(),
                    fsid: (!name.contains("uuid")).then(|| "5".to_owned()),
                    fault: None,
                    is_kept: false,
                    was_on_the_host: false,
                }),
            };
            let statuses = wanted.keys().map(|path| (path.clone(), status(path))).collect();
            let spellings = |client: &str| {
                [client].into_iter().chain((client == "named").then_some("10.9.0.2")).map(str::to_owned).collect()
            };
            let table = render(&wanted, &statuses, |path| path.starts_with("/uuid"), spellings);
            let number = handles::number_of(Path::new("/uuid/wait/.waiting")).to_string();
            assert_eq!(Vec::from_iter(table.replace(&number, "N").split_whitespace()).join(" "), expected);
        }
    }
}
