//! Judges the exports as a whole, and gives an `fsid` to those that need one.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::{Checked, Volume};
use crate::adapters::exports::Export;
use crate::adapters::exports::words::Fsid;
use crate::problem::Problem;
use crate::serve::config::Config;

/// NFSv3 allows 64 bytes, of which a header and a numeric `fsid` take 8.
const LONGEST_V3_HANDLE: usize = 56;

pub fn plan(mut exports: Vec<Export>, volumes: Vec<Volume>, config: &Config) -> Result<Checked, Problem> {
    let by_path: HashMap<&Path, &Volume> = volumes.iter().map(|volume| (Path::new(&volume.path), volume)).collect();
    let has_a_root = exports.iter().any(|export| fsid(export) == Some(Fsid::ROOT));
    for export in &mut exports {
        let volume = by_path[Path::new(&export.path)];
        ensure_possible(export, volume, config)?;
        ensure_no_link(export, volume, &by_path)?;
        export.options.retain(|option| !["mountpoint", "mp"].contains(&option.split('=').next().unwrap_or_default()));
        if fsid(export).is_none() && !volume.has_uuid {
            // mountd makes `/` the root of NFSv4 only if it has no other number.
            let number = if export.path == "/" && !has_a_root { 0 } else { derived_fsid(&export.path) };
            export.options.insert(0, format!("fsid={number}"));
        }
    }
    ensure_distinct(&exports)?;
    let warnings = warnings(&exports, &volumes, config);
    Ok(Checked { exports, volumes, warnings })
}

pub fn fsid(export: &Export) -> Option<Fsid> {
    export.value("fsid").and_then(Fsid::of)
}

/// Clients keep it in their file handles, so this must never change. A number makes shorter handles than a UUID,
/// which a re-export needs, and does not tie them to the folder's inode.
fn derived_fsid(path: &str) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(path.as_bytes());
    (checksum.sum() & 0x7fff_ffff).max(1)
}

fn refusal(export: &Export, cause: &str, cure: &str) -> Problem {
    Problem::new(format!("{}: {} {cause}", export.origin, export.path), cure)
}

fn ensure_possible(export: &Export, volume: &Volume, config: &Config) -> Result<(), Problem> {
    if export.takes_kerberos() && !config.kerberos {
        return Err(refusal(export, "asks for Kerberos, which was off when serve started", "Restart serve."));
    }
    if volume.is_nfs() && export.has("subtree_check") {
        return Err(refusal(
            export,
            "is itself an NFS mount, whose subtrees cannot be checked",
            "Remove subtree_check.",
        ));
    }
    if volume.handle_bytes > LONGEST_V3_HANDLE && config.has_v3() {
        let cause = format!("is on {}, whose file handles are too long for NFSv3", volume.file_system);
        return Err(refusal(
            export,
            &cause,
            "Serve it with --nfs-versions 4, or give its own server's export a numeric fsid.",
        ));
    }
    Ok(())
}

/// An export inside another is reached through that one, where a link would lead nowhere.
fn ensure_no_link(export: &Export, volume: &Volume, by_path: &HashMap<&Path, &Volume>) -> Result<(), Problem> {
    let path = Path::new(&export.path);
    let through = |above: &Path| Some(by_path.get(above)?.folder.join(path.strip_prefix(above).ok()?));
    if path.ancestors().filter_map(through).any(|folder| folder != volume.folder) {
        return Err(refusal(export, "is a link inside another export", "Export the folder that it points to."));
    }
    Ok(())
}

fn ensure_distinct(exports: &[Export]) -> Result<(), Problem> {
    let (mut pairs, mut owners) = (HashSet::new(), HashMap::new());
    for export in exports {
        if !pairs.insert((&export.path, export.client.to_lowercase())) {
            return Err(refusal(export, &format!("is exported to {} twice", export.client), "Remove one of the two."));
        }
        if let Some(first) = fsid(export).and_then(|fsid| owners.insert(fsid, export))
            && first.path != export.path
        {
            let fsid = export.value("fsid").unwrap_or_default();
            let cause =
                format!("has fsid={fsid}, as {} has ({}), so clients would confuse them", first.path, first.origin);
            return Err(refusal(export, &cause, "Give each path an fsid of its own."));
        }
    }
    Ok(())
}

/// The path that NFSv4 clients mount, if they can reach it. An export with `fsid=0` is their `/`.
pub fn v4_paths(exports: &[Export]) -> impl Fn(&str) -> Option<String> {
    let root = exports.iter().find(|export| fsid(export) == Some(Fsid::ROOT)).map(|export| export.path.as_str());
    let is_numbered = |export: &Export| export.path == "/" && matches!(fsid(export), Some(Fsid::Number(_)));
    let root = root.or_else(|| (!exports.iter().any(is_numbered)).then_some("/"));
    move |path| Some(format!("/{}", Path::new(path).strip_prefix(root?).ok()?.display()))
}

fn warnings(exports: &[Export], volumes: &[Volume], config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    for export in exports.iter().filter(|export| ["*", "0.0.0.0/0", "::/0"].contains(&export.client.as_str())) {
        if export.has("rw") && export.has("no_root_squash") && !export.takes_kerberos() {
            warnings.push(format!(
                "{}: whoever reaches this server may write to {} as root. Name its clients instead of {}, or remove \
                 no_root_squash.",
                export.origin, export.path, export.client
            ));
        }
    }
    let v4_path = v4_paths(exports);
    for volume in volumes {
        let path = &volume.path;
        if volume.is_nfs() {
            warnings
                .push(format!("{path} is itself an NFS mount, so it takes no locks. Its clients mount with nolock."));
        }
        if config.has_v4() && v4_path(path).is_none() {
            warnings.push(format!(
                "NFSv4 clients cannot reach {path}, since it lies under no export with fsid=0. Remove the fsid from \
                 the export that is their root."
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::adapters::exports::{parse, render};

    /// The first name of a path says what it lies on.
    fn planned(text: &str, flags: &str) -> Result<Checked, Problem> {
        let exports = parse(text, |line| format!("line {line}")).unwrap().exports;
        let volume = |export: &Export| Volume {
            path: export.path.clone(),
            folder: export.path.replace("link", "elsewhere").into(),
            identity: (1, 1),
            file_system: if export.path.starts_with("/nfs") { "nfs4" } else { "ext4" }.to_owned(),
            has_uuid: export.path.starts_with("/disk"),
            handle_bytes: if export.path == "/nfs/long" { 60 } else { 8 },
        };
        let volumes = exports.iter().map(volume).collect();
        plan(exports, volumes, &Config::with(flags).unwrap())
    }

    #[test]
    fn only_an_export_with_neither_fsid_nor_uuid_gets_one() {
        for (text, expected) in [
            ("/disk a(rw,mp)", "/disk\ta(rw)\n"),
            ("/nfs a(fsid=7)", "/nfs\ta(fsid=7)\n"),
            // The CRC-32 of the path, without its highest bit. Mounted clients depend on this very number.
            ("/mnt/nfsshare a(rw)", "/mnt/nfsshare\ta(fsid=73055860,rw)\n"),
            ("/ a(ro)", "/\ta(fsid=0,ro)\n"),
        ] {
            assert_eq!(render(&planned(text, "").unwrap().exports), expected);
        }
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (text, expected) in [
            ("/a x(fsid=0)\n/b y(fsid=root)", "line 2: /b has fsid=root, as /a has (line 1)"),
            ("/a x(ro)\n/a/ X(rw)", "line 2: /a is exported to X twice"),
            ("/nfs x(subtree_check)", "line 1: /nfs is itself an NFS mount"),
            ("/nfs/long x", "line 1: /nfs/long is on nfs4, whose file handles are too long for NFSv3"),
            ("/a x\n/a/link x", "line 2: /a/link is a link inside another export"),
            ("/a x(sec=krb5p)", "line 1: /a asks for Kerberos"),
        ] {
            let cause = planned(text, "").err().unwrap().cause;
            assert!(cause.starts_with(expected), "{text:?} gave {cause}");
        }
        assert!(planned("/a x(fsid=1) y(fsid=1)\n/link x\n/nfs/long x", "--nfs-versions=4").is_ok());
    }

    #[test]
    fn what_is_risky_or_half_works_is_warned_of() {
        for (text, expected) in [
            ("/a *(rw,no_root_squash)", Some("line 1: whoever reaches this server may write to /a as root")),
            ("/a *(rw,no_root_squash,ro) x(rw,no_root_squash)", None),
            ("/nfs x", Some("/nfs is itself an NFS mount, so it takes no locks")),
            ("/a x(fsid=0)\n/a/b x\n/ab x", Some("NFSv4 clients cannot reach /ab,")),
        ] {
            let warnings = planned(text, "").unwrap().warnings;
            assert_eq!(warnings.len(), expected.iter().len(), "{warnings:?}");
            assert!(warnings.iter().zip(expected).all(|(found, start)| found.starts_with(start)), "{warnings:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn a_derived_fsid_depends_on_the_path_alone(paths in prop::collection::btree_set("/[a-c]{1,6}", 1..8)) {
            let together = planned(&paths.iter().map(|path| format!("{path} x(rw)\n")).collect::<String>(), "").unwrap();
            for export in together.exports {
                let alone = planned(&format!("{} y(ro)", export.path), "--nfs-versions=4").unwrap();
                prop_assert!(matches!(fsid(&export), Some(Fsid::Number(1..))));
                prop_assert_eq!(fsid(&export), fsid(&alone.exports[0]));
            }
        }
    }
}
