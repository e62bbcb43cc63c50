//! The image under containerd, with its overlay as the root.

use xtask::lab::{Guest, Image, NfsServer, ctr_volume, quote};

use super::{assert_nothing_serves, serve_share};

#[test]
fn it_serves_on_linux_6_1() {
    serves(Image::Debian12Nfs, "6.1.");
}

#[test]
fn it_serves_on_linux_6_12() {
    serves(Image::Debian13Nfs, "6.12.");
}

fn serves(image: Image, kernel: &str) {
    let guest = Guest::start(image);
    guest.sh("uname -r; systemctl is-active rpcbind.socket").ok().prints(kernel);
    guest.import_server_image();
    one_read_only_container_does_it_all(&guest);
    its_own_command_reads_the_variables_of_the_third_party_image(&guest);
}

fn one_read_only_container_does_it_all(guest: &Guest) {
    let server = serve_share(guest, "--read-only", "--allow 127.0.0.1");
    guest.sh("findmnt --task $(<pods/nfs/pid) -no FSTYPE,VFS-OPTIONS /").ok().prints("overlay ro");
    guest.exec_in(&server, "nfsprep health").ok();
    for version in ["3", "4.0", "4.1", "4.2"] {
        guest.sh(&format!("nfs-round-trip vers={version} /srv/share")).ok();
    }
    guest.sh("stat -c %U /srv/share/round-trip; rm /srv/share/round-trip").ok().is("nobody");

    server.signal("TERM");
    server.wait().ok();
    assert_nothing_serves(guest);
}

/// On the node as the first container left it, and without the host's processes.
fn its_own_command_reads_the_variables_of_the_third_party_image(guest: &Guest) {
    // Its presence starts idmapd, which loads its plug-in only while it runs.
    guest.put("/lab/idmapd.conf", "[General]\nDomain = example.org\n");
    let flags = [
        ctr_volume("/srv/share", "/mnt/nfsshare"),
        ctr_volume("/lab/idmapd.conf", "/etc/idmapd.conf"),
        format!("--env NFS_EXPORT_0={}", quote(NfsServer::EXPORTS)),
    ];
    let server = guest.spawn_server_image("drop-in", &flags.join(" "), "");
    server.wait_for("serving NFS");
    guest.exec_in(&server, "nfsprep health").ok();
    guest.sh("cat /proc/$(pidof rpc.idmapd)/maps").ok().prints("libnfsidmap/nsswitch.so");
    guest.sh("showmount -e 127.0.0.1").ok().prints("/mnt/nfsshare *");
    guest.nfs_round_trip().ok();
    guest.sh("nfs-round-trip vers=4.2 /").ok();

    server.signal("TERM");
    server.wait().ok();
    assert_nothing_serves(guest);
}
