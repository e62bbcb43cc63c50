//! The first recipe of `docs/claims-nas.md`, on a NAS whose own server is in use.

use xtask::lab::{Cluster, Site, nas_manual};

use super::*;

#[test]
fn private_volumes_are_served_under_compose_beside_the_nas_own_server() {
    let cluster = &Cluster::start();
    cluster.start_controllers_for_claims();
    let site = &Site::new(Image::Debian13Extras);
    let guest = &site.guest;
    guest.unpack("nfs-kernel-server");
    guest.put("/etc/exports", "/srv/share 10.9.0.0/24(rw,no_subtree_check)\n");
    site.sh("touch /var/lib/nfs/{etab,rmtab}; systemctl daemon-reload; systemctl start nfs-server
             echo Y >/proc/fs/nfsd/v4_end_grace || true")
        .ok();
    site.client("mount -o vers=4.2 10.9.0.1:/srv/share /mnt/4").ok();
    let writer = Writer::start(guest, "/mnt/4/steady", on_the_client);

    cluster.sh(&nas_manual("claims-token")).ok();
    cluster.sh(&nas_manual("claims-nas-class")).ok();
    guest.put("/lab/nas.kubeconfig", cluster.sh("cat nas.kubeconfig").ok().stdout);
    cluster.connect_at_its_own_address(guest);
    site.load_server_images(binary());
    guest.put(
        "/lab/manifests/example/claims-compose.yaml",
        include_str!("../../../../../manifests/example/claims-compose.yaml"),
    );
    guest.mount_a_new_disk(FileSystem::Ext4, "/srv/claims");
    site.sh(&nas_manual("docker compose")).ok();

    cluster.sh(&claims_manual("example/claim.yaml")).ok().prints("its room is reserved");
    site.client(&format!("{}; echo text >/mnt/uploads/file; ls /mnt/uploads", cluster.mount_command("uploads")))
        .is("file");
    site.sh("docker exec nfsprep-claims-nfs-1 /nfsprep exports").ok().prints("default/uploads");
    let of_the_claim = Writer::start(guest, "/mnt/uploads/claimed", on_the_client);
    site.sh("docker restart nfsprep-claims-nfs-1").ok();
    guest.wait_until("docker logs nfsprep-claims-nfs-1 2>&1 | grep adopted");
    of_the_claim.wait_for_progress();
    site.sh("cd /srv/claims; docker compose down; cd /").ok();
    guest.wait_until("losetup >devices; ! grep pvc- devices");
    site.sh("docker compose --project-directory /srv/claims up -d --wait").ok();
    of_the_claim.wait_for_progress();
    writer.wait_for_progress();
    writer.assert_complete_in(guest, "/srv/share");
}
