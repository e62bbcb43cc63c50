//! Where the exports come from: the paths of the command line, files, or the third-party images' variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::tasks::{EXPORTS_D, ExportsFile, FileOrigin, ReadFiles};
use crate::adapters::exports::{self, Export, MAX_EXPORTS, Parsed, Problems, words};
use crate::host::{Host, files};
use crate::problem::Problem;
use crate::serve::sys::disk_worker::Task;
use crate::settings::ServeSettings;
use crate::stop::Stop;

const DEFAULT_FILE: &str = "/etc/exports";
const DEFAULT_OPTIONS: [&str; 4] = ["rw", "sync", "root_squash", "no_subtree_check"];

#[derive(Clone, Debug, Default)]
pub struct Source {
    shares: Vec<Export>,
    /// Exports files, and folders of `*.exports` files.
    pub places: Vec<PathBuf>,
    variables: Vec<(String, String)>,
    /// The folder that export paths lie under.
    pub root: PathBuf,
}

/// The result of reading all sources once.
#[derive(Default)]
pub struct Reading {
    pub parsed: Parsed,
    /// One for each file that could not be read. Its previous exports are in `parsed`.
    pub errors: Vec<Problem>,
    /// Problems with a file that make `serve` not ready.
    pub faults: Vec<Problem>,
    /// The export paths from files that have become empty, each with the reason. Their previous entries are in
    /// `parsed`.
    pub withheld: BTreeMap<String, Problem>,
}

/// What each file was like when it was last read.
#[derive(Default)]
pub struct EarlierFiles {
    texts: BTreeMap<PathBuf, String>,
    bound_from: BTreeMap<PathBuf, String>,
}

impl Source {
    pub fn choose(settings: &ServeSettings, variables: Vec<(String, String)>) -> Result<Self> {
        let root = settings.export_root.clone().unwrap_or_else(|| "/".into());
        let places = settings.exports_file.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        let mut source = Self { shares: shares(settings)?, places, variables: Vec::new(), root };
        if source.shares.is_empty() && source.places.is_empty() {
            let host = &Host::resident(&Stop::never())?;
            let mut usual = Vec::from_iter(files::exists(host, DEFAULT_FILE)?.then(|| PathBuf::from(DEFAULT_FILE)));
            usual.push(EXPORTS_D.into());
            // Debian's package installs an `/etc/exports` with only comments, which counts as no file.
            let counts = |file: &ExportsFile| {
                file.place != FileOrigin::Skipped && file.text.as_deref().map_or(true, exports::has_entries)
            };
            if ReadFiles(usual.clone()).perform(host)?.iter().any(counts) {
                source.places = usual;
            } else {
                source.variables = variables;
            }
        }
        Ok(source)
    }

    /// The folder of an exported path, in the caller's mount namespace.
    pub fn folder_of(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path)).components().collect()
    }

    pub fn is_of_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    /// Reads the exports at start-up, where any error in their text is a usage error.
    pub fn read_strictly(&self) -> Result<Vec<Export>> {
        let files = ReadFiles(self.places.clone()).perform(&Host::resident(&Stop::never())?)?;
        let Reading { parsed, errors, faults, .. } = self.read(files, &mut EarlierFiles::default())?;
        if let Some(problem) = errors.first().or(parsed.bad_entries.problems.first()) {
            bail!(problem.clone());
        }
        if parsed.exports.is_empty() {
            bail!(self.nothing_to_export(&faults, &parsed.warnings.into_list("warnings")));
        }
        Ok(parsed.exports)
    }

    pub fn nothing_to_export(&self, faults: &[Problem], warnings: &[Problem]) -> Problem {
        if let Some(fault) = faults.first() {
            return fault.clone();
        }
        let cause = match self.places.as_slice() {
            [] => "there is nothing to export".to_owned(),
            [one] => format!("{} holds no export", one.display()),
            _ => "none of the exports files holds an export".to_owned(),
        };
        let causes: Vec<_> = [cause].into_iter().chain(warnings.iter().map(|warning| warning.cause.clone())).collect();
        Problem::new(
            causes.join("; "),
            "Name a folder and its clients, as in `nfsprep serve /srv/data --allow 192.168.1.0/24`, or write a line \
             such as `/srv/data 192.168.1.0/24(rw)` in NFS_EXPORT_0, /etc/exports, or a file or folder that \
             --exports-file names.",
        )
    }

    pub fn read(&self, files: Vec<ExportsFile>, earlier: &mut EarlierFiles) -> Result<Reading> {
        let (mut reading, mut texts) = (Reading::default(), BTreeMap::new());
        let (mut errors, mut faults) = (Problems::default(), Problems::default());
        for ExportsFile { path, place, text, bound_from } in files {
            if matches!(place, FileOrigin::Unread | FileOrigin::Skipped) {
                if text.is_ok_and(|text| exports::has_entries(&text)) {
                    let is_skipped = place == FileOrigin::Skipped;
                    reading
                        .parsed
                        .warnings
                        .add(|| if is_skipped { skipped_file_warning(&path) } else { self.unread_file_warning(&path) });
                }
                continue;
            }
            if let Some(now) = bound_from
                && (now.ends_with("//deleted") || *earlier.bound_from.entry(path.clone()).or_insert(now.clone()) != now)
            {
                faults.add(|| replaced_file_fault(&path));
            }
            let is_emptied = place == FileOrigin::Named && text.as_ref().is_ok_and(|text| text.trim().is_empty());
            let to_read = match text {
                Ok(_) if is_emptied => earlier.texts_in(&path),
                Ok(text) => vec![(path.clone(), text)],
                Err(error) => {
                    let cure = "Give an exports file of at most 1 MiB, saved as UTF-8.";
                    errors.add(|| Problem::new(format!("cannot read {}: {error}", path.display()), cure));
                    earlier.texts_in(&path)
                }
            };
            for (file, text) in to_read {
                let first = reading.parsed.exports.len();
                reading.parsed.add_text(&text, |line| format!("{}, line {line}", file.display()));
                // A tool may have truncated the file to rewrite it. Its exports wait, so clients get neither access nor
                // errors.
                for export in reading.parsed.exports[first..].iter().filter(|_| is_emptied) {
                    let cure = "Write its exports again. To export nothing from it, leave a comment in it.";
                    reading
                        .withheld
                        .insert(export.path.clone(), Problem::new(format!("{} is empty", file.display()), cure));
                }
                texts.insert(file, text);
            }
        }
        reading.parsed.count += self.shares.len();
        reading.parsed.exports.extend(self.shares.iter().cloned());
        for (name, line) in &self.variables {
            add_variable(name, line, &mut reading.parsed)?;
        }
        ensure_within_the_limit(reading.parsed.count)?;
        earlier.texts = texts;
        let slips = std::mem::take(&mut reading.parsed.slips);
        Ok(Reading {
            errors: errors.into_list("unreadable files"),
            faults: [slips.into_list("refused lines"), faults.into_list("replaced files")].concat(),
            ..reading
        })
    }

    /// Whoever names the exports gets only those, but may have forgotten `/etc/exports.d`.
    fn unread_file_warning(&self, file: &Path) -> Problem {
        let places = self.places.iter().map(|place| place.display().to_string()).chain([EXPORTS_D.to_owned()]);
        let flags: Vec<_> =
            places.clone().map(|place| format!("--exports-file {}", crate::input::quote(&place))).collect();
        Problem::new(
            format!("{} is not read, so its exports are not served", file.display()),
            format!("To serve them, give `{}`, or set `exports-file = {:?}`.", flags.join(" "), Vec::from_iter(places)),
        )
    }
}

impl EarlierFiles {
    /// The text of the file at `path`, or of each file in that folder.
    fn texts_in(&self, path: &Path) -> Vec<(PathBuf, String)> {
        let inside = self.texts.range(path.to_owned()..).take_while(|(file, _)| file.starts_with(path));
        inside.map(|(file, text)| (file.clone(), text.clone())).collect()
    }
}

fn ensure_within_the_limit(pairs: usize) -> Result<()> {
    if pairs > MAX_EXPORTS {
        bail!(Problem::new(
            format!("there are {pairs} pairs of a path and a client, and serve takes {MAX_EXPORTS}"),
            "Name networks instead of hosts, or export a folder above the others."
        ));
    }
    Ok(())
}

fn skipped_file_warning(file: &Path) -> Problem {
    Problem::new(
        format!("{} is skipped, since its name does not end in .exports", file.display()),
        "Rename it to serve its exports, or move it out of that folder.",
    )
}

fn replaced_file_fault(file: &Path) -> Problem {
    Problem::new(
        format!("{} was replaced on the host, and this container still has the old one", file.display()),
        "Restart the container. Bind the folder that holds the file, and not the file itself, so that edits arrive.",
    )
}

fn add_variable(name: &str, line: &str, parsed: &mut Parsed) -> Result<()> {
    let line = line.trim();
    if line.contains('\n') {
        bail!(Problem::new(format!("{name} holds more than one line"), "Give each export a variable of its own."));
    }
    if line.starts_with(['/', '"']) {
        parsed.add_text(line, |_| name.to_owned());
    } else {
        parsed.warnings.add(|| skipped_variable(name, line.split_whitespace().next().unwrap_or_default()));
    }
    Ok(())
}

/// Like the third-party images, `serve` skips a variable that names no folder.
pub fn skipped_variable(name: &str, first_word: &str) -> Problem {
    Problem::new(format!("{name} is skipped, since {first_word:?} is no folder here"), "Correct it, or remove it.")
}

fn shares(settings: &ServeSettings) -> Result<Vec<Export>> {
    match (settings.shares.first(), settings.allow.is_empty()) {
        (Some(path), true) => bail!(Problem::new(
            format!("nobody is allowed to mount {path}"),
            "Name its clients, as in --allow 192.168.1.0/24. `--allow '*'` opens it to everyone."
        )),
        // Ignoring these would leave a file's exports more open than the user thinks.
        (None, is_empty) if !is_empty || !settings.options.is_empty() => bail!(Problem::new(
            "--allow and --options apply to the paths of the command line, and there is none",
            "Name a folder, as in `nfsprep serve /srv/data`. An exports file names its own clients and options."
        )),
        _ => {}
    }
    ensure_within_the_limit(settings.shares.len() * settings.allow.len())?;
    let given = words::options(&settings.options.join(",")).map_err(|rule| anyhow::anyhow!("--options: {rule}"))?;
    let stays = |default: &&str| !given.iter().any(|it| it == default || words::are_opposites(it, default));
    let options: Vec<String> =
        DEFAULT_OPTIONS.into_iter().filter(stays).map(str::to_owned).chain(given.clone()).collect();
    let pairs = settings.shares.iter().flat_map(|path| settings.allow.iter().map(move |client| (path, client)));
    let export = |(path, client): (&String, &String)| Export {
        origin: "the shares".to_owned(),
        path: path.clone(),
        client: client.clone(),
        options: options.clone(),
    };
    Ok(pairs.map(export).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn each_path_goes_to_each_client_and_options_replace_their_opposites() {
        let flags = ["--shares=/a b,c", "--allow=one,two", "--options=ro,insecure", "--options=no_root_squash,sync"];
        let options = "(no_subtree_check,ro,insecure,no_root_squash,sync)";
        let table = exports::render(&shares(&Settings::with(&flags).serve).unwrap());
        assert_eq!(table, format!("/a\\040b,c\tone{options}\n/a\\040b,c\ttwo{options}\n"));
    }

    #[test]
    fn a_path_needs_clients_and_clients_need_a_path() {
        for (flag, expected) in
            [("--shares=/a", "nobody is allowed"), ("--allow=a", "there is none"), ("--options=ro", "there is none")]
        {
            assert!(shares(&Settings::with(&[flag]).serve).unwrap_err().to_string().contains(expected), "{flag}");
        }
    }

    #[test]
    fn too_many_pairs_are_refused_with_their_number() {
        let flags = Vec::from_iter((0..101).flat_map(|n| [format!("--shares=/{n}"), format!("--allow=pi{n}")]));
        let error = shares(&Settings::with(&Vec::from_iter(flags.iter().map(String::as_str))).serve).unwrap_err();
        assert!(error.to_string().starts_with("there are 10201 pairs"), "{error}");
        let variables = vec![("NFS_EXPORT_0".to_owned(), format!("/a{}", " x".repeat(6000))); 2];
        let error =
            Source { variables, ..Source::default() }.read(Vec::new(), &mut EarlierFiles::default()).err().unwrap();
        assert!(error.to_string().starts_with("there are 12000 pairs"), "{error}");
    }

    #[test]
    fn a_variable_is_one_line_and_is_skipped_if_it_starts_with_no_path() {
        let read = |lines: &[&str]| {
            let variables = lines.iter().map(|line| ("NFS_EXPORT_0".to_owned(), (*line).to_owned())).collect();
            Source { variables, ..Source::default() }.read(Vec::new(), &mut EarlierFiles::default())
        };
        let parsed = read(&["# /a *", " /a *(ro)\n", "10.43.0.1"]).unwrap().parsed;
        assert_eq!(
            (exports::render(&parsed.exports).as_str(), parsed.warnings.into_list("warnings").len()),
            ("/a\t*(ro)\n", 2)
        );
        assert!(read(&["/a one\n/a *(rw)"]).err().unwrap().to_string().contains("more than one line"));
    }

    #[test]
    fn a_file_that_breaks_keeps_its_exports_and_one_that_leaves_its_folder_does_not() {
        let (source, mut earlier) = (Source::default(), EarlierFiles::default());
        let mut read = |files: &[(&str, Result<&str, &str>)]| {
            let file = |(path, text): &(&str, Result<&str, &str>)| ExportsFile {
                path: path.into(),
                place: if path.ends_with(".exports") { FileOrigin::InANamedFolder } else { FileOrigin::Named },
                text: text.map(str::to_owned).map_err(str::to_owned),
                bound_from: None,
            };
            let Reading { parsed, errors, withheld, .. } =
                source.read(files.iter().map(file).collect(), &mut earlier).unwrap();
            let paths: Vec<_> = parsed.exports.into_iter().map(|export| export.path).collect();
            (paths.join(" "), errors.len(), Vec::from_iter(withheld.into_keys()).join(" "))
        };
        let outcome = |paths: &str, errors, withheld: &str| (paths.to_owned(), errors, withheld.to_owned());
        assert_eq!(read(&[("/f", Ok("/a x")), ("/d/1.exports", Ok("/b x"))]), outcome("/a /b", 0, ""));
        assert_eq!(read(&[("/f", Err("gone")), ("/d", Err("gone"))]), outcome("/a /b", 2, ""));
        assert_eq!(read(&[("/f", Ok("")), ("/d/1.exports", Ok("/b x"))]), outcome("/a /b", 0, "/a"));
        assert_eq!(read(&[("/f", Ok("# none"))]), outcome("", 0, ""));
    }
}
