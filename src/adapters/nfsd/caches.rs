//! The kernel's caches of what mountd has told it: who a client is, and which export a path or a file handle means.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::host::{Host, files, mounts};

/// The kind of file handle that names its export by an inode number and a UUID.
const INODE_AND_UUID: &str = "7";

fn path(cache: &str, file: &str) -> String {
    format!("/proc/net/rpc/{cache}/{file}")
}

fn write(cache: &str, file: &str, line: &str) -> Result<()> {
    fs::write(path(cache, file), format!("{line}\n")).with_context(|| format!("writing to {}", path(cache, file)))
}

/// Empties the caches. The kernel releases the exported mounts, and makes new upcalls to mountd as it needs to.
pub fn flush(_: &Host) -> Result<()> {
    // In this order, no entry is refilled from one that is about to go.
    let caches = ["auth.unix.ip", "auth.unix.gid", "nfsd.fh", "nfsd.export"];
    caches.into_iter().try_for_each(|cache| write(cache, "flush", "1"))
}

/// Empties the cache of which export a file handle means. The kernel also closes the files that it kept open.
pub fn flush_handles(_: &Host) -> Result<()> {
    write("nfsd.fh", "flush", "1")
}

/// Empties the cache of each export's options, which holds its mount.
pub fn flush_exports(_: &Host) -> Result<()> {
    write("nfsd.export", "flush", "1")
}

/// Empties the cache of which clients of the exports each address matches.
pub fn flush_clients(_: &Host) -> Result<()> {
    write("auth.unix.ip", "flush", "1")
}

/// The domains for which an upcall about a file handle is open. No flush ends such an upcall, and a mountd that has
/// read it never reads it again. Each new reader of the channel gets them all.
pub fn domains_with_open_upcalls(_: &Host) -> Result<BTreeSet<String>> {
    let channel = path("nfsd.fh", "channel");
    let upcalls = fs::read(&channel).with_context(|| format!("reading {channel}"))?;
    Ok(String::from_utf8_lossy(&upcalls).lines().filter_map(|line| Some(line.split_once(' ')?.0.to_owned())).collect())
}

/// The addresses that have lately called as one of `domains`.
pub fn addresses_in(host: &Host, domains: &BTreeSet<String>) -> Result<BTreeSet<IpAddr>> {
    let content = files::read_if_present(host, path("auth.unix.ip", "content"))?.unwrap_or_default();
    let clients = content.lines().filter_map(parse_client);
    Ok(clients.filter(|(_, domain)| domains.contains(*domain)).map(|(address, _)| address).collect())
}

/// A line is `nfsd ADDRESS DOMAIN`, after a `#` once it has expired.
fn parse_client(line: &str) -> Option<(IpAddr, &str)> {
    let ["nfsd", address, domain] = Vec::from_iter(line.trim_start_matches("# ").split(' '))[..] else { return None };
    Some((address.parse::<IpAddr>().ok()?.to_canonical(), domain))
}

/// Expires the cache entry of one client, so that its next request causes a new upcall to mountd.
pub fn forget_client(address: Ipv4Addr) -> Result<()> {
    // Write an entry whose expiry time has just passed.
    let past = std::time::UNIX_EPOCH.elapsed()?.as_secs() - 2;
    write("auth.unix.ip", "channel", &format!("nfsd {address} {past}"))
}

/// Holds the upcall channels open. 30 s after the last writer has closed a channel, the kernel stops waiting for
/// mountd, and gives clients "access denied" and "stale file handle". While these are open, clients wait for the next
/// mountd instead.
pub struct OpenChannels {
    _files: Vec<File>,
}

impl OpenChannels {
    pub fn open(_: &Host) -> Result<Self> {
        let open = |cache| {
            let channel = path(cache, "channel");
            File::options().write(true).open(&channel).with_context(|| format!("opening {channel}"))
        };
        Ok(Self { _files: ["auth.unix.ip", "nfsd.fh", "nfsd.export"].into_iter().map(open).collect::<Result<_>>()? })
    }
}

/// The kernel's upcalls for the groups of a user (`auth.unix.gid`). It makes them while a mountd with `manage-gids`
/// runs, and for 30 s after the last answer from any process.
pub struct GroupUpcalls(File);

impl GroupUpcalls {
    const CACHE: &str = "auth.unix.gid";

    /// Before Linux 5.4, even opening the channel read-only makes the kernel assume that a mountd runs.
    pub fn open(_: &Host) -> Result<Self> {
        let channel = path(Self::CACHE, "channel");
        File::open(&channel).map(Self).with_context(|| format!("opening {channel}"))
    }

    /// The UID of the next pending upcall, if there is one.
    pub fn next_user(&mut self) -> Result<Option<u32>> {
        let mut line = [0; 32];
        let length = self.0.read(&mut line)?;
        Ok(String::from_utf8_lossy(&line[..length]).trim().parse().ok())
    }

    pub fn answer(&self, user: u32, groups: &[u32]) -> Result<()> {
        let in_half_an_hour = std::time::UNIX_EPOCH.elapsed()?.as_secs() + 1800;
        let list: String = groups.iter().map(|group| format!(" {group}")).collect();
        write(Self::CACHE, "channel", &format!("{user} {in_half_an_hour} {}{list}", groups.len()))
    }

    /// Empties the cache, which also resumes the requests that still wait for an answer.
    pub fn flush(&self) -> Result<()> {
        write(Self::CACHE, "flush", "1")
    }
}

/// How the kernel names an export in the file handles that it gives out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CachedExport {
    /// The path in its mountd's mount namespace. Once that namespace is gone, only the part below the export's own
    /// mount is left.
    pub path: PathBuf,
    pub number: Option<u32>,
    /// 32 hexadecimal digits.
    pub uuid: Option<String>,
}

/// The exports that clients have used lately.
pub fn exports(host: &Host) -> Result<Vec<CachedExport>> {
    let content = files::read_if_present(host, path("nfsd.export", "content"))?.unwrap_or_default();
    Ok(content.lines().filter_map(parse_export).collect())
}

/// The inode numbers by which clients have lately asked for exported folders.
pub fn inode_numbers(host: &Host) -> Result<Vec<(PathBuf, u64)>> {
    let content = files::read_if_present(host, path("nfsd.fh", "content"))?.unwrap_or_default();
    Ok(content.lines().filter_map(parse_inode_number).collect())
}

/// A line is `PATH<tab>CLIENT(OPTIONS)`. That of a negative entry (access refused) starts with `#`.
fn parse_export(line: &str) -> Option<CachedExport> {
    let (path, rest) = line.split_once('\t').filter(|_| line.starts_with('/'))?;
    let (_client, options) = rest.split_once('(').filter(|(client, _)| *client != "-test-client-")?;
    let value = |name: &str| options.split([',', ')']).find_map(|option| option.strip_prefix(name));
    Some(CachedExport {
        path: mounts::unescape(path),
        number: value("fsid=").and_then(|number| number.parse().ok()),
        uuid: value("uuid=").map(|uuid| uuid.replace(':', "")).filter(|uuid| uuid.len() == 32),
    })
}

/// A line is `CLIENT KIND 0xWORDS PATH`, and the first of the 32-bit words is the lower half of the inode number.
fn parse_inode_number(line: &str) -> Option<(PathBuf, u64)> {
    let [_client, INODE_AND_UUID, words, path] = Vec::from_iter(line.split(' '))[..] else { return None };
    Some((mounts::unescape(path), u64::from_str_radix(words.strip_prefix("0x")?.get(..8)?, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPORTS: &str = "#path domain(flags)\n\
        /e/my\\040a\t10.9.0.0/24(rw,root_squash,uuid=0a1b2c3d:00000001:00000002:00000003,sec=1)\n\
        # /e/refused\tx()\n/e\t-test-client-(ro)\n/e/b\t*(rw,fsid=73055860,sec=1)\n";
    const HANDLES: &str = "#domain fsidtype fsid [path]\n* 1 0x00000000 /e\n\
        * 7 0x0000001200000000aaaaaaaabbbbbbbbccccccccdddddddd /e/mnt\n# * 7 0x0000001300000000\n";

    #[test]
    fn only_the_entries_that_name_an_export_count() {
        let uuid = Some("0a1b2c3d000000010000000200000003".to_owned());
        let expected = [
            CachedExport { path: "/e/my a".into(), number: None, uuid },
            CachedExport { path: "/e/b".into(), number: Some(73_055_860), uuid: None },
        ];
        assert_eq!(Vec::from_iter(EXPORTS.lines().filter_map(parse_export)), expected);
        assert_eq!(Vec::from_iter(HANDLES.lines().filter_map(parse_inode_number)), [("/e/mnt".into(), 0x12)]);
    }

    #[test]
    fn no_fuzzed_line_gives_a_uuid_of_another_length() {
        crate::fuzz::mutations(&[EXPORTS, HANDLES], |text| {
            text.lines().for_each(|line| drop(parse_inode_number(line)));
            assert!(text.lines().filter_map(parse_export).flat_map(|export| export.uuid).all(|uuid| uuid.len() == 32));
        });
    }
}
