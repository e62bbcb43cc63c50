//! The lab itself: other tests mean nothing unless it does what it says.

mod slow {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::SystemTime;

    use xtask::lab::{Cluster, Guest, Image};

    /// The message with which `wait` fails.
    #[track_caller]
    fn failure_of<T>(wait: impl FnOnce() -> T) -> String {
        *catch_unwind(AssertUnwindSafe(wait)).err().expect("the wait succeeded").downcast().unwrap()
    }

    #[test]
    fn a_wait_ends_with_its_container_and_with_its_guest() {
        let guest = Guest::without_nfsprep(Image::Debian12Nfs);
        let pod = guest.pod().image("/srv/server");
        let ended = pod.spawn("sh -c 'echo last words; exit 3'");
        let failure = failure_of(|| ended.wait_until("echo >>tries; false"));
        assert!(failure.contains("the container has ended") && failure.contains("last words"), "{failure}");
        guest.sh("rm tries").ok();
        failure_of(|| ended.wait_until("echo >>tries; false"));
        guest.sh("wc -l <tries").is("1");
        ended.wait_for("last words").exits(3);

        // With the shell that waits for it gone, nothing writes a container's exit code.
        let abandoned = pod.name("abandoned").spawn("sleep infinity");
        abandoned.wait_until("[ -e /proc/$(<pods/abandoned/pid) ]").lacks("has ended");
        guest.sh("parent() { ps -o ppid= -p $1; }; kill -KILL $(parent $(parent $(<pods/abandoned/pid)))").ok();
        assert!(failure_of(|| abandoned.wait_for("never")).contains("the container has ended"));

        let failure = failure_of(|| guest.wait_until("echo c >/proc/sysrq-trigger"));
        assert!(failure.contains("the guest is gone") && failure.contains("Kernel panic"), "{failure}");
    }

    #[test]
    fn a_wait_ends_with_a_program_of_the_cluster_and_shows_every_log() {
        let cluster = Cluster::start();
        cluster.sh("kill -KILL $(<etcd.pid)").ok();
        let failure = failure_of(|| cluster.wait_until("false"));
        assert!(failure.starts_with("etcd ended"), "{failure}");
        assert!(failure.contains("etcdserver") && failure.contains("--- kube-apiserver.log"), "{failure}");
    }

    #[test]
    fn the_oldest_guest_has_the_oldest_versions_and_runs_pods() {
        let guest = Guest::without_nfsprep(Image::Debian11Nfs);
        guest.sh("uname -r").ok().prints("5.10.");
        guest.sh("systemctl --version; systemctl is-active rpcbind").ok().prints("systemd 247 ");
        guest.sh("dpkg-query --show nfs-common").ok().prints("1:1.3.4-");
        guest.sh("apt-get install --simulate nfs-kernel-server").ok().prints("Inst nfs-kernel-server (1:1.3.4-");
        guest.sh("shell-version").ok();
        let server = guest.nfs_server().start();
        guest.nfs_round_trip().ok();
        server.kill().exits(137);
    }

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
