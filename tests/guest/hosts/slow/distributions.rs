//! Other distributions: Debian with their os-release, and their real package managers where Debian has them.

use xtask::lab::{Guest, Image};

use crate::hosts::set_os_release;

#[test]
fn dnf_zypper_and_pacman_install_the_client() {
    let guest = Guest::start(Image::Debian12Extras);
    guest.put("/lab/offer-others", include_str!("../scripts/offer-others"));
    guest.sh("./offer-others; rm /sbin/mount.nfs").ok();
    let installs = |flags: &str, query: &str| {
        guest.nfsprep(&format!("check client {flags}")).exits(3);
        guest.pod().memory_mib(128).nfsprep(&format!("ensure-nfs {flags}")).ok();
        guest.sh(&format!("mount.nfs -V; {query}")).ok();
    };

    set_os_release(&guest, "ID=rocky\nID_LIKE='rhel centos fedora'");
    installs("", "rpm -q nfs-utils");
    guest.sh("rm /usr/sbin/mount.nfs").ok();
    installs("", "rpm -q nfs-utils");
    // yum is found where there is no dnf. Here it is dnf under that name, as on RHEL 8.
    guest.sh("rpm -e nfs-utils; mv /usr/bin/dnf /usr/bin/yum").ok();
    installs("--package other-name", "rpm -e other-name");

    set_os_release(&guest, "ID=opensuse-leap\nID_LIKE='suse opensuse'");
    installs("", "rpm -q nfs-client");
    guest.sh("rm /usr/sbin/mount.nfs").ok();
    installs("", "rpm -e nfs-client");
    guest.sh("rpm -qa").ok().is("bystander-1-1.noarch");

    set_os_release(&guest, "ID=manjaro\nID_LIKE=arch");
    guest.sh("touch /var/lib/pacman/db.lck; nfsprep ensure-nfs --timeout 3s").exits(1).prints("/var/lib/pacman/db.lck");
    guest.sh("rm /var/lib/pacman/db.lck").ok();
    installs("", "pacman -Q nfs-utils");
    guest.sh("rm /usr/sbin/mount.nfs").ok();
    installs("", "pacman -Q nfs-utils");

    // Debian has no apk, so this shows only what apk is asked to do, and that its database is read.
    set_os_release(&guest, "ID=alpine");
    guest.put(
        "/sbin/apk",
        "#!/bin/sh\necho \"$@\" >/lab/asked; mkdir -p /lib/apk/db; echo P:nfs-utils >/lib/apk/db/installed\n",
    );
    installs("", "grep -x -e '--no-progress add nfs-utils' asked");
}

#[test]
fn each_package_manager_installs_what_longhorn_needs() {
    let guest = Guest::start(Image::Debian12Extras);
    guest.put("/lab/offer-others", include_str!("../scripts/offer-others"));
    // The packages are empty, so their files are put there beforehand.
    guest.put("/usr/lib/systemd/system/iscsid.service", "[Service]\nExecStart=sleep infinity\n");
    guest.put(
        "/sbin/apk",
        "#!/bin/sh\nshift 2; mkdir -p /lib/apk/db; printf 'P:%s\\n' \"$@\" >>/lib/apk/db/installed\n",
    );
    guest
        .sh("./offer-others; for name in iscsiadm iscsid cryptsetup dmsetup; do ln -sf /bin/true /usr/sbin/$name; done")
        .ok();
    for (release, query) in [
        ("ID=fedora", "rpm -e iscsi-initiator-utils cryptsetup device-mapper"),
        ("ID=sles", "rpm -e open-iscsi cryptsetup device-mapper"),
        ("ID=arch", "pacman -Q open-iscsi cryptsetup device-mapper"),
        ("ID=alpine", "[ $(grep -cE ':(open-iscsi|cryptsetup|device-mapper)$' /lib/apk/db/installed) = 3 ]"),
    ] {
        set_os_release(&guest, release);
        let applied = guest.nfsprep("apply ensure-iscsi longhorn-tools").ok();
        assert_eq!(applied.stderr.matches("node1: installing").count(), 1, "{applied}");
        guest.sh(&format!("{query}; systemctl is-active iscsid")).ok();
    }
}

#[test]
fn immutable_hosts_never_run_an_installer() {
    let guest = Guest::start(Image::Debian12Nfs);
    for program in ["apt-get", "dnf", "zypper"] {
        guest.put(&format!("/usr/bin/{program}"), "#!/bin/sh\ntouch /lab/ran\n");
    }
    for (release, cure) in [
        ("ID=talos", "kubelet's image"),
        ("ID=flatcar\nID_LIKE=coreos", "part of its image"),
        ("ID=fedora\nVARIANT_ID=coreos", "rpm-ostree install"),
        ("ID=bottlerocket", "CSI driver"),
        ("ID=nixos", "boot.supportedFilesystems"),
        ("ID=sle-micro\nID_LIKE=suse", "transactional-update"),
        ("ID=gentoo", "knows no package manager"),
    ] {
        set_os_release(&guest, release);
        guest.nfsprep("ensure-nfs").ok().prints("already present");
        guest.sh("mv /sbin/mount.nfs .; trap 'mv mount.nfs /sbin/' EXIT; nfsprep ensure-nfs").exits(1).prints(cure);
    }
    guest.sh("[ ! -e ran ]").ok();

    // Talos has the helper only in the kubelet's container.
    set_os_release(&guest, "ID=talos");
    guest.sh("cp /bin/sleep /srv/server/kubelet").ok();
    let kubelet = guest.pod().image("/srv/server").spawn("/kubelet infinity");
    guest.wait_until("pgrep -x kubelet");
    guest
        .sh("mv /sbin/mount.nfs .; trap 'mv mount.nfs /sbin/' EXIT; nfsprep ensure-nfs")
        .ok()
        .prints("already present");
    kubelet.kill();

    // NixOS's layout, and no shell. The script's own bash lives on without its file.
    set_os_release(&guest, "ID=nixos");
    let without_a_shell = format!(
        "mkdir -p hidden /run/current-system/sw/bin
         mv /sbin/mount.nfs /sbin/modprobe /run/current-system/sw/bin/
         mv /bin/{{sh,dash,bash,busybox}} hidden/; trap 'mv hidden/* /bin/' EXIT
         {}",
        guest.pod().script("nfsprep apply server client")
    );
    guest.sh(&without_a_shell).ok().prints("already present");
    guest.sh("cat /proc/fs/nfsd/versions; ss -Hlntu 'sport = :111'").ok().prints("+3 -4").lacks(":111");
}
