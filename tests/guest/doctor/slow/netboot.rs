use xtask::lab::{Image, NfsServer, Site};

use crate::doctor::{Diagnosis, doctor};

const SYSTEM: &str = "cd /srv/share; chmod 755 .; mkdir -p etc usr/sbin usr/lib; ln -s usr/sbin sbin
    ln -s /usr/sbin/../lib/systemd usr/sbin/init; install -m755 /dev/null usr/lib/systemd; install -m640 /dev/null etc/shadow";

#[test]
fn netboot_gives_the_line_that_works_or_why_none_does() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh(SYSTEM).ok();
    let with = |flags: &str, check: &dyn Fn(&dyn Fn() -> Diagnosis)| {
        let server = site.pod("nfs").spawn(&format!("nfsprep serve /mnt/data --allow 10.9.0.2 {flags}"));
        server.wait_for("serving NFS");
        check(&|| Diagnosis::of(site.client("nfsprep doctor -o json --server 10.9.0.1 --export /mnt/data --netboot")));
        server.signal("TERM");
        server.wait().ok();
    };
    with("--options ro,no_root_squash", &|ask| {
        let diagnosis = ask().finds("").says("netboot-init", "/usr/lib/systemd").says("netboot-kernel", "TCP and UDP");
        assert_eq!(diagnosis.boot_line(), "root=/dev/nfs nfsroot=10.9.0.1:/mnt/data,vers=3,tcp ro ip=dhcp");
        site.sh("chmod -x /srv/share/usr/lib/systemd").ok();
        ask().finds("problem netboot-init, problem netboot");
        site.sh("cd /srv/share/usr/lib; mv systemd real; chmod +x real; ln -s systemd systemd").ok();
        ask().finds("problem netboot-init, problem netboot");
        site.sh("cd /srv/share/usr/lib; mv real systemd").ok();
    });
    with("", &|ask| drop(ask().finds("problem netboot-root, problem netboot").says("netboot", "root is squashed")));
    with("--nfs-versions 4", &|ask| drop(ask().says("netboot-root", "root is squashed")));
    with("--nfs-versions 4.1,4.2 --options no_root_squash", &|ask| {
        let diagnosis = ask().finds("warning netboot-kernel, problem netboot-klibc");
        assert_eq!(diagnosis.boot_line(), "root=/dev/nfs nfsroot=10.9.0.1:/mnt/data,vers=4.2,tcp rw ip=dhcp");
    });

    site.guest.nfs_server().daemons(&NfsServer::V3.replace("-u", "-U")).start();
    let ask = |path: &str| doctor(&site.guest, &format!("--server 10.9.0.1 --export {path} --netboot"));
    ask("/mnt/nfsshare")
        .finds("warning netboot-kernel")
        .says("netboot-kernel", "over UDP")
        .says("netboot", "vers=3,tcp");
    ask("/").finds("problem mount-v3, problem netboot-kernel, problem netboot-klibc, problem netboot");
}
