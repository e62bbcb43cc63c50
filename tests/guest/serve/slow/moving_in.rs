//! The recipes of `docs/nas.md`, from a running server and back again.

use xtask::container::Flavour;

use crate::manual::blocks;
use crate::serve::*;

const EXPORTS: &str = "# The NAS's own.\n/mnt/data 10.9.0.0/24(rw,no_subtree_check)\n\
                       /srv/media 10.9.0.0/24(ro,no_subtree_check)\n";
const USERS_COMPOSE_FILE: &str = r#"
services:
  nfs:
    image: old-server
    privileged: true
    environment:
      NFS_EXPORT_0: /mnt/data 10.9.0.0/24(rw,no_subtree_check,fsid=0)
    volumes: ["/srv/share:/mnt/data"]
    ports: ["2049:2049", "111:111", "111:111/udp", "32765:32765", "32765:32765/udp", "32767:32767", "32767:32767/udp",
            "4045:4045", "4045:4045/udp"]
"#;
/// Of Debian 12's programs, with their libraries.
const BUILD_THE_OLD_IMAGE: &str = r#"mkdir -p old/{bin,etc,run/rpcbind,var/lib/nfs/{rpc_pipefs,sm,sm.bak,v4recovery}}
    programs=$(echo /usr/sbin/{exportfs,rpcbind,rpc.mountd,rpc.nfsd,rpc.statd})
    libraries=$(chroot /srv/server ldd $programs | grep -o '/lib[^ ]*')
    chroot /srv/server tar -ch $programs $libraries /etc/{netconfig,passwd,group,protocols,rpc,services} | tar -xC old
    cp /bin/busybox old/bin; for name in sh mount touch sleep; do ln -s busybox old/bin/$name; done
    sed 's/ -N 4//' stand-in-server | install /dev/stdin old/start
    tar -cC old . | docker import -c 'ENTRYPOINT ["/start"]' - old-server"#;

/// On its kernel, the client's mount keeps lockd and the old server's NFSv3 locks.
#[test]
fn a_debian_12_nas_moves_in_and_back_with_its_handles_and_locks() {
    move_in_and_back(Image::Debian12Nfs, |_| {});
}

#[test]
fn a_debian_13_nas_moves_in_and_back_with_its_handles_and_locks() {
    move_in_and_back(Image::Debian13Nfs, |_| {});
}

#[test]
fn a_nas_with_the_newest_kernel_and_nfs_utils_moves_in_and_back() {
    move_in_and_back(Image::DebianTesting, |_| {});
}

#[test]
fn a_take_over_that_is_killed_loses_no_lock() {
    move_in_and_back(Image::Debian13Nfs, |site| {
        site.sh("NFSPREP_CRASH_AT=1 nfsprep serve").exits(137);
        site.sh("systemctl is-active nfs-server; ls /var/lib/nfs/sm.taken-over").is("active\nclient");
    });
}

fn move_in_and_back(image: Image, before_the_swap: impl Fn(&Site)) {
    let [try_it, keep_settings, swap, go_back, _, _] = blocks("docs/nas.md");
    let site = Site::new(image);
    site.guest.install_serve_unit(include_str!("../../../../packaging/config.toml"));
    site.guest.put("/etc/exports", EXPORTS);
    site.guest.put("/etc/exports.d/zfs.exports", "/srv/tank 10.9.0.2(rw,no_subtree_check)\n");
    site.sh("mkdir -pm777 /mnt/data /srv/{media,tank}; mount --bind /srv/share /mnt/data; echo film >/srv/media/file
             echo 127.0.0.1 $(hostname) >>/etc/hosts; touch /var/lib/nfs/{etab,rmtab}
             systemctl start rpcbind; systemctl enable --now nfs-server")
        .ok();
    site.hold_locks();
    site.client(
        "mkdir /mnt/{media,tank}; mount -o vers=4.2 10.9.0.1:/srv/media /mnt/media
                 mount -o vers=3 10.9.0.1:/srv/tank /mnt/tank",
    )
    .ok();
    let writers = site.start_writers();
    let all_goes_on = |event: &str| {
        eprintln!("{event}, the longest stalls were {:?} s", writers.each_ref().map(Writer::longest_pause));
        carry_on(&site, &writers);
        site.client("dd if=/mnt/media/file iflag=direct status=none; touch /mnt/tank/file").ok().is("film");
        site.sh("dmesg | grep -iE 'nfs.*(stale|fileid changed)'").exits(1);
        site.sh("cat /etc/exports").is(EXPORTS);
    };

    let threads = site.sh("pgrep -x nfsd").ok().stdout;
    site.guest.nfsprep("serve --dry-run").exits(1).prints("the host's own NFS server runs").prints("--take-over");
    let tried = site.sh(&try_it).ok().prints("serve would start");
    tried.prints("/mnt/data ").prints("/srv/media ").prints("/srv/tank ").prints("--manage-gids");
    site.sh(&keep_settings).ok();
    let report = site.guest.nfsprep("serve --dry-run --output json").ok().json();
    assert_eq!(report["differences"], serde_json::json!([]));
    site.sh("pgrep -x nfsd").is(&threads);
    site.sh("ls /var/lib/nfs").ok().lacks("serve");

    before_the_swap(&site);
    site.sh(&swap).ok();
    site.sh("dmesg; ls /var/lib/nfs").ok().lacks("cannot unmonitor").lacks("sm.taken-over");
    all_goes_on("moving in");
    site.sh("dmesg | grep -c 'all clients done reclaiming'").is("1");
    site.guest.nfsprep("exports").ok().prints("/srv/tank ");
    site.guest.nfsprep("clients").ok().prints("/mnt/data/lock3").prints("/mnt/data/lock4");
    site.is_refused("vers=3", "/srv");
    site.guest.wait_until("journalctl -u nfsprep-serve | grep 'refused 10.9.0.2 for /srv:'");
    site.sh("journalctl -u nfsprep-serve -t rpc.mountd -q").is("");
    site.sh("systemctl is-enabled nfs-server").is("disabled");
    site.guest.nfsprep("serve --dry-run").ok().prints("serve would start");

    site.sh(&go_back).ok();
    all_goes_on("moving back");
    site.sh("systemctl is-active nfs-server rpcbind nfsdcld | uniq; exportfs | grep -c /").is("active\n3");
    site.both_versions_work();
}

#[test]
fn nobody_waits_for_the_groups_that_the_server_before_looked_up() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("echo ann:x:1500:1500::/:/bin/sh >>/etc/passwd; echo staff2:x:2001:ann >>/etc/group
             install -d -g 2001 -m 770 /srv/share/staff")
        .ok();
    let as_user = |user: u32, command: &str| {
        site.client(&format!("setpriv --reuid {user} --regid {user} --clear-groups {command}"))
    };
    let old = start(&site.pod("old"), &format!("{TAKE_OVER} --manage-gids"));
    site.client("mount -o vers=3,nolock,noac 10.9.0.1:/mnt/data /mnt/3").ok();
    let server = start(&site.pod("new"), TAKE_OVER);
    stop(&old);

    // Only an answer to the kernel's question can give this user that group.
    as_user(1500, "touch /mnt/3/staff/file").ok();
    as_user(1501, "touch /mnt/3/of-a-stranger").ok();
    server.log().prints("Add --manage-gids to keep that");
    server.wait_until("! grep '^[0-9]' /proc/net/rpc/auth.unix.gid/content");
    as_user(1500, "touch /mnt/3/staff/later").fails().prints("Permission denied");
    as_user(1502, "touch /mnt/3/of-another").ok();
}

#[test]
fn ehoughs_compose_file_moves_in_and_back_on_a_bridge_network() {
    let [_, _, _, _, swap, go_back] = blocks("docs/nas.md");
    let site = Site::new(Image::Debian13Extras);
    site.guest.put_image(Flavour::Server, env!("CARGO_PKG_VERSION"), "/lab/dist/nfsprep-server-image.tar");
    site.guest
        .put("/lab/manifests/example/from-ehough.yaml", include_str!("../../../../manifests/example/from-ehough.yaml"));
    site.guest.put("/lab/stand-in-server", include_str!("../../../../xtask/guest/stand-in-server"));
    site.guest.put("/lab/compose.yaml", USERS_COMPOSE_FILE);
    site.sh(BUILD_THE_OLD_IMAGE).ok();
    site.sh("modprobe nfsd; sysctl fs.nfs.nlm_{tcp,udp}port=4045 fs.nfs.nlm_grace_period=10; docker compose up -d")
        .ok();
    site.guest.wait_until("docker compose logs | grep serving");
    site.client("mount -o vers=3 10.9.0.1:/mnt/data /mnt/3; mount -o vers=4.2 10.9.0.1:/ /mnt/4").ok();
    site.lock_both_mounts();
    let writers = site.start_writers();
    // The old image keeps no record of the locks, so their holders have to take them again.
    let all_goes_on_with_new_locks = || {
        writers.iter().for_each(Writer::wait_for_progress);
        site.sh("kill $(cat holder3 holder4); dmesg | grep -iE 'nfs.*(stale|fileid changed)'").exits(1);
        site.sh("dmesg -C").ok();
        site.lock_both_mounts();
        carry_on(&site, &writers);
    };

    site.sh(&swap).ok().prints("/mnt/data  serving");
    all_goes_on_with_new_locks();
    site.sh("docker compose logs").ok().prints("this container has a network of its own");
    site.sh("docker compose restart").ok();
    carry_on(&site, &writers);

    site.sh(&go_back).ok();
    site.sh("docker compose ps --format '{{.Image}}'").is("old-server");
    all_goes_on_with_new_locks();
}
