//! Runs the commands that the README and the how-to pages show. Those for a cluster are in `kubernetes::slow`.

use std::fs;

use xtask::lab::sh_blocks;
use xtask::workspace;

/// All the `sh` blocks of a page, so a new one fails here until a test gives it a place.
#[track_caller]
pub fn blocks<const N: usize>(page: &str) -> [String; N] {
    let text = fs::read_to_string(workspace().join(page)).unwrap();
    let blocks = sh_blocks(&text).map(|block| block.replace("NODE", "node1"));
    Vec::from_iter(blocks)
        .try_into()
        .unwrap_or_else(|found| panic!("{page} has other commands than are run: {found:?}"))
}

mod slow {
    use xtask::container::Flavour;
    use xtask::dist::AMD64;
    use xtask::lab::{Guest, Image};

    use super::blocks;
    use crate::release::slow::DIST;

    const VERSION: &str = env!("CARGO_PKG_VERSION");
    /// What the pages take for granted.
    const A_HOME_NETWORK: &str = "ip address add 192.168.1.10/24 dev lo
        mkdir -p /mnt/data dist manifests/example; echo 127.0.0.1 $(hostname) >>/etc/hosts";

    const AS_ITS_OWNER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

    #[track_caller]
    fn mount_and_write(guest: &Guest, server: &str, word: &str) {
        guest.sh(&format!("mount -t nfs {server}:/srv/data /mnt/data")).ok();
        write(guest, word);
    }

    #[track_caller]
    fn write(guest: &Guest, word: &str) {
        guest
            .sh(&format!("echo {word} | {AS_ITS_OWNER} tee -a /mnt/data/diary >/dev/null; tail -1 /srv/data/diary"))
            .ok()
            .is(word);
    }

    #[test]
    fn a_folder_is_shared_under_docker_and_diagnosed() {
        let [apply, docker, _claims, doctor] = blocks("README.md");
        let [make_the_folder, under_docker, compose, _on_a_bare_host, add_a_share] = blocks("docs/share.md");
        let [hold] = blocks("docs/restarts.md");
        assert!(under_docker.ends_with(&docker));
        let [doctors, _on_a_cluster] = blocks("docs/troubleshooting.md");
        let guest = &Guest::start(Image::Debian13Extras);
        guest.sh(A_HOME_NETWORK).ok();
        guest.put_image(Flavour::Server, VERSION, "/lab/dist/nfsprep-server-image.tar");
        guest.put("/lab/manifests/example/compose.yaml", include_str!("../../manifests/example/compose.yaml"));

        guest.sh(&make_the_folder).ok();
        guest.sh(&under_docker).ok();
        guest.wait_until("docker logs nfs 2>&1 | grep 'mount -t nfs'");
        guest.sh("docker logs nfs 2>&1").prints("load-nfsd").lacks("--persist");
        guest.sh(&apply).ok().prints("ready");
        mount_and_write(guest, "192.168.1.10", "docker");
        guest.sh(&doctor).ok().prints("/mnt/data");
        guest.sh("nfsprep doctor --mount /mnt/data --write").exits(3).prints("root_squash").prints("`chown`");
        guest.sh(&format!("{AS_ITS_OWNER} chmod 777 /mnt/data")).ok();
        guest.sh(&doctors).ok().prints("mount-write").prints("mount-v3");

        guest.sh("install -d -m 777 /srv/media /mnt/media").ok();
        guest.sh(&add_a_share).ok();
        guest.wait_until("docker exec nfs /nfsprep exports | grep '/srv/media .*serving'");
        guest.sh("mount -t nfs 192.168.1.10:/srv/media /mnt/media; touch /mnt/media/new").fails().prints("Read-only");

        guest.sh(&hold).ok();
        guest.wait_until(
            "ls -l /proc/$(docker inspect -f {{.State.Pid}} nfs-hold)/fd | grep -E 'threads|filehandle|-> /$'",
        );
        let threads = guest.sh("pgrep -ox nfsd").ok().stdout;
        guest.sh("systemctl stop nfsprep-linger; docker rm -f nfs").ok();
        guest.sh(&compose).ok();
        guest.sh("pgrep -ox nfsd").is(&threads);
        write(guest, "still");
    }

    #[test]
    fn a_bare_host_is_prepared_given_back_and_made_a_server() {
        let [install, by_hand, persist, under_systemd] = blocks("docs/prepare.md");
        let [revert, _on_a_cluster] = blocks("docs/undo.md");
        let [make_the_folder, _under_docker, _compose, serve, _add_a_share] = blocks("docs/share.md");
        let [serve_a_root, ask_as_a_board, _on_a_cluster] = blocks("docs/netboot.md");
        let deb = DIST.deb(AMD64);
        let guest = &Guest::without_nfsprep(Image::Debian12Nfs);
        guest.sh(A_HOME_NETWORK).ok();
        guest.put_file(&deb, &format!("/lab/dist/{}", deb.file_name().unwrap().display()));
        let limit = || guest.sh("sysctl -n fs.inotify.max_user_instances");

        guest.sh(&install).ok();
        guest.sh(&by_hand).ok().prints("still holds");
        guest.sh(&persist).ok();
        limit().is("512");
        guest.sh(&under_systemd).ok();
        guest.sh("systemctl is-active nfsprep-watch").ok();
        guest.sh(&revert).ok();
        limit().is("128");

        guest.unpack("nfs-kernel-server");
        guest.sh("systemctl daemon-reload").ok();
        guest.sh(&make_the_folder).ok();
        guest.sh(&serve).ok();
        mount_and_write(guest, "192.168.1.10", "systemd");
        guest.sh("umount /mnt/data; systemctl stop nfsprep-serve; install -D /bin/busybox /srv/pi/sbin/init").ok();

        guest.sh(&format!("({serve_a_root}) >log 2>&1 &")).ok();
        guest.wait_until("grep 'serving NFS' log");
        guest.sh(&ask_as_a_board).ok().prints("nfsroot=192.168.1.10:/");
    }

    /// `crate::claims` runs each of these.
    #[test]
    fn the_pages_on_claims_show_no_other_command() {
        let [helm, _kustomize, _claim, _pod, _grow, _shell, _update, _taint, _uninstall, _delete, _delete_the_data] =
            blocks("docs/claims.md");
        let [_apply, _docker, in_the_readme, _doctor] = blocks("README.md");
        assert_eq!(in_the_readme, helm);
        let [_account, _private_class, _under_compose, _class, _on_the_nas] = blocks("docs/claims-nas.md");
        let [_helm, _kustomize, _events] = blocks("docs/claims-upgrade.md");
        let [_clone, _back_up, _restore, _undelete, _bring_in, _move_the_disk] = blocks("docs/claims-data.md");
    }

    #[test]
    fn no_other_page_shows_a_command() {
        for page in [
            "architecture",
            "clients",
            "disks",
            "exports",
            "failover",
            "glossary",
            "jobs",
            "monitoring",
            "performance",
            "reference",
            "security",
            "support",
            "testing",
        ] {
            let [] = blocks(&format!("docs/{page}.md"));
        }
    }
}
