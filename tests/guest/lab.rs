//! The lab itself: other tests mean nothing unless it does what it says.

mod slow {
    use std::time::SystemTime;

    use xtask::lab::{Guest, Image};

    #[test]
    fn guests_serve_nfs_and_lose_unsynced_writes() {
        let mut guest = Guest::start(Image::Debian12Nfs);
        guest.sh("echo out; echo err >&2; (exit 7); echo on").exits(7).is("out").prints("err");
        let clock: u64 = guest.sh("date +%s").ok().stdout.trim().parse().unwrap();
        assert!(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(clock) < 60);
        guest.sh("ip route show default").ok().is("");
        guest.pod().memory_mib(128).nfsprep("--version").ok();

        let pod = guest.pod().image("/srv/server");
        pod.run("cat /proc/1/comm").ok().is("systemd");
        pod.clone().no_host_pid().run("cat /proc/1/comm").ok().is("cat");
        pod.clone().unprivileged().run("mount -t tmpfs none /mnt").fails();

        guest.sh("shell-version").ok();
        let server = guest.nfs_server().start();
        guest.nfs_round_trip().ok();
        server.kill().exits(137);

        guest.put("/lab/new/synced", "kept");
        guest.sh("sync; sysctl vm.dirty_writeback_centisecs=0; echo lost >unsynced").ok();
        guest.power_cut();
        guest.sh("cat new/synced; [ ! -s unsynced ]").ok().is("kept");
        guest.sh("systemctl is-system-running").ok();

        guest.reset();
        guest.sh("[ ! -e new ]; systemctl is-active rpcbind").ok();
    }
}
