mod chart;
mod gate;
mod joining;
mod manifests;
mod netboot;
mod policy;

use xtask::lab::{Cluster, Guest, quote};

const VERSION: &str = env!("CARGO_PKG_VERSION");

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
