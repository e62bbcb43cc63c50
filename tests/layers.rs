//! The import rules of `docs/architecture.md`, checked on the source.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each uses only those of later rows, and of its own.
const LAYERS: [&[&str]; 10] = [
    &["commands", "cli"],
    &["status", "agent", "watch"],
    &["jobs"],
    &["serve", "provision"],
    &["doctor"],
    &["resources"],
    &["engine"],
    &["report", "log", "settings"],
    &["adapters"],
    &["host"],
];

/// The folders of `src/serve`. Each uses only those before it.
const FOLDERS_OF_SERVE: [&str; 13] = [
    "sys",
    "lifecycle",
    "exports",
    "volumes",
    "config",
    "nfsd",
    "daemons",
    "state",
    "recovery",
    "handover",
    "control",
    "server",
    "commands",
];

type Module = Vec<String>;
type Modules = BTreeMap<Module, String>;

/// The text of each file of `folder` and below it, without its tests, by its module's path.
fn read_modules(folder: &Path, parent: &[String], modules: &mut Modules) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name.to_owned()]].concat() };
        if name == "tests" {
            continue;
        } else if path.is_dir() {
            read_modules(&path, &module, modules);
        } else {
            let text = fs::read_to_string(&path).unwrap();
            modules.insert(module, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
        }
    }
}

/// Each path that a `use` tree names.
fn expand(tree: &str) -> Vec<String> {
    let Some(close) = tree.find('}') else { return vec![tree.to_owned()] };
    let open = tree[..close].rfind('{').unwrap();
    let each = tree[open + 1..close].split(',').filter(|branch| !branch.trim().is_empty());
    each.flat_map(|branch| expand(&format!("{}{}{}", &tree[..open], branch.trim(), &tree[close + 1..]))).collect()
}

/// The paths of the `use` items that begin with `start`.
fn used_paths(text: &str, start: &str) -> Vec<String> {
    text.split(start).skip(1).flat_map(|rest| expand(rest.split(';').next().unwrap())).collect()
}

/// The paths that the code spells out, such as `gate::start`.
fn inline_paths(text: &str) -> Vec<String> {
    let items = text.split(';').filter(|item| !item.contains("\nuse ") && !item.contains("\npub use "));
    let code = items.flat_map(str::lines).filter(|line| !line.trim_start().starts_with("//"));
    let words = code.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)));
    words.filter(|word| word.contains("::")).map(str::to_owned).collect()
}

/// The file that defines what `path` names in the module `from`. A re-export is followed to its source.
fn resolve(modules: &Modules, from: &Module, path: &str) -> Option<Module> {
    let mut target = from.clone();
    for (index, part) in path.split("::").map(|part| part.split(' ').next().unwrap()).enumerate() {
        match part {
            "crate" => target.clear(),
            "super" => drop(target.pop()),
            "self" => {}
            _ => target.push(part.to_owned()),
        }
        if index == 0 && target.len() > from.len() && !modules.contains_key(&target) {
            return None;
        }
    }
    let file = (1..=target.len()).rev().map(|length| target[..length].to_vec()).find(|it| modules.contains_key(it))?;
    let is_the_item = |path: &String| path.rsplit([':', ' ']).next() == target.get(file.len()).map(String::as_str);
    match used_paths(&modules[&file], "\npub use ").into_iter().find(is_the_item) {
        Some(source) => resolve(modules, &file, &source),
        None => Some(file),
    }
}

/// The files that each file of a crate imports from.
fn imports(source_folder: &str) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = Modules::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(source_folder), &[], &mut modules);
    let of_one = |(module, text): (&Module, &String)| {
        let paths = [used_paths(text, "\nuse "), inline_paths(text)].concat();
        let files = paths.iter().filter_map(|path| resolve(&modules, module, path));
        (module.clone(), files.filter(|file| file != module).collect())
    };
    modules.iter().map(of_one).collect()
}

#[test]
fn no_module_imports_one_above_it() {
    let layer = |module: &Module| LAYERS.iter().position(|names| names.contains(&module[0].as_str()));
    let mut upward = Vec::new();
    for (module, imported) in imports("src") {
        let is_above = |other: &&Module| layer(other).zip(layer(&module)).is_some_and(|(its, own)| its < own);
        upward.extend(imported.iter().filter(is_above).map(|it| format!("{} -> {}", module.join("::"), it.join("::"))));
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn each_folder_of_serve_imports_only_those_before_it() {
    let place = |module: &Module| {
        let name = module.get(1).filter(|_| module[0] == "serve")?;
        let place = FOLDERS_OF_SERVE.iter().position(|folder| folder == name);
        Some(place.unwrap_or_else(|| panic!("serve::{name} has no place in the order")))
    };
    let mut upward = Vec::new();
    for (module, imported) in imports("src") {
        let Some(own) = place(&module) else { continue };
        let is_later = |other: &&Module| other[0] == "serve" && place(other).is_none_or(|its| its > own);
        upward.extend(imported.iter().filter(is_later).map(|it| format!("{} -> {}", module.join("::"), it.join("::"))));
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn provision_knows_nothing_of_serve() {
    let of_provision = imports("src").into_iter().filter(|(module, _)| module[0] == "provision");
    let imported = BTreeSet::from_iter(of_provision.flat_map(|(_, imported)| imported).map(|it| it[0].clone()));
    assert!(imported.contains("adapters") && !imported.contains("serve"), "{imported:?}");
}

#[test]
fn only_the_calls_that_no_crate_wraps_are_unsafe() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules.retain(|_, text| text.contains("unsafe_code"));
    assert_eq!(
        Vec::from_iter(modules.keys().map(|module| module.join("::"))),
        ["host::ext4", "host::loop_device", "host::project_quota"]
    );
}

fn files_in_circles(mut rest: BTreeMap<Module, BTreeSet<Module>>) -> Vec<String> {
    assert!(rest.values().flatten().count() > 100, "the imports were not found");
    // What imports none of the others, or is imported by none, is in no circle.
    loop {
        let imported: BTreeSet<Module> = rest.values().flatten().cloned().collect();
        let (before, left) = (rest.len(), BTreeSet::from_iter(rest.keys().cloned()));
        rest.retain(|module, its| imported.contains(module) && !its.is_disjoint(&left));
        if rest.len() == before {
            break;
        }
    }
    rest.keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for source_folder in ["src", "xtask/src"] {
        assert_eq!(files_in_circles(imports(source_folder)), [""; 0], "in {source_folder}");
    }
}
