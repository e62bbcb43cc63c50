use xtask::lab::{Cluster, Guest, Image, NfsServer};

use crate::doctor::{AS_NOBODY, Diagnosis, PREPARE, doctor, doctor_without_root, long_folders, wait_out_grace};

const WATCH: &str = "watch load-nfsd --nfsd-mount transient --stop-orphans --interval 2s";
const THREADS_RUN: &str = "pgrep -x nfsd";

#[test]
fn orphans_are_named_and_watch_stops_them_under_a_restarted_server() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.nfsprep("apply server --lockd-port 4045 --state-dir /srv/state").ok();
    let server = guest.nfs_server();
    let first = server.start();
    doctor(&guest, "server").finds("warning host-nfsd-mount");

    first.kill();
    guest.sh(THREADS_RUN).ok();
    doctor(&guest, "server")
        .finds("problem load-nfsd, problem portmapper, problem orphans")
        .says("orphans", "a dead server left behind");

    let second = server.start();
    guest.sh("rpcinfo -p 127.0.0.1").ok().prints("mountd").lacks("100003");
    doctor(&guest, "server")
        .finds("problem load-nfsd, problem nfs-registered, problem orphans, warning host-nfsd-mount")
        .says("orphans", "restarted over");
    doctor(&guest, "--server 127.0.0.1").finds("problem nfs-registered");
    guest.sh(THREADS_RUN).ok();

    let watch = guest.pod().spawn(&format!("nfsprep {WATCH}"));
    guest.wait_until(&format!("! {THREADS_RUN}"));
    watch.wait_for("Restart it once more");
    second.kill();
    let third = server.start();
    guest.nfs_round_trip().ok();

    // An rpcbind that restarts beside a live server forgets nfs too, but those threads are no orphans.
    guest.sh("kill -KILL $(pidof rpcbind)").ok();
    guest
        .sh(&format!(
            "runc exec {} sh -c 'rm /run/rpcbind.*; ulimit -n 4096; rpcbind' </dev/null &>/dev/null",
            third.name
        ))
        .ok();
    guest.wait_until("rpcinfo -p 127.0.0.1").lacks("100003");
    guest.nfsprep("load-nfsd --stop-orphans").ok();
    guest.sh(THREADS_RUN).ok();
}

#[test]
fn the_lock_outage_is_named_and_watch_cures_it() {
    let guest = Guest::start(Image::Debian13Nfs);
    guest.nfsprep("apply server --nfsd-mount transient --state-dir /srv/state").ok();
    let server = guest.nfs_server();
    let first = server.start();
    // Each address of the guest makes a client of its own, which has to look lockd up afresh.
    guest.sh("mkdir -p /mnt/{old,early}; mount -t nfs -o vers=3 10.0.2.15:/mnt/nfsshare /mnt/old").ok();
    // This waits out the grace period, so that it cannot be why a later lock hangs.
    guest.sh("flock /mnt/old/before true").ok();
    first.kill();
    let _second = server.start();
    guest.sh("rpcinfo -p 127.0.0.1").ok().prints("100003").lacks("nlockmgr");
    guest.sh("mount -t nfs -o vers=3 127.0.0.2:/mnt/nfsshare /mnt/early; touch /mnt/early/file").ok();
    guest.sh("timeout -s KILL 8 flock /mnt/early/file true").fails();

    doctor(&guest, "server")
        .finds("warning disable-host-rpcbind, problem load-nfsd, problem lock-services, warning lockd-port")
        .says("lock-services", "but is not registered")
        .says("lockd-port", "not pinned");
    doctor(&guest, "--server 127.0.0.1").finds("warning lock-services");
    doctor(&guest, "client").says("client-locks", "only while a container");

    let _watch = guest.pod().spawn(&format!("nfsprep {WATCH}"));
    guest.wait_until("[ $(rpcinfo 127.0.0.1 | grep -c nlockmgr) = 12 ]");
    guest.nfs_round_trip().ok();
    doctor(&guest, "load-nfsd").finds("warning lockd-port").agrees_with_rpcinfo_and_showmount(&guest);
}

#[test]
fn servers_that_are_set_up_otherwise() {
    let guest = Guest::start(Image::Debian13Nfs);
    guest.nfsprep(PREPARE).ok();
    doctor(&guest, "--server 127.0.0.1")
        .finds("problem portmapper, problem nfs-versions")
        .says("portmapper", "refused");

    let secure = "/mnt/nfsshare *(rw,fsid=0,secure,no_subtree_check)";
    let sessions_only = "exportfs -r; rpc.nfsd -N 3 -N 4.0 -V 4.1 -V 4.2 -G 10 -L 10 2; rpc.mountd -N 2 -N 3";
    guest.sh("mkdir -p /srv/share/inside").ok();
    let server = guest.nfs_server().exports(secure).daemons(sessions_only).start();
    wait_out_grace(&guest, &server);
    doctor(&guest, "server --nfs-versions 4.1,4.2")
        .finds("warning client-tracking")
        .serves(&["4.1", "4.2"])
        .says("re-export", "/mnt/nfsshare *");
    doctor(&guest, "--server 127.0.0.1 --export /inside").finds("").says("mount-v4", "may mount");
    doctor(&guest, "--server 127.0.0.1 --export /mnt/nfsshare").finds("problem mount-v4").says("mount-v4", "fsid=0");
    doctor_without_root(&guest, "--server 127.0.0.1 --export /inside").finds("could-not-tell mount-v4");
    guest.sh(&format!("runc exec {} ls /proc/fs/nfsd/clients", server.name)).ok().is("");
    server.kill();
    guest.wait_until(&format!("! {THREADS_RUN}"));

    guest.sh("sysctl fs.nfs.nlm_tcpport=40000 fs.nfs.nlm_udpport=40000").ok();
    let daemons = NfsServer::V3.replace("-u -N 4", "-U -V 4 -V 4.0").replace("-N 4 ", "");
    let server = guest.nfs_server().daemons(&daemons).start();
    wait_out_grace(&guest, &server);
    doctor(&guest, "server")
        .finds("problem load-nfsd, problem versions-overwritten, warning lockd-port, warning nfs-udp, warning client-tracking")
        .serves(&["3", "4.0", "4.1", "4.2"])
        .says("lockd-port", "ephemeral");

    let in_the_server = |script: &str| guest.sh(&format!("runc exec {} sh -ec '{script}'", server.name));
    in_the_server("mkdir /mnt/again; mount -t nfs -o vers=3,nolock 127.0.0.1:/mnt/nfsshare /mnt/again").ok();
    in_the_server("exportfs -o rw *:/mnt/again").prints("requires fsid");
    doctor(&guest, "server").says("re-export", "without an fsid");
    in_the_server("exportfs -o rw,fsid=7 *:/mnt/again").ok();
    doctor(&guest, "server").says("re-export", "refuses locks");
}

#[test]
fn nfs_ganesha_is_listed_as_rpcinfo_and_showmount_do() {
    let guest = Guest::start(Image::Debian12Extras);
    // It lists only the exports that the caller may mount.
    let export = |(id, path): (usize, &String)| {
        let access = if id == 0 {
            "PrivilegedPort = true; Access_Type = RW;"
        } else {
            "CLIENT { Clients = 10.0.2.0/24, 127.0.0.0/8; Access_Type = RO; }"
        };
        format!(
            "EXPORT {{ Export_Id = {}; Path = \"{path}\"; Pseudo = /e{id}; {access} FSAL {{ Name = VFS; }} }}\n",
            id + 1
        )
    };
    let folders = [vec!["/srv/secure".to_owned()], long_folders("/srv")].concat();
    guest.put("/lab/folders", folders.join("\n"));
    let exports: String = folders.iter().enumerate().map(export).collect();
    guest.put("/etc/ganesha/ganesha.conf", format!("NFSv4 {{ Graceless = true; }}\n{exports}"));
    guest.sh("xargs mkdir -p <folders; systemctl start nfs-ganesha").ok();
    guest.wait_until("timeout 20 showmount -e 127.0.0.1 | grep -c /srv/secure");

    let listed = doctor(&guest, "--server 10.0.2.15 --export /srv/secure")
        .finds("warning mount-v4")
        .serves(&["3", "4.0", "4.1", "4.2"])
        .says("mount-v3", "may mount")
        .agrees_with_rpcinfo_and_showmount(&guest);
    assert!(listed.report["rpc"]["exports"].as_array().unwrap().len() >= folders.len());
    doctor(&guest, "--server 127.0.0.1 --export /e0").says("mount-v4", "may mount");
    doctor_without_root(&guest, "--server 127.0.0.1 --export /e0")
        .finds("could-not-tell mount-v3, could-not-tell mount-v4");
    doctor(&guest, "host-server").says("ports", "in nfs-ganesha.service");
}

#[test]
fn a_hosts_own_server_is_healthy_until_its_mountd_dies() {
    let guest = Guest::start(Image::Debian12Nfs);
    let settings = "host-server --nfs-versions 3,4 --lockd-port 4045";
    guest.nfsprep(&format!("apply {settings} --persist")).ok();
    guest.sh("mkdir -p /srv/share; apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nfs-kernel-server").ok();
    guest.sh("echo '/srv/share *(rw,no_subtree_check)' >/etc/exports; systemctl start nfs-server; exportfs -r").ok();
    doctor(&guest, settings)
        .finds("warning nfs-udp")
        .says("ports", "in nfs-mountd.service")
        .agrees_with_rpcinfo_and_showmount(&guest);
    doctor(&guest, "server").says("preflight", "host-server");
    guest.sh("systemctl kill --signal STOP nfs-mountd").ok();
    doctor(&guest, "--server 127.0.0.1")
        .says("dead-registration", "\"problem\"")
        .says("dead-registration", "timed out");
}

#[test]
fn a_client_and_its_hung_mount() {
    let guest = Guest::start(Image::Debian12Nfs);
    doctor(&guest, "client").finds("warning port-111-open").says("client-locks", "in rpcbind.service");

    guest.put("/etc/modprobe.d/ban.conf", "install nfs /bin/false\n");
    guest.sh("echo 5.15.0-94-generic >release; mount --bind release /proc/sys/kernel/osrelease").ok();
    doctor(&guest, "client").says("kernel-faults", "\"warning\"").says("client-kernel", "\"problem\"");
    guest.sh("umount /proc/sys/kernel/osrelease; rm /etc/modprobe.d/ban.conf").ok();

    guest.nfsprep(PREPARE).ok();
    doctor(&guest, "client").finds("warning client-locks");
    doctor(&guest, "client --no-rpcbind").finds("");

    let _server = guest.nfs_server().start();
    guest.sh("mkdir -p /mnt/hung; mount -t nfs -o vers=3,noac 127.0.0.1:/mnt/nfsshare /mnt/hung").ok();
    doctor(&guest, "client").finds("warning client-locks").says("mounted-servers", "answers; mounted at /mnt/hung");
    guest.sh("python3 -c 'import os, time; os.chroot(\"/mnt/hung\"); open(\"/jailed\", \"w\"); time.sleep(3600)' &>/dev/null &").ok();
    guest.wait_until("[ -e /srv/share/jailed ]");
    guest.sh("ip rule add priority 1 lookup local; ip rule del priority 0; ip rule add priority 0 ipproto tcp dport 2049 blackhole").ok();
    guest.sh("timeout -s KILL 3 stat /mnt/hung").exits(137);
    Diagnosis::of(guest.pod().nfsprep("doctor client server -o json"))
        .says("mounted-servers", "\"problem\"")
        .says("mount-hung", "its server does not answer")
        .says("ensure-nfs", "\"ok\"")
        .says("inotify-instances", "\"ok\"");
    doctor(&guest, "load-nfsd --state-dir /mnt/hung/state --timeout 15s").says("load-nfsd", "could-not-tell");
}

#[test]
fn inotify_hoarders_and_servers_that_talk_nonsense() {
    let guest = Guest::start(Image::Debian12);
    doctor(&guest, "client").finds("problem ensure-nfs, warning client-locks");

    guest.nfsprep("tune-inotify").ok();
    guest.put("/usr/local/bin/hoarder", include_str!("../hoarder.py"));
    guest.sh(&format!("{} hoarder &>hoarder.log &", AS_NOBODY)).ok();
    guest.wait_until("grep full hoarder.log");
    doctor(&guest, "tune-inotify")
        .finds("problem inotify-instances")
        .says("inotify-instances", "65534, has 512 of 512")
        .says("inotify-watches", "has 1024 of 524288")
        .says("inotify-watches", "hoarder (PID");

    guest.put("/usr/local/bin/nonsense", include_str!("../nonsense.py"));
    guest.sh("nonsense &>nonsense.log &").ok();
    guest.wait_until("grep listening nonsense.log");
    for reason in ["closed before it ended", "larger than 4 MiB", "bad reply", "timed out"] {
        doctor(&guest, "--server 127.0.0.1")
            .finds("problem portmapper, problem nfs-versions")
            .says("portmapper", reason);
    }
    guest.sh("rm -f /etc/resolv.conf").ok();
    doctor(&guest, "--server nowhere.invalid").finds("could-not-tell server-name");
    for arguments in [
        "client --server nas",
        "--export /a",
        "--server nas:/a",
        "--server nas --export a",
        "--write",
        "client --write",
        "--server nas --netboot",
        "client --mount /",
    ] {
        guest.nfsprep(&format!("doctor {arguments}")).exits(2);
    }
}

#[test]
fn kubectl_debug_runs_doctor_and_a_real_pod_is_named() {
    let guest = Guest::without_nfsprep(Image::Debian12);
    let mut cluster = Cluster::start();
    cluster.join(&guest, "test", "");
    let spec = r#"{"spec": {"hostNetwork": true}}"#;
    cluster.wait_until(&format!(
        "kubectl run squatter --image lab/shell:1 --overrides '{spec}' --command -- /bin/httpd -f -p 2049"
    ));
    guest.wait_until("ss -Hlnt 'sport = :2049' | grep .");
    cluster.sh("kubectl debug node/node1 --profile=sysadmin --image=nfsprep:test -- /nfsprep doctor server").ok();
    guest
        .wait_until("cat /var/log/containers/node-debugger-* >report; cat report; grep -q 'node1: ' report")
        .prints("in the pod default/squatter, which does not answer as NFS");
}
