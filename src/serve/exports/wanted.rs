//! The configured exports, validated without touching any disk. A reload is all or nothing for each path, so a path
//! whose new lines are invalid keeps its old ones.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::adapters::exports::words::Fsid;
use crate::adapters::exports::{BadEntries, ClientIndex, Export, Parsed, Problems, clients};
use crate::problem::Problem;

/// What the server offers, which only a start can change.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub has_v3: bool,
    pub has_v4: bool,
    pub has_kerberos: bool,
}

/// For each path, one entry for each of its clients.
pub type Wanted = BTreeMap<PathBuf, Vec<Export>>;

pub struct Merged {
    pub wanted: Wanted,
    pub warnings: Vec<Problem>,
    /// Rejected changes. Each leaves one path with its old entries.
    pub refusals: Vec<Problem>,
}

pub fn refusal(export: &Export, cause: &str, cure: &str) -> Problem {
    Problem::new(format!("{}: {} {cause}", export.origin, export.path), cure)
}

pub fn merge(parsed: Parsed, earlier: &Wanted, rules: Rules) -> Merged {
    let Parsed { exports, mut warnings, mut bad_entries, .. } = parsed;
    let mut refusals = std::mem::take(&mut bad_entries.problems);
    let mut proposed = Wanted::new();
    for export in exports {
        proposed.entry(export.path.clone().into()).or_default().push(export);
    }
    let mut wanted = Wanted::new();
    for (path, old) in earlier {
        if bad_entries.are_about(&old[0].path) {
            let good = proposed.remove(path).unwrap_or_default();
            keep_old_entries(&mut wanted, path, old, &no_longer_named(old, &good, &bad_entries));
        }
    }
    proposed.retain(|_, entries| !bad_entries.are_about(&entries[0].path));

    // If two paths ask for the same fsid, the path that already has it wins.
    let mut proposed: Vec<_> = proposed.into_iter().collect();
    let fsids =
        |entries: &[Export]| Vec::from_iter(entries.iter().map(|export| (export.client.clone(), export.fsid())));
    proposed.sort_by_cached_key(|(path, new)| earlier.get(path).is_none_or(|old| fsids(old) != fsids(new)));
    let mut fsid_owners = FsidOwners::default();
    wanted.values().for_each(|entries| fsid_owners.add(entries));
    for (path, new) in proposed {
        let old = earlier.get(&path).map_or(&[][..], Vec::as_slice);
        let revoked = &client_names(old) - &client_names(&new);
        match deduplicate(new, &mut warnings).and_then(|new| ensure_possible(new, &fsid_owners, rules)) {
            Ok(new) => drop(wanted.insert(path.clone(), new)),
            Err(problem) => {
                refusals.add(|| problem);
                if fsid_owners.conflict(old).is_none() {
                    keep_old_entries(&mut wanted, &path, old, &revoked);
                }
            }
        }
        fsid_owners.add(wanted.get(&path).map_or(&[], Vec::as_slice));
    }
    warn_of_risks(&wanted, rules, &mut warnings);
    Merged { wanted, warnings: warnings.into_list("warnings"), refusals: refusals.into_list("errors") }
}

fn client_names(entries: &[Export]) -> HashSet<String> {
    entries.iter().map(|export| export.client.to_lowercase()).collect()
}

/// The clients of a path's `old` entries that none of its new lines, good or bad, can have named.
fn no_longer_named(old: &[Export], good: &[Export], bad: &BadEntries) -> HashSet<String> {
    bad.not_named(&old[0].path, &client_names(old) - &client_names(good))
}

/// Keeps a rejected path's old entries, but not for the `revoked` clients: taking access away must always work.
fn keep_old_entries(wanted: &mut Wanted, path: &Path, old: &[Export], revoked: &HashSet<String>) {
    let kept: Vec<Export> =
        old.iter().filter(|export| !revoked.contains(&export.client.to_lowercase())).cloned().collect();
    if !kept.is_empty() {
        wanted.insert(path.to_owned(), kept);
    }
}

fn deduplicate(entries: Vec<Export>, warnings: &mut Problems) -> Result<Vec<Export>, Problem> {
    let (mut distinct, mut index_of) = (Vec::<Export>::new(), HashMap::new());
    for export in entries {
        match index_of.get(&export.client.to_lowercase()).map(|index: &usize| &distinct[*index]) {
            Some(first) if first.options == export.options => {
                let cause = format!("is exported to {} a second time, and is taken once", export.client);
                warnings.add(|| refusal(&export, &cause, "Remove one of the two."));
            }
            Some(_) => {
                let cause = format!("is exported to {} twice, with different options", export.client);
                return Err(refusal(&export, &cause, "Remove one of the two."));
            }
            None => {
                index_of.insert(export.client.to_lowercase(), distinct.len());
                distinct.push(export);
            }
        }
    }
    Ok(distinct)
}

fn ensure_possible(entries: Vec<Export>, fsid_owners: &FsidOwners, rules: Rules) -> Result<Vec<Export>, Problem> {
    if let Some(export) = entries.iter().find(|export| export.takes_kerberos() && !rules.has_kerberos) {
        return Err(refusal(export, "asks for Kerberos, which was off when serve started", "Restart serve."));
    }
    if let Some((export, first)) = fsid_owners.conflict(&entries) {
        let fsid = export.value("fsid").unwrap_or_default();
        let cause = format!("has fsid={fsid}, as {} has ({}), so clients would confuse them", first.path, first.origin);
        let cure = "Give each path an fsid of its own, or export the two to networks that have no address in common.";
        return Err(refusal(export, &cause, cure));
    }
    Ok(entries)
}

/// The kernel looks up an `fsid` among the calling client's exports, so two paths may share one if no client can match
/// both.
#[derive(Default)]
struct FsidOwners(HashMap<Fsid, ClientIndex<Owner>>);

struct Owner {
    path: String,
    origin: String,
}

impl FsidOwners {
    fn add(&mut self, entries: &[Export]) {
        for (fsid, export) in entries.iter().filter_map(|export| Some((export.fsid()?, export))) {
            let owner = Owner { path: export.path.clone(), origin: export.origin.clone() };
            self.0.entry(fsid).or_default().add(&export.client, owner);
        }
    }

    fn conflict<'a>(&'a self, entries: &'a [Export]) -> Option<(&'a Export, &'a Owner)> {
        entries.iter().find_map(|export| Some((export, self.0.get(&export.fsid()?)?.overlapping(&export.client)?)))
    }
}

/// Returns a function that gives an export's NFSv4 path, if NFSv4 clients can reach it. An export with `fsid=0` is
/// their `/`.
pub fn v4_paths(wanted: &Wanted) -> impl Fn(&Export) -> Option<String> {
    let (mut roots, mut has_a_root) = (ClientIndex::default(), false);
    for root in wanted.values().flatten().filter(|export| export.fsid() == Some(Fsid::ROOT)) {
        roots.add(&root.client, root.path.as_str());
        has_a_root = true;
    }
    let is_numbered = |export: &Export| matches!(export.fsid(), Some(Fsid::Number(_)));
    let has_a_pseudo_root = !has_a_root && !wanted.get(Path::new("/")).is_some_and(|top| top.iter().any(is_numbered));
    move |export| {
        let root = roots.overlapping(&export.client).copied().or(has_a_pseudo_root.then_some("/"))?;
        Some(format!("/{}", Path::new(&export.path).strip_prefix(root).ok()?.display()))
    }
}

fn warn_of_risks(wanted: &Wanted, rules: Rules, warnings: &mut Problems) {
    let v4_path = v4_paths(wanted);
    for entries in wanted.values() {
        for export @ Export { origin, path, client, .. } in entries {
            let is_everyone = ["*", "0.0.0.0/0", "::/0"].contains(&client.as_str());
            if is_everyone && export.has("rw") && export.has("no_root_squash") && !export.takes_kerberos() {
                warnings.add(|| {
                    Problem::new(
                        format!("{origin}: whoever reaches this server may write to {path} as root"),
                        format!("Name its clients instead of {client}, or remove no_root_squash."),
                    )
                });
            }
            if let Some(network) = clients::network_meant_by_wildcard(client) {
                warnings.add(|| {
                    Problem::new(
                        format!("{origin}: {client} matches no address, since a wildcard matches only host names"),
                        format!("Write {network} instead."),
                    )
                });
            }
        }
        if rules.has_v4 && entries.iter().any(|export| v4_path(export).is_none()) {
            warnings.add(|| {
                Problem::new(
                    format!(
                        "NFSv4 clients cannot reach {}, since it lies under no export with fsid=0",
                        entries[0].path
                    ),
                    "Remove the fsid from the export that is their root.",
                )
            });
        }
    }
}

#[cfg(test)]
pub fn from_text(text: &str, earlier: &Wanted) -> Merged {
    let mut parsed = Parsed::default();
    parsed.add_text(text, |line| format!("line {line}"));
    merge(parsed, earlier, Rules { has_v3: true, has_v4: true, has_kerberos: false })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown(wanted: &Wanted) -> String {
        let entry = |export: &Export| format!("{} {}({})", export.path, export.client, export.options.join(","));
        Vec::from_iter(wanted.values().flatten().map(entry)).join("; ")
    }

    fn causes(problems: &[Problem]) -> String {
        Vec::from_iter(problems.iter().map(ToString::to_string)).join("\n")
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (text, expected) in [
            ("/a x(fsid=0)\n/b *(fsid=root)", "line 2: /b has fsid=root, as /a has (line 1)"),
            ("/a 10.0.0.0/8(fsid=1)\n/b 10.9.0.2(fsid=1)", "line 2: /b has fsid=1, as /a has (line 1)"),
            ("/a x(ro)\n/a/ X(rw)", "line 2: /a is exported to X twice, with different options"),
            ("/a x(sec=krb5p)", "line 1: /a asks for Kerberos"),
        ] {
            let refusals = causes(&from_text(text, &Wanted::new()).refusals);
            assert!(refusals.starts_with(expected), "{text:?} gave {refusals}");
        }
    }

    #[test]
    fn what_is_risky_or_half_works_is_served_with_one_warning() {
        for (text, expected) in [
            ("/a *(rw,no_root_squash)", Some("line 1: whoever reaches this server may write to /a as root")),
            ("/a *(rw,no_root_squash,ro) x(rw,no_root_squash)", None),
            ("/a x(fsid=0)\n/a/b x\n/ab x", Some("NFSv4 clients cannot reach /ab,")),
            ("/a 10.9.0.0/24(fsid=0)\n/b 10.8.0.0/24(fsid=0)", None),
            ("/a x(fsid=1) y(fsid=1)", None),
            ("/a x(rw,fsid=1)\n#\n\"/a\" x(rw,fsid=1)", Some("line 3: /a is exported to x a second time")),
            (
                "/a 10.9.*(ro)",
                Some("line 1: 10.9.* matches no address, since a wildcard matches only host names. Write 10.9.0.0/16"),
            ),
        ] {
            let Merged { warnings, refusals, .. } = from_text(text, &Wanted::new());
            assert_eq!((warnings.len(), refusals), (expected.iter().len(), vec![]), "{warnings:?}");
            assert!(causes(&warnings).starts_with(expected.unwrap_or_default()), "{warnings:?}");
        }
    }

    #[test]
    fn a_reload_is_all_or_nothing_for_each_path_and_always_takes_access_away() {
        let earlier = from_text("/a one(rw) two(rw)\n/b one(rw,fsid=1)", &Wanted::new()).wanted;
        for (text, expected, refusals) in [
            ("/a one(rw)\n/b one(rw,nonsense)", "/a one(rw); /b one(rw,fsid=1)", 1),
            ("/a one(ro,nonsense) three(rw)\n/b one(ro)", "/a one(rw); /b one(ro)", 1),
            ("/a one(ro)\n/a two(rw", "/a one(rw); /a two(rw)", 1),
            ("/a one(ro) tw/o(rw)", "/a one(rw); /a two(rw)", 1),
            ("/a one(rw)\n\"/b one(ro)", "/a one(rw); /b one(rw,fsid=1)", 1),
            ("/a one(rw) two(rw)\n/b", "/a one(rw); /a two(rw); /b one(rw,fsid=1)", 0),
            ("/a one (rw)\n/new one (rw)", "/a one(rw)", 0),
            ("/a one(rw,fsid=1)\n/b one(ro,fsid=1)", "/a one(rw); /b one(ro,fsid=1)", 1),
            ("/a one(fsid=1)\n/b one(fsid=2)", "/a one(fsid=1); /b one(fsid=2)", 0),
            ("a TWO(ro)\n/b one(ro)", "/a two(rw); /b one(ro)", 1),
            ("export “/a” one(ro)\n/b one(ro)", "/a one(rw); /a two(rw); /b one(ro)", 1),
            ("# all\r/a one(ro)\r/b one(ro)\r#", "/a one(rw); /a two(rw); /b one(rw,fsid=1)", 1),
            ("/new x(rw)\n/new y(nonsense)", "", 1),
            ("# nothing", "", 0),
        ] {
            let merged = from_text(text, &earlier);
            assert_eq!((shown(&merged.wanted).as_str(), merged.refusals.len()), (expected, refusals), "{text:?}");
        }
    }

    #[test]
    fn only_the_first_problems_are_kept_and_every_bad_line_still_counts() {
        let earlier = from_text("/last one(rw) two(rw)", &Wanted::new()).wanted;
        let lines =
            String::from_iter((0..300).map(|n| format!("/bad{n} x(nonsense)\n/open{n} *(rw,no_root_squash)\n")));
        let Merged { wanted, warnings, refusals } = from_text(&format!("{lines}/last one(nonsense)"), &earlier);
        assert_eq!((wanted.len(), wanted[Path::new("/last")].as_slice()), (301, &earlier[Path::new("/last")][..1]));
        assert_eq!((warnings.len(), refusals.len()), (101, 101));
        assert!(warnings[100].cause.ends_with(": 200 more") && refusals[100].cause.ends_with(": 201 more"));
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn a_file_that_is_cut_short_anywhere_opens_no_path_to_everyone(cut in 0..70_usize) {
            let text = "/srv/a 10.9.0.0/24(rw) pi(ro)\n/srv/b \\\n  10.9.0.2(rw)\n/srv/c -rw pi\n";
            let earlier = from_text(text, &Wanted::new()).wanted;
            let merged = from_text(&text[..cut.min(text.len())], &earlier);
            prop_assert!(!shown(&merged.wanted).contains('*'), "{}", shown(&merged.wanted));
        }
    }
}
