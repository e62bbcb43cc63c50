//! The outage: nfsd threads that outlive their server, and live servers that must never be taken for them.

use xtask::lab::{Guest, Image, NfsServer};

use crate::node::init_container;

const THREADS: &str = "pgrep -cx nfsd || true";

#[test]
fn a_killed_server_comes_back_with_the_transient_mount_and_with_stop_orphans() {
    let guest = Guest::start(Image::Debian12Nfs);
    let (pod, server) = (init_container(&guest), guest.nfs_server());
    guest.sh("shell-version; mountpoint /proc/fs/nfsd").ok();
    pod.nfsprep("apply server --nfsd-mount transient").ok();
    guest.sh("mountpoint /proc/fs/nfsd").fails();
    let running = server.start();
    pod.nfsprep("apply server").ok();
    guest.sh("mountpoint /proc/fs/nfsd").fails();
    running.kill();
    guest.wait_until("! pgrep -x nfsd");
    let running = server.start();
    guest.nfs_round_trip().ok();
    running.kill();
    guest.wait_until("! pgrep -x nfsd");

    pod.nfsprep("apply server --nfsd-mount host").ok();
    let running = server.start();
    pod.nfsprep("load-nfsd --nfsd-mount transient").ok().prints("stays while a server runs");
    running.kill();
    guest.sh(THREADS).is("2");
    pod.nfsprep("check server").exits(3).prints("orphans");
    pod.nfsprep("apply server --nfsd-mount transient").exits(1).prints("--stop-orphans");
    guest.sh(&format!("mountpoint -q /proc/fs/nfsd; {THREADS}")).is("2");
    pod.nfsprep("apply server --stop-orphans").ok().prints("orphaned nfsd threads");
    guest.wait_until("! pgrep -x nfsd");
    server.start();
    guest.nfs_round_trip().ok();
}

mod slow {
    use super::*;

    /// A stand-in for a daemon must have this open, as the real one does.
    const CHANNEL: &str = "/proc/net/rpc/nfsd.export/channel";

    /// This guest's kernel asks nothing over netlink, so this has only the socket of a mountd that answers there.
    const NETLINK_MOUNTD: &str = "import socket, sys, time
open('/proc/self/comm', 'w').write('rpc.mountd')
link = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, int(sys.argv[1]))
link.bind((0, 0))
print('bound', flush=True)
time.sleep(999)";

    #[test]
    fn a_mountd_that_answers_over_netlink_keeps_its_threads() {
        let guest = Guest::start(Image::Debian13Nfs);
        guest.put("/tmp/mountd.py", NETLINK_MOUNTD);
        let start = |as_user: &str, protocol: &str| {
            guest.sh(&format!("{as_user} python3 /tmp/mountd.py {protocol} >said 2>&1 &")).ok();
            guest.wait_until("grep bound said && rm said");
        };
        let (route, generic) = ("0", "16");
        let apply = "load-nfsd --nfs-versions keep --stop-orphans";
        guest.nfsprep(apply).ok();
        guest.sh("cd /proc/fs/nfsd; echo tcp 2049 >portlist; echo 2 >threads").ok();
        start("", route);
        start("setpriv --reuid 65534", generic);
        guest.nfsprep("check load-nfsd --nfs-versions keep").exits(3).prints("orphans");
        start("", generic);
        guest.nfsprep(apply).ok().lacks("orphaned nfsd threads");
        guest.sh(THREADS).is("2");
    }

    #[test]
    fn live_servers_keep_their_threads() {
        let guest = Guest::start(Image::Debian13Nfs);
        let pod = init_container(&guest).env("NFSPREP_STOP_ORPHANS", "true").env("NFSPREP_NFSD_MOUNT", "transient");
        pod.nfsprep("apply server").ok();
        let thread_ids = || guest.sh("pgrep -x nfsd").ok().stdout;

        let exportd = NfsServer::V4_ONLY.replace(
            "rpc.mountd -N 2 -N 3",
            &format!("ln -sf /bin/sleep /run/nfsv4.exportd; /run/nfsv4.exportd 999 3<>{CHANNEL} &"),
        );
        let slow_starter = NfsServer::V3.replace("rpc.mountd", "sleep 20; rpc.mountd");
        for (daemons, versions) in [(NfsServer::V4_ONLY, "4"), (&exportd, "4"), (&slow_starter, "3")] {
            pod.nfsprep(&format!("load-nfsd --nfs-versions {versions}")).ok();
            let running = guest.nfs_server().daemons(daemons).spawn();
            guest.wait_until(&format!("[ $({THREADS}) = 2 ]"));
            let before = thread_ids();
            pod.nfsprep(&format!("load-nfsd --nfs-versions {versions}")).ok().prints("nothing changed");
            assert_eq!(thread_ids(), before, "{daemons}");
            running.kill();
            guest.wait_until("! pgrep -x nfsd");
        }

        // Started over netlink, a server needs no mount at all, so even a short-lived one would be its last.
        pod.nfsprep("load-nfsd --nfs-versions 4").ok();
        guest
            .sh(&format!(
                "for package in /srv/apt/{{nfs-kernel-server,lib}}*.deb; do dpkg -x $package server; done
                 cp /bin/sleep rpc.mountd; ./rpc.mountd 999 >/dev/null 2>&1 3<>{CHANNEL} &"
            ))
            .ok();
        let nfsdctl = "LD_LIBRARY_PATH=/lab/server/usr/lib/x86_64-linux-gnu server/usr/sbin/nfsdctl";
        for port in [2049, 2050] {
            guest.sh(&format!("{nfsdctl} listener +tcp::{port}")).ok();
            pod.nfsprep("check load-nfsd --nfs-versions 4").exits(1);
            guest.sh(&format!("ss -Hlnt | grep :{port}; {nfsdctl} threads 2")).ok();
            let before = thread_ids();
            for command in ["apply", "check", "doctor"] {
                pod.nfsprep(&format!("{command} load-nfsd --nfs-versions 4"))
                    .fails()
                    .prints("runs without any nfsd mount");
            }
            pod.nfsprep("check load-nfsd --nfs-versions keep").ok();
            assert_eq!(thread_ids(), before, "on port {port}");
            guest.sh(&format!("{nfsdctl} threads 0")).ok();
        }
    }
}
