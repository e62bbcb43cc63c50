//! Whether a client was refused, why, and what to do about it.

use std::net::IpAddr;
use std::path::Path;

use crate::adapters::exports::{Export, clients};
use crate::input::shorten;
use crate::problem::Problem;
use crate::serve::exports::Wanted;

const MAX_NAMES_LISTED: usize = 5;

/// What was seen. Not all of it is a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Denial {
    /// Its address matches no client of any export.
    UnknownClient,
    /// mountd found no export for an NFSv3 mount.
    Mount(String),
    /// mountd admitted an NFSv3 mount, and then failed at its folder.
    FailedMount { path: String, error: String },
    /// The kernel asked about a folder on a client's behalf, and it is not exported to that client.
    Folder(String),
    /// The same for a file handle.
    Handle,
    /// With the path, where mountd has refused a mount for it. Without, only a connection was seen.
    HighPort(Option<String>),
}

#[derive(Debug)]
pub enum Explanation {
    Refused(Problem),
    /// A client that asks for a folder causes the same denial as one that only lists the folder above it.
    RefusedUnlessListing {
        refused: Problem,
        note: Problem,
    },
    /// What would explain a refusal, where the server cannot tell whether there was one.
    Note(Problem),
}

/// What an explanation needs to know of the exports and of one client.
pub struct Policy<'a> {
    pub wanted: &'a Wanted,
    pub reason_for_waiting: &'a dyn Fn(&Path) -> Option<Problem>,
    pub address: IpAddr,
    /// How the log names the client.
    pub who: &'a str,
    /// Whether an entry matches the address. `None` where only mountd knows, and has not said.
    pub admits: &'a dyn Fn(&Export) -> Option<bool>,
    /// Whether mountd has said that the address matches some client.
    pub is_known: bool,
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.take(1000).collect();
    names.sort_unstable();
    names.dedup();
    let more = if names.len() > MAX_NAMES_LISTED { " and others" } else { "" };
    names[..names.len().min(MAX_NAMES_LISTED)].join(", ") + more
}

/// Such a client is whoever has a ticket. The kernel tries it only after mountd has denied the address.
fn is_for_kerberos(export: &Export) -> bool {
    export.client.starts_with("gss/")
}

/// Of the entries of one path that match an address, mountd takes the first of the lowest rank.
fn rank(client: &str) -> u8 {
    match client {
        "*" => 4,
        _ if client.starts_with('@') => 3,
        _ if clients::is_matched_by_name(client) => 2,
        _ if client.contains('/') => 1,
        _ => 0,
    }
}

impl Policy<'_> {
    /// `None` if there is nothing to say.
    pub fn explain(&self, denial: &Denial) -> Option<Explanation> {
        let refused = |what: &str, reason| Some(Explanation::Refused(self.refused(what, reason)));
        let has_kerberos_clients = || self.wanted.values().flatten().any(is_for_kerberos);
        match denial {
            Denial::UnknownClient if has_kerberos_clients() => Some(Explanation::Note(Problem::new(
                format!(
                    "{} can use only the exports for gss/ clients, since no other has it among its clients",
                    self.who
                ),
                format!("If it has no Kerberos ticket: {}", self.add_client_advice()),
            ))),
            Denial::UnknownClient => refused("every path", self.unknown_client()),
            Denial::Mount(path) => refused(&shown(path), self.not_admitted(Path::new(path))?),
            Denial::FailedMount { path, error } => {
                let nearest = Path::new(path).ancestors().find(|above| self.wanted.contains_key(*above));
                let unusable = || {
                    let cause = format!("it may use that export, but the folder cannot be mounted ({})", shown(error));
                    Problem::new(cause, "Check the path, and that the folder is there on the server.")
                };
                refused(&shown(path), nearest.and_then(|export| self.waiting(export)).unwrap_or_else(unusable))
            }
            Denial::Folder(path) => self.folder(path),
            Denial::Handle if has_kerberos_clients() => None,
            Denial::Handle => refused(
                "a file handle",
                Problem::new(
                    "it belongs to nothing that is exported to this client now, so the client sees \"Stale file handle\"",
                    "Export that folder to it again, or have it unmount and mount again.",
                ),
            ),
            Denial::HighPort(Some(path)) => refused(&shown(path), high_port()),
            Denial::HighPort(None) => self.connection_from_a_high_port(),
        }
    }

    fn refused(&self, what: &str, reason: Problem) -> Problem {
        Problem { cause: format!("refused {} for {what}: {}", self.who, reason.cause), ..reason }
    }

    fn surely_admits(&self, export: &Export) -> bool {
        (self.admits)(export) == Some(true)
    }

    fn may_admit(&self, export: &Export) -> bool {
        (self.admits)(export) != Some(false) || is_for_kerberos(export)
    }

    fn at_and_above<'p>(&self, path: &'p Path) -> impl Iterator<Item = (&'p Path, &[Export])> {
        path.ancestors().filter_map(|above| Some((above, self.wanted.get(above)?.as_slice())))
    }

    fn at_and_below(&self, path: &Path) -> impl Iterator<Item = &Export> {
        let below = self.wanted.range(path.to_owned()..).take_while(move |(below, _)| below.starts_with(path));
        below.flat_map(|(_, entries)| entries)
    }

    fn waiting(&self, export: &Path) -> Option<Problem> {
        let reason = (self.reason_for_waiting)(export)?;
        Some(Problem { cause: format!("that export waits, since {}", reason.cause), ..reason })
    }

    fn folder(&self, name: &str) -> Option<Explanation> {
        let path = Path::new(name);
        let may_admit_to = |entries: &[Export]| entries.iter().any(|export| self.may_admit(export));
        let nearest = self.at_and_above(path).find(|(_, entries)| may_admit_to(entries));
        let reason = nearest.and_then(|(export, _)| self.waiting(export)).or_else(|| {
            // The kernel asks about each mount point inside an export, and about the folders above one. It carries on
            // after either is denied.
            let is_inside = self.at_and_above(path.parent()?).any(|(_, entries)| may_admit_to(entries));
            let is_above = self.at_and_below(path).any(|export| self.surely_admits(export) || is_for_kerberos(export));
            if is_inside || is_above { None } else { self.not_admitted(path) }
        })?;
        let note = Problem::new(
            format!("{} is hidden from {}: {}", shown(name), self.who, reason.cause),
            format!(
                "That needs no cure unless the client tried to mount it. {}",
                reason.cure.as_deref().unwrap_or_default()
            )
            .trim_end(),
        );
        Some(Explanation::RefusedUnlessListing { refused: self.refused(&shown(name), reason), note })
    }

    fn unknown_client(&self) -> Problem {
        let clients = listed(self.wanted.values().flatten().map(|export| export.client.as_str()));
        Problem::new(format!("no export has it among its clients, which are {clients}"), self.add_client_advice())
    }

    /// Why mountd has no export at or above `path` for the client.
    fn not_admitted(&self, path: &Path) -> Option<Problem> {
        let admits_to = |entries: &[Export]| entries.iter().any(|export| self.surely_admits(export));
        if let Some((export, _)) = self.at_and_above(path).find(|(_, entries)| admits_to(entries)) {
            // Unless that waits, the exports have changed since.
            return self.waiting(export);
        }
        // An NFSv4 client is refused at the first folder of its path that leads to none of its exports.
        let above = self.at_and_above(path).next().map(|(_, entries)| &entries[0]);
        let has_one_below = self.at_and_below(path).any(|export| self.surely_admits(export));
        let Some(export) = above.or_else(|| self.at_and_below(path).next()).filter(|_| !has_one_below) else {
            return Some(self.not_exported());
        };
        let clients = listed(self.wanted[Path::new(&export.path)].iter().map(|export| export.client.as_str()));
        let cause = format!("it is not among the clients of {}, which are {clients}", export.path);
        Some(Problem::new(cause, self.add_client_advice()))
    }

    fn not_exported(&self) -> Problem {
        let allowed_exports = self.wanted.values().flatten().filter(|export| self.surely_admits(export));
        let cure = match listed(allowed_exports.map(|export| export.path.as_str())) {
            paths if paths.is_empty() => format!("Export it to {}.", self.address),
            paths => format!("Export it, or have the client mount one of its exports: {paths}."),
        };
        Problem::new("that path is not exported", cure)
    }

    /// A connection does not show which export it is for. So it is refused only if none would take it.
    fn connection_from_a_high_port(&self) -> Option<Explanation> {
        let (mut surely_closed, mut perhaps_closed, mut has_an_open_one) = (Vec::new(), Vec::new(), false);
        for entries in self.wanted.values() {
            let matching = || entries.iter().filter(|export| self.may_admit(export));
            let sure = matching().filter(|export| self.surely_admits(export)).min_by_key(|export| rank(&export.client));
            let may_come_first = |export: &&Export| {
                !self.surely_admits(export) && sure.is_none_or(|sure| rank(&export.client) <= rank(&sure.client))
            };
            // The kernel does not ask a low port of a request with Kerberos.
            let takes_any_port = |export: &Export| export.has("insecure") || export.takes_kerberos();
            if matching().filter(may_come_first).chain(sure).any(takes_any_port) || entries.iter().any(is_for_kerberos)
            {
                has_an_open_one = true;
            } else if let Some(export) = sure {
                surely_closed.push(export.path.as_str());
            } else if self.is_known {
                perhaps_closed.extend(matching().next().map(|export| export.path.as_str()));
            }
        }
        let closed = if surely_closed.is_empty() && !has_an_open_one { perhaps_closed } else { surely_closed };
        let paths = Some(listed(closed.into_iter())).filter(|paths| !paths.is_empty())?;
        Some(if has_an_open_one {
            let Problem { cause, cure, .. } = high_port();
            let cause = format!("{} can use some of its exports, but not {paths}: {cause}", self.who);
            Explanation::Note(Problem::new(cause, format!("If it needs those: {}", cure?)))
        } else {
            Explanation::Refused(self.refused(&paths, high_port()))
        })
    }

    fn add_client_advice(&self) -> String {
        format!(
            "Add {} to the clients, with --allow or in the exports file. If that is not the client's own address, NAT or a proxy is in between.",
            self.address
        )
    }
}

fn high_port() -> Problem {
    Problem::new(
        "it calls from a port above 1023",
        "Add `insecure` to the export's options. A client behind NAT needs that, and so do macOS, libnfs and a mount \
         with noresvport.",
    )
}

/// Shortens and escapes a path for the log, since it comes from the client.
fn shown(path: &str) -> String {
    shorten(path).escape_debug().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPORTS: &str =
        "/srv/mine 10.9.0.0/24(rw)\n/srv/open 10.9.0.2(insecure)\n/srv/late 10.9.0.2\n/other/theirs 10.8.0.0/24";

    /// Whether a netgroup has the address is not known. An export that is named `late` waits.
    #[track_caller]
    fn check(exports: &str, address: &str, denial: Denial, expected: &str) {
        let mut parsed = crate::adapters::exports::Parsed::default();
        parsed.add_text(exports, |_| String::new());
        let mut wanted = Wanted::new();
        parsed
            .exports
            .into_iter()
            .for_each(|export| wanted.entry(export.path.clone().into()).or_default().push(export));
        let address = address.parse().unwrap();
        let policy = Policy {
            wanted: &wanted,
            reason_for_waiting: &|path| path.ends_with("late").then(|| Problem::new("it is away", "Mount it.")),
            address,
            who: "X",
            admits: &|Export { client, .. }| {
                let is_in_the_network = clients::network(client).is_some_and(|network| network.contains(&address));
                (!client.starts_with('@')).then_some(client == "*" || is_in_the_network)
            },
            is_known: true,
        };
        let said = match policy.explain(&denial) {
            Some(Explanation::Refused(problem)) => problem.to_string().replacen("refused X for ", "", 1),
            Some(Explanation::RefusedUnlessListing { note, .. } | Explanation::Note(note)) => note.to_string(),
            None => String::new(),
        };
        assert!(said.starts_with(expected) && said.is_empty() == expected.is_empty(), "{denial:?} gave {said:?}");
    }

    #[test]
    fn each_refusal_has_its_path_its_reason_and_its_cure() {
        let mount = |path: &str| Denial::Mount(path.to_owned());
        let failed = |path: &str| Denial::FailedMount { path: path.to_owned(), error: "gone".to_owned() };
        for (address, denial, expected) in [
            (
                "10.7.0.1",
                Denial::UnknownClient,
                "every path: no export has it among its clients, which are 10.8.0.0/24, 10.9.0.0/24, 10.9.0.2. Add 10.7.0.1",
            ),
            (
                "10.9.0.2",
                mount("/other/theirs/a"),
                "/other/theirs/a: it is not among the clients of /other/theirs, which are 10.8.0.0/24. Add 10.9.0.2",
            ),
            (
                "10.9.0.3",
                mount("/srv"),
                "/srv: that path is not exported. Export it, or have the client mount one of its exports: /srv/mine.",
            ),
            ("10.7.0.1", mount("/no\u{1b}[2J"), "/no\\u{1b}[2J: that path is not exported. Export it to 10.7.0.1."),
            ("10.9.0.2", failed("/srv/late/a"), "/srv/late/a: that export waits, since it is away. Mount it."),
            (
                "10.9.0.2",
                failed("/srv/mine/a"),
                "/srv/mine/a: it may use that export, but the folder cannot be mounted (gone)",
            ),
            ("10.9.0.3", Denial::HighPort(None), "/srv/mine: it calls from a port above 1023. Add `insecure`"),
            ("10.9.0.2", Denial::Handle, "a file handle: it belongs to nothing"),
        ] {
            check(EXPORTS, address, denial, expected);
        }
    }

    #[test]
    fn a_denied_folder_counts_only_if_it_keeps_the_client_from_something() {
        for (exports, path, expected) in [
            (EXPORTS, "/other", "/other is hidden from X: it is not among the clients of /other/theirs"),
            (EXPORTS, "/srv/late", "/srv/late is hidden from X: that export waits"),
            (EXPORTS, "/srv/mine/disk", ""),
            (EXPORTS, "/srv", ""),
            ("/a @group", "/a", "/a is hidden from X: it is not among the clients of /a"),
            ("/a @group\n/a/b 10.8.0.1", "/a/b", ""),
            ("/a/b gss/krb5", "/a", ""),
            ("/a/b gss/krb5", "/a/b", ""),
        ] {
            check(exports, "10.9.0.2", Denial::Folder(path.to_owned()), expected);
        }
    }

    #[test]
    fn an_address_that_is_denied_may_still_come_in_with_kerberos() {
        check("/a gss/krb5", "10.9.0.2", Denial::UnknownClient, "X can use only the exports for gss/ clients");
        check("/a gss/krb5", "10.9.0.2", Denial::Handle, "");
    }

    #[test]
    fn a_high_port_is_refused_only_if_no_export_takes_it() {
        for (exports, expected) in [
            (EXPORTS, "X can use some of its exports, but not /srv/late, /srv/mine: it calls from"),
            ("/a 10.8.0.1", ""),
            ("/a *(rw) 10.9.0.2(insecure)", ""),
            ("/a *(insecure) 10.9.0.2(rw)", "/a: it calls from"),
            ("/a *(rw) @group(insecure)", ""),
            ("/a @group(rw)", "/a: it calls from"),
            ("/a @group(rw)\n/b @other(insecure)", ""),
            ("/a *(sec=krb5)", ""),
            ("/a 10.9.0.2 gss/krb5", ""),
        ] {
            check(exports, "10.9.0.2", Denial::HighPort(None), expected);
        }
    }
}
