mod compose;
mod containerd;
mod peers;

use xtask::lab::{CTR_HOST_PID, Guest, RunningPod, ctr_volume};

/// One container that prepares the node, and serves the guest's `/srv/share` under that path.
#[track_caller]
fn serve_share<'a>(guest: &'a Guest, ctr_flags: &str, settings: &str) -> RunningPod<'a> {
    guest.sh("chmod 777 /srv/share").ok();
    let volumes = [ctr_volume("/srv/share", "/srv/share"), ctr_volume("/srv/state", "/var/lib/nfs")].join(" ");
    let flags = format!("{CTR_HOST_PID} {volumes} {ctr_flags}");
    let server = guest.spawn_server_image("nfs", &flags, &format!("nfsprep serve /srv/share --prepare {settings}"));
    server.wait_for("serving NFS");
    server
}

/// No thread, daemon or port of a server is left.
#[track_caller]
fn assert_nothing_serves(guest: &Guest) {
    guest.sh("ps -e -o comm= | grep -Ex 'nfsd|nfsdcld|rpcbind|rpc\\..*'").exits(1);
    guest.sh("ss -Hlntu | grep -E ':(111|2049|4045|32765|32767) '").exits(1);
}
