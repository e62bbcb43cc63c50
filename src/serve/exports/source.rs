//! Where the exports come from: the paths of the command line, a file, or the third-party images' variables.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::adapters::exports::{self, Export, Parsed, words};
use crate::host::files;
use crate::input;
use crate::problem::{Cure, Problem};
use crate::serve::view;
use crate::settings::ServeSettings;

const USUAL_FILE: &str = "/etc/exports";
const DEFAULT_OPTIONS: [&str; 4] = ["rw", "sync", "root_squash", "no_subtree_check"];
const MOST_EXPORTS: usize = 10_000;

#[derive(Debug, Default)]
pub struct Source {
    shares: Vec<Export>,
    file: Option<PathBuf>,
    variables: Vec<(String, String)>,
    root: PathBuf,
}

impl Source {
    pub fn choose(settings: &ServeSettings, variables: Vec<(String, String)>) -> Result<Self> {
        let root = settings.export_root.clone().unwrap_or_else(|| "/".into());
        let file = settings.exports_file.as_deref().map(std::path::absolute).transpose()?;
        let mut source = Self { shares: shares(settings)?, file, variables: Vec::new(), root };
        if source.shares.is_empty() && source.file.is_none() {
            let usual = files::read_if_present(&view::host()?, USUAL_FILE)?.unwrap_or_default();
            // Debian's package brings a file of comments.
            if exports::parse(&usual, |_| String::new()).is_ok_and(|parsed| parsed.exports.is_empty()) {
                source.variables = variables;
            } else {
                source.file = Some(USUAL_FILE.into());
            }
        }
        Ok(source)
    }

    pub fn file_text(&self) -> Option<Result<String>> {
        let file = self.file.as_ref()?;
        // As the main thread sees it: the server's own /etc is a copy, and would miss a link that is replaced.
        let outside = Path::new("/proc/self/root").join(file.strip_prefix("/").unwrap_or(file));
        let text = input::read_bounded(&outside).with_context(|| format!("cannot read {}", file.display()));
        Some(text.cure("Give an exports file of at most 1 MiB, saved as UTF-8."))
    }

    pub fn read(&self) -> Result<Parsed> {
        let mut parsed = Parsed::default();
        if let (Some(file), Some(text)) = (&self.file, self.file_text()) {
            parsed = exports::parse(&text?, |line| format!("{}, line {line}", file.display()))?;
        }
        parsed.exports.extend(self.shares.iter().cloned());
        for (name, line) in &self.variables {
            self.add_variable(name, line, &mut parsed)?;
        }
        match parsed.exports.len() {
            0 => bail!(Problem::new(
                match &self.file {
                    Some(file) => format!("{} holds no export", file.display()),
                    None => ["there is nothing to export".to_owned()]
                        .into_iter()
                        .chain(parsed.warnings)
                        .collect::<Vec<_>>()
                        .join("; "),
                },
                "Name a folder and its clients, as in `nfsprep serve /srv/data --allow 192.168.1.0/24`, or write a line \
                 such as `/srv/data 192.168.1.0/24(rw)` in --exports-file, NFS_EXPORT_0 or /etc/exports."
            )),
            count if count > MOST_EXPORTS => bail!(Problem::new(
                format!("there are {count} pairs of a path and a client, and serve takes {MOST_EXPORTS}"),
                "Name networks instead of hosts, or export a folder above the others."
            )),
            _ => Ok(parsed),
        }
    }

    /// Like those images, this skips a variable that names no folder.
    fn add_variable(&self, name: &str, line: &str, parsed: &mut Parsed) -> Result<()> {
        let line = line.trim();
        if line.contains('\n') {
            bail!(Problem::new(format!("{name} holds more than one line"), "Give each export a variable of its own."));
        }
        let mut own =
            if line.starts_with(['/', '"']) { exports::parse(line, |_| name.to_owned())? } else { Parsed::default() };
        if own.exports.first().is_some_and(|export| self.root.join(&export.path[1..]).is_dir()) {
            parsed.exports.append(&mut own.exports);
            parsed.warnings.append(&mut own.warnings);
        } else {
            let first_word = line.split_whitespace().next().unwrap_or_default();
            parsed.warnings.push(format!("{name} is skipped, since {first_word:?} is no folder here"));
        }
        Ok(())
    }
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
    fn a_variable_is_one_line_and_is_skipped_if_it_names_no_folder() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("a")).unwrap();
        let read = |lines: &[&str]| {
            let variables = lines.iter().map(|line| ("NFS_EXPORT_0".to_owned(), (*line).to_owned())).collect();
            Source { variables, root: root.path().to_owned(), ..Source::default() }.read()
        };
        let parsed = read(&["# /a *", "/gone *(rw)", " /a *(ro)\n", "10.43.0.1"]).unwrap();
        assert_eq!((exports::render(&parsed.exports).as_str(), parsed.warnings.len()), ("/a\t*(ro)\n", 3));
        assert!(read(&["/gone *"]).unwrap_err().to_string().contains("NFS_EXPORT_0 is skipped, since \"/gone\""));
        assert!(read(&["/a one\n/a *(rw)"]).unwrap_err().to_string().contains("more than one line"));
    }
}
