mod chart;
mod gate;
mod joining;
mod manifests;
mod manual;
mod migration;
mod netboot;
mod policy;
mod serve;
mod share;

use xtask::lab::{Cluster, Guest, quote};

const VERSION: &str = env!("CARGO_PKG_VERSION");

const NAMESPACE: &str = "ainur-netboot";
const SHELL_DAEMONSET: &str = include_str!("shell-daemonset.yaml");

/// Writes the overlay `gated`: both base DaemonSets with the gate.
const GATED: &str = "mkdir -p gated; cp -rL manifests gated/
    echo '{resources: [manifests/client, manifests/server], components: [manifests/gate/client, manifests/gate/server]}' \
        >gated/kustomization.yaml";

/// Makes a write to the inotify limits fail, with one of them too low.
const BREAK_INOTIFY: &str = "echo 100 >/lab/too-low
    mount --bind -o ro /lab/too-low /proc/sys/fs/inotify/max_user_instances";
const MEND_INOTIFY: &str = "umount /proc/sys/fs/inotify/max_user_instances";

#[track_caller]
fn wait_for_condition(cluster: &Cluster, condition: &str) {
    cluster.wait_until(&format!("kubectl wait node/node1 --for condition={condition} --timeout 0"));
}

#[track_caller]
fn wait_for_event(cluster: &Cluster, reason: &str, pattern: &str) {
    let events =
        format!("kubectl get events --field-selector source=nfsprep,involvedObject.name=node1,reason={reason}");
    cluster.wait_until(&format!("{events} | grep {}", quote(pattern)));
}

/// Waits until the DaemonSet's pod is of its latest template, and Ready. Fails once a container keeps on ending.
#[track_caller]
fn wait_for_daemonset(cluster: &Cluster, namespace: &str, name: &str) {
    let fields =
        "{.metadata.generation} {.status.observedGeneration} {.status.updatedNumberScheduled} {.status.numberReady}";
    let ready =
        format!("kubectl -n {namespace} get daemonset {name} -o jsonpath='{fields}' | grep -Ex '([0-9]+) \\1 1 1'");
    let pods = format!("kubectl -n {namespace} get pods");
    let crashing = format!("{pods} -o jsonpath={{..restartCount}} | grep -qw '[3-9]'");
    cluster
        .wait_until(&format!("{ready} || {{ {crashing} && echo crashing && {pods} -o jsonpath={{..lastState}}; }}"))
        .lacks("crashing");
}

/// The ports and the export that the netbooting clients rely on, and a write under a lock.
#[track_caller]
fn assert_serves(guest: &Guest) {
    let listing = guest.sh("rpcinfo -p 127.0.0.1 | awk '{ print $5, $2, $3, $4 }'").ok();
    for service in ["portmapper 2 _ 111", "nfs 3 _ 2049", "mountd 3 _ 32767", "status 1 _ 32765", "nlockmgr 4 _ 4045"] {
        listing.clone().prints(&service.replace('_', "tcp")).prints(&service.replace('_', "udp"));
    }
    guest.sh("showmount -e 127.0.0.1").ok().prints("/mnt/nfsshare *");
    guest.nfs_round_trip().ok();
}

/// A cluster whose node is `guest`, with the netboot claims bound to its `/srv/share` and `/srv/state`.
#[track_caller]
fn netboot_cluster(guest: &Guest) -> Cluster {
    let mut cluster = Cluster::start();
    cluster.join(guest, VERSION, "");
    cluster.sh("kubectl apply -k manifests/pi-netboot-storage").ok();
    cluster.name_the_export(NAMESPACE);
    cluster.provide_volume(NAMESPACE, "pi-netboot-os", "/srv/share");
    cluster.provide_volume(NAMESPACE, "pi-netboot-nfs-state", "/srv/state");
    cluster
}

/// Starts the shell version with the stand-in server, and mounts from it at `/mnt/pi`.
#[track_caller]
fn mount_from_the_shell_version(cluster: &Cluster, guest: &Guest) {
    cluster.apply(SHELL_DAEMONSET);
    wait_for_daemonset(cluster, NAMESPACE, "nfs");
    guest.wait_until("chroot /srv/server rpcinfo -p 127.0.0.1 | grep -w nfs");
    // As a netbooted Pi does: with no helper and no locks.
    guest
        .sh("mountpoint /proc/fs/nfsd; mkdir /mnt/pi
              mount -i -t nfs -o vers=3,nolock,tcp,timeo=30,addr=127.0.0.1 127.0.0.1:/mnt/nfsshare /mnt/pi")
        .ok();
    assert_client_carries_on(guest, "shell");
}

/// The mount at `/mnt/pi` writes through to the export.
#[track_caller]
fn assert_client_carries_on(guest: &Guest, word: &str) {
    guest.sh(&format!("echo {word} >>/mnt/pi/diary; tail -n1 /srv/share/diary")).ok().is(word);
}

/// Waits until the kubelet has restarted the container `nfs`, and it is Ready again.
#[track_caller]
fn wait_for_restarted_server(cluster: &Cluster) {
    cluster.wait_until(
        r#"kubectl -n ainur-netboot get pods -o jsonpath='{..containerStatuses[?(@.name=="nfs")]['"'restartCount', 'ready'"']}' |
           grep -Ex '[1-9] true'"#,
    );
    wait_for_daemonset(cluster, NAMESPACE, "nfs");
}
