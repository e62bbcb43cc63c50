//! What `nfsprep exports`, `nfsprep clients` and `serve --dry-run` print: tables for a person, and JSON.

use std::collections::BTreeSet;
use std::net::IpAddr;

use indicatif::HumanBytes;
use serde::Serialize;

use crate::adapters::nfsd::clients::HeldAs;
use crate::adapters::serve_socket::{ExportDescription, Warning};
use crate::settings::Format;

pub(super) const UNKNOWN: &str = "-";

pub trait Listing: Serialize {
    fn text(&self) -> String;

    fn render(&self, format: Format) -> serde_json::Result<String> {
        match format {
            Format::Text => Ok(self.text()),
            Format::Json => Ok(serde_json::to_string_pretty(self)? + "\n"),
        }
    }
}

#[derive(Default, Serialize)]
pub struct Exports {
    pub exports: Vec<ExportDescription>,
    pub warnings: Vec<Warning>,
}

#[derive(Serialize)]
pub struct Clients {
    pub clients: Vec<Client>,
    /// NFSv3 locks that cannot be attributed to a single client.
    pub unattributed_locks: Vec<File>,
    /// Notes on what the kernel does not report.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Client {
    pub address: IpAddr,
    pub versions: BTreeSet<String>,
    /// What its NFSv4 clients call themselves.
    pub names: BTreeSet<String>,
    /// `None` without a TCP connection.
    pub traffic: Option<Traffic>,
    pub files: Vec<File>,
}

/// The totals of a client's current connections, as seen from the server.
#[derive(Default, Serialize)]
pub struct Traffic {
    pub connections: usize,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub received_bytes_per_second: u64,
    pub sent_bytes_per_second: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct File {
    pub kind: HeldAs,
    /// The path as clients see it.
    pub path: Option<String>,
    /// The end of its path, as the kernel gives it.
    pub name: Option<String>,
    pub device: String,
    pub inode: u64,
}

#[derive(Serialize)]
pub struct Evicted {
    pub evicted: IpAddr,
    pub summary: String,
}

#[derive(Default, Serialize)]
pub struct DryRun {
    pub would_start: bool,
    #[serde(flatten)]
    pub exports: Exports,
    pub obstacles: Vec<Warning>,
    pub differences: Vec<Difference>,
}

/// A setting of the host's own server that `serve` would not have.
#[derive(Debug, Serialize)]
pub struct Difference {
    /// Such as `[nfsd] threads`.
    pub setting: String,
    pub value: String,
    pub file: String,
    /// The flag of `serve` that keeps this setting, if there is one.
    pub flag: Option<String>,
}

impl Client {
    pub fn new(address: IpAddr) -> Self {
        Self { address, versions: BTreeSet::new(), names: BTreeSet::new(), traffic: None, files: Vec::new() }
    }
}

/// With each column as wide as its longest cell.
pub(super) fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<String> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub(super) fn size(bytes: Option<u64>) -> String {
    bytes.map_or(UNKNOWN.to_owned(), |bytes| HumanBytes(bytes).to_string())
}

fn joined(words: &BTreeSet<String>) -> String {
    if words.is_empty() {
        UNKNOWN.to_owned()
    } else {
        Vec::from_iter(words.iter().map(|word| escaped(word))).join(", ")
    }
}

/// For text that a client controls, which could hold terminal escapes.
fn escaped(text: &str) -> String {
    text.escape_debug().to_string()
}

pub(super) fn paragraphs(start: &str, texts: impl Iterator<Item = impl std::fmt::Display>) -> String {
    texts.map(|text| format!("\n{start}{text}\n")).collect()
}

impl Listing for Exports {
    fn text(&self) -> String {
        let row = |export: &ExportDescription| {
            let clients = export.clients.iter().map(|it| format!("{}({})", it.client, it.options.join(",")));
            let (free, state) = (size(export.available_bytes), export.state.word().to_owned());
            [
                export.path.clone(),
                state,
                free,
                size(export.read_bytes),
                size(export.written_bytes),
                Vec::from_iter(clients).join(" "),
            ]
        };
        let reasons =
            self.exports.iter().filter_map(|export| Some(format!("{}: {}", export.path, export.reason.as_ref()?)));
        table(["PATH", "STATE", "FREE", "READ", "WRITTEN", "CLIENTS"], self.exports.iter().map(row))
            + &paragraphs("", reasons)
            + &paragraphs("warning: ", self.warnings.iter().map(|warning| &warning.0))
    }
}

impl Listing for Clients {
    fn text(&self) -> String {
        if self.clients.is_empty() {
            return "no client is connected\n".to_owned();
        }
        let row = |client: &Client| {
            let count = |kind| client.files.iter().filter(|file| file.kind == kind).count().to_string();
            let rate = |bytes: fn(&Traffic) -> u64| {
                client.traffic.as_ref().map_or(UNKNOWN.to_owned(), |it| format!("{}/s", HumanBytes(bytes(it))))
            };
            let has_v4 = client.versions.iter().any(|version| version != "3");
            [
                client.address.to_string(),
                joined(&client.versions),
                rate(|traffic| traffic.received_bytes_per_second),
                rate(|traffic| traffic.sent_bytes_per_second),
                size(client.traffic.as_ref().map(|traffic| traffic.received_bytes + traffic.sent_bytes)),
                if has_v4 { count(HeldAs::Open) } else { UNKNOWN.to_owned() },
                count(HeldAs::Lock),
                joined(&client.names),
            ]
        };
        let mut text =
            table(["ADDRESS", "NFS", "IN", "OUT", "TOTAL", "OPEN", "LOCKS", "NAME"], self.clients.iter().map(row));
        let of_clients =
            self.clients.iter().flat_map(|client| client.files.iter().map(|file| file.row(client.address.to_string())));
        let files: Vec<_> =
            of_clients.chain(self.unattributed_locks.iter().map(|file| file.row("NFSv3".to_owned()))).collect();
        if !files.is_empty() {
            text += &format!("\n{}", table(["CLIENT", "HOLDS", "FILE"], files.into_iter()));
        }
        text + &paragraphs("note: ", self.notes.iter())
    }
}

impl File {
    fn row(&self, client: String) -> [String; 3] {
        let kind = match self.kind {
            HeldAs::Lock => "lock",
            HeldAs::Open => "open",
            HeldAs::Delegation => "delegation",
        };
        let unfound =
            || format!(".../{} (inode {} of device {})", self.name.as_deref().unwrap_or("?"), self.inode, self.device);
        [client, kind.to_owned(), escaped(&self.path.clone().unwrap_or_else(unfound))]
    }
}

impl Listing for Evicted {
    fn text(&self) -> String {
        format!("{}\n", self.summary)
    }
}

impl Listing for DryRun {
    fn text(&self) -> String {
        let mut text = if self.exports.exports.is_empty() { String::new() } else { self.exports.text() };
        if !self.differences.is_empty() {
            let row = |Difference { setting, value, file, flag }: &Difference| {
                [
                    setting.clone(),
                    escaped(value),
                    file.clone(),
                    flag.clone().unwrap_or("serve has no such setting".to_owned()),
                ]
            };
            text += "\nThe host's own server has these settings, and this one would not:\n";
            text += &table(["SETTING", "VALUE", "FILE", "TO KEEP IT"], self.differences.iter().map(row));
        }
        text += &paragraphs("in the way: ", self.obstacles.iter().map(|obstacle| &obstacle.0));
        text + if self.would_start { "\nserve would start\n" } else { "\nserve would not start\n" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_client_has_named_cannot_reach_the_terminal_or_add_a_row() {
        let file = File {
            kind: HeldAs::Lock,
            path: Some("/a\n\u{1b}[2J".to_owned()),
            name: None,
            device: "8:1".to_owned(),
            inode: 7,
        };
        let client = Client {
            versions: ["4.2".to_owned()].into(),
            names: ["pi\r\u{202e}".to_owned()].into(),
            files: vec![file],
            ..Client::new("10.9.0.2".parse().unwrap())
        };
        let text = Clients { clients: vec![client], unattributed_locks: Vec::new(), notes: Vec::new() }.text();
        let expected = "ADDRESS   NFS  IN  OUT  TOTAL  OPEN  LOCKS  NAME\n10.9.0.2  4.2  -   -    -      0     1      pi\\r\\u{202e}\n\n\
                        CLIENT    HOLDS  FILE\n10.9.0.2  lock   /a\\n\\u{1b}[2J\n";
        assert_eq!(text, expected);
    }
}
