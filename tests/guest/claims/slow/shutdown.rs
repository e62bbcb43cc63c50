//! A node whose pods use NFS goes down, and comes back.

use xtask::lab::{ClaimPod, Guest, Image, Lan, SingleNode};

use super::*;

const SHARE: &str = "prepare = true\nshares = ['/srv/share']\nallow = ['10.7.0.0/24']\noptions = 'no_root_squash'\n";

/// Has the pod `stranded` write to a server on another machine, which is then switched off.
fn strand_a_pod(single: &SingleNode) {
    let mut server = Guest::start(Image::Debian12Nfs);
    server.join(&single.lan, 3);
    server.install_serve_unit(SHARE);
    server.sh("systemctl start nfsprep-serve").ok();
    let source = json!({"nfs": {"server": Lan::address(3), "path": "/srv/share"}});
    ClaimPod::with_volume(&single.cluster, "stranded", "node1", source, 0, "while date; do sleep 1; done >/data/dates");
    server.wait_until("[ -e /srv/share/dates ]");
    server.power_off();
}

fn every_write_is_kept_and_a_silent_server_is_named(driver: &str) {
    let mut single = SingleNode::start(binary(), driver);
    single.write_to_a_claim();
    strand_a_pod(&single);
    let (seconds, console) = single.shut_down();
    println!("with {driver}, the shutdown took {seconds:.0} s");
    let has_line = |words: [&str; 2]| console.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(has_line(["unmounted /var/lib/kubelet/pods/", ":/private-***"]), "{console}");
    assert!(has_line(["forcing off /var/lib/kubelet/pods/", "10.7.0.3:/srv/share"]), "{console}");
    for sign in
        ["nfsprep-unmount.service: Failed", "Syncing filesystems and block devices - timed out", "Waiting for process"]
    {
        assert!(!console.contains(sign), "{sign} is in {console}");
    }

    single.cluster.sh("kubectl delete pod stranded --force").ok();
    single.boot();
    // The last write may have been cut off from its note.
    single.node.wait_until(
        "pod=$(pgrep -fx 'sleep 100000'); head -n $(wc -l <written) /proc/$pod/root/data/numbers | cmp - written
         systemctl is-active nfsprep-unmount",
    );
}

#[test]
fn with_the_cgroup_driver_systemd() {
    every_write_is_kept_and_a_silent_server_is_named("systemd");
}

#[test]
fn with_the_cgroup_driver_cgroupfs() {
    every_write_is_kept_and_a_silent_server_is_named("cgroupfs");
}

#[test]
fn the_job_acts_only_at_a_shutdown_is_reverted_and_only_warns_where_it_cannot_work() {
    let guest = &Guest::start(Image::Debian12Nfs);
    guest.sh("shell-version").ok();
    let _server = guest.nfs_server().start();
    let volume = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~nfs/data";
    guest.sh(&format!("mkdir -p {volume}; mount -o vers=3,nolock 127.0.0.1:/mnt/nfsshare {volume}")).ok();
    let traces = "ls /run/systemd/system | grep scope.d; systemctl is-active nfsprep-unmount";

    guest.pod().nfsprep("apply unmount-at-shutdown").ok();
    guest.sh(traces).ok().prints("cri-containerd-.scope.d");
    guest.pod().nfsprep("check unmount-at-shutdown").ok();
    guest.pod().nfsprep("revert").ok();
    guest.sh(&format!("set +e; {traces}")).is("inactive");
    guest.sh(&format!("mountpoint {volume}")).ok();

    guest.sh("systemctl mask --runtime nfsprep-unmount.service").ok();
    guest.pod().nfsprep("apply client unmount-at-shutdown").ok().prints("are not unmounted at a shutdown");
    guest.sh(&format!("set +e; {traces}")).is("inactive");

    // A fault that passes does not cost the next shutdown.
    let watch = guest.pod().spawn("nfsprep watch unmount-at-shutdown --interval 10s");
    watch.wait_for("are not unmounted at a shutdown");
    guest.sh("systemctl unmask --runtime nfsprep-unmount.service").ok();
    guest.wait_until("systemctl is-active nfsprep-unmount");
}
