//! The least that each job needs of a container.

mod slow {
    use xtask::lab::{Guest, Image};

    const TO_ENTER: &str = "SYS_ADMIN SYS_CHROOT SYS_PTRACE";

    #[test]
    fn each_job_does_its_work_with_its_few_capabilities_and_says_which_it_lacks() {
        let guest = Guest::start(Image::Debian12Nfs);
        let with = |names: &str| guest.pod().only_capable_of(names.trim()).volume("/srv/state", "/var/lib/nfs");
        for needed in TO_ENTER.split(' ') {
            let others = TO_ENTER.replace(needed, "").replace("  ", " ");
            with(&others).nfsprep("tune-inotify").exits(1).prints(&format!("lacks CAP_{needed}"));
        }
        with(TO_ENTER).nfsprep("load-nfsd").exits(1).prints("lacks CAP_SYS_MODULE");
        guest.sh("install -d -o statd /srv/state/sm; rm /sbin/mount.nfs; apt-get -qq remove nfs-common").ok();
        for (job, more, proof) in [
            ("tune-inotify", "", "grep 512 /proc/sys/fs/inotify/max_user_instances"),
            ("disable-host-rpcbind", "DAC_READ_SEARCH KILL", "[ $(systemctl is-enabled rpcbind) = masked ]"),
            (
                "load-nfsd --lockd-port 4045",
                "DAC_OVERRIDE CHOWN SYS_MODULE",
                "[ $(stat -c %U /srv/state/state) = statd ]",
            ),
            ("ensure-nfs", "", "mount.nfs -V"),
            (
                "extras --modules dummy --sysctls net.core.somaxconn=99",
                "SYS_MODULE NET_ADMIN",
                "grep 99 /proc/sys/net/core/somaxconn",
            ),
        ] {
            with(&format!("{TO_ENTER} {more}")).nfsprep(job).ok();
            guest.sh(proof).ok();
        }
    }
}
