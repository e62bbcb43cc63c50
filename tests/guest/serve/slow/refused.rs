//! The log calls a client refused only if it was, for every kind of client that an exports file can name.

use crate::serve::*;

/// The name of each export, its client, and the server's address.
const KINDS: [(&str, &str, &str); 9] = [
    ("address", "10.9.0.2", "10.9.0.1"),
    ("network", "10.9.0.0/24", "10.9.0.1"),
    ("netmask", "10.9.0.0/255.255.255.0", "10.9.0.1"),
    ("address6", "fd09::2", "[fd09::1]"),
    ("network6", "fd09::/64", "[fd09::1]"),
    ("name", "CLIENT", "10.9.0.1"),
    ("wildcard", "cl?en*", "10.9.0.1"),
    ("netgroup", "@pis", "10.9.0.1"),
    ("everyone", "*", "10.9.0.1"),
];

fn site() -> Site {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("ip address add fd09::1/64 dev server nodad; ip -n client address add fd09::2/64 dev client nodad
             printf '%s\\n' 'pis (client,,)' 'others (nobody,,)' >root/etc/netgroup
             sed -i '/^netgroup/d' root/etc/nsswitch.conf; echo 'netgroup: files' >>root/etc/nsswitch.conf
             mkdir -m777 /srv/share/{theirs,strict,lenient}")
        .ok();
    site
}

/// Mounts, lists a folder with a mount in it, and writes.
#[track_caller]
fn use_export(site: &Site, options: &str, server: &str, name: &str) {
    site.client(&format!(
        "timeout -s KILL 100 mount -t nfs -o retry=0,nolock,{options} '{server}:/mnt/data/{name}' /mnt/once
         ls -lR /mnt/once; touch /mnt/once/written; umount /mnt/once; rm /proc/1/root/srv/share/{name}/written"
    ))
    .ok();
}

/// Lists the folder above the exports. Once the log has its note on that, all that came before has been judged.
#[track_caller]
fn nothing_was_refused(site: &Site, server: &RunningPod) {
    site.client("mount -o vers=4.2 10.9.0.1:/mnt/data /mnt/4; ls -l /mnt/4; umount /mnt/4").ok().lacks("theirs");
    server.wait_for("/mnt/data/theirs is hidden from 10.9.0.2").lacks("refused").lacks("authentication for IP");
}

fn each_kind_mounts(more_exports: &str) {
    let site = site();
    let mut exports = format!("/mnt/data/theirs @others(rw) *.elsewhere(rw)\n{more_exports}");
    for (name, client, _) in KINDS {
        exports += &format!("/mnt/data/{name} {client}(rw)\n");
        site.sh(&format!("cd /srv/share; mkdir -m777 {name} {name}/disk; mount -t tmpfs disk {name}/disk")).ok();
    }
    site.guest.put("/lab/root/etc/exports", exports);
    let server = start(&site.pod("nfs"), "nfsprep serve");
    // NFSv3 first: mountd has then not logged what the address matches.
    for version in ["vers=3", "vers=4.2"] {
        for (name, _, address) in KINDS.into_iter().rev() {
            use_export(&site, version, address, name);
        }
    }
    nothing_was_refused(&site, &server);

    site.is_refused("vers=3", "/mnt/data/theirs");
    server.wait_for("refused 10.9.0.2 for /mnt/data/theirs: it is not among the clients of /mnt/data/theirs");
    site.is_refused("vers=3", "/mnt/data/netgroup/missing");
    server.wait_for("refused 10.9.0.2 for /mnt/data/netgroup/missing: it may use that export, but");
    site.is_refused("vers=4.2,noresvport", "/mnt/data/wildcard");
    server.wait_until(&format!(
        "grep 'refused 10.9.0.2 for .*: it calls from a port above 1023' {}/stderr",
        server.folder
    ));
}

#[test]
fn every_kind_of_client_mounts_and_is_not_called_refused() {
    each_kind_mounts("");
}

/// With over 512 bytes of netgroups, mountd knows each client by its address alone.
#[test]
fn the_same_with_many_netgroups() {
    each_kind_mounts(&String::from_iter((0..6).map(|n| format!("/mnt/data/theirs @{}{n}\n", "g".repeat(100)))));
}

#[test]
fn a_high_port_on_an_insecure_export_is_no_refusal() {
    let site = site();
    let exports = "/mnt/data/lenient @pis(rw,insecure)\n/mnt/data/strict 10.9.0.0/24(rw)\n/mnt/data/theirs @others\n";
    site.guest.put("/lab/root/etc/exports", exports);
    let server = start(&site.pod("nfs"), "nfsprep serve");
    ["vers=3,noresvport", "vers=4.2,noresvport"]
        .iter()
        .for_each(|options| use_export(&site, options, "10.9.0.1", "lenient"));
    server.wait_for("10.9.0.2 can use some of its exports, but not /mnt/data/strict");
    nothing_was_refused(&site, &server);
    site.is_refused("vers=3,noresvport", "/mnt/data/strict");
    server.wait_for("refused 10.9.0.2 for /mnt/data/strict: it calls from a port above 1023");
}
