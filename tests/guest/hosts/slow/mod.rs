mod distributions;
mod init_systems;
mod installing;
mod sources;

use xtask::lab::{Guest, Image};

const MIRROR: &str = "deb [trusted=yes] http://127.0.0.1:8000 ./";
const STATUS: &str = "dpkg-query -W -f '${db:Status-Status} ${source:Upstream-Version}' nfs-common";

/// A guest whose only apt source is a mirror on its own loopback, with a tiny nfs-common. Its lists are fresh.
fn with_a_tiny_client(image: Image) -> Guest {
    let guest = Guest::start(image);
    guest.put("/usr/local/bin/offer-deb", include_str!("../scripts/offer-deb"));
    guest.put("/usr/local/bin/mirror", include_str!("../scripts/mirror"));
    // apt's own retries would hide nfsprep's.
    guest.put(
        "/etc/apt/apt.conf.d/lab",
        "Acquire::Retries 0; Acquire::Languages none; Acquire::CompressionTypes::Order { uncompressed; };",
    );
    guest.put("/etc/apt/sources.list", MIRROR);
    guest.sh("mirror &>mirror.log & offer-deb nfs-common 1").ok();
    guest.wait_until("ss -Hlnt | grep -q :8000");
    guest.sh("apt-get update").ok();
    guest
}

#[track_caller]
fn purge(guest: &Guest) {
    guest.sh("dpkg --purge nfs-common; rm -f installs requests postinst /var/cache/apt/archives/*.deb").ok();
}

#[track_caller]
fn assert_installed(guest: &Guest, version: u32) {
    guest.sh(&format!("mount.nfs -V >&2; {STATUS}")).ok().is(&format!("installed {version}"));
}

#[track_caller]
fn assert_untouched(guest: &Guest) {
    guest.sh("[ ! -e /usr/sbin/mount.nfs ]; [ ! -e installs ]; dpkg --audit").ok().is("");
}
