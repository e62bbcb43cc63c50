//! The rules for a path, a client and an option. A refusal says what to give instead.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

type Checked<T> = Result<T, String>;

/// The mount protocol's limit.
const MAX_PATH_BYTES: usize = 1024;
/// mountd reads a client and its options as one word of 511 bytes, to which an `fsid` may be added.
const MAX_CLIENT_BYTES: usize = 200;
const MAX_OPTIONS_BYTES: usize = 250;

const OPPOSITES: [(&str, &str); 13] = [
    ("ro", "rw"),
    ("sync", "async"),
    ("secure", "insecure"),
    ("root_squash", "no_root_squash"),
    ("all_squash", "no_all_squash"),
    ("subtree_check", "no_subtree_check"),
    ("wdelay", "no_wdelay"),
    ("hide", "nohide"),
    ("crossmnt", "nocrossmnt"),
    ("auth_nlm", "no_auth_nlm"),
    ("secure_locks", "insecure_locks"),
    ("acl", "no_acl"),
    ("pnfs", "no_pnfs"),
];
const SWITCHES: [&str; 4] = ["nordirplus", "security_label", "mountpoint", "mp"];
const WITH_A_VALUE: [&str; 6] = ["fsid", "anonuid", "anongid", "sec", "refer", "replicas"];
const FLAVOURS: [&str; 7] = ["sys", "unix", "none", "null", "krb5", "krb5i", "krb5p"];

pub fn are_opposites(one: &str, other: &str) -> bool {
    OPPOSITES.contains(&(one, other)) || OPPOSITES.contains(&(other, one))
}

/// Validates and normalises a path: the result has no empty or `.` component, and no trailing slash.
pub fn path(text: &str) -> Checked<String> {
    let names: Vec<&str> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if !text.starts_with('/') || names.contains(&"..") {
        return Err("give an absolute path with no `..`, such as /srv/data".to_owned());
    }
    // mountd would read a backslash as the start of an escape, however it is written.
    if text.len() > MAX_PATH_BYTES || text.contains(|c: char| c.is_control() || c == '\\') {
        return Err(format!("give a path of at most {MAX_PATH_BYTES} bytes, with no control character or backslash"));
    }
    Ok(format!("/{}", names.join("/")))
}

pub fn client(text: &str) -> Checked<String> {
    let is_valid = match text.split_once('/') {
        Some(("gss", flavour)) => flavour.starts_with("krb5") && FLAVOURS.contains(&flavour),
        Some((address, mask)) => is_network(address, mask),
        None if text.contains(':') || text.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            text.parse::<IpAddr>().is_ok()
        }
        None => {
            let name = text.strip_prefix('@').unwrap_or(text);
            !name.is_empty() && !name.starts_with('-') && is_made_of(name, "._-*?[]")
        }
    };
    (is_valid && text.len() <= MAX_CLIENT_BYTES).then(|| text.to_owned()).ok_or_else(|| {
        "give an address, a network such as 192.168.1.0/24, a name such as pi1.lan or *.lan, an @netgroup, or *"
            .to_owned()
    })
}

fn is_network(address: &str, mask: &str) -> bool {
    let has_at_most = |bits: u8| is_number(mask) && mask.parse::<u8>().is_ok_and(|length| length <= bits);
    match address.parse() {
        Ok(IpAddr::V4(_)) => has_at_most(32) || mask.parse::<Ipv4Addr>().is_ok(),
        Ok(IpAddr::V6(_)) => has_at_most(128),
        Err(_) => false,
    }
}

/// Validates a comma-separated list. Extra commas are ignored.
pub fn options(text: &str) -> Checked<Vec<String>> {
    check_options(text, 0).map_err(|rule| rule.to_string())?;
    Ok(split_options(text).map(str::to_owned).collect())
}

pub(super) fn split_options(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').filter(|word| !word.is_empty())
}

/// `bytes_before` is the length of the default options that come before these.
pub(super) fn check_options(text: &str, bytes_before: usize) -> Result<(), BadOptions<'_>> {
    if bytes_before + text.len() > MAX_OPTIONS_BYTES {
        return Err(BadOptions::TooLong);
    }
    split_options(text).try_for_each(option)
}

fn switches() -> impl Iterator<Item = &'static str> {
    OPPOSITES.iter().flat_map(|&(one, other)| [one, other]).chain(SWITCHES)
}

fn option(word: &str) -> Result<(), BadOptions<'_>> {
    let require = |is_valid: bool, wanted| if is_valid { Ok(()) } else { Err(BadOptions::Value { word, wanted }) };
    match word.split_once('=') {
        None if switches().any(|known| known == word) => Ok(()),
        Some(("fsid", value)) => require(Fsid::of(value).is_some(), "a number, a UUID or root"),
        Some(("anonuid" | "anongid", value)) => {
            require(value.parse::<u32>().is_ok() || value.parse::<i32>().is_ok(), "a number")
        }
        Some(("sec", value)) => require(
            value.split(':').all(|flavour| FLAVOURS.contains(&flavour)),
            "sys, krb5, krb5i, krb5p or none, or several with colons between them",
        ),
        Some(("refer" | "replicas", value)) => {
            require(value.starts_with('/') && value.contains('@') && is_made_of(value, "/._-@+:"), "/PATH@HOST")
        }
        Some(("mountpoint" | "mp", value)) => {
            require(value.starts_with('/') && is_made_of(value, "/._-"), "a path of letters, digits and / . _ -")
        }
        None if word == "sign_fh" => Err(BadOptions::NeedsAKey),
        Some((name @ ("xprtsec" | "reexport"), _)) => Err(BadOptions::NeedsADaemon(name)),
        _ => Err(BadOptions::Unknown(word)),
    }
}

/// It is put into words only when it is shown, since the search for the nearest option is slow.
pub(super) enum BadOptions<'a> {
    TooLong,
    Value { word: &'a str, wanted: &'static str },
    NeedsADaemon(&'a str),
    NeedsAKey,
    Unknown(&'a str),
}

impl fmt::Display for BadOptions<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => write!(f, "give at most {MAX_OPTIONS_BYTES} bytes of options"),
            Self::Value { word, wanted } => write!(f, "in {word:?}, give {wanted}"),
            Self::NeedsADaemon(name) => write!(f, "leave out {name}, which needs a daemon that nfsprep does not run"),
            Self::NeedsAKey => write!(f, "leave out sign_fh, which needs a key that nfsprep does not give the kernel"),
            Self::Unknown(word) => {
                let name = word.split('=').next().unwrap_or(word).to_lowercase();
                let likeness = |known: &&str| (strsim::jaro_winkler(known, &name) * 1e6) as u32;
                let nearest = switches().chain(WITH_A_VALUE).max_by_key(likeness).unwrap_or_default();
                let sign = if WITH_A_VALUE.contains(&nearest) { "=" } else { "" };
                write!(
                    f,
                    "give options of exports(5), with commas and no spaces; {word:?} is none, and the nearest is {nearest}{sign}"
                )
            }
        }
    }
}

/// One value for every way in which an `fsid` can be spelled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fsid {
    Number(u32),
    Uuid(String),
}

impl Fsid {
    /// NFSv4's root.
    pub const ROOT: Self = Self::Number(0);

    pub fn of(text: &str) -> Option<Self> {
        let digits: String = text.chars().filter(char::is_ascii_hexdigit).collect();
        match text {
            "root" => Some(Self::ROOT),
            // mountd parses a value made only of digits as a number, even if it is as long as a UUID.
            _ if is_number(text) => {
                u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok().map(Self::Number)
            }
            _ if text.starts_with("0x") && is_made_of(text, "") => {
                u32::from_str_radix(&text[2..], 16).ok().map(Self::Number)
            }
            _ => (digits.len() == 32 && text.chars().all(|c| c.is_ascii_hexdigit() || "-:".contains(c)))
                .then(|| Self::Uuid(digits.to_lowercase())),
        }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
