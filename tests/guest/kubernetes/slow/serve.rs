//! `manifests/pi-netboot-serve` on a real kubelet, with the real server image.

use xtask::lab::{Cluster, Guest, Image, Site};

use super::{
    NAMESPACE, VERSION, assert_serves, netboot_cluster, wait_for_daemonset, wait_for_event, wait_for_restarted_server,
};

const KUBECTL: &str = "kubectl -n ainur-netboot";
const APPLY_WITH_NFS4: &str = "kubectl kustomize manifests/pi-netboot-serve | sed 's/value: \"3\"/value: \"4.2\"/' |
    kubectl apply -l app.kubernetes.io/component=server -f -";

#[test]
fn clients_notice_no_update_no_bad_update_and_no_kill_and_an_end_is_an_end() {
    let site = Site::new(Image::Debian13Nfs);
    let (guest, cluster) = (&site.guest, netboot_cluster(&site.guest));
    guest.import_server_image();
    cluster.sh(APPLY_WITH_NFS4).ok();
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    guest.sh("uname -r").ok().prints("6.12.");
    assert_serves(guest);
    site.client("mount -o vers=3 10.9.0.1:/mnt/nfsshare /mnt/3; mount -o vers=4.2 10.9.0.1:/ /mnt/4").ok();
    site.lock_both_mounts();
    let writers = site.start_writers();
    let pods = || cluster.sh(&format!("{KUBECTL} get pods -o name")).ok().stdout;
    let one_pod_serves_and_no_client_noticed = || {
        cluster.wait_until(&format!("[ $({KUBECTL} get pods -o name | wc -l) = 1 ]"));
        wait_for_daemonset(&cluster, NAMESPACE, "nfs");
        crate::serve::carry_on(&site, &writers);
        site.cold_starts().is("1");
        site.round_trip("vers=3", "/mnt/nfsshare", "/srv/share");
    };

    let first = pods();
    cluster.sh(&format!("{KUBECTL} rollout restart daemonset/nfs")).ok();
    cluster.wait_until(&format!("! {KUBECTL} get {}", first.trim()));
    one_pod_serves_and_no_client_noticed();

    let good = pods();
    cluster.sh(&format!("{KUBECTL} set env daemonset/nfs -c nfs 'NFS_EXPORT_0=/mnt/nfsshare *(rw,nonsense)'")).ok();
    cluster.wait_until(&format!("{KUBECTL} get pods -o jsonpath={{..lastState.terminated.message}} | grep nonsense"));
    cluster.sh(&format!("{KUBECTL} wait {} --for condition=Ready --timeout 0", good.trim())).ok();
    cluster.sh(&format!("{KUBECTL} rollout undo daemonset/nfs")).ok();
    one_pod_serves_and_no_client_noticed();
    assert_eq!(pods(), good);

    guest.sh("kill -KILL $(pgrep -fx '/nfsprep serve --take-over')").ok();
    wait_for_restarted_server(&cluster);
    one_pod_serves_and_no_client_noticed();

    cluster.sh(&format!("{KUBECTL} delete daemonset nfs --cascade=foreground")).ok();
    guest.sh("pgrep -x nfsd").exits(1);
    guest.sh("ss -Hlntu | grep -E ':(111|2049|4045|32765|32767) '").exits(1);
    guest.sh("grep -E 'POSIX|DELEG' /proc/locks | grep \":$(stat -c %i /srv/share/lock3) \"").exits(1);
}

#[test]
fn with_the_least_privilege_a_node_is_gated_for_longhorn_and_then_serves_through_an_update() {
    let guest = &Guest::without_nfsprep(Image::Debian12Fleet);
    let mut cluster = Cluster::start();
    cluster.join(guest, VERSION, "--register-with-taints nfsprep/not-ready:NoSchedule");
    guest.import_server_image();
    cluster
        .sh("kubectl apply -k manifests/pi-netboot-storage; mkdir least; cp -rL manifests least/
             echo '{resources: [manifests/pi-netboot-serve], components: [manifests/longhorn, manifests/gate/client,
                    manifests/least-privilege]}' >least/kustomization.yaml")
        .ok();
    cluster.provide_volume(NAMESPACE, "pi-netboot-os", "/srv/share");
    cluster.provide_volume(NAMESPACE, "pi-netboot-nfs-state", "/srv/state");
    guest.put("/etc/modprobe.d/ban.conf", "install dm_crypt /bin/false\n");
    cluster.sh("kubectl kustomize least").ok().lacks("privileged: true");
    cluster.name_the_export(NAMESPACE);
    cluster.sh("kubectl apply -k least").ok();
    wait_for_event(&cluster, "RepairFailed", "longhorn-tools: cannot load dm_crypt");
    cluster.sh("kubectl get node node1 -o jsonpath={.spec.taints}").prints("nfsprep/not-ready");
    guest.sh("rm /etc/modprobe.d/ban.conf").ok();

    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    wait_for_daemonset(&cluster, "kube-system", "node-nfs-client");
    guest.sh("lsmod | grep -cE '^(dm_crypt|iscsi_tcp) '; systemctl is-active iscsid.socket").is("2\nactive");
    guest.sh("grep -h CapBnd /proc/{1,$(pgrep -fx '/nfsprep serve --take-over')}/status | uniq | wc -l").is("2");
    guest.sh("cat /var/log/containers/nfs-*_{tune-inotify,load-nfsd}-*").ok().lacks("error");
    assert_serves(guest);
    let (threads, first) =
        (guest.sh("pgrep -x nfsd").ok().stdout, cluster.sh(&format!("{KUBECTL} get pods -o name")).ok().stdout);
    cluster.sh(&format!("{KUBECTL} rollout restart daemonset/nfs")).ok();
    cluster.wait_until(&format!("! {KUBECTL} get {}", first.trim()));
    wait_for_daemonset(&cluster, NAMESPACE, "nfs");
    guest.sh("pgrep -x nfsd").is(&threads);
    assert_serves(guest);
}
