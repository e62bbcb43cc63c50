//! Each breaks the node, runs the very command that doctor gives, and sees the finding go and NFS work.

use xtask::lab::{Guest, Image};

use crate::doctor::doctor;

/// Runs the cure of `id`, which must not be ok.
#[track_caller]
fn cure(guest: &Guest, arguments: &str, id: &str) {
    guest.sh(&format!("export DEBIAN_FRONTEND=noninteractive; {}", doctor(guest, arguments).cure(id))).ok();
}

#[test]
fn the_cures_of_a_pods_node_work() {
    let guest = &Guest::start(Image::Debian13Nfs);
    let (asked, server) = ("server --state-dir /srv/state --inotify-instances 600", guest.nfs_server());
    for id in ["tune-inotify", "host-rpcbind", "load-nfsd"] {
        cure(guest, asked, id);
    }
    doctor(guest, asked).finds("problem portmapper, problem nfs-versions").never_says("doctor server");
    doctor(guest, "client").says("client-locks", "start this node's NFS server").never_says("revert");

    let running = server.start();
    let unpinned = doctor(guest, asked).finds("warning host-nfsd-mount, warning lockd-port").cure("lockd-port");
    running.kill();
    cure(guest, asked, "orphans");
    guest.sh(&unpinned).ok();
    let running = server.start();
    doctor(guest, asked).finds("");
    guest.nfs_round_trip().ok();

    // This mount keeps lockd, which so does not register with the next rpcbind.
    guest.sh("mkdir /mnt/old; mount -t nfs -o vers=3 10.0.2.15:/mnt/nfsshare /mnt/old").ok();
    running.kill();
    let running = server.start();
    cure(guest, asked, "lock-services");
    guest.nfs_round_trip().ok();

    guest.sh("umount /mnt/old; rm -r /srv/state/sm").ok();
    cure(guest, "server", "state-folder");
    running.kill();
    guest.wait_until("! pgrep -x nfsd");
    server.start();
    doctor(guest, "server").finds("");
    guest.nfs_round_trip().ok();
}

#[test]
fn the_cures_of_a_client_and_of_a_hosts_own_server_work() {
    let guest = &Guest::start(Image::Debian12);
    let asked = "host-server";
    let round_trip = |version| {
        guest.sh(&format!("mount -o vers={version} 127.0.0.1:/srv/share /mnt; flock /mnt/file true; umount /mnt")).ok();
    };
    cure(guest, "client", "client-locks");
    guest.nfsprep(&format!("apply {asked} --lockd-port 4045")).ok();
    doctor(guest, asked).says("only-portmapper", "install the server").never_says("disable-host-rpcbind");
    guest.sh("echo '/srv/share 127.0.0.1(rw,no_root_squash,no_subtree_check)' >/etc/exports.ours").ok();
    cure(guest, asked, "nfs-versions");
    guest.sh("cp /etc/exports.ours /etc/exports; systemctl disable --now nfs-server").ok();
    cure(guest, asked, "nfs-versions");
    doctor(guest, asked).finds("warning nfs-udp");

    guest.sh("systemctl kill --signal KILL nfs-mountd").ok();
    cure(guest, asked, "dead-registration");
    guest.sh("systemctl stop nfsdcld").ok();
    cure(guest, asked, "client-tracking");
    doctor(guest, asked).finds("warning nfs-udp");
    round_trip("4.2");

    guest.sh("mount -o vers=3 127.0.0.1:/srv/share /mnt; systemctl stop rpc-statd").ok();
    cure(guest, "client", "client-locks");
    doctor(guest, "client").finds("");
    guest.sh("flock /mnt/file true; umount /mnt; systemctl disable --now nfs-server").ok();

    cure(guest, "client", "port-111-open");
    doctor(guest, "client --no-rpcbind").finds("");
    guest.sh("umount /proc/fs/nfsd; systemctl stop nfs-mountd nfsdcld nfs-idmapd; modprobe -r nfsd").ok();
    cure(guest, "client", "client-locks");
    guest.sh("systemctl start nfs-server").ok();
    round_trip("3");
}
