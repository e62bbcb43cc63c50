//! `manifests/pi-netboot-serve` on a real kubelet, with the real server image.

use xtask::lab::{Guest, Image};

use super::{NAMESPACE, assert_client_carries_on, assert_serves, netboot_cluster};
use super::{wait_for_daemonset, wait_for_restarted_server};

#[test]
fn our_daemonset_serves_comes_back_from_a_kill_and_leaves_nothing() {
    let guest = Guest::without_nfsprep(Image::Debian13Nfs);
    let cluster = netboot_cluster(&guest);
    guest.import_server_image();
    cluster.sh("kubectl apply -k manifests/pi-netboot-serve -l app.kubernetes.io/component=server").ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    guest.sh("uname -r").ok().prints("6.12.");
    assert_serves(&guest);
    guest.sh("mkdir /mnt/pi; mount -o vers=3,nolock,timeo=30 127.0.0.1:/mnt/nfsshare /mnt/pi").ok();
    assert_client_carries_on(&guest, "first");

    guest.sh("kill -KILL $(pgrep -fx '/nfsprep serve')").ok();
    wait_for_restarted_server(&cluster);
    assert_client_carries_on(&guest, "restarted");
    assert_serves(&guest);

    guest.sh("umount /mnt/pi").ok();
    cluster.sh("kubectl -n ainur-netboot delete daemonset nfs --cascade foreground").ok();
    guest.sh("pgrep -x nfsd").exits(1);
    guest.sh("ss -Hlntu | grep -E ':(111|2049|32765|32767) '").exits(1);
}
