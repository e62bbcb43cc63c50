//! Disks that lie inside an export.

use super::disks::{Disks, EXPORTS};
use super::volumes::detach;
use crate::serve::*;

const PLAIN: &str = "/srv/disks 10.9.0.0/24(rw)\n";
const CROSSING: &str = "/srv/disks 10.9.0.0/24(rw,crossmnt)\n";

fn site() -> Site {
    Site::new(Image::Debian12Extras)
}

fn with_an_inner_disk(site: &Site) -> Disks<'_> {
    let disks = Disks::new(site);
    disks.make("inner", "ext4");
    site.sh("chmod 777 /srv/disks").ok();
    disks
}

/// Runs `script` in a new mount of the outer export, over each version.
fn in_the_outer_export(site: &Site, script: &str) -> [Outcome; 2] {
    ["3", "4.2"].map(|version| {
        site.client(&format!(
            "mount -o vers={version},nosharecache 10.9.0.1:/srv/disks /mnt/once; echo text >/mnt/once/outer"
        ))
        .ok();
        let outcome = site.client(&format!("cd /mnt/once; {script}"));
        site.client("umount -R /mnt/once").ok();
        outcome
    })
}

#[track_caller]
fn a_write_is_refused(site: &Site, path: &str, reasons: [&str; 2]) {
    for (outcome, reason) in in_the_outer_export(site, &format!("echo text >{path}")).into_iter().zip(reasons) {
        outcome.fails().prints(reason);
    }
}

#[track_caller]
fn a_write_arrives(site: &Site, path: &str) {
    in_the_outer_export(site, &format!("echo text >>{path}")).into_iter().for_each(|written| drop(written.ok()));
    site.sh(&format!("cat /srv/disks/{path}; rm /srv/disks/{path}")).ok().is("text\ntext");
}

const READ_ONLY: [&str; 2] = ["Read-only file system"; 2];
const DENIED: [&str; 2] = ["Permission denied", "Operation not permitted"];

#[test]
fn with_crossmnt_a_disk_is_waited_for_like_any_other() {
    let site = site();
    let disks = with_an_inner_disk(&site);
    site.sh("umount /srv/disks/inner; echo '/lab/inner /srv/disks/inner ext4 loop,noauto' >>/etc/fstab").ok();
    disks.export(CROSSING);
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.health(&server, "")
        .exits(3)
        .prints("/srv/disks/inner waits: the host's fstab has a disk for /srv/disks/inner");
    a_write_is_refused(&site, "inner/file", DENIED);
    site.is_refused("vers=3", "/srv/disks/inner");

    disks.mount("inner");
    site.sh(": >/etc/fstab").ok();
    site.wait_until_ready(&server);
    site.client("for v in 3 4; do mount -o vers=$v 10.9.0.1:/srv/disks /mnt/$v; done").ok();
    let writers = [3, 4].map(|v| Writer::start(&site.guest, &format!("/mnt/{v}/inner/steady{v}"), on_the_client));
    detach(&site, "inner");
    site.health(&server, "").exits(3).prints("the ext4 that /srv/disks/inner lay on is not mounted");
    disks.mount("inner");
    disks.carry_on("inner", &writers);

    // It is remembered over a restart.
    detach(&site, "inner");
    let server = disks.pod("nfs").restart("TERM", EXPORTS);
    server.wait_for(SERVING);
    site.sh("runc exec nfs nfsprep exports | grep '^/srv/disks/inner '").ok().prints("waiting");
    disks.mount("inner");
    disks.carry_on("inner", &writers);
    writers.into_iter().for_each(Writer::stop);
    site.guest.wait_until(&on_the_client("for v in 3 4; do ! mountpoint -q /mnt/$v || umount -R /mnt/$v; done"));
    disks.nothing_lies_beneath("inner");

    detach(&site, "inner");
    site.sh("runc exec nfs nfsprep exports --forget /srv/disks/inner").ok().lacks("waiting");
    site.health(&server, "").ok();
    a_write_arrives(&site, "inner/file");
}

#[test]
fn without_crossmnt_no_client_gets_the_disk_or_the_folder_beneath_it() {
    let site = site();
    site.add_another_client();
    let disks = with_an_inner_disk(&site);
    site.sh("echo secret >/srv/disks/inner/private; mkdir -pm777 /srv/disks/inner/deep/media").ok();
    disks.export(PLAIN);
    let server = start(&disks.pod("nfs"), EXPORTS);
    server.log().prints("a disk is mounted at /srv/disks/inner, inside an export without crossmnt");
    in_the_outer_export(&site, "ls -A inner").into_iter().for_each(|listed| drop(listed.ok().is("")));
    a_write_is_refused(&site, "inner/file", READ_ONLY);

    // A client removes the folder while the disk is away, and with it the cover.
    detach(&site, "inner");
    server.wait_for("the disk that belongs at /srv/disks/inner is not mounted");
    a_write_is_refused(&site, "inner/file", READ_ONLY);
    let cover = format!("grep exports/srv/disks/inner /proc/{}/mountinfo", daemon(&server, "rpc.mountd"));
    site.sh("kill -STOP $(<pods/nfs/pid); rmdir /srv/disks/inner; mkdir -m777 /srv/disks/inner").ok();
    site.sh(&cover).exits(1);
    server.signal("CONT");
    server.wait_until(&cover);
    site.health(&server, "").ok();
    a_write_is_refused(&site, "inner/file", READ_ONLY);
    disks.mount("inner");

    // An export of a folder on the disk shows no more of it.
    disks.reload(&server, &format!("{PLAIN}/srv/disks/inner/deep/media 10.9.0.0/24(rw)\n"));
    a_write_arrives(&site, "inner/deep/media/file");
    in_the_outer_export(&site, "ls -A inner").into_iter().for_each(|listed| drop(listed.ok().is("deep")));
    site.round_trip("vers=4.2", "/srv/disks/inner/deep/media", "/srv/disks/inner/deep/media");

    // Nor does an export of the disk to other clients.
    disks.reload(&server, &format!("{PLAIN}/srv/disks/inner 10.9.1.2(rw)\n"));
    a_write_is_refused(&site, "inner/file", DENIED);
    in_the_outer_export(&site, "cat inner/private").into_iter().for_each(|read| drop(read.fails().lacks("secret")));
    site.is_refused("vers=3", "/srv/disks/inner");
    for version in ["3", "4.2"] {
        let read = format!(
            "mount -o vers={version} 10.9.1.1:/srv/disks/inner /mnt/once; cat /mnt/once/private; umount /mnt/once"
        );
        site.other_client(&read).ok().is("secret");
    }

    // Its own clients cross into it, and wait for it.
    disks.reload(&server, &format!("{PLAIN}/srv/disks/inner 10.9.0.0/24(rw)\n"));
    a_write_arrives(&site, "inner/file");
    let writers = disks.start_writers("inner");
    detach(&site, "inner");
    site.health(&server, "").exits(3).prints("/srv/disks/inner waits");
    a_write_is_refused(&site, "inner/file", DENIED);
    disks.mount("inner");
    disks.carry_on("inner", &writers);
    disks.nothing_lies_beneath("inner");
}

#[test]
fn a_client_that_had_the_folder_before_its_disk_looks_again_and_a_file_beneath_is_a_fault() {
    let site = site();
    let disks = with_an_inner_disk(&site);
    detach(&site, "inner");
    disks.export(CROSSING);
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.client(
        "for v in 3 4; do mount -o vers=$v,actimeo=1 10.9.0.1:/srv/disks /mnt/$v; done
         for v in 3 4; do echo text >/mnt/$v/inner/early$v; done",
    )
    .ok();
    site.sh("mkfifo go").ok();
    site.client("(cd /mnt/3/inner; read -r </lab/go; echo text >late) >/dev/null 2>&1 &").ok();

    disks.mount("inner");
    site.sh("echo text >/srv/disks/inner/on-the-disk").ok();
    site.guest.wait_until(&on_the_client("cat /mnt/3/inner/on-the-disk /mnt/4/inner/on-the-disk"));
    site.health(&server, "").ok();

    // A program that works in the bare folder keeps its file handle.
    site.sh("echo >go").ok();
    let fault = "files have been written beneath the disk at /srv/disks/inner";
    server.wait_for(fault);
    let server = disks.pod("nfs").restart("TERM", EXPORTS);
    server.wait_for(SERVING);
    site.health(&server, "").exits(3).prints(fault);
    site.sh("mount --bind /srv/disks /mnt/once; mv /mnt/once/inner/late /srv/disks/inner/; umount /mnt/once").ok();
    site.wait_until_ready(&server);
}
