//! `manifests/pi-netboot` on a real kubelet, unedited: from the shell version to nfsprep and back, server first.

use xtask::lab::{Guest, Image};

use super::{BREAK_INOTIFY, MEND_INOTIFY, NAMESPACE, assert_client_carries_on, assert_serves};
use super::{mount_from_the_shell_version, netboot_cluster, wait_for_daemonset, wait_for_restarted_server};

#[test]
fn a_mounted_client_outlives_the_migration_a_killed_server_and_the_way_back() {
    let guest = Guest::without_nfsprep(Image::Debian12);
    let cluster = netboot_cluster(&guest);
    mount_from_the_shell_version(&cluster, &guest);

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
    wait_for_restarted_server(&cluster);
    assert_client_carries_on(&guest, "restarted");
    assert_serves(&guest);

    cluster.sh("kubectl -n ainur-netboot rollout undo daemonset/nfs; kubectl -n ainur-netboot delete pods --all").ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    cluster.sh("kubectl -n ainur-netboot get pods -o jsonpath={..image}").prints("lab/shell").lacks("nfsprep");
    assert_client_carries_on(&guest, "back");
    guest.sh("cat /srv/share/diary").is("shell\nnfsprep\nrestarted\nback");
}
