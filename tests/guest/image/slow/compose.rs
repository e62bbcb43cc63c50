//! The Compose example under a real Docker, with nothing changed but its network.

use xtask::container::Flavour;
use xtask::lab::{Guest, Image};

use super::assert_nothing_serves;

const EXAMPLE: &str = include_str!("../../../../manifests/example/compose.yaml");
const HEALTHY: &str = "docker compose up --detach --wait --pull never || { docker compose logs; false; }";

#[test]
fn the_example_shares_a_folder_and_a_client_outlives_its_restart() {
    let guest = Guest::start(Image::Debian13Extras);
    let version = env!("CARGO_PKG_VERSION");
    guest.put_image(Flavour::Server, version, "/lab/image.tar");
    guest.sh(&format!("skopeo copy oci-archive:image.tar docker-daemon:nfsprep-server:{version}")).ok();
    guest.put("/lab/compose.yaml", EXAMPLE.replace("192.0.2.0/24", "10.0.2.0/24"));
    guest.sh(&format!("install -d -m 777 /srv/data; {HEALTHY}")).ok();

    guest.sh("docker compose logs").ok().prints("mount -t nfs");
    guest.sh("mount -t nfs 10.0.2.15:/srv/data /mnt; echo before >/mnt/diary").ok();
    guest.sh(&format!("docker compose down; {HEALTHY}")).ok();
    guest.sh("echo after >>/mnt/diary; umount /mnt; cat /srv/data/diary").ok().is("before\nafter");

    guest.sh("docker compose down").ok();
    assert_nothing_serves(&guest);
}
