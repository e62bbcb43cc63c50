use xtask::lab::NfsServer;

use crate::node::hold;
use crate::serve::*;

#[test]
fn each_is_one_error_with_its_cure_and_leaves_nothing() {
    let site = Site::new(Image::Debian12Nfs);
    let pod = site.pod("nfs");
    let with_exports = |text: &str| {
        site.guest.put("/lab/root/etc/exports", text);
        pod.nfsprep("serve")
    };
    site.sh("mkdir /srv/share/{a,b}").ok();
    pod.nfsprep("serve").exits(2).prints("there is nothing to export. Name a folder");
    pod.nfsprep("serve /mnt/data").exits(2).prints("nobody is allowed to mount /mnt/data");
    pod.nfsprep("serve '/mnt/data\n/etc' --allow a").exits(2).prints("no control character");
    pod.nfsprep("serve /mnt/data --allow 'a(rw) *'").exits(2).prints("give an address");
    pod.nfsprep("serve /mnt/data --allow a --options 'ro) *(rw'").exits(2).prints("is none");
    with_exports("/mnt/data *(rw,no_rootsquash)").exits(2).prints("/etc/exports, line 1").prints("no_root_squash");
    with_exports("/mnt/data *(rw,sign_fh)").exits(2).prints("sign_fh, which needs a key");
    with_exports("/mnt/gone *").exits(1).prints("/mnt/gone does not exist").prints("mount a volume at /mnt/gone");
    pod.termination_log().prints("/mnt/gone does not exist");
    with_exports("/srv *").exits(1).prints("/srv is on overlay, a file system that cannot be exported");
    with_exports("/mnt/data/a *(mp)").exits(1).prints("nothing is mounted at /mnt/data/a");
    with_exports("/mnt/data/a *(fsid=1)\n/mnt/data/b *(fsid=1)").exits(1).prints("line 2: /mnt/data/b has fsid=1, as");
    with_exports("/mnt/data *(sec=krb5)").exits(1).prints("Kerberos needs /etc/krb5.conf");
    pod.clone().unprivileged().run(SERVE).exits(1).prints("lacks CAP_SYS_ADMIN");
    site.guest.pod().run(SERVE).exits(1).prints("the program rpcbind is missing");
    pod.run(&format!("{SERVE} --state-dir /etc/passwd")).exits(1).prints("the state folder /etc/passwd");
    site.sh("[ ! -e /sys/module/nfsd ]; sysctl kernel.modprobe=/bin/false").ok();
    pod.run(SERVE).exits(1).prints("the kernel's module nfsd is not loaded").prints("nfsprep load-nfsd");

    // With the host's modules in the container, it loads nfsd itself.
    site.sh("systemctl start rpcbind").ok();
    let with_modules = pod.clone().volume("/lib/modules", "/lib/modules");
    with_modules.run(SERVE).exits(1).prints("rpcbind needs port 111 (tcp), which is held by").prints("--prepare");
    site.sh("[ -e /sys/module/nfsd ]; sysctl kernel.modprobe=/sbin/modprobe; systemctl stop rpcbind{.socket,}").ok();
    hold(&site.guest, "s = socket(); s.bind(('', 2049)); s.listen()", 600);
    pod.run(SERVE).exits(1).prints("nfsd needs port 2049 (tcp), which is held by python3 (PID").prints("--nfs-port");
    site.sh("kill $(<holder)").ok();
    site.nothing_is_left();

    // A server that someone else runs is left as it is, also one that can be neither seen nor known by its ports.
    let other = site.guest.nfs_server().daemons(NfsServer::V4_ONLY).start();
    pod.run(SERVE).exits(1).prints("another NFS server runs here, with rpc.mountd (PID");
    pod.clone().no_host_pid().run(SERVE).exits(1).prints("another NFS server runs here, outside this container");
    site.round_trip("vers=4.2", "/", "/srv/share");
    other.kill();

    site.guest.put("/lab/root/etc/exports", "/mnt/data client (rw)\n");
    pod.run("nfsprep serve").exits(2).prints("Write `/mnt/data client(rw)`");
    site.guest.put("/lab/root/etc/exports", "/mnt/data *(rw,no_root_squash)\n");
    let server = start(&pod, "nfsprep serve");
    server.log().prints("may write to /mnt/data as root");
    site.pod("second").run(SERVE).exits(1).prints("another nfsprep serve runs").prints("--take-over");
    site.pod("second").no_host_network().run(SERVE).exits(1).prints("another nfsprep serve uses the state folder");
    site.health(&server, "").ok();

    // A daemon that cannot be started again ends the server.
    site.guest.put("/lab/root/usr/sbin/rpc.statd", "#!/bin/sh\necho no luck; exit 7\n");
    site.sh(&format!("kill -KILL {}", daemon(&server, "rpc.statd"))).ok();
    server.wait().exits(1).prints("starting it again in 2 s");
    pod.termination_log().prints("giving up after 5 failures in a row: statd exited with 7 (it last said: no luck)");
    site.nothing_is_left();
    pod.run(SERVE).exits(1).prints("statd exited with 7");
    site.nothing_is_left();
}
