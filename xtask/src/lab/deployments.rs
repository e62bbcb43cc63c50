//! `serve` on a [`Site`], started as the manual shows it: by the README's Docker command, the Compose file and the unit.
//! Only the folder and the network are the site's own.

use std::path::Path;

use super::outcome::must;
use super::{Site, sh_blocks};
use crate::container::Flavour;
use crate::dist::product_version;

const README: &str = include_str!("../../../README.md");
const COMPOSE: &str = include_str!("../../../manifests/example/compose.yaml");
const CONFIGURATION: &str = "prepare = true\nshares = ['/mnt/data']\nallow = ['10.9.0.0/24', '127.0.0.1']\n";

/// Ways to restart it, each a name and a script that ends once it serves again.
pub type Restarts = [(&'static str, String)];

fn for_the_site(text: &str) -> String {
    let text = text.replace("/srv:/srv:rslave", "/srv/share:/mnt/data").replace("/srv/data", "/mnt/data");
    text.replace("192.168.1.0/24", "10.9.0.0/24")
}

/// Runs `command`, and waits until `log` has said once more that the server serves.
fn until_it_serves(log: &str, command: &str) -> String {
    let count = format!("$({log} 2>&1 | grep -c 'serving NFS' || true)");
    format!("before={count}; {command}; until [ {count} -gt $before ]; do sleep 1; done")
}

impl Site {
    /// Gives Docker the server image around `binary`, and under the tag `next` a newer one.
    #[track_caller]
    pub fn load_server_images(&self, binary: &Path) {
        for tag in [must(product_version()).as_str(), "next"] {
            self.guest.put_image_of(binary, Flavour::Server, tag, "/lab/image.tar");
            self.sh(&format!("skopeo copy -q oci-archive:image.tar docker-daemon:nfsprep-server:{tag}")).ok();
        }
    }

    #[track_caller]
    pub fn run_the_readmes_command(&self) -> Box<Restarts> {
        let block = sh_blocks(README).find(|block| block.contains("docker run")).expect("it shows one");
        let serves = |command: &str| until_it_serves("docker logs nfs", command);
        self.sh(&serves(for_the_site(block).trim())).ok();
        [
            ("docker restart", serves("docker restart nfs")),
            ("docker kill, and a start", serves("docker kill nfs; docker start nfs")),
        ]
        .into()
    }

    #[track_caller]
    pub fn compose_up(&self) -> Box<Restarts> {
        self.guest.put("/etc/nfsprep/exports/home.exports", "/mnt/data 10.9.0.0/24(rw)\n");
        self.guest.put("/lab/compose.yaml", for_the_site(COMPOSE));
        let up =
            "docker compose up -d --pull never; until docker compose logs | grep -q 'serving NFS'; do sleep 1; done";
        self.sh(up).ok();
        let version = must(product_version());
        let swap = format!("sed -i 's/server:next/server:{version}/; t; s/server:{version}/server:next/' compose.yaml");
        [("docker compose up -d, with a new image", format!("{swap}; {up}"))].into()
    }

    #[track_caller]
    pub fn start_the_unit(&self) -> Box<Restarts> {
        self.guest.install_serve_unit(CONFIGURATION);
        self.sh("mkdir -p /mnt/data; mount --bind /srv/share /mnt/data; systemctl start nfsprep-serve").ok();
        let restart = "systemctl restart nfsprep-serve";
        let kill = "old=$(systemctl show --value -p MainPID nfsprep-serve); kill -KILL $old
            until [ ! -e /proc/$old ] && systemctl -q is-active nfsprep-serve; do sleep 0.5; done";
        // As a package manager replaces a program that runs.
        let upgrade = format!(
            "cp /usr/bin/nfsprep /usr/bin/new; mv /usr/bin/{{new,nfsprep}}; systemctl daemon-reload; {restart}"
        );
        [
            ("systemctl restart", restart.to_owned()),
            ("a kill under systemd", kill.to_owned()),
            ("an upgrade, and a restart", upgrade),
        ]
        .into()
    }
}
