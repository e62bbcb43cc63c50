//! The format of exports(5). Only what passes the rules in [`words`] is ever written, so no text of a user's can
//! become another line, client or option.

mod bad_entries;
mod client_index;
pub mod clients;
mod parse;
mod problems;
#[cfg(test)]
mod tests;
pub mod words;

pub use self::bad_entries::BadEntries;
pub use self::client_index::ClientIndex;
pub use self::parse::{MAX_EXPORTS, Parsed, has_entries};
pub use self::problems::Problems;

/// One path, for one client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    /// Where the user wrote it, such as `/etc/exports, line 3`.
    pub origin: String,
    pub path: String,
    pub client: String,
    /// In the order given, which matters after `sec=`.
    pub options: Vec<String>,
}

impl Export {
    /// The value of the last `name=value`.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.options.iter().rev().find_map(|option| option.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether a flag such as `rw` is given, and not overridden by a later opposite such as `ro`.
    pub fn has(&self, switch: &str) -> bool {
        let last = self.options.iter().rev().find(|option| *option == switch || words::are_opposites(option, switch));
        last.is_some_and(|option| option == switch)
    }

    pub fn fsid(&self) -> Option<words::Fsid> {
        self.value("fsid").and_then(words::Fsid::of)
    }

    pub fn takes_kerberos(&self) -> bool {
        self.client.starts_with("gss/") || self.options.iter().any(|it| it.starts_with("sec=") && it.contains("krb5"))
    }
}

/// One line for each export, as mountd reads its table.
pub fn render(exports: &[Export]) -> String {
    let line = |export: &Export| format!("{}\t{}({})\n", escape(&export.path), export.client, export.options.join(","));
    exports.iter().map(line).collect()
}

fn escape(path: &str) -> String {
    let octal = |letter: char| letter.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let is_syntax = |letter: char| letter.is_whitespace() || matches!(letter, '"' | '#');
    path.chars().map(|letter| if is_syntax(letter) { octal(letter) } else { letter.to_string() }).collect()
}
