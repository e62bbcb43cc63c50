//! How long a clone has the clients of its source wait, and those of other claims.

use std::path::Path;

use serde_json::json;
use xtask::lab::{FileSystem, Guest, Image, PrivateNas, Writer, claim, on_the_client, on_the_other_client};

use super::targets::Targets;

/// They are threads, since starting programs would take all of the emulated processor.
const WRITERS: &str = "python3 -c 'import os, threading, time
def write(name):
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_SYNC); time.sleep(hash(name) % 100 / 100)
    while os.write(file, bytes(4096)): time.sleep(1)
for number in range(64): threading.Thread(target=write, args=[f\"/mnt/source/{number}\"]).start()' >/dev/null 2>&1 &
    until [ $(find /mnt/source -size +0 -type f | wc -l) = 65 ]; do sleep 2; done";

pub fn measure(binary: &Path, targets: &mut Targets) {
    for file_system in [FileSystem::Xfs, FileSystem::Ext4] {
        let nas = &PrivateNas::start(Guest::with_nfsprep(Image::Debian12Claims, binary), file_system);
        let (site, cluster) = (&nas.site, &nas.cluster);
        let file = nas.claim_and_mount("source", "nfsprep", "1Gi");
        nas.claim_and_mount("beside", "nfsprep", "16Mi");
        site.add_another_client();
        site.other_client(&cluster.mount_command("beside").replace("10.9.0.1", "10.9.1.1")).ok();
        site.sh(&format!(
            "mkdir /srv/same; mount $(losetup -nO NAME -j {file}) /srv/same
             dd if=/dev/zero of=/srv/same/data/large bs=1M count=500 conv=fsync; umount /srv/same"
        ))
        .ok();
        site.client(WRITERS).ok();
        let same_node = Writer::start(&site.guest, "/mnt/beside/same", on_the_client);
        let other_node = Writer::start(&site.guest, "/mnt/beside/other", on_the_other_client);
        let mut clone = claim("clone", "nfsprep", "1Gi");
        clone["spec"]["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": "source"});
        cluster.apply(clone);
        cluster.wait_until_bound("clone");
        [&same_node, &other_node].iter().for_each(|writer| writer.wait_for_progress());
        println!("on {file_system:?}: {}", cluster.wait_for_event_about("clone", "Cloned").stdout.trim());
        println!("  another claim of the writers' node paused for {:.2} s", same_node.longest_pause());
        targets.judge("the pause of another node's", other_node.longest_pause(), " s", 2.0);
    }
}
