//! How the time of `nfsprep clients` grows with the clients and the files that they have open.

use xtask::lab::{Site, on_the_client};

use super::{pod, serving};
use crate::bench::samples::Samples;
use crate::bench::targets::Targets;

const TURNS: usize = 5;
const LIST: &str = "runc exec nfs nfsprep clients --output json";

pub fn measure(site: &Site, targets: &mut Targets) {
    site.guest.put("/lab/open-files", include_str!("../../../guest/open-files"));
    site.sh("cd /srv/share; umask 0; mkdir {1..100}; touch {1..100}/{1..100}").ok();
    serving(pod(site, "nfs").spawn("nfsprep serve /mnt/data --allow 10.9.0.0/16"));
    let [few, many] = [(1, 10), (11, 100)].map(|(first, last)| {
        // To the server, an NFSv4.0 client is another one for each address that it mounts. Each also comes from its own.
        site.sh(&format!(
            "for n in {{{first}..{last}}}; do echo address add 10.9.2.$n peer 10.9.3.$n dev server; done | ip -batch -
             for n in {{{first}..{last}}}; do echo address add 10.9.3.$n peer 10.9.2.$n dev client; done | ip -n client -batch -"
        ))
        .ok();
        site.client(&format!(
            "mkdir -p /mnt/many/{{{first}..{last}}}
             for n in {{{first}..{last}}}; do mount.nfs -o vers=4.0 10.9.2.$n:/mnt/data /mnt/many/$n; done"
        ))
        .ok();
        site.sh(&format!("({}) >opened 2>&1 &", on_the_client(&format!("/lab/open-files {first} {last}")))).ok();
        site.guest.wait_until("grep . opened").is("open");

        let listing = site.sh(LIST).ok().json();
        let clients = listing["clients"].as_array().expect("a list");
        let files = clients.iter().flat_map(|client| client["files"].as_array().expect("a list"));
        let opens = Vec::from_iter(files.filter(|file| file["kind"] == "open"));
        assert_eq!((clients.len(), opens.len()), (last, last * 100), "the clients, and their open files");
        let named = opens.iter().filter(|file| file["path"].is_string()).count();
        assert_eq!(named, opens.len(), "the open files that have a path; the notes are {}", listing["notes"]);
        let mut times = Samples::default();
        (0..TURNS).for_each(|_| times.take(&site.guest, LIST));
        println!("clients, with {last} clients and {named} open files: {times}");
        times
    });
    targets.judge("100 against 10", many.median() / few.median(), "x", 15.0);
}
