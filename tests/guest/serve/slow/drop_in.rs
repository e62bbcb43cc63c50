use xtask::lab::NfsServer;

use crate::serve::*;

/// The container of the netboot deployment, with nothing changed but its image.
fn deployed<'a>(site: &'a Site) -> Pod<'a> {
    let variables = "NFS_VERSION=3 NFS_LOG_LEVEL=DEBUG MOUNTD_PORT=32767 STATD_PORT=32765 LOCKD_TCPPORT=4045 \
                     LOCKD_UDPPORT=4045 NFS_PORT=tcp://10.43.0.9:2049";
    let pod = site.pod("nfs").volume("/srv/share", "/mnt/nfsshare").env("NFS_EXPORT_0", NfsServer::EXPORTS);
    variables.split(' ').filter_map(|pair| pair.split_once('=')).fold(pod, |pod, (name, value)| pod.env(name, value))
}

#[test]
fn swapping_the_image_changes_nothing_for_clients() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("modprobe nfsd; sysctl fs.nfs.nlm_{tcp,udp}port=4045").ok();
    let as_clients_see_it = "rpcinfo -p 10.9.0.1 | sort; showmount -e 10.9.0.1";
    let stand_in = site.guest.nfs_server().start();
    let before = site.client(as_clients_see_it).ok().stdout;
    site.client("mount -o vers=3 10.9.0.1:/mnt/nfsshare /mnt/3; echo before >/mnt/3/file").ok();
    stand_in.kill();

    let server = start(&deployed(&site), "nfsprep serve");
    site.client(as_clients_see_it).ok().is(&before);
    site.client("echo after | flock /mnt/3/file dd of=/mnt/3/file oflag=append conv=notrunc,fsync; umount /mnt/3").ok();
    site.sh("cat /srv/share/file").is("before\nafter");
    site.is_refused("vers=4", "/");
    site.health(&server, "").ok();
    stop(&server).prints("starting rpc.mountd").prints("--debug all").lacks("request from 127.0.0.1");

    site.guest.put("/lab/root/etc/idmapd.conf", "[General]\nDomain = lan\n[Mapping]\nNobody-Group = nogroup\n");
    let moved = site
        .pod("nfs")
        .env("NFS_EXPORT_10", "/mnt/data client(rw)")
        .env("NFS_EXPORT_2", "/mnt/gone *(rw)")
        .env("NFS_PORT", "2050")
        .env("NFS_PORT_MOUNTD", "892")
        .env("NFS_PORT_STATD_IN", "662")
        .env("LOCKD_TCPPORT", "5001")
        .env("LOCKD_UDPPORT", "5002")
        .env("NFS_SERVER_THREAD_COUNT", "3")
        .env("NFSPREP_STATD_PORT", "663");
    let grace = "unshare -m bash -c 'mount -t nfsd nfsd /mnt; cat /mnt/nfsv4{grace,lease}time'";
    let usual_grace = site.sh(grace).ok().stdout;
    let server = start(&moved, "nfsprep serve --grace 15");
    site.sh(grace).is("15\n15");
    server.log().prints("NFS_EXPORT_2 is skipped");
    site.sh(LISTENERS).is("tcp 111 tcp 2050 tcp 5001 tcp 663 tcp 892 udp 111 udp 2050 udp 5002 udp 663 udp 892");
    site.sh(&format!("pgrep -cx nfsd; kill -0 {}", daemon(&server, "rpc.idmapd"))).ok().is("3");
    site.round_trip("vers=3", "/mnt/data", "/srv/share");
    site.round_trip("vers=4.1,port=2050", "/mnt/data", "/srv/share");
    stop(&server);
    site.sh(grace).ok().is(&usual_grace);
}

#[test]
fn with_an_export_root_nfs3_clients_mount_the_root() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -m777 /srv/share/sub; echo '/sub client(rw)' >/srv/exports").ok();
    let pod = site.pod("nfs").volume("/srv/exports", "/etc/exports");
    let server = start(&pod, "nfsprep serve --export-root /mnt/data");
    site.round_trip("vers=3", "/sub", "/srv/share/sub");
    site.is_refused("vers=3", "/");

    // Written in place, as a file that is mounted by itself must be.
    site.sh("echo '/ client(rw)' >/srv/exports").ok();
    server.wait_for("reloaded the exports");
    site.wait_until_ready(&server);
    site.round_trip("vers=3", "/", "/srv/share");
    site.round_trip("vers=4.2", "/", "/srv/share");
    site.client("showmount -e --no-headers 10.9.0.1").is("/ client");

    site.sh("echo '/sub client(rw)' >/srv/exports").ok();
    site.guest.wait_until("showmount -e --no-headers 10.9.0.1 | grep /sub");
    site.round_trip("vers=3", "/sub", "/srv/share/sub");
    site.round_trip("vers=4.2", "/sub", "/srv/share/sub");
    site.is_refused("vers=3", "/");
}

#[test]
fn nfs3_clients_hear_of_a_restart_from_the_outgoing_port() {
    let site = Site::new(Image::Debian12Nfs);
    let pod = site.pod("nfs").env("NFS_PORT_STATD_OUT", "32766");
    let server = start(&pod, SERVE);
    site.hold_locks();
    stop(&server);

    // A rule with no target only counts.
    site.sh("iptables -A OUTPUT -d 10.9.0.2 -p udp --sport 32766").ok();
    start(&pod, SERVE);
    site.locks_are_held();
    site.sh("iptables -nvxL OUTPUT | grep -E '^ *[1-9].*spt:32766'").ok();
}
