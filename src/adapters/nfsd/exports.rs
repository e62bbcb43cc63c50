//! What a kernel server exports, from the table that `exportfs` keeps for its daemon.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::daemon::USUAL_STATE_DIR;
use crate::host::process::Process;
use crate::host::{Host, files, mounts};
use crate::input;

/// Where the mountd of an `nfsprep serve` has its `etab` and `rmtab`, and the root that its exports lie under.
pub const SERVE_TABLES: &str = "/run/nfsprep-serve/tables";
pub const SERVE_ROOT: &str = "/run/nfsprep-serve/exports";

#[derive(Debug, PartialEq)]
pub struct Exported {
    pub path: String,
    pub client: String,
    pub has_fsid: bool,
    pub file_system: String,
}

/// The exported folders are never touched, and the table is read with a deadline: either may be on a hung mount.
pub fn read(host: &Host, daemon: &Process) -> Result<Vec<Exported>> {
    let is_ours = files::exists(host, daemon.path(&format!("root{SERVE_TABLES}")))?;
    let (folder, root) = if is_ours { (SERVE_TABLES, SERVE_ROOT) } else { (USUAL_STATE_DIR, "") };
    let table = daemon.path(&format!("root{folder}/etab"));
    let table =
        host.in_callers_root(Duration::from_secs(10), move |_| files::if_present(input::read_bounded(&table), &table))?;
    let mounts = mounts::of_process(host, daemon, |_| true)?;
    let file_system = |path: &Path| {
        let path = format!("{root}{}", path.display());
        mounts::containing(&mounts, Path::new(&path)).map(|mount| mount.fs_type.clone())
    };
    Ok(parse(&table.unwrap_or_default(), file_system))
}

/// `exportfs` writes a line for each path and client: `PATH<tab>CLIENT(OPTIONS)`.
fn parse(table: &str, file_system: impl Fn(&Path) -> Option<String>) -> Vec<Exported> {
    let export = |line: &str| {
        let (path, rest) = line.split_once('\t')?;
        let (client, options) = rest.split_once('(')?;
        let path = mounts::unescape(path);
        Some(Exported {
            path: path.display().to_string(),
            client: client.to_owned(),
            has_fsid: options.split(',').any(|option| option.starts_with("fsid=")),
            file_system: file_system(&path).unwrap_or_else(|| "unknown".to_owned()),
        })
    };
    table.lines().filter_map(export).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn the_export_table_gives_paths_clients_and_fsid() {
        let table = "/srv/my\\040data\t10.0.0.0/8(rw,sync,fsid=0,sec=sys)\nnoise\n/mnt/b\t*(ro,anonuid=65534)\n";
        let exports = parse(table, |path| (path == Path::new("/srv/my data")).then(|| "nfs4".to_owned()));
        let found: Vec<_> = exports.iter().map(|e| (&*e.path, &*e.client, e.has_fsid, &*e.file_system)).collect();
        assert_eq!(found, [("/srv/my data", "10.0.0.0/8", true, "nfs4"), ("/mnt/b", "*", false, "unknown")]);
    }

    proptest! {
        #![proptest_config(fuzz::config())]

        #[test]
        fn a_fuzzed_table_gives_back_what_was_exported(
            exports in prop::collection::vec((fuzz::path(), r"\*|[a-z0-9./:@]{1,12}", 0..4_usize), 0..8),
        ) {
            // Only the middle two have an fsid, one of them first among its options.
            let options = ["rw,sync", "fsid=0,rw", "ro,fsid=7", "rw,mountpoint=/fsid=1"];
            let row = |(path, client, choice): &(String, String, usize)| {
                format!("{}\t{client}({})\n", fuzz::escaped(path), options[*choice])
            };
            let found = parse(&exports.iter().map(row).collect::<String>(), |_| None);
            let found: Vec<_> = found.into_iter().map(|export| (export.path, export.client, export.has_fsid)).collect();
            let made = exports.into_iter().map(|(path, client, choice)| (path, client, [1, 2].contains(&choice)));
            prop_assert_eq!(found, made.collect::<Vec<_>>());
        }
    }
}
