//! Parses an exports file, tolerating CRLF line ends, a byte order mark and a missing final newline.

use std::fmt::Display;
use std::mem::take;

use super::{BadEntries, Export, Problems, words};
use crate::input::shorten;
use crate::problem::Problem;

/// Pairs of a path and a client. Each has its own copy of the path and the options, so more are only counted.
pub const MAX_EXPORTS: usize = 10_000;
const MOST_WORDS_SHOWN: usize = 12;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    /// Incomplete if `count` is above [`MAX_EXPORTS`].
    pub exports: Vec<Export>,
    pub count: usize,
    pub warnings: Problems,
    /// The entries that exports(5) would open to everyone without saying `*`. Each is refused like a bad one, but costs
    /// only itself at a start too.
    pub slips: Problems,
    pub bad_entries: BadEntries,
}

/// Whether `text` has anything but comments, be it good or bad.
pub fn has_entries(text: &str) -> bool {
    let mut parsed = Parsed::default();
    parsed.add_text(text, |_| String::new());
    parsed.count > 0 || parsed.slips.first().is_some() || parsed.bad_entries.problems.first().is_some()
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

enum Added {
    Yes,
    NoForASlip,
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

/// The clients of an entry that is refused, with a space after each.
fn readable_clients<'a>(words: impl Iterator<Item = &'a str>) -> Option<String> {
    let client = |word: &str| Some(words::client(word.split('(').next()?).ok()? + " ");
    words
        .filter(|word| !word.starts_with(['-', '(']))
        .map(client)
        .collect::<Option<String>>()
        .filter(|all| !all.is_empty())
}

/// Checks the words after an entry's path, and calls `visit` with each client, its default options and its own.
/// The client is empty before a bracket that stands alone, and if the entry has no client at all.
fn for_each_client<'a>(
    words: impl Iterator<Item = &'a str>,
    mut visit: impl FnMut(&str, &str, &str),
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
        visit(client, &defaults, options);
    }
    if !has_client {
        words::check_options("", defaults.len()).map_err(|rule| BadWord::new("options", last_word, rule))?;
        visit("", &defaults, "");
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
                let origin = || origin(entry.first_line);
                match self.add(origin, path, words.clone()) {
                    Ok(Added::Yes) => return,
                    Ok(Added::NoForASlip) => self.slips.add(|| slip(&origin(), path, words.clone())),
                    Err(bad) => self.bad_entries.problems.add(|| bad.problem(&origin())),
                }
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
    ) -> Result<Added, BadWord<'a>> {
        // Check and count first, so that nothing is built for an entry that is bad or over the limit.
        let (path, mut count, mut lacks_a_client) = (path_of(path)?, 0, false);
        for_each_client(rest.clone(), |client, _, _| {
            (count, lacks_a_client) = (count + 1, lacks_a_client || client.is_empty())
        })?;
        if lacks_a_client {
            return Ok(Added::NoForASlip);
        }
        self.count += count;
        if self.count > MAX_EXPORTS {
            return Ok(Added::Yes);
        }
        let origin = origin();
        for_each_client(rest, |client, defaults, own| {
            self.exports.push(Export {
                origin: origin.clone(),
                path: path.clone(),
                client: client.to_owned(),
                options: [defaults, own].into_iter().flat_map(words::split_options).map(str::to_owned).collect(),
            });
        })?;
        Ok(Added::Yes)
    }
}

fn slip<'a>(origin: &str, path: &str, words: impl Iterator<Item = &'a str>) -> Problem {
    let (mut meant, mut ends_in_a_client, mut has_a_client) = (shorten(path).to_string(), false, false);
    for word in words.take(MOST_WORDS_SHOWN) {
        let is_a_bracket = word.starts_with('(');
        meant += match (is_a_bracket, ends_in_a_client) {
            (true, true) => "",
            (true, false) => " CLIENT",
            (false, _) => " ",
        };
        meant += word;
        has_a_client |= !word.starts_with('-');
        ends_in_a_client = !word.starts_with('-') && !word.ends_with(')');
    }
    if !has_a_client {
        meant += " CLIENT";
    }
    let cause = if meant.contains(" CLIENT") { "a client is missing" } else { "a space stands before a bracket" };
    Problem::new(
        format!("{origin}: {cause}, which would open {} to everyone, so that line is refused", shorten(path)),
        format!("Write `{meant}`. If you mean everyone, name the client *."),
    )
}
