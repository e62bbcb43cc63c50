//! mountd's table, `etab`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::handles;
use super::layout::{Layout, Listing, Offer};
use super::wanted::Wanted;
use crate::adapters::exports::words::Fsid;
use crate::adapters::exports::{self, Export};
use crate::host::{Host, files};
use crate::serve::sys::mount_namespace::TABLES;

/// While a client has an export whose `mountpoint` is not mounted, mountd reports none of its file handles as stale. It
/// leaves the kernel's upcall unanswered, and the client waits.
const NEVER_MOUNTED: &str = "mountpoint=/.nfsprep-waiting";
/// `serve` acts on these itself. With `crossmnt`, mountd would also export the covers, and the disks that wait.
const NOT_FOR_MOUNTD: [&str; 3] = ["mountpoint", "mp", "crossmnt"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub text: String,
    pub offers: BTreeMap<PathBuf, Offer>,
    /// The paths whose clients mountd leaves without an answer.
    pub waiting: BTreeSet<PathBuf>,
    pub clients: BTreeSet<String>,
}

/// The name and the addresses under which a client is listed.
pub type Spellings<'a> = &'a dyn Fn(&str) -> Vec<String>;

impl Table {
    /// `offer_of` may differ from the layout for a path that is being changed, and gives `None` to leave it out.
    pub fn of(layout: &Layout, offer_of: impl Fn(&Path, &Listing) -> Option<Offer>, spellings: Spellings) -> Self {
        let (mut table, mut lines) = (Self::default(), Vec::new());
        for (&path, listing) in &layout.listings {
            let Some(offer) = offer_of(path, listing) else { continue };
            // One that is closed only while its mounts change must still have its clients wait.
            let refuses = layout.refuses_waiting_clients && listing.offer != Offer::Open;
            let of_the_path = lines_of(path, listing, offer, layout.wanted).into_iter();
            for line in of_the_path.filter_map(|line| if refuses { without_waiting(line) } else { Some(line) }) {
                for client in spellings(&line.client) {
                    table.clients.insert(client.clone());
                    lines.push(Export { client, ..line.clone() });
                }
            }
            table.offers.insert(path.to_owned(), offer);
            table
                .waiting
                .extend((offer != Offer::Open && !listing.entries.is_empty() && !refuses).then(|| path.to_owned()));
        }
        Self { text: exports::render(&lines), ..table }
    }

    /// mountd reads the table again when it has another inode.
    pub fn write(&self, host: &Host) -> Result<()> {
        files::replace(host, &Path::new(TABLES).join("etab"), &self.text, 0o644).context("mountd's table")
    }
}

fn lines_of(path: &Path, listing: &Listing, offer: Offer, wanted: &Wanted) -> Vec<Export> {
    let line = |path: &Path, client: &str, options: Vec<String>| Export {
        origin: String::new(),
        path: path.display().to_string(),
        client: client.to_owned(),
        options,
    };
    let shut_out = |client: &str| line(path, client, refusing_options(path));
    // A line for a name that is not there makes file handles wait, and leaves the path itself to other lines.
    let wait_below = |entry: &Export| line(&path.join(".waiting"), &entry.client, vec![NEVER_MOUNTED.to_owned()]);
    let own = listing.entries.iter();
    match (offer, listing.access) {
        (Offer::Open, access) => {
            let open = |entry: &Export| line(path, &entry.client, open_options(entry, listing, wanted));
            own.map(open).chain(access.iter().flat_map(|it| &it.shut_out).map(|client| shut_out(client))).collect()
        }
        (_, Some(access)) => {
            let mut seen = BTreeSet::new();
            let all = own.clone().chain(&access.around).filter(|entry| seen.insert(entry.client.to_lowercase()));
            let at_the_cover = |entry: &Export| match offer {
                Offer::Empty => line(path, &entry.client, cover_options(path, entry)),
                _ => shut_out(&entry.client),
            };
            all.map(at_the_cover).chain(own.map(wait_below)).collect()
        }
        (_, None) => {
            let wait = |entry: &Export| {
                // Its `fsid=0` still decides what NFSv4 clients have as their root.
                if listing.leads_to_an_export && entry.fsid() != Some(Fsid::ROOT) {
                    return wait_below(entry);
                }
                let fsid = entry.options.iter().filter(|option| option.starts_with("fsid=")).cloned();
                line(path, &entry.client, fsid.chain([NEVER_MOUNTED.to_owned()]).collect())
            };
            own.map(wait).collect()
        }
    }
}

/// The line of the NFSv4 root stays, or clients would get another root.
fn without_waiting(line: Export) -> Option<Export> {
    match line.options.iter().any(|option| option == NEVER_MOUNTED) {
        true if line.fsid() == Some(Fsid::ROOT) => {
            Some(Export { options: ["ro", "fsid=0", "sec=krb5p"].map(str::to_owned).into(), ..line })
        }
        true => None,
        false => Some(line),
    }
}

fn open_options(entry: &Export, listing: &Listing, wanted: &Wanted) -> Vec<String> {
    let is_for_mountd = |option: &&String| !NOT_FOR_MOUNTD.contains(&option.split('=').next().unwrap_or_default());
    let fsid = listing.served.and_then(|served| served.fsid_for(entry, wanted));
    // Without `nohide`, an NFSv3 client of the export around it would get the folder beneath it.
    let nohide = listing.is_crossed_into.then(|| "nohide".to_owned());
    fsid.into_iter().chain(entry.options.iter().filter(is_for_mountd).cloned()).chain(nohide).collect()
}

fn cover_number(path: &Path) -> u32 {
    handles::number_of(&path.join(".waiting"))
}

fn cover_options(path: &Path, entry: &Export) -> Vec<String> {
    let flavours = entry.options.iter().filter(|option| option.starts_with("sec=") || *option == "insecure").cloned();
    ["ro".to_owned(), "nohide".to_owned(), format!("fsid={}", cover_number(path))].into_iter().chain(flavours).collect()
}

/// exports(5) cannot deny a client, but it can ask for Kerberos on a server that has none. The `fsid` is a UUID, since
/// with a number mountd would still match the disk's own file handles to this line, and refuse them.
fn refusing_options(path: &Path) -> Vec<String> {
    let fsid = format!("fsid={:08x}-{:0>24}", cover_number(path), 1);
    ["ro", "nohide", "all_squash", "insecure", &fsid, "sec=krb5p"].map(str::to_owned).into()
}
