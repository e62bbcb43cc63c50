//! Exports files as people have them, and as they change.

use crate::serve::*;

/// Waits for the log's `count`th line that has `text`.
#[track_caller]
fn logs(server: &RunningPod, text: &str, count: usize) {
    server.wait_until(&format!("[ $(grep -cF {} {}/stderr) -ge {count} ]", quote(text), server.folder));
}

#[test]
fn a_reload_takes_access_away_whatever_else_is_wrong_and_never_gives_it_by_accident() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -m777 /srv/share/{a,b}").ok();
    let write = |text: &str| site.guest.put("/srv/config/exports", text);
    write("/mnt/data/a 10.9.0.2(rw) 10.8.0.2(rw)\n/mnt/data/b 10.9.0.2(rw)\n");
    let server =
        start(&site.pod("nfs").volume("/srv/config", "/config"), "nfsprep serve --exports-file /config/exports");
    site.client("mount -o vers=3 10.9.0.1:/mnt/data/b /mnt/3").ok();
    let writer = Writer::start(&site.guest, "/mnt/3/steady", on_the_client);

    write("/mnt/data/a 10.8.0.2(rw)\n/mnt/data/b 10.9.0.2(rw,nonsense)\n/mnt/gone *\n");
    server.wait_for("reloaded the other exports");
    site.is_refused("vers=3", "/mnt/data/a");
    site.is_refused("vers=4.2", "/mnt/data/a");
    writer.wait_for_progress();
    site.guest.nfsprep("doctor server --nfsd-mount transient").prints("line 2: bad options");

    write("/mnt/data/b 10.9.0.2(rw)\n/mnt/data/a");
    server.wait_for("a client is missing, which would open /mnt/data/a to everyone");
    site.is_refused("vers=3", "/mnt/data/a");

    write("");
    server.wait_for("/mnt/data/b waits: /config/exports is empty");
    site.is_refused("vers=3", "/mnt/data/b");
    write("/mnt/data/b 10.9.0.2(rw)\n");
    writer.wait_for_progress();
    writer.assert_complete_in(&site.guest, "/srv/share/b");
    site.wait_until_ready(&server);
    stop(&server);

    for replace in ["sed -i", "sed -i.old"] {
        let server = start(&site.pod("nfs").volume("/srv/config/exports", "/etc/exports"), "nfsprep serve");
        site.sh(&format!("{replace} s/rw/rw/ /srv/config/exports")).ok();
        server.signal("HUP");
        server.wait_for("/etc/exports was replaced on the host").lacks("reloaded the");
        site.health(&server, "").exits(3).prints("Bind the folder that holds the file");
        stop(&server);
    }
}

#[test]
fn a_name_is_tried_again_and_keeps_its_last_address() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("cp /lab/root/etc/hosts hosts").ok();
    let pod = site.pod("nfs").volume("/lab/hosts", "/etc/hosts");
    let command = "nfsprep serve /mnt/data --allow late --grace 10";
    let server = start(&pod, command);
    site.health(&server, "").exits(3).prints("none of the clients of /mnt/data resolves: late");
    site.sh("echo '10.9.0.2 late' >>hosts").ok();
    site.wait_until_ready(&server);
    site.hold_locks();
    let writers = site.start_writers();

    site.sh("grep -v late hosts >rest; cat rest >hosts").ok();
    server.signal("HUP");
    server.wait_for("the client late no longer resolves, and keeps its last address");
    site.both_versions_work();
    stop(&server);
    let server = start(&pod, command);
    site.health(&server, "").ok();
    carry_on(&site, &writers);
}

#[test]
fn the_usual_folder_of_files_is_read_and_watched_unless_the_exports_are_named() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -m777 /srv/share/{office,guests,tank}").ok();
    let exports = "/mnt/data/office 10.9.0.0/24(rw,fsid=0)\n/mnt/data/guests 10.8.0.0/24(ro,fsid=0)\n\
                   \"/mnt/data/office\" 10.9.0.0/24(rw,fsid=0)\n/mnt/data/guests 10.7.*(ro)\n";
    site.guest.put("/lab/root/etc/exports", exports);
    site.guest.put("/srv/more/zfs.exports", "/mnt/data/tank 10.9.0.2(rw)\n");
    let pod = site.pod("nfs").volume("/srv/more", "/etc/exports.d");
    let server = start(&pod, "nfsprep serve --exports-file /etc/exports");
    let setting = "--exports-file /etc/exports --exports-file /etc/exports.d";
    server
        .log()
        .prints("line 3: /mnt/data/office is exported to 10.9.0.0/24 a second time")
        .prints("Write 10.7.0.0/16");
    server.log().prints("/etc/exports.d/zfs.exports is not read").prints(setting);
    site.guest.nfsprep("doctor server --nfsd-mount transient").prints("/etc/exports.d/zfs.exports is not read");
    site.is_refused("vers=3", "/mnt/data/tank");
    site.round_trip("vers=4.2", "/", "/srv/share/office");
    site.sh("touch /srv/share/guests/welcome; ip address add 10.8.0.1/24 dev lo
             mount -o vers=4.2 10.8.0.1:/ /mnt/once; ls /mnt/once; umount /mnt/once")
        .is("welcome");
    stop(&server);

    let server = start(&pod, "nfsprep serve --grace 10");
    server.log().lacks("is not read");
    site.round_trip("vers=3,nolock", "/mnt/data/tank", "/srv/share/tank");
    site.sh("mv /srv/more/zfs.exports{,.off}").ok();
    logs(&server, "reloaded the exports", 1);
    server.wait_for("zfs.exports.off is skipped, since its name does not end in .exports");
    site.is_refused("vers=3", "/mnt/data/tank");
    site.guest.put("/srv/more/cockpit.exports", "/mnt/data/tank client(rw)\n");
    logs(&server, "reloaded the exports", 2);
    site.round_trip("vers=3,nolock", "/mnt/data/tank", "/srv/share/tank");
}

#[test]
fn with_manage_gids_the_twentieth_group_counts_and_an_overlay_is_told_its_option() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("echo many:x:1500:1500::/:/bin/sh >>/lab/root/etc/passwd
             for gid in {2001..2020}; do echo g$gid:x:$gid:many; done >>/lab/root/etc/group
             install -d -g 2020 -m 770 /srv/share/twentieth")
        .ok();
    let write = "mount -o vers=3 10.9.0.1:/mnt/data /mnt/once; trap 'umount /mnt/once' EXIT
                 setpriv --reuid 1500 --regid 1500 --groups $(seq -s, 2001 2020) touch /mnt/once/twentieth/file";
    let server = start(&site.pod("nfs"), SERVE);
    site.client(write).fails().prints("Permission denied");
    stop(&server);
    let server = start(&site.pod("nfs"), &format!("{SERVE} --manage-gids"));
    site.client(write).ok();
    stop(&server);

    let overlay = "mkdir -p /srv/{lower,upper,work,merged}; chmod 777 /srv/upper
                   mount -t overlay -o lowerdir=/srv/lower,upperdir=/srv/upper,workdir=/srv/work";
    let (pod, command) = (
        site.pod("nfs").volume("/srv/merged", "/mnt/merged"),
        "nfsprep serve /mnt/merged --allow 10.9.0.2 --manage-gids",
    );
    site.sh(&format!("{overlay} overlay /srv/merged")).ok();
    pod.run(command).exits(1).prints("Mount the overlay with the options index=on,nfs_export=on");
    site.sh(&format!("umount /srv/merged; {overlay},index=on,nfs_export=on overlay /srv/merged")).ok();
    start(&pod, command);
    site.round_trip("vers=4.2", "/mnt/merged", "/srv/merged");
}

#[test]
fn a_reload_and_the_list_of_clients_catch_up_after_a_shortage_of_descriptors() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -m777 /srv/share/{a,b}").ok();
    site.guest.put("/srv/config/exports", "/mnt/data/a 10.9.0.2(rw)\n");
    let server =
        start(&site.pod("nfs").volume("/srv/config", "/config"), "nfsprep serve --exports-file /config/exports");
    let allow_descriptors =
        |count: u32| site.sh(&format!("prlimit -p $(<{}/pid) --nofile={count}:", server.folder)).ok();

    allow_descriptors(8);
    site.guest.put("/srv/config/exports", "/mnt/data/b 10.9.0.2(rw)\n");
    server.wait_for("the new exports are not in force yet");
    server.wait_for("clients are neither remembered nor woken for now");
    allow_descriptors(1024);

    site.guest.wait_until(&on_the_client("mount -o vers=3,retry=0 10.9.0.1:/mnt/data/b /mnt/3"));
    site.is_refused("vers=3", "/mnt/data/a");
    server.wait_until("grep -F 10.9.0.2: /srv/state/clients/connections.json");
    site.wait_until_ready(&server);
}

#[test]
fn a_wildcard_for_addresses_admits_nobody_and_the_log_offers_the_network() {
    let site = Site::new(Image::Debian12Nfs);
    site.guest.put("/srv/config/exports", "/mnt/data 10.9.0.*(rw)\n");
    let server =
        start(&site.pod("nfs").volume("/srv/config", "/config"), "nfsprep serve --exports-file /config/exports");
    server.log().prints("10.9.0.0/24");
    site.is_refused("vers=3", "/mnt/data");
}

#[test]
fn a_slip_opens_nothing_and_costs_only_its_own_export() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh("mkdir -m777 /srv/share/{public,private}").ok();
    let write = |private: &str| {
        site.guest.put("/srv/config/exports", format!("/mnt/data/public *(rw)\n/mnt/data/private {private}\n"))
    };
    write("10.8.0.2 (rw)");
    let server = start(
        &site.pod("nfs").volume("/srv/config", "/config"),
        "nfsprep serve --exports-file /config/exports --grace 10",
    );
    let is_closed = || {
        site.guest.wait_until("runc exec nfs nfsprep health >said || grep -F '`/mnt/data/private 10.8.0.2(rw)`' said");
        site.health(&server, "").exits(3);
        site.health(&server, "--any").ok();
        site.is_refused("vers=3", "/mnt/data/private");
        site.is_refused("vers=4.2", "/mnt/data/private");
        site.round_trip("vers=3,nolock", "/mnt/data/public", "/srv/share/public");
    };
    is_closed();
    write("10.8.0.2(rw)");
    site.wait_until_ready(&server);
    write("10.8.0.2 (rw)");
    site.guest.wait_until("runc exec nfs nfsprep health >said || true; grep refused said");
    is_closed();

    site.sh("rmdir /srv/share/private; rm -r /srv/share/public").ok();
    site.guest.wait_until("runc exec nfs nfsprep health --any >said || true; grep 'not serving' said");
}
