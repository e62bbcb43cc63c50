//! `tests/fixtures/state-1` has the files of the state folder as releases wrote them. Never regenerate them.

use super::disks::{Disks, with_block_devices};
use crate::serve::*;

pub fn put_frozen(site: &Site, names: &[&str]) {
    for name in names {
        let frozen = std::fs::read(xtask::workspace().join("tests/fixtures/state-1").join(name)).unwrap();
        site.guest.put(&format!("/srv/state/{name}"), frozen);
    }
}

/// They are from a server with one client that held a lock of each version.
#[test]
fn the_files_for_lock_recovery_open() {
    let site = Site::new(Image::Debian12Nfs);
    put_frozen(&site, &["serve.json", "serve.lock", "server-name", "state", "sm/client", "nfsdcld/main.sqlite"]);
    site.sh("iptables -A OUTPUT -d 10.9.0.2 -p udp --dport 111").ok();
    let server =
        start(&site.pod("nfs").edit(|config| config["hostname"] = "other".into()), &format!("{TAKE_OVER} --grace 10"));
    server.log().prints("telling NFSv3 clients to reclaim");
    site.guest.wait_until("iptables -nvxL OUTPUT | grep -E '^ *[1-9].*dpt:111'");
    // With no client on record, the kernel would skip it.
    site.sh("dmesg").prints("starting 10-second grace period").lacks("no clients to reclaim");
    site.sh("cat /srv/state/server-name; echo; jq -r '.retired[]' /srv/state/serve.json").is("pod\nsecond\nfirst");
    site.both_versions_work();
}

#[test]
fn the_disks_the_connections_and_the_kernels_settings_open() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    put_frozen(&site, &["exports.json", "clients/connections.json"]);
    site.sh("mkdir /srv/disks/ext4; iptables -A OUTPUT -d 10.9.0.2 -p tcp --sport 2049 --dport 850").ok();
    let command = "nfsprep serve /srv/disks/ext4 --allow 10.9.0.0/24 --take-over --grace 10";
    let first = start(&with_block_devices(disks.pod("first")), command);
    site.guest.wait_until("iptables -nvxL OUTPUT | grep -E '^ *[1-9].*dpt:850'");

    site.is_refused("vers=3", "/srv/disks/ext4");
    site.sh("truncate -s 32M ext4; mkfs.ext4 -q -U 5abaff38-a4d7-4856-8c12-1a2d689ee0a0 ext4").ok();
    disks.mount("ext4");
    site.wait_until_ready(&first);
    site.round_trip("vers=3", "/srv/disks/ext4", "/srv/disks/ext4");

    // The late disk has made the grace period longer than that of the sample.
    stop(&first);
    let first = start(&with_block_devices(disks.pod("first")), command);

    // It counts only in the boot that it names, and is read by a serve that takes over.
    put_frozen(&site, &["kernel.json"]);
    site.sh(r#"sed -i -E "s/[0-9a-f-]{36}/$(</proc/sys/kernel/random/boot_id)/" /srv/state/kernel.json"#).ok();
    let second = start(&with_block_devices(disks.pod("second")), command);
    first.wait_for("handed over");
    stop(&first);
    let grace = "unshare -m sh -c 'mount -t nfsd nfsd /mnt/once; cat /mnt/once/nfsv4gracetime'";
    site.sh(grace).is("10");
    stop(&second);
    site.sh(grace).is("90");
}
