//! Parses an exports file, tolerating CRLF line ends, a byte order mark and a missing final newline.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::take;

use super::{BadEntries, Export, Problems, words};
use crate::input::shorten;
use crate::problem::Problem;

/// Pairs of a path and a client. Each has its own copy of the path and the options, so more are only counted.
pub const MAX_EXPORTS: usize = 10_000;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    /// Incomplete if `count` is above [`MAX_EXPORTS`].
    pub exports: Vec<Export>,
    pub count: usize,
    pub warnings: Problems,
    /// The paths that are listed with no client, each with its origin. They are in `exports` too, for `*`.
    pub bare_paths: BTreeMap<String, String>,
    pub bad_entries: BadEntries,
}

/// Whether `text` has anything but comments, be it good or bad.
pub fn has_entries(text: &str) -> bool {
    let mut parsed = Parsed::default();
    parsed.add_text(text, |_| String::new());
    parsed.count > 0 || parsed.bad_entries.problems.first().is_some()
}

/// A line, with the lines that continue it.
#[derive(Default)]
struct Entry {
    /// Each is followed by a line feed, which no word can hold.
    words: String,
    text: String,
    first_line: usize,
    /// The first line that cannot be split into words, and why.
    bad_line: Option<(usize, &'static str)>,
}

struct BadWord<'a> {
    kind: &'static str,
    word: &'a str,
    rule: Box<dyn Display + 'a>,
}

impl<'a> BadWord<'a> {
    fn new(kind: &'static str, word: &'a str, rule: impl Display + 'a) -> Self {
        Self { kind, word, rule: Box::new(rule) }
    }

    fn problem(&self, origin: &str) -> Problem {
        let rule = self.rule.to_string();
        Problem::new(
            format!("{origin}: bad {} {:?}", self.kind, shorten(self.word)),
            format!("{}{}.", rule[..1].to_uppercase(), &rule[1..]),
        )
    }
}

/// Adds the line's words, and says whether the next line continues it.
fn split(line: &str, words: &mut String) -> Result<bool, &'static str> {
    let line = line.trim_end();
    // Inside a comment, a lone carriage return would hide what an editor shows as the next lines.
    if line.contains('\r') {
        return Err("it holds a carriage return with no line feed after it");
    }
    let (line, mut is_continued) = line.strip_suffix('\\').map_or((line, false), |rest| (rest, true));
    let (mut word, mut is_quoted) = (String::new(), false);
    for letter in line.chars().chain([' ']) {
        match letter {
            '"' => is_quoted = !is_quoted,
            '#' if !is_quoted && word.is_empty() => {
                is_continued = false;
                break;
            }
            ' ' | '\t' if !is_quoted && word.is_empty() => {}
            ' ' | '\t' if !is_quoted => {
                words.extend([&word, "\n"]);
                word.clear();
            }
            // Taken as part of a path, such a blank would hide the client after it, and a path with no client is open
            // to all.
            _ if letter.is_whitespace() && !is_quoted => {
                return Err("it holds a no-break space, or another blank that is neither a space nor a tab");
            }
            _ => word.push(letter),
        }
    }
    if is_quoted { Err("a quote is not closed") } else { Ok(is_continued) }
}

/// A backslash and three octal digits stand for a byte.
fn unescape(word: &str) -> Result<String, String> {
    let mut parts = word.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let escape = part.split_at_checked(3).filter(|(digits, _)| !digits.starts_with('+'));
        let (byte, rest) = escape
            .and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 8).ok()?, rest)))
            .ok_or("put a path with spaces in double quotes, or write each space as \\040")?;
        bytes.push(byte);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).map_err(|_| "give a path in UTF-8".to_owned())
}

fn path_of(word: &str) -> Result<String, BadWord<'_>> {
    unescape(word).and_then(|text| words::path(&text)).map_err(|rule| BadWord::new("path", word, rule))
}

/// The clients of an entry whose path or options are bad, with a space after each.
fn readable_clients<'a>(words: impl Iterator<Item = &'a str>) -> Option<String> {
    let client = |word: &str| Some(words::client(word.split('(').next()?).ok()? + " ");
    words.filter(|word| !word.starts_with('-')).map(client).collect::<Option<String>>().filter(|all| !all.is_empty())
}

/// Checks the words after an entry's path, and calls `visit` with each client, its default options and its own.
/// The client is empty before a bracket that stands alone, and `None` if the entry has no client at all.
fn for_each_client<'a>(
    words: impl Iterator<Item = &'a str>,
    mut visit: impl FnMut(Option<&str>, &str, &str),
) -> Result<(), BadWord<'a>> {
    let (mut defaults, mut has_client, mut last_word) = (String::new(), false, "");
    for word in words {
        last_word = word;
        let bad_options = |rule| BadWord::new("options", word, rule);
        if let Some(options) = word.strip_prefix('-') {
            words::check_options(options, 0).map_err(bad_options)?;
            defaults.extend([options, ","]);
            continue;
        }
        let (client, options) = match word.split_once('(') {
            None => (word, ""),
            Some((client, options)) => options.strip_suffix(')').map(|inside| (client, inside)).ok_or_else(|| {
                BadWord::new("options", word, "write each client as CLIENT(OPTION,OPTION), with no space in it")
            })?,
        };
        words::check_options(options, defaults.len()).map_err(bad_options)?;
        if !client.is_empty() {
            words::client(client).map_err(|rule| BadWord::new("client", client, rule))?;
        }
        has_client = true;
        visit(Some(client), &defaults, options);
    }
    if !has_client {
        words::check_options("", defaults.len()).map_err(|rule| BadWord::new("options", last_word, rule))?;
        visit(None, &defaults, "");
    }
    Ok(())
}

impl Parsed {
    /// A bad entry goes into `bad_entries`, and the others are still read. `origin` names the place of a line, given
    /// its number.
    pub fn add_text(&mut self, text: &str, origin: impl Fn(usize) -> String) {
        let mut entry = Entry::default();
        // The empty line at the end closes an entry whose last line is continued.
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().chain([""])) {
            if entry.words.is_empty() {
                entry.first_line = number;
            }
            entry.text.extend([line, "\n"]);
            let is_continued = split(line, &mut entry.words).unwrap_or_else(|cause| {
                entry.bad_line.get_or_insert((number, cause));
                line.trim_end().ends_with('\\')
            });
            if !is_continued {
                self.add_entry(&take(&mut entry), &origin);
            }
        }
    }

    fn add_entry(&mut self, entry: &Entry, origin: impl Fn(usize) -> String) {
        let mut words = entry.words.split_terminator('\n');
        let path = words.next();
        let clients = match (entry.bad_line, path) {
            (Some((line, cause)), _) => {
                let problem = || Problem::new(format!("{}: {cause}", origin(line)), "Correct that line.");
                self.bad_entries.problems.add(problem);
                None
            }
            (None, None) => return,
            (None, Some(path)) => {
                let Err(bad) = self.add(|| origin(entry.first_line), path, words.clone()) else { return };
                self.bad_entries.problems.add(|| bad.problem(&origin(entry.first_line)));
                readable_clients(words)
            }
        };
        match path.and_then(|word| path_of(word).ok()) {
            Some(path) => self.bad_entries.add_with_path(path, clients),
            None => self.bad_entries.add_without_path(&entry.text, clients),
        }
    }

    fn add<'a>(
        &mut self,
        origin: impl Fn() -> String,
        path: &'a str,
        rest: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), BadWord<'a>> {
        // Check and count first, so that nothing is built for an entry that is bad or over the limit.
        let (path, mut count) = (path_of(path)?, 0);
        for_each_client(rest.clone(), |_, _, _| count += 1)?;
        self.count += count;
        if self.count > MAX_EXPORTS {
            return Ok(());
        }
        let origin = origin();
        for_each_client(rest, |client, defaults, own| {
            match client {
                None => drop(self.bare_paths.insert(path.clone(), origin.clone())),
                Some("") => self.warnings.add(|| lone_bracket_warning(&origin, &path, own)),
                Some(_) => {}
            }
            self.exports.push(Export {
                origin: origin.clone(),
                path: path.clone(),
                client: client.filter(|client| !client.is_empty()).unwrap_or("*").to_owned(),
                options: [defaults, own].into_iter().flat_map(words::split_options).map(str::to_owned).collect(),
            });
        })
    }
}

fn lone_bracket_warning(origin: &str, path: &str, options: &str) -> Problem {
    Problem::new(
        format!(
            "{origin}: no client stands right before ({options}), so {path} is open to the world with those options"
        ),
        format!("Remove the space before the bracket, or write *({options}) if that is meant."),
    )
}
