//! What the kernel says of its clients: each NFSv4 client with its opens and locks, and the NFSv3 locks, which it lists
//! without their clients. A client chooses its own name and those of its files, so whoever prints them escapes them.

use std::collections::hash_map::{Entry, HashMap};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::libc::{ENOENT, ENXIO};
use serde::Serialize;

use super::control::Control;
use crate::host::process::Process;
use crate::host::{Host, files};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct V4Client {
    folder: PathBuf,
    /// The client's end of the connection over which it registered with the server.
    pub address: SocketAddr,
    /// With `\xNN` for each byte that is not printable, and for quotes and backslashes.
    pub name: String,
    pub minor_version: u32,
}

/// A file that a client has open or locked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeldFile {
    pub kind: HeldAs,
    /// As `MAJOR:MINOR`.
    pub device: String,
    pub inode: u64,
    /// The last two components of its path, where the kernel gives them.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum HeldAs {
    Lock,
    Open,
    /// The client may open and lock it without telling the server.
    Delegation,
}

/// The kernel lists NFSv4 clients from Linux 5.3.
pub fn v4_clients(host: &Host, control: &Control) -> Result<Vec<V4Client>> {
    let mut clients = Vec::new();
    for folder in control.client_folders(host)? {
        let info = read_unless_gone(&folder.join("info"))?;
        clients.extend(parse_info(folder, &info));
    }
    Ok(clients)
}

/// Empty if the client has left meanwhile.
fn read_unless_gone(file: &Path) -> Result<String> {
    match fs::read(file) {
        Err(error) if matches!(error.raw_os_error(), Some(ENOENT | ENXIO)) => Ok(String::new()),
        read => Ok(String::from_utf8_lossy(&read.context("asking the kernel about an NFSv4 client")?).into_owned()),
    }
}

impl V4Client {
    /// The kernel numbers its clients in the order in which they came.
    pub fn number(&self) -> Option<u32> {
        files::name_of(&self.folder).parse().ok()
    }

    pub fn held_files(&self) -> Vec<HeldFile> {
        self.read_held_files().unwrap_or_default()
    }

    pub fn read_held_files(&self) -> Result<Vec<HeldFile>> {
        Ok(read_unless_gone(&self.folder.join("states"))?.lines().filter_map(parse_state).collect())
    }

    /// Revokes the client's opens, locks and delegations. Waits for its requests in progress.
    pub fn expire(&self) -> Result<()> {
        let control_file = self.folder.join("ctl");
        files::if_present(fs::write(&control_file, "expire\n"), &control_file).map(drop).context("evicting a client")
    }
}

/// The bytes behind [`V4Client::name`].
pub fn name_as_sent(name: &str) -> Vec<u8> {
    let mut parts = name.split("\\x");
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(2)) {
        bytes.extend(u8::from_str_radix(digits, 16));
        bytes.extend(rest.bytes());
    }
    bytes
}

/// The locks that lockd holds for NFSv3 clients. `/proc/locks` shows them only in the host's PID namespace, where lockd
/// is visible. One lockd serves all network namespaces, so the locks of other servers are included.
pub fn v3_locks(host: &Host) -> Result<Vec<HeldFile>> {
    let (mut is_lockd, mut locks) = (HashMap::new(), Vec::new());
    for (pid, lock) in files::read_if_present(host, "/proc/locks")?.unwrap_or_default().lines().filter_map(parse_lock) {
        if let Entry::Vacant(unknown) = is_lockd.entry(pid) {
            let process = Process::with_pid(host, pid)?.filter(|process| process.name == "lockd");
            unknown.insert(process.map_or(Ok(false), |process| process.is_a_kernel_thread(host))?);
        }
        locks.extend(is_lockd[&pid].then_some(lock));
    }
    Ok(locks)
}

fn parse_info(folder: PathBuf, info: &str) -> Option<V4Client> {
    let value = |key: &str| Some(info.lines().find_map(|line| line.strip_prefix(key))?.trim_matches('"'));
    let address: SocketAddr = value("address: ")?.parse().ok()?;
    Some(V4Client {
        folder,
        address: SocketAddr::new(address.ip().to_canonical(), address.port()),
        name: value("name: ").unwrap_or_default().to_owned(),
        minor_version: value("minor version: ")?.parse().ok()?,
    })
}

fn parse_state(line: &str) -> Option<HeldFile> {
    let kind = match line.strip_prefix("- 0x")?.split_once("{ type: ")?.1.split(',').next()? {
        "open" => HeldAs::Open,
        "lock" => HeldAs::Lock,
        "deleg" => HeldAs::Delegation,
        _ => return None,
    };
    let (file, rest) = line.split_once("superblock: \"")?.1.split_once('"')?;
    let name = rest
        .strip_prefix(", filename: \"")
        .and_then(|rest| Some(rest.split_once("\", owner: ").or(rest.rsplit_once('"'))?.0));
    held_file(kind, file, name)
}

/// Parses a line of `/proc/locks`. A blocked lock request is marked with `->`, and keeps the file busy too.
fn parse_lock(line: &str) -> Option<(i32, HeldFile)> {
    let mut columns = line.split_whitespace().filter(|column| *column != "->").skip(4);
    Some((columns.next()?.parse().ok()?, held_file(HeldAs::Lock, columns.next()?, None)?))
}

/// From `MAJOR:MINOR:INODE`, whose first two are in hexadecimal.
fn held_file(kind: HeldAs, file: &str, name: Option<&str>) -> Option<HeldFile> {
    let [major, minor, inode] = Vec::from_iter(file.split(':'))[..] else { return None };
    let device = format!("{}:{}", u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?);
    Some(HeldFile { kind, device, inode: inode.parse().ok()?, name: name.map(str::to_owned) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN: &str =
        r#"- 0x01: { type: open, access: rw, deny: --, superblock: "fe:10:12", filename: "a/b", owner: "c" }"#;

    #[test]
    fn a_file_is_read_from_both_tables() {
        let file = |kind, device: &str, inode, name: Option<&str>| HeldFile {
            kind,
            device: device.to_owned(),
            inode,
            name: name.map(str::to_owned),
        };
        let delegation = r#"- 0x02: { type: deleg, access: r, superblock: "00:2a:7", filename: "a" }"#;
        assert_eq!(parse_state(OPEN), Some(file(HeldAs::Open, "254:16", 12, Some("a/b"))));
        assert_eq!(parse_state(delegation), Some(file(HeldAs::Delegation, "0:42", 7, Some("a"))));
        assert_eq!(parse_state("- 0x01: { type: open, access: --, deny: --, closed, admin-revoked }"), None);
        for lock in ["1: POSIX  ADVISORY  WRITE 812 00:2a:7 0 EOF", "1: -> POSIX  ADVISORY  READ 812 00:2a:7 0 9"] {
            assert_eq!(parse_lock(lock), Some((812, file(HeldAs::Lock, "0:42", 7, None))));
        }
    }

    #[test]
    fn a_client_has_an_address_of_either_family() {
        for (address, expected) in [("10.9.0.2:861", "10.9.0.2:861"), ("[fd00::2]:700", "[fd00::2]:700")] {
            let info = format!("clientid: 0x1\naddress: \"{address}\"\nname: \"Linux NFSv4.2 pi\"\nminor version: 2\n");
            let V4Client { address, name, minor_version, .. } = parse_info(PathBuf::new(), &info).unwrap();
            assert_eq!((address.to_string().as_str(), name.as_str(), minor_version), (expected, "Linux NFSv4.2 pi", 2));
        }
    }

    #[test]
    fn a_name_is_given_back_as_the_client_sent_it() {
        assert_eq!(name_as_sent("Linux NFSv4.0 pi/10.9.0.1"), b"Linux NFSv4.0 pi/10.9.0.1");
        assert_eq!(name_as_sent(r"\x00a\x5cx41\x22\xff"), b"\0a\\x41\"\xff");
    }

    #[test]
    fn no_fuzzed_state_gives_a_device_that_is_not_two_numbers() {
        crate::fuzz::mutations(&[OPEN], |text| {
            let is_a_device =
                |file: HeldFile| file.device.split(':').filter(|number| number.parse::<u32>().is_ok()).count() == 2;
            assert!(text.lines().filter_map(parse_state).all(is_a_device));
        });
    }
}
