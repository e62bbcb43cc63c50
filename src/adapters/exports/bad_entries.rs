//! What is known of the entries that cannot be read: which paths they were meant for, and which clients they name. It
//! is kept by path, since a file may have far more of them than it has exports.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Bound;

use super::Problems;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct BadEntries {
    pub problems: Problems,
    /// The clients of each path's entries, in lower case and with a space after each. `None` if one cannot be read.
    clients_by_path: HashMap<String, Option<String>>,
    /// For entries whose path cannot be read, their text from each place at which a path may have been meant to begin.
    path_guesses: BTreeSet<String>,
    /// The clients of all of those entries, in lower case.
    clients_without_path: HashSet<String>,
    has_unreadable_client_without_path: bool,
}

impl BadEntries {
    /// `clients` has a space after each, and is `None` if one cannot be read.
    pub(super) fn add_with_path(&mut self, path: String, clients: Option<String>) {
        let known = self.clients_by_path.entry(path).or_insert(Some(String::new()));
        *known = known.take().zip(clients).map(|(known, clients)| known + &clients.to_lowercase());
    }

    pub(super) fn add_without_path(&mut self, text: &str, clients: Option<String>) {
        for line in text.split(['\n', '\r']) {
            // A path that lacks its slash, and one that follows a stray word or quote.
            let starts = [line.find(char::is_alphanumeric), line.find('/')];
            let guesses = starts.into_iter().flatten().map(|start| line[start..].trim_start_matches('/').to_owned());
            self.path_guesses.extend(guesses);
        }
        self.has_unreadable_client_without_path |= clients.is_none();
        self.clients_without_path.extend(clients.unwrap_or_default().split_whitespace().map(str::to_lowercase));
    }

    /// Whether one of them seems to have been meant for `path`.
    pub fn are_about(&self, path: &str) -> bool {
        self.clients_by_path.contains_key(path) || self.is_guessed(path)
    }

    fn is_guessed(&self, path: &str) -> bool {
        let start = path.trim_start_matches('/');
        let mut following = self.path_guesses.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        following.next().is_some_and(|guess| guess.starts_with(start))
    }

    /// Of `clients`, which are in lower case, those that no entry about `path` can have named.
    pub fn not_named(&self, path: &str, mut clients: HashSet<String>) -> HashSet<String> {
        match self.clients_by_path.get(path) {
            Some(Some(named)) => named.split_whitespace().for_each(|client| _ = clients.remove(client)),
            Some(None) => clients.clear(),
            None => {}
        }
        if self.is_guessed(path) {
            clients.retain(|client| {
                !self.has_unreadable_client_without_path && !self.clients_without_path.contains(client)
            });
        }
        clients
    }
}
