//! `serve`, with the programs of the server image, and a client outside its network namespace.

pub mod export_changes;
pub mod failover;
pub mod footprint;
pub mod large_files;
pub mod many_clients;
pub mod many_exports;
pub mod pacemaker;
pub mod restarts;
pub mod slow_disks;
pub mod stalls;
pub mod start;
mod three_servers;
pub mod throughput;

use std::path::Path;

use anyhow::Result;
use xtask::lab::{Guest, Image, NfsServer, Pod, RunningPod, Site};

use super::samples::RANDOMISATION;

const SERVE: &str = "nfsprep serve /mnt/data --allow 10.9.0.0/24 --take-over";
const HOLD: &str = "nfsprep watch load-nfsd --nfsd-mount hold --nfs-versions keep";
/// Both servers say so once they have started.
const SERVING: &str = "serving";

pub fn site(binary: &Path) -> Result<Site> {
    let site = Site::on(Guest::with_nfsprep(Image::Debian12Extras, binary));
    site.unpack_the_server_image();
    site.sh(&format!("cp /etc/hosts /srv/server/etc/; modprobe nfsd; echo 2 >{RANDOMISATION}")).ok();
    // The third-party image has no such setting.
    site.sh("sed -i /manage-gids/d /srv/server/etc/nfs.conf").ok();
    Ok(site)
}

fn pod<'a>(site: &'a Site, name: &str) -> Pod<'a> {
    site.pod(name).image("/lab/shipped")
}

#[track_caller]
fn serving(server: RunningPod) -> RunningPod {
    server.wait_for(SERVING);
    server
}

#[track_caller]
fn stop(server: &RunningPod) {
    server.signal("TERM");
    server.wait().ok();
}

/// Debian's daemons, in the order and with the defaults of the third-party image.
fn baseline(site: &Site) -> NfsServer<'_> {
    let daemons = "mkdir -p /var/lib/nfs/rpc_pipefs; mount -t rpc_pipefs rpc_pipefs /var/lib/nfs/rpc_pipefs
        rpcbind; exportfs -r; rpc.mountd -p 32767; rpc.statd --no-notify -p 32765; rpc.nfsd --tcp --udp 8";
    let server = site.guest.nfs_server().exports("/mnt/data 10.9.0.0/24(rw,sync,no_subtree_check)").daemons(daemons);
    server.pod(|pod| pod.name("baseline").volume("/srv/share", "/mnt/data"))
}
