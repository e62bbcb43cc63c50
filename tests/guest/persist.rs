//! `--persist`, and what a reboot does with and without it.

use xtask::lab::{Guest, Image, State};

use crate::node::{PORT_111, init_container};

const SETTINGS: &str = "server --persist --lockd-port 4045";

#[test]
fn persist_survives_a_reboot_with_lockd_on_its_port() {
    let mut guest = Guest::start(Image::Debian12Nfs);
    guest.put("/etc/sysctl.d/10-big.conf", "fs/inotify/max_user_instances = 8192\n");
    guest.sh("sysctl fs.inotify.max_user_instances=8192").ok();
    let before = State::of(&guest);
    guest.nfsprep("apply server").ok().prints("-> 524288 *").prints("end at reboot. Add --persist");
    guest.nfsprep(&format!("check {SETTINGS}")).exits(3).prints("/etc/sysctl.d/90-nfsprep.conf");
    init_container(&guest).nfsprep(&format!("apply {SETTINGS}")).ok().lacks("warning");
    guest.nfsprep(&format!("check {SETTINGS}")).ok();

    guest.reboot();
    guest
        .sh("sysctl -n fs.inotify.max_user_{instances,watches}; systemctl is-system-running")
        .is("8192\n524288\nrunning");
    guest.sh(&format!("ls -d /sys/module/{{nfsd,nfs,lockd}} >/dev/null; {PORT_111}")).ok().is("");
    let server = guest.nfs_server().start();
    guest.sh("rpcinfo -p 127.0.0.1 | awk '/nlockmgr/ { print $4 }' | sort -u").is("4045");
    server.kill();
    guest.wait_until(&format!("! pgrep -x nfsd && [ -z \"$({PORT_111})\" ]"));
    guest.nfsprep("revert").ok().prints("the change to /proc/fs/nfsd ended with a reboot");
    before.assert_matches(&guest, "after a reboot and a revert");

    // Another's file is never edited, and one that wins over ours is named.
    guest.put("/etc/sysctl.d/99-small.conf", "fs.inotify.max_user_watches = 100\n");
    guest.put("/etc/modprobe.d/zz.conf", "options lockd nlm_udpport=999\n");
    guest.put("/etc/nfs.conf.d/zz.conf", "[nfsd]\nvers4=y\nvers4.1=y\n");
    let overridden = guest.nfsprep("apply host-server --nfs-versions 3 --persist --lockd-port 4045").ok();
    for file in ["sysctl.d/99-small.conf", "modprobe.d/zz.conf", "nfs.conf.d/zz.conf"] {
        overridden.clone().prints(&format!("/etc/{file} overrides"));
    }
    guest.put("/etc/modules-load.d/nfsprep.conf", "mine\n");
    guest.nfsprep("load-nfsd --persist").exits(1).prints("was not written by nfsprep");
    guest.sh("cat /etc/modules-load.d/nfsprep.conf").is("mine");

    guest
        .sh("mkdir /run/up /run/work; mount -t overlay -o lowerdir=/etc,upperdir=/run/up,workdir=/run/work none /etc")
        .ok();
    guest
        .nfsprep("tune-inotify --persist --inotify-instances 9000")
        .ok()
        .prints("root is volatile: all changes end at reboot");
}

mod slow {
    use super::*;

    #[test]
    fn the_hosts_own_server_keeps_the_versions_only_with_persist_and_old_boots_are_not_reverted() {
        let mut guest = Guest::start(Image::Debian12Nfs);
        guest.sh("apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq nfs-kernel-server >/dev/null").ok();
        guest.nfsprep("apply server").exits(1).prints("host-server");
        guest.nfsprep("apply host-server --nfs-versions 3 --stop-orphans").exits(1).prints("must stop first");
        guest.sh("systemctl stop nfs-server").ok();
        guest
            .nfsprep("apply host-server --nfs-versions 3")
            .ok()
            .prints("from nfs.conf")
            .prints("Add --persist to make the two agree");
        guest.nfsprep("load-nfsd --nfs-versions 3 --persist").ok();
        guest.sh("systemctl start nfs-server; cat /proc/fs/nfsd/versions").is("+3 -4 -4.0 -4.1 -4.2");
        guest.nfsprep("check host-server --nfs-versions 3").ok().lacks("warning");

        // After a reboot, the same value is somebody else's.
        guest.reboot();
        guest.sh("sysctl fs.inotify.max_user_instances=512; cat /proc/fs/nfsd/versions").prints("+3 -4 -4.0");
        guest.nfsprep("revert").ok().prints("fs.inotify.max_user_instances ended with a reboot");
        guest.sh("sysctl -n fs.inotify.max_user_instances; systemctl is-active nfs-server").is("512\nactive");
    }
}
