//! `ensure-iscsi`, and the role `longhorn`.

mod slow {
    use xtask::lab::{Guest, Image};

    use crate::doctor::doctor;

    const TARGET: &str = "iqn.2000-01.invalid:lab";
    const NAME_FILE: &str = "/etc/iscsi/initiatorname.iscsi";

    #[test]
    fn one_install_readies_the_node_for_a_real_login_and_an_encrypted_volume() {
        let guest = &Guest::start(Image::Debian12Fleet);
        // The real triggers, with a rebuild that only leaves its mark.
        guest.sh("dpkg-divert --add --no-rename /usr/sbin/update-initramfs").ok();
        guest.put("/usr/sbin/update-initramfs", "#!/bin/sh\necho >>/lab/rebuilt\n");
        let apt = "DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends";
        guest.sh(&format!("{apt} initramfs-tools; rm rebuilt /var/log/apt/history.log /var/log/dpkg.log")).ok();

        guest.nfsprep("apply longhorn --dry-run").ok().prints("package open-iscsi").prints("package cryptsetup");
        let report = guest.pod().nfsprep("apply longhorn -o json").ok().json();
        assert_eq!(report["jobs"][1]["items"][0]["item"], "package open-iscsi");
        assert_eq!(report["jobs"][1]["items"][0]["status"], "changed");
        guest
            .sh("grep -c ^Commandline /var/log/apt/history.log; grep -c 'trigproc initramfs-tools' /var/log/dpkg.log")
            .is("1\n1");
        guest.sh("[ ! -e rebuilt ]; [ -z \"$(ls /sys/class/iscsi_session)\" ]; lsmod | grep ^nfsv4; dpkg --audit").ok();
        guest.nfsprep("check longhorn").ok();

        // As in an image whose name was taken out, so that its copies get their own.
        guest.sh(&format!("systemctl disable --now iscsid.socket iscsid; echo '# none' >{NAME_FILE}")).ok();
        guest.nfsprep("ensure-iscsi --persist").ok();
        guest.sh("systemctl is-enabled iscsid; modprobe sd_mod; truncate -s 32M disk").ok();
        guest
            .sh(&format!(
                "systemctl start tgt; tgtadm --lld iscsi --op new --mode target --tid 1 -T {TARGET}
                 tgtadm --lld iscsi --op new --mode logicalunit --tid 1 --lun 1 -b /lab/disk
                 tgtadm --lld iscsi --op bind --mode target --tid 1 -I 127.0.0.1
                 iscsiadm -m discovery -t st -p 127.0.0.1; iscsiadm -m node --login
                 tgtadm --mode conn --op show --tid 1 | grep -F $(sed -n s/InitiatorName=//p {NAME_FILE})"
            ))
            .ok();
        guest.wait_until("[ -b /dev/sda ]");
        guest
            .sh("export DM_DISABLE_UDEV=1; head -c 32 /dev/urandom >key
                 cryptsetup open --type plain --cipher aes-cbc-plain --key-file key /dev/sda volume
                 dmsetup table volume | grep crypt; cryptsetup close volume")
            .ok();

        let daemons = guest.sh("pgrep -x iscsid").ok().stdout;
        guest
            .sh("mv /sbin/iscsiadm .; trap 'mv iscsiadm /sbin/' EXIT; nfsprep ensure-iscsi")
            .exits(1)
            .prints("by hand");
        guest.nfsprep("apply longhorn --persist").ok();
        guest.nfsprep("revert").exits(1).prints("iscsid has 1 session");
        guest.sh("pgrep -x iscsid").is(&daemons);
        guest.sh("iscsiadm -m node --logout; nfsprep revert").ok();
        guest
            .sh(&format!("cat {NAME_FILE}; systemctl is-enabled iscsid || systemctl is-active iscsid"))
            .is("# none\ndisabled\ninactive");
    }

    #[test]
    fn doctor_warns_of_multipathd_and_of_a_private_kubelet_folder() {
        let guest = &Guest::start(Image::Debian12Fleet);
        guest.unpack("multipath-tools");
        guest
            .sh("ldconfig; systemctl daemon-reload; systemctl start multipathd.socket; echo Defaultvers=3 >/etc/nfsmount.conf
                 mkdir /var/lib/kubelet; mount --bind --make-private /var/lib/kubelet /var/lib/kubelet")
            .ok();
        let warned = doctor(guest, "longhorn-tools")
            .finds("problem longhorn-tools, warning multipathd, warning kubelet-mount, warning nfs-default-version");
        guest
            .sh(&format!("{}; {}; rm /etc/nfsmount.conf", warned.cure("multipathd"), warned.cure("kubelet-mount")))
            .ok();
        doctor(guest, "longhorn-tools").finds("problem longhorn-tools");
        guest
            .sh("findmnt -no PROPAGATION /var/lib/kubelet; multipath -t | sed -n '/^blacklist {/,/^}/p' | grep -c IET")
            .is("shared\n1");
    }
}
