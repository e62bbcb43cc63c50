//! Parses mountd's log lines about granted and refused access. A "domain" is the kernel's name for a client: all the
//! client patterns in the exports that its address matches, joined by commas. With many netgroups, it is the
//! address itself.

use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountdMessage {
    /// mountd has answered an upcall for an address's domain. `domain` is `None` if the address matches no client.
    Identified {
        address: IpAddr,
        domain: Option<String>,
    },
    /// mountd has denied an upcall for a path or, if `path` is `None`, for a file handle. The line has no address.
    Denied {
        domain: String,
        path: Option<String>,
    },
    Granted {
        domain: String,
    },
    /// An NFSv3 mount, which may still fail on its disk.
    MountAllowed {
        address: IpAddr,
        path: String,
    },
    /// The mount that was just allowed has failed.
    MountFailed {
        error: String,
    },
    MountRefused {
        address: IpAddr,
        path: String,
        high_port: Option<u16>,
    },
    /// A known line that is irrelevant, or that repeats another message.
    Ignored,
}

const IGNORED_LINES: [&str; 2] = ["Cannot export path ", "refused unmount request"];

/// `None` for a line that is about something else.
pub fn parse(line: &str) -> Option<MountdMessage> {
    // A link-local address ends with its interface.
    let address = |text: &str| text.split('%').next()?.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    if let Some(rest) = line.strip_prefix("successful authentication for IP ") {
        let (from, domain) = rest.split_once(" as ").unwrap_or((rest, rest));
        return Some(MountdMessage::Identified {
            address: address(from)?,
            domain: (domain != "DEFAULT").then(|| domain.to_owned()),
        });
    }
    if let Some(from) = line.strip_prefix("failed authentication for IP ") {
        return Some(MountdMessage::Identified { address: address(from)?, domain: None });
    }
    if let Some(rest) = line.strip_prefix("denied access to ") {
        let (path, domain) =
            rest.rsplit_once(" for ").map_or((None, rest), |(path, domain)| (Some(path.to_owned()), domain));
        return Some(MountdMessage::Denied { domain: domain.to_owned(), path });
    }
    if let Some(rest) = line.strip_prefix("granted access to ") {
        return Some(MountdMessage::Granted { domain: rest.rsplit_once(" for ")?.1.to_owned() });
    }
    if let Some(rest) = line.strip_prefix("can't stat exported dir ") {
        return Some(MountdMessage::MountFailed { error: rest.rsplit_once(": ")?.1.to_owned() });
    }
    if line.starts_with("request to export an unmounted filesystem") {
        return Some(MountdMessage::MountFailed { error: "its disk is not mounted".to_owned() });
    }
    // In the next two messages, the requested path is followed by that of its export, in parentheses.
    if let Some(rest) = line.strip_prefix("authenticated mount request from ") {
        let (from, paths) = rest.split_once(" for ")?;
        let path = paths.rsplit_once(" (/")?.0.to_owned();
        return Some(MountdMessage::MountAllowed { address: address(from.rsplit_once(':')?.0)?, path });
    }
    if let Some(rest) = line.strip_prefix("refused mount request from ") {
        let ((from, paths), reason) =
            rest.rsplit_once("): ").and_then(|(rest, reason)| Some((rest.split_once(" for ")?, reason)))?;
        let high_port = reason.strip_prefix("illegal port ").and_then(|port| port.parse().ok());
        return Some(MountdMessage::MountRefused {
            address: address(from)?,
            path: paths.rsplit_once(" (/")?.0.to_owned(),
            high_port,
        });
    }
    IGNORED_LINES.iter().any(|start| line.starts_with(start)).then_some(MountdMessage::Ignored)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_gives_its_address_and_path() {
        let (address, text) = ("10.9.0.2".parse().unwrap(), str::to_owned);
        for (line, expected) in [
            (
                "successful authentication for IP 10.9.0.2 as *,pi",
                MountdMessage::Identified { address, domain: Some(text("*,pi")) },
            ),
            (
                "successful authentication for IP ::ffff:10.9.0.2 as DEFAULT",
                MountdMessage::Identified { address, domain: None },
            ),
            (
                "denied access to /a for b for *",
                MountdMessage::Denied { domain: text("*"), path: Some(text("/a for b")) },
            ),
            ("denied access to pi", MountdMessage::Denied { domain: text("pi"), path: None }),
            (
                "authenticated mount request from 10.9.0.2:700 for /a/b (/a)",
                MountdMessage::MountAllowed { address, path: text("/a/b") },
            ),
            (
                "refused mount request from 10.9.0.2 for /a (1) (/): not exported",
                MountdMessage::MountRefused { address, path: text("/a (1)"), high_port: None },
            ),
            (
                "refused mount request from 10.9.0.2 for /a (/a): illegal port 4000",
                MountdMessage::MountRefused { address, path: text("/a"), high_port: Some(4000) },
            ),
            (
                "successful authentication for IP 10.9.0.2",
                MountdMessage::Identified { address, domain: Some(text("10.9.0.2")) },
            ),
            ("granted access to /a for b for *", MountdMessage::Granted { domain: text("*") }),
            (
                "can't stat exported dir /a: b: Not a directory",
                MountdMessage::MountFailed { error: text("Not a directory") },
            ),
            ("Cannot export path '/a': not a mountpoint", MountdMessage::Ignored),
        ] {
            assert_eq!(parse(line), Some(expected), "{line}");
        }
        assert_eq!(parse("Version 2.6.2 starting"), None);
    }
}
