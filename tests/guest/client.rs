//! The client role, with Debian's real package.

use xtask::lab::{Guest, Image};

use crate::node::{PORT_111, RPCBIND};

const INSTALLED: &str = "/sbin/mount.nfs -V >/dev/null; dpkg-query -W -f '${Status}' nfs-common";

#[test]
fn a_128_mib_container_installs_the_client_once() {
    let guest = Guest::start(Image::Debian12);
    let pod = guest.pod().memory_mib(128);
    pod.nfsprep("check client").exits(3).prints("not installed -> installed");
    guest.sh(INSTALLED).fails();
    pod.nfsprep("ensure-nfs")
        .ok()
        .prints("node1: installing nfs-common...\n")
        .prints("\nnode1: done\n")
        .lacks("already present");
    guest.sh(INSTALLED).is("install ok installed");
    assert_eq!(pod.nfsprep("ensure-nfs").ok().prints("nothing changed").stderr, "node1: nfs client already present\n");
    guest.nfsprep("revert").ok().prints("package nfs-common");
    guest.sh(INSTALLED).is("install ok installed");
}

#[test]
fn server_and_client_on_a_fresh_host_never_open_port_111_and_revert_leaves_rpcbind_as_packaged() {
    let guest = Guest::start(Image::Debian13);
    guest.nfsprep("apply client server").ok();
    guest.sh(INSTALLED).is("install ok installed");
    guest.sh(PORT_111).ok().is("");
    let history = "journalctl --sync; journalctl -b -o cat -u rpcbind.socket -u rpcbind.service";
    guest.sh(history).ok().lacks("Listening on").lacks("Start");

    // Killed just after the first unmask, revert must still know that the units are to be enabled.
    guest.sh("NFSPREP_CRASH_AT=3 nfsprep revert disable-host-rpcbind").exits(137);
    guest.sh("[ ! -L /etc/systemd/system/rpcbind.service ]").ok();
    guest.nfsprep("revert").ok();
    guest
        .sh(&format!("systemctl is-enabled {RPCBIND}; systemctl is-active {RPCBIND}"))
        .is("enabled\nenabled\nactive\nactive");
    guest.sh(history).prints("Listening on");
}

mod slow {
    use super::*;

    #[test]
    fn host_root_installs_through_a_chroot_and_keeps_its_records_there() {
        let guest = Guest::start(Image::Debian12);
        let pod = guest.pod().memory_mib(128).no_host_pid().volume("/", "/host").env("NFSPREP_HOST_ROOT", "/host");
        pod.clone().unprivileged().nfsprep("ensure-nfs --host-root /proc").exits(1).prints("no system's root");
        pod.nfsprep("ensure-nfs").ok().prints("node1: done");
        guest.sh(INSTALLED).is("install ok installed");
        guest.sh("ls /var/lib/nfsprep/ensure-nfs.json /run/nfsprep/ensure-nfs.lock; [ ! -e /lab/image/var ]; [ ! -e /lab/image/run ]").ok();
        pod.nfsprep("ensure-nfs").ok().prints("node1: nfs client already present");
        pod.nfsprep("revert client").ok().prints("package nfs-common");
    }

    #[test]
    fn an_install_holds_up_no_other_job_and_its_race_with_the_mask_ends_with_port_111_closed() {
        let guest = Guest::start(Image::Debian12);
        // rpcbind's own script, which enables and starts it, runs just after this line is printed.
        guest.put("/etc/apt/apt.conf.d/hold", "DPkg::Post-Invoke { \"while [ ! -e /lab/go ]; do sleep 1; done\"; };\n");
        let install = guest.pod().spawn("nfsprep ensure-nfs");
        install.wait_for("Setting up rpcbind");
        guest.nfsprep("apply tune-inotify disable-host-rpcbind").ok().lacks("waiting for");
        guest
            .nfsprep("ensure-nfs --timeout 3s")
            .exits(1)
            .prints("held by `nfsprep ensure-nfs` (PID ")
            .prints("in a container");
        guest.sh("touch go").ok();
        install.wait().ok();
        guest.sh(PORT_111).ok().is("");
        guest.nfsprep("check disable-host-rpcbind client").ok();
    }
}
