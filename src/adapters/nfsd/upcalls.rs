//! The kernel's questions about clients and exports, and their answers, for a server that has no mountd. Each is one line
//! on the channel of a cache.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

use crate::host::{Host, mounts};

/// The flags of an export, from `<linux/nfsd/export.h>`.
pub mod flags {
    pub const READ_ONLY: u32 = 0x1;
    pub const ANY_PORT: u32 = 0x2;
    pub const ROOT_SQUASH: u32 = 0x4;
    pub const ALL_SQUASH: u32 = 0x8;
    pub const ASYNC: u32 = 0x10;
    pub const SECURITY_LABEL: u32 = 0x80;
    pub const NO_SUBTREE_CHECK: u32 = 0x400;
    pub const HAS_A_NUMBER: u32 = 0x2000;
    /// Nothing in it exists but its top folder, and the exports in that.
    pub const PSEUDO_ROOT: u32 = 0x1_0000;
}

const CACHES: [&str; 3] = ["auth.unix.ip", "nfsd.fh", "nfsd.export"];
/// The kinds of file handle that name their export by a number, and by an inode and a whole UUID.
const BY_NUMBER: &str = "1";
const BY_INODE_AND_UUID: &str = "7";
const INODE_DIGITS: usize = 16;
const GRANTED_FOR: Duration = Duration::from_secs(30 * 60);
const REFUSED_FOR: Duration = Duration::from_secs(5);

/// A question as the kernel has put it, which its answer repeats.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Upcall {
    cache: usize,
    line: String,
}

#[derive(PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Question<'a> {
    /// To which domain of clients does this address belong?
    Client(IpAddr),
    /// Which folder does a file handle mean?
    Handle { domain: &'a str, export: ExportName<'a> },
    /// How is this folder exported?
    Folder { domain: &'a str, path: PathBuf },
}

/// How a file handle names its export.
#[derive(PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum ExportName<'a> {
    /// The number 0, where every NFSv4 client starts.
    Root,
    /// 32 hexadecimal digits.
    Uuid(&'a str),
    /// Such as by a device's number, or by a part of a UUID.
    Other,
}

#[derive(PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Answer {
    Refused,
    Domain(&'static str),
    Folder(PathBuf),
    Export { options: Options, uuid: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub flags: u32,
    /// The user and the group of whoever is squashed.
    pub anonymous: (u32, u32),
}

impl Upcall {
    /// `None` for a line that is none of the kernel's.
    pub fn question(&self) -> Option<Question<'_>> {
        Some(match (CACHES[self.cache], &Vec::from_iter(self.line.split(' '))[..]) {
            ("auth.unix.ip", [_class, address]) => Question::Client(address.parse::<IpAddr>().ok()?.to_canonical()),
            ("nfsd.fh", [domain, kind, bytes]) => {
                let export = match (*kind, bytes.strip_prefix("\\x")?) {
                    (BY_NUMBER, "00000000") => ExportName::Root,
                    (BY_INODE_AND_UUID, digits) => ExportName::Uuid(digits.get(INODE_DIGITS..)?),
                    _ => ExportName::Other,
                };
                Question::Handle { domain, export }
            }
            ("nfsd.export", [domain, path]) => Question::Folder { domain, path: mounts::unescape(path) },
            _ => return None,
        })
    }

    fn reply(&self, answer: &Answer, now: Duration) -> String {
        let expiry = (now + if *answer == Answer::Refused { REFUSED_FOR } else { GRANTED_FOR }).as_secs();
        let rest = match answer {
            Answer::Refused => String::new(),
            Answer::Domain(domain) => format!(" {domain}"),
            Answer::Folder(path) => format!(" {}", in_hexadecimal(path)),
            Answer::Export { options: Options { flags, anonymous: (user, group) }, uuid } => {
                let uuid = uuid.as_ref().map(|digits| format!(" uuid \\x{digits}")).unwrap_or_default();
                format!(" {flags} {} {} 0{uuid}", user.cast_signed(), group.cast_signed())
            }
        };
        format!("{} {expiry}{rest}\n", self.line)
    }

    #[cfg(test)]
    pub fn of(cache: &str, line: &str) -> Self {
        Self { cache: CACHES.iter().position(|it| *it == cache).unwrap(), line: line.to_owned() }
    }
}

fn in_hexadecimal(path: &Path) -> String {
    path.as_os_str().as_encoded_bytes().iter().fold("\\x".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

/// Paths in both directions are those of the mount namespace of the thread that reads and writes.
pub struct Channels(pub Vec<File>);

impl Channels {
    /// They first give every question that is still open.
    pub fn open(_: &Host) -> Result<Self> {
        let open = |cache| {
            let channel = format!("/proc/net/rpc/{cache}/channel");
            File::options().read(true).write(true).open(&channel).with_context(|| format!("opening {channel}"))
        };
        CACHES.into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// The next question of each cache that has one. It does not wait.
    pub fn read(&self) -> Vec<Upcall> {
        let next = |(cache, mut channel): (usize, &File)| {
            let mut bytes = [0; 8192];
            let length = channel.read(&mut bytes).ok().filter(|length| *length > 0)?;
            Some(Upcall { cache, line: String::from_utf8_lossy(&bytes[..length]).trim_end().to_owned() })
        };
        self.0.iter().enumerate().filter_map(next).collect()
    }

    pub fn answer(&self, upcall: &Upcall, answer: &Answer) -> io::Result<()> {
        (&self.0[upcall.cache]).write_all(upcall.reply(answer, UNIX_EPOCH.elapsed().unwrap_or_default()).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HANDLE: &str = r"all 7 \x0c00000000000000fedcba9876543210fedcba9876543210";

    #[test]
    fn each_kind_of_question_is_understood() {
        let handle = |export| Some(Question::Handle { domain: "all", export });
        for (cache, line, expected) in [
            ("auth.unix.ip", "nfsd 10.9.0.2", Some(Question::Client([10, 9, 0, 2].into()))),
            ("nfsd.fh", r"all 1 \x00000000", handle(ExportName::Root)),
            ("nfsd.fh", r"all 1 \x01000000", handle(ExportName::Other)),
            ("nfsd.fh", r"all 6 \xfedcba9876543210fedcba9876543210", handle(ExportName::Other)),
            ("nfsd.fh", HANDLE, handle(ExportName::Uuid("fedcba9876543210fedcba9876543210"))),
            ("nfsd.export", r"all /a\040b", Some(Question::Folder { domain: "all", path: "/a b".into() })),
            ("nfsd.export", "all", None),
        ] {
            assert_eq!(Upcall::of(cache, line).question(), expected, "{line}");
        }
    }

    #[test]
    fn an_answer_repeats_its_question() {
        let options = Options { flags: 0x404, anonymous: (65_534, u32::MAX - 1) };
        for (answer, expected) in [
            (Answer::Refused, "all /a 1005\n"),
            (Answer::Folder("/a".into()), "all /a 2800 \\x2f61\n"),
            (Answer::Export { options, uuid: Some("ab".into()) }, "all /a 2800 1028 65534 -2 0 uuid \\xab\n"),
        ] {
            assert_eq!(Upcall::of("nfsd.export", "all /a").reply(&answer, Duration::from_secs(1000)), expected);
        }
    }
}
