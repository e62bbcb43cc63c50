//! `manifests/pi-netboot` on a real kubelet, unedited: from the shell version to nfsprep and back, server first.

use xtask::lab::{Cluster, Guest, Image};

use super::{BREAK_INOTIFY, MEND_INOTIFY, VERSION, assert_serves, wait_for_daemonset};

const NAMESPACE: &str = "ainur-netboot";
const NFS_IS_REGISTERED: &str = "chroot /srv/server rpcinfo -p 127.0.0.1 | grep -w nfs";

#[test]
fn a_mounted_client_outlives_the_migration_a_killed_server_and_the_way_back() {
    let guest = Guest::without_nfsprep(Image::Debian12);
    let mut cluster = Cluster::start();
    cluster.join(&guest, VERSION, "");
    cluster.sh("kubectl apply -k manifests/pi-netboot-storage").ok();
    cluster.provide_volume(NAMESPACE, "pi-netboot-os", "/srv/share");
    cluster.provide_volume(NAMESPACE, "pi-netboot-nfs-state", "/srv/state");
    cluster.apply(include_str!("shell-daemonset.yaml"));
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    guest.wait_until(NFS_IS_REGISTERED);
    // As a netbooted Pi does: with no helper and no locks.
    guest
        .sh("mountpoint /proc/fs/nfsd; mkdir /mnt/pi
              mount -i -t nfs -o vers=3,nolock,tcp,timeo=30,addr=127.0.0.1 127.0.0.1:/mnt/nfsshare /mnt/pi")
        .ok();
    assert_client_carries_on(&guest, "shell");

    // The pod stays until it is deleted. Its successor starts although tune-inotify fails.
    let pod = || {
        cluster
            .sh("kubectl -n ainur-netboot get pods -o jsonpath='{.items[*].metadata.name} {..deletionTimestamp}'")
            .ok()
            .stdout
    };
    let shell_pod = pod();
    cluster.sh("kubectl apply -k manifests/pi-netboot -l app.kubernetes.io/component=server").ok();
    cluster.wait_until(
        "kubectl -n ainur-netboot wait daemonset/nfs --for jsonpath={.status.observedGeneration}=2 --timeout 0",
    );
    guest.sh(BREAK_INOTIFY).ok();
    assert_eq!(pod(), shell_pod);
    cluster.sh("kubectl -n ainur-netboot delete pods --all").ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    assert_client_carries_on(&guest, "nfsprep");
    guest.sh("cat /var/log/containers/nfs-*_tune-inotify-*").prints("Read-only file system");
    guest.sh(MEND_INOTIFY).ok();
    guest.sh("mountpoint /proc/fs/nfsd").fails();
    guest.sh("ls /srv/state/nodes/node1/{sm,sm.bak,state,v4recovery}").ok();

    // The client's package arrives under the running server, and leaves it port 111.
    cluster.sh("kubectl apply -k manifests/pi-netboot").ok();
    wait_for_daemonset(&cluster, "kube-system", "node-nfs-client");
    guest
        .sh("cat /var/log/containers/node-nfs-client-*")
        .prints("node1: installing nfs-common...")
        .prints("node1: done");
    guest.sh("systemctl is-active rpcbind.socket").fails();
    guest.sh("grep serviceaccount /proc/[0-9]*/mountinfo").is("");
    assert_serves(&guest);

    guest.sh("kill -KILL $(ps -o pid=,args= -e | awk '/[s]tand-in-server$/ { print $1 }')").ok();
    cluster.wait_until(
        r#"kubectl -n ainur-netboot get pods -o jsonpath='{..containerStatuses[?(@.name=="nfs")]['"'restartCount', 'ready'"']}' |
           grep -Ex '[1-9] true'"#,
    );
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    assert_client_carries_on(&guest, "restarted");
    assert_serves(&guest);

    cluster.sh("kubectl -n ainur-netboot rollout undo daemonset/nfs; kubectl -n ainur-netboot delete pods --all").ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    cluster.sh("kubectl -n ainur-netboot get pods -o jsonpath={..image}").prints("lab/shell").lacks("nfsprep");
    assert_client_carries_on(&guest, "back");
    guest.sh("cat /srv/share/diary").is("shell\nnfsprep\nrestarted\nback");
}

/// The mount from the start of the test writes through to the export.
#[track_caller]
fn assert_client_carries_on(guest: &Guest, word: &str) {
    guest.sh(&format!("echo {word} >>/mnt/pi/diary; tail -n1 /srv/share/diary")).ok().is(word);
}
