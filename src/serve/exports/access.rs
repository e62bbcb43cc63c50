//! Who gets into a disk that lies inside an export, and who is shut out. It is pure.
//!
//! The kernel crosses into a mount only if that is exported to the calling client, and otherwise goes on in the folder
//! beneath it. So every client of the export around a disk needs a line for the disk too, even one that must not use it.

use ipnet::IpNet;

use super::observed::Addresses;
use crate::adapters::exports::{Export, clients};

/// These say something of one folder, and do not pass on to the disks inside it.
const NOT_INHERITED: [&str; 5] = ["fsid", "mountpoint", "mp", "refer", "replicas"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// The disk's own entries, and then those that `crossmnt` passes on to it.
    pub admitted: Vec<Export>,
    /// The other clients of the exports around it.
    pub shut_out: Vec<String>,
    /// All clients of the exports around it, each with the nearest export's entry.
    pub around: Vec<Export>,
}

/// `around` has the entries of the exports around the disk, the nearest first.
pub fn to_inner_disk(path: &str, own: &[Export], around: &[&Export], addresses: &Addresses) -> Access {
    let is_admitted = |admitted: &[Export], client| admitted.iter().any(|it| includes(&it.client, client, addresses));
    // mountd takes the line of the most specific kind of client, and no line of ours may win over one of the user's.
    let would_win = |over: &[Export], client| over.iter().any(|it| wins_over(client, &it.client, addresses));

    let mut access = Access { admitted: own.to_vec(), ..Access::default() };
    let mut named = std::collections::HashSet::new();
    for entry in around.iter().filter(|entry| entry.has("crossmnt")) {
        if !is_admitted(own, &entry.client)
            && !would_win(own, &entry.client)
            && named.insert(entry.client.to_lowercase())
        {
            let mut options = entry.options.clone();
            options.retain(|option| !NOT_INHERITED.contains(&option.split('=').next().unwrap_or_default()));
            access.admitted.push(Export { path: path.to_owned(), options, ..(*entry).clone() });
        }
    }
    let mut seen = std::collections::HashSet::new();
    for entry in around.iter().filter(|entry| seen.insert(entry.client.to_lowercase())) {
        access.around.push((*entry).clone());
        if !named.contains(&entry.client.to_lowercase()) && !is_admitted(&access.admitted, &entry.client) {
            // `*` loses to every other line.
            let client = if would_win(&access.admitted, &entry.client) { "*" } else { &entry.client };
            if client != "*" || !access.shut_out.iter().any(|it| it == "*") {
                access.shut_out.push(client.to_owned());
            }
        }
    }
    access
}

/// `None` for a client whose addresses cannot be listed.
fn networks(client: &str, addresses: &Addresses) -> Option<Vec<IpNet>> {
    match clients::network(client) {
        Some(network) => Some(vec![network]),
        None => Some(addresses.get(client)?.iter().copied().map(IpNet::from).collect()),
    }
}

/// Whether every host of `other` is known to match `client`.
fn includes(client: &str, other: &str, addresses: &Addresses) -> bool {
    let by_address = || {
        let (outer, inner) = (networks(client, addresses)?, networks(other, addresses)?);
        Some(inner.iter().all(|inner| outer.iter().any(|outer| outer.contains(inner))))
    };
    client == "*" || client.eq_ignore_ascii_case(other) || by_address() == Some(true)
}

/// Whether some host may match both, and mountd would then take the line of `client`.
fn wins_over(client: &str, other: &str, addresses: &Addresses) -> bool {
    let overlap = || {
        let (ones, others) = (networks(client, addresses)?, networks(other, addresses)?);
        Some(ones.iter().any(|one| others.iter().any(|other| one.contains(other) || other.contains(one))))
    };
    rank(client) < rank(other) && overlap() != Some(false)
}

/// mountd's order of the kinds of client. Within one kind, the earlier line wins.
fn rank(client: &str) -> u8 {
    match client {
        _ if client.starts_with("gss/") => 5,
        "*" => 4,
        _ if client.starts_with('@') => 3,
        _ if clients::is_matched_by_name(client) => 2,
        _ if client.contains('/') => 1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::wanted::{Wanted, from_text};
    use super::*;

    #[test]
    fn each_client_around_a_disk_is_admitted_or_shut_out_and_no_line_of_the_user_loses() {
        for (outer, inner, admitted, shut_out) in [
            ("10.9.0.0/24(rw)", "", "", "10.9.0.0/24"),
            ("10.9.0.0/24(rw,crossmnt,fsid=0,mp)", "", "10.9.0.0/24(rw,crossmnt)", ""),
            ("10.9.0.0/24(crossmnt) 10.8.0.0/24", "", "10.9.0.0/24(crossmnt)", "10.8.0.0/24"),
            ("10.9.0.0/24(rw)", "10.9.0.2(ro)", "10.9.0.2(ro)", "10.9.0.0/24"),
            ("10.9.0.2(rw,crossmnt)", "10.9.0.0/24(ro)", "10.9.0.0/24(ro)", ""),
            ("pi(rw,crossmnt)", "10.9.0.0/24(ro)", "10.9.0.0/24(ro)", ""),
            ("pi(rw,crossmnt)", "10.8.0.0/24(ro)", "10.8.0.0/24(ro) pi(rw,crossmnt)", ""),
            ("pi(rw)", "*(ro)", "*(ro)", ""),
            ("10.9.0.0/24(rw) pi(rw,crossmnt)", "*.lan(ro)", "*.lan(ro)", "*"),
            ("@all(rw)", "*.lan(ro)", "*.lan(ro)", "@all"),
        ] {
            let text =
                format!("/srv {outer}\n{}", if inner.is_empty() { String::new() } else { format!("/srv/a {inner}") });
            let wanted = from_text(&text, &Wanted::new()).wanted;
            let own = wanted.get(Path::new("/srv/a")).map_or(&[][..], Vec::as_slice);
            let addresses = [("pi".to_owned(), vec![[10, 9, 0, 2].into()])].into();
            let access = to_inner_disk("/srv/a", own, &Vec::from_iter(&wanted[Path::new("/srv")]), &addresses);
            let shown = access.admitted.iter().map(|it| format!("{}({})", it.client, it.options.join(",")));
            assert_eq!(
                (&*Vec::from_iter(shown).join(" "), &*access.shut_out.join(" ")),
                (admitted, shut_out),
                "{text}"
            );
        }
    }
}
