//! Why a client was refused, and what to do about it.

use std::net::IpAddr;
use std::path::Path;

use crate::adapters::exports::Export;
use crate::input::shorten;
use crate::problem::Problem;
use crate::serve::exports::Wanted;

const MAX_NAMES_LISTED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    /// Its address matches no client of any export.
    UnknownClient,
    Path(String),
    /// A file handle of something that is not exported to it.
    Handle,
    /// With the path, where mountd has seen one.
    HighPort(Option<String>),
}

/// What an explanation needs to know of the exports.
pub struct Policy<'a> {
    pub wanted: &'a Wanted,
    /// Whether an export entry matches an address.
    pub admits: &'a dyn Fn(&Export, IpAddr) -> bool,
    pub reason_for_waiting: &'a dyn Fn(&Path) -> Option<Problem>,
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<&str> = names.take(1000).collect();
    names.sort_unstable();
    names.dedup();
    let more = if names.len() > MAX_NAMES_LISTED { " and others" } else { "" };
    names[..names.len().min(MAX_NAMES_LISTED)].join(", ") + more
}

impl Policy<'_> {
    /// `who` is how the log names the client. `None` if this is no refusal after all.
    pub fn explain(&self, address: IpAddr, who: &str, refusal: &Refusal) -> Option<Problem> {
        let (what, Problem { cause, cure, .. }) = match refusal {
            Refusal::UnknownClient => ("every path".to_owned(), self.unknown_client(address)),
            Refusal::Path(path) => (shown(path), self.path(address, Path::new(path))?),
            Refusal::Handle => (
                "a file handle".to_owned(),
                Problem::new(
                    "it belongs to nothing that is exported to this client now, so the client sees \"Stale file handle\"",
                    "Export that folder to it again, or have it unmount and mount again.",
                ),
            ),
            Refusal::HighPort(path) => {
                let is_secure = |export: &&Export| (self.admits)(export, address) && !export.has("insecure");
                let paths = listed(self.wanted.values().flatten().filter(is_secure).map(|export| export.path.as_str()));
                let what = path.as_deref().map(shown).or((!paths.is_empty()).then_some(paths))?;
                let cure = "Add `insecure` to the export's options. A client behind NAT needs that, and so do macOS, \
                            libnfs and a mount with noresvport.";
                (what, Problem::new("it calls from a port above 1023", cure))
            }
        };
        Some(Problem { cure, ..Problem::new(format!("refused {who} for {what}: {cause}"), "") })
    }

    fn unknown_client(&self, address: IpAddr) -> Problem {
        let clients = listed(self.wanted.values().flatten().map(|export| export.client.as_str()));
        Problem::new(format!("no export has it among its clients, which are {clients}"), add_client_advice(address))
    }

    fn path(&self, address: IpAddr, path: &Path) -> Option<Problem> {
        let around: Vec<_> = path.ancestors().filter_map(|above| self.wanted.get_key_value(above)).collect();
        let admits_client = |entries: &[Export]| entries.iter().any(|export| (self.admits)(export, address));
        if let Some((export, _)) = around.iter().find(|(_, entries)| admits_client(entries)) {
            let waiting = (self.reason_for_waiting)(export)?;
            return Some(Problem { cause: format!("that export waits, since {}", waiting.cause), ..waiting });
        }
        // An NFSv4 client is refused at the first folder of its path that leads to none of its exports.
        let below = self.wanted.range(path.to_owned()..).take_while(|(below, _)| below.starts_with(path));
        Some(match around.first().copied().or(below.clone().next()) {
            Some(_) if below.clone().any(|(_, entries)| admits_client(entries)) => self.not_exported(address),
            Some((export, entries)) => {
                let clients = listed(entries.iter().map(|export| export.client.as_str()));
                Problem::new(
                    format!("it is not among the clients of {}, which are {clients}", export.display()),
                    add_client_advice(address),
                )
            }
            None => self.not_exported(address),
        })
    }

    fn not_exported(&self, address: IpAddr) -> Problem {
        let allowed_exports = self.wanted.values().flatten().filter(|export| (self.admits)(export, address));
        let cure = match listed(allowed_exports.map(|export| export.path.as_str())) {
            paths if paths.is_empty() => format!("Export it to {address}."),
            paths => format!("Export it, or have the client mount one of its exports: {paths}."),
        };
        Problem::new("that path is not exported", cure)
    }
}

fn add_client_advice(address: IpAddr) -> String {
    format!(
        "Add {address} to the clients, with --allow or in the exports file. If that is not the client's own address, NAT or a proxy is in between."
    )
}

/// Shortens and escapes a path for the log, since it comes from the client.
fn shown(path: &str) -> String {
    shorten(path).escape_debug().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::exports::clients;
    use crate::serve::exports::wanted_from_text;

    #[test]
    fn each_refusal_has_its_path_its_reason_and_its_cure() {
        let text =
            "/srv/mine 10.9.0.0/24(rw)\n/srv/open 10.9.0.2(insecure)\n/srv/late 10.9.0.2\n/other/theirs 10.8.0.0/24";
        let wanted = wanted_from_text(text, &Wanted::new()).wanted;
        let policy = Policy {
            wanted: &wanted,
            admits: &|export, address| clients::network(&export.client).unwrap().contains(&address),
            reason_for_waiting: &|path| path.ends_with("late").then(|| Problem::new("it is away", "Mount it.")),
        };
        let path = |text: &str| Refusal::Path(text.to_owned());
        for (address, refusal, expected) in [
            (
                "10.7.0.1",
                Refusal::UnknownClient,
                "every path: no export has it among its clients, which are 10.8.0.0/24, 10.9.0.0/24, 10.9.0.2. Add 10.7.0.1",
            ),
            (
                "10.9.0.2",
                path("/other/theirs/a"),
                "/other/theirs/a: it is not among the clients of /other/theirs, which are 10.8.0.0/24. Add 10.9.0.2",
            ),
            ("10.9.0.2", path("/other"), "/other: it is not among the clients of /other/theirs"),
            (
                "10.9.0.3",
                path("/srv"),
                "/srv: that path is not exported. Export it, or have the client mount one of its exports: /srv/mine.",
            ),
            ("10.7.0.1", path("/no\u{1b}[2J"), "/no\\u{1b}[2J: that path is not exported. Export it to 10.7.0.1."),
            ("10.9.0.2", path("/srv/late"), "/srv/late: that export waits, since it is away. Mount it."),
            (
                "10.9.0.2",
                Refusal::HighPort(None),
                "/srv/late, /srv/mine: it calls from a port above 1023. Add `insecure`",
            ),
            ("10.9.0.2", path("/srv/mine/a"), ""),
            ("10.7.0.1", Refusal::HighPort(None), ""),
        ] {
            let said = policy.explain(address.parse().unwrap(), "X", &refusal).map(|problem| problem.to_string());
            let rest = said.as_deref().map_or("", |said| said.strip_prefix("refused X for ").unwrap());
            assert!(rest.starts_with(expected) && rest.is_empty() == expected.is_empty(), "{said:?}");
        }
    }
}
