//! The default versions beside a host's own server, and older versions of Linux, systemd and nfs-utils.

mod slow {
    use xtask::lab::{Guest, Image, State};

    use crate::node::{DEPENDENTS, PORT_111, RPCBIND, init_container, start_dependents};

    const MOUNT_V4: &str = "timeout 100 mount -t nfs -o vers=4.2,retry=0 10.0.2.15:/srv/share /mnt";

    fn with_a_stock_server(image: Image) -> Guest {
        let guest = Guest::start(image);
        guest
            .sh("DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nfs-kernel-server >/dev/null
                 echo '/srv/share *(rw,no_subtree_check)' >/etc/exports; systemctl restart nfs-server")
            .ok();
        guest
    }

    #[test]
    fn the_default_leaves_the_hosts_server_its_versions() {
        let mut guest = with_a_stock_server(Image::Debian12Nfs);
        guest.sh(MOUNT_V4).ok();
        for command in ["apply host-server --persist --dry-run", "apply host-server --persist", "load-nfsd --persist"] {
            guest.nfsprep(command).ok().lacks("versions");
        }
        guest.nfsprep("doctor host-server").ok().prints("left to the server");
        // The role is enough, while that server is neither running nor enabled.
        guest.sh("umount /mnt; systemctl disable --now nfs-server").ok();
        guest.nfsprep("apply host-server --persist").ok().lacks("versions").lacks("transient");
        guest
            .sh(&format!("systemctl enable --now nfs-server; {MOUNT_V4}; umount /mnt; systemctl stop nfs-server"))
            .ok();

        // Release 0.1.0 left this by default.
        guest.nfsprep("apply host-server --nfs-versions 3 --persist").ok();
        guest.sh(&format!("systemctl start nfs-server; {MOUNT_V4}")).fails().prints("not supported");
        guest.nfsprep("check host-server --nfs-versions 3").ok().lacks("warning");
        guest.nfsprep("apply host-server").ok().prints("Add --persist to remove it");
        guest.nfsprep("apply host-server --persist").ok().lacks("warning");
        guest.reboot();
        guest.sh(&format!("{MOUNT_V4}; umount /mnt")).ok();

        // nfsprep reads nfs.conf as rpc.nfsd does.
        guest.put("/etc/Site/versions", "vers3 = n\nvers4.1 = n\n");
        guest.put("/etc/nfs.conf.d/site.conf", "[nfsd]\ninclude = ../Site/versions\n");
        guest.sh("systemctl restart nfs-server; cat /proc/fs/nfsd/versions").is("-3 +4 -4.1 +4.2");
        guest.nfsprep("check load-nfsd --nfs-versions 4.0,4.2").ok().lacks("warning");
        guest.put("/usr/etc/nfs.conf", "[nfsd]\nvers4.2 = n\nvers3 = y\n");
        guest.nfsprep("check load-nfsd --nfs-versions 4.0,4.2").prints("to -2 -3 +4 -4.1 -4.2 from nfs.conf");
    }

    #[test]
    fn debian_11_is_prepared_serves_from_a_pod_and_is_given_back() {
        let guest = Guest::start(Image::Debian11Nfs);
        start_dependents(&guest);
        let before = State::of(&guest);
        init_container(&guest).nfsprep("apply server client --nfsd-mount transient --lockd-port 4045 --persist").ok();
        guest.sh(&format!("{PORT_111}; [ ! -e /etc/nfs.conf.d ]")).ok().is("");
        for _ in 0..2 {
            let server = guest.nfs_server().start();
            guest.nfs_round_trip().ok();
            guest
                .pod()
                .nfsprep("doctor server --nfsd-mount transient")
                .ok()
                .prints("if this Linux 5.10 has the updates");
            server.kill();
            guest.wait_until(&format!("! pgrep -x nfsd && [ -z \"$({PORT_111})\" ]"));
        }

        // A node that is itself a container has a network of its own, where this kernel keeps no statistics of nfsd.
        let node = "[ ! -e /proc/net/rpc/nfsd ]; mount -t tmpfs none /var/lib/nfsprep
                    nfsprep load-nfsd --nfs-versions 3,4.1 >&2; cat /proc/fs/nfsd/versions; exit";
        guest
            .sh(&format!("unshare --net --pid --fork --mount-proc bash -ec '{node}'"))
            .ok()
            .prints("+3 +4 -4.0 +4.1 -4.2");

        guest.nfsprep("revert").ok();
        guest.sh(&format!("systemctl is-active {DEPENDENTS}")).ok();
        before.assert_matches(&guest, "after revert");
    }

    #[test]
    fn debian_11_gets_its_client_and_is_told_that_no_drop_in_reaches_its_server() {
        let guest = Guest::start(Image::Debian11);
        guest.pod().nfsprep("apply client").ok().lacks("as a child");
        guest
            .sh("mount.nfs -V; DEBIAN_FRONTEND=noninteractive apt-get install -y -qq nfs-kernel-server >/dev/null
                 systemctl stop nfs-server")
            .ok();
        guest
            .nfsprep("apply host-server --nfs-versions 3 --persist")
            .ok()
            .prints("nfs-utils 1.3.3 ignores /etc/nfs.conf.d")
            .prints("RPCNFSDOPTS");
        guest.sh("[ ! -e /etc/nfs.conf.d ]").ok();
        guest
            .sh("echo 'RPCNFSDOPTS=\"-N 4\"' >>/etc/default/nfs-kernel-server; echo '/srv/share *(no_subtree_check)' >/etc/exports
                 systemctl restart nfs-config nfs-server; cat /proc/fs/nfsd/versions")
            .prints("+3 -4");
        guest.nfsprep("check host-server --nfs-versions 3 --persist").ok().lacks("warning");
    }

    #[test]
    fn a_systemd_that_lacks_the_newer_calls_is_asked_in_the_older_way() {
        let guest = Guest::start(Image::Debian12);
        guest.put("/lab/older-systemd", include_str!("hosts/scripts/older-systemd"));
        guest.sh("systemctl start dbus; ./older-systemd &>renamed &").ok();
        guest.wait_until("grep listening renamed");
        guest.nfsprep("apply client").ok().prints("running the package manager as a child");
        guest.sh("mount.nfs -V").ok();
        let before = State::of(&guest);
        guest.nfsprep("disable-host-rpcbind").ok().prints("running -> stopped");
        guest.sh(&format!("{PORT_111}; systemctl is-enabled {RPCBIND}")).is("masked\nmasked");
        guest.nfsprep("revert").ok();
        before.assert_matches(&guest, "after revert");
        guest.sh("cat renamed").prints("ListUnitsByNames").prints("CollectMode");
    }
}
