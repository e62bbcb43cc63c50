//! What doctor and `status` say beside a `serve` on the bare host, and of a pod's volume.

use xtask::lab::{Guest, Image};

use super::mounts::set_up;
use crate::doctor::{Diagnosis, doctor};

#[test]
fn a_bare_serve_is_not_taken_for_the_host_nor_a_closed_export_for_a_fault() {
    let guest = &Guest::start(Image::Debian12Nfs);
    guest.unpack("nfs-kernel-server");
    guest.sh("nfsprep serve /srv/share --allow 192.0.2.1 --prepare >log 2>&1 &").ok();
    guest.wait_until("grep 'serving NFS' log");
    let rpcbind = guest.sh("pgrep -x rpcbind").ok().stdout;
    guest
        .nfsprep("status")
        .prints(&format!("nfsprep serve's rpcbind (PID {})", rpcbind.trim()))
        .lacks("the host's rpcbind");

    guest.sh("mount -o vers=4.2,retry=0 10.0.2.15:/srv/share /mnt").prints("access denied");
    doctor(guest, "--server 10.0.2.15").finds("").says("nfs-versions", "only the clients").never_says("rejected");
}

#[test]
fn a_pods_volume_is_left_to_the_kubelet() {
    let site = set_up(Image::Debian12Nfs);
    let guest = &site.guest;
    let longhorns_options = "vers=4.1,noresvport,timeo=600,retrans=5,softerr";
    site.sh("mkdir /srv/share/volume; echo '/mnt/data *(rw,insecure)' >/srv/exports").ok();
    guest.running_pod("afar").wait_for("reloaded");
    site.sh(&format!("mount -o {longhorns_options} 10.8.0.1:/mnt/data/volume /mnt/4")).ok();
    doctor(guest, "--mount /mnt/4").finds("");

    let staged = "/var/lib/kubelet/plugins/kubernetes.io/csi/driver.longhorn.io/e425/globalmount";
    site.sh(&format!("mkdir -p {staged}; mount --bind /mnt/4 {staged}; rmdir /srv/share/volume")).ok();
    doctor(guest, "--mount /mnt/4").says("mount-stale", "`umount");
    doctor(guest, &format!("--mount {staged}")).says("mount-stale", "delete each pod").never_says("`umount");
    Diagnosis::of(guest.sh("KUBERNETES_SERVICE_HOST=192.0.2.1 nfsprep doctor --mount /mnt/4 -o json"))
        .says("mount-stale", "delete each pod")
        .never_says("`umount");
}

/// Cilium itself does not run. It is known by its network interface.
#[test]
fn cilium_is_warned_of_only_on_an_older_kernel() {
    const WARNING: &str = "a mount through a Service may hang";
    let older = Guest::start(Image::Debian12Nfs);
    older.nfsprep("doctor client").ok().lacks("Cilium");
    older.sh("ip link add cilium_host type veth").ok();
    older.nfsprep("doctor client").ok().prints(WARNING);

    let newer = Guest::start(Image::Debian13Nfs);
    newer.sh("ip link add cilium_host type veth").ok();
    newer.nfsprep("doctor client").ok().prints("follows a Service under Cilium too").lacks(WARNING);
}
