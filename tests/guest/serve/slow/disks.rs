//! Disks that come late, go away and die.

use super::volumes::{detach, mount_a_remote_volume, with_the_disks};
use crate::serve::*;

pub const EXPORTS: &str = "nfsprep serve --exports-file /config/exports --grace 10";
/// As ext4 and XFS do after an error that they cannot recover from.
const SHUT_DOWN: &str = "xfs_io -x -c shutdown";

/// Loop devices, mounted under `/srv/disks`.
pub struct Disks<'a>(&'a Site);

impl<'a> Disks<'a> {
    pub fn new(site: &'a Site) -> Self {
        site.sh("mkdir /srv/disks /srv/config; mount --bind --make-shared /srv/disks /srv/disks; modprobe loop").ok();
        Self(site)
    }

    pub fn make(&self, name: &str, file_system: &str) {
        let size = if file_system == "ext4" { "32M" } else { "300M" };
        self.0
            .sh(&format!("truncate -s {size} {name}; mkfs.{file_system} -q {name}; mkdir -pm777 /srv/disks/{name}"))
            .ok();
        self.mount(name);
    }

    pub fn mount(&self, name: &str) {
        self.0.sh(&format!("mount -o loop {name} /srv/disks/{name}; chmod 777 /srv/disks/{name}")).ok();
    }

    /// It follows the guest's mounts there, and has the folder of [`Self::export`] at `/config`.
    pub fn pod(&self, name: &str) -> Pod<'a> {
        with_the_disks(self.0.pod(name)).volume("/srv/config", "/config")
    }

    pub fn export(&self, text: &str) {
        self.0.guest.put("/srv/config/exports", text);
    }

    /// Returns once the server has loaded the file.
    #[track_caller]
    pub fn reload(&self, server: &RunningPod, text: &str) {
        let count = format!("grep -c 'reloaded the exports' {}/stderr", server.folder);
        let before = self.0.sh(&count).stdout;
        self.export(text);
        server.wait_until(&format!("[ $({count}) -gt {} ]", before.trim()));
    }

    /// Looks past whatever is mounted.
    #[track_caller]
    pub fn nothing_lies_beneath(&self, name: &str) {
        self.0.sh(&format!("unshare -m sh -c 'mount --bind /srv/disks /mnt/once; ls -A /mnt/once/{name}'")).ok().is("");
    }

    /// One of each version, on mounts at the client's `/mnt/NAME3` and `/mnt/NAME4`.
    pub fn start_writers(&self, name: &str) -> [Writer<'a>; 2] {
        [3, 4].map(|version| {
            let place = format!("/mnt/{name}{version}");
            self.0
                .client(&format!("mkdir -p {place}; mount -o vers={version} 10.9.0.1:/srv/disks/{name} {place}"))
                .ok();
            Writer::start(&self.0.guest, &format!("{place}/{}{version}", name.replace('/', "-")), on_the_client)
        })
    }

    #[track_caller]
    pub fn carry_on(&self, name: &str, writers: &[Writer]) {
        for writer in writers {
            writer.wait_for_progress();
            writer.assert_complete_in(&self.0.guest, &format!("/srv/disks/{name}"));
        }
    }
}

/// As a privileged container has them.
pub fn with_block_devices(pod: Pod) -> Pod {
    (0..4).fold(pod, |pod, number| pod.volume(&format!("/dev/loop{number}"), &format!("/dev/loop{number}")))
}

#[test]
fn an_export_waits_alone_for_its_disk_and_so_do_its_clients() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    // Linux 6.1 gives no delegation for a file that is written to, so nothing holds this disk between two writes.
    disks.make("usb", "ext4");
    disks.export("/mnt/data 10.9.0.0/24(rw)\n/srv/disks/usb 10.9.0.0/24(rw)\n/mnt/data/later 10.9.0.0/24(rw)\n");
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.health(&server, "").exits(3).prints("/mnt/data/later waits: /mnt/data/later does not exist");
    site.hold_locks();
    let (others, writers) = (site.start_writers(), disks.start_writers("usb"));

    // A folder that is made, removed and made again.
    for _ in 0..2 {
        site.sh("mkdir -m777 /srv/share/later").ok();
        site.wait_until_ready(&server);
        site.round_trip("vers=3", "/mnt/data/later", "/srv/share/later");
        site.sh("rmdir /srv/share/later").ok();
        site.health(&server, "").exits(3).prints("/mnt/data/later waits");
    }
    site.sh("mkdir -m777 /srv/share/later").ok();

    detach(&site, "usb");
    site.health(&server, "")
        .exits(3)
        .prints("/srv/disks/usb waits: the ext4 that /srv/disks/usb lay on is not mounted");
    site.is_refused("vers=3", "/srv/disks/usb");
    server.signal("HUP");
    server.wait_for("reloaded the exports");
    carry_on(&site, &others);
    disks.mount("usb");
    disks.carry_on("usb", &writers);
    site.wait_until_ready(&server);
    site.cold_starts().is("1");

    // A restart while it is away, as at a boot with a late disk.
    detach(&site, "usb");
    stop(&server);
    let server = start(&disks.pod("nfs"), EXPORTS);
    server.wait_until("unshare -m sh -c 'mount -t nfsd nfsd /mnt; grep -a Y /mnt/v4_end_grace /proc/fs/lockd/nlm_end_grace' | wc -l | grep 2");
    disks.mount("usb");
    server.wait_for("/srv/disks/usb is served again");
    // It went while nobody held a file there.
    server.log().lacks("the grace period waits");
    disks.carry_on("usb", &writers);
    disks.nothing_lies_beneath("usb");
}

#[test]
fn a_disk_is_kept_for_open_files_and_another_waits_until_it_is_asked_for() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    site.sh("truncate -s 32M other; mkfs.ext4 -q other").ok();
    disks.export("/mnt/data 10.9.0.0/24(rw)\n/srv/disks/usb 10.9.0.0/24(rw)\n");
    let server = start(&disks.pod("nfs"), EXPORTS);
    let forget = || site.sh("runc exec nfs nfsprep exports --forget /srv/disks/usb");
    site.client(
        "mount -o vers=4.2 10.9.0.1:/srv/disks/usb /mnt/4; exec 3>/mnt/4/open
         sleep infinity >/dev/null 2>&1 & echo $! >/lab/holder",
    )
    .ok();

    site.sh("umount /srv/disks/usb").ok();
    site.health(&server, "").exits(3).prints("was unmounted, and stays in use").prints("of 10.9.0.2");
    site.client("echo kept >/mnt/4/file; kill $(</lab/holder)").ok();
    site.guest.wait_until("[ -z \"$(losetup -j usb)\" ]");
    site.cold_starts().is("1");

    site.sh("mount -o loop other /srv/disks/usb; chmod 777 /srv/disks/usb").ok();
    site.health(&server, "").exits(3).prints("another disk is mounted at /srv/disks/usb");
    site.is_refused("vers=3", "/srv/disks/usb");
    server.signal("HUP");
    site.wait_until_ready(&server);
    site.round_trip("vers=3", "/srv/disks/usb", "/srv/disks/usb");

    site.sh("umount /srv/disks/usb").ok();
    disks.mount("usb");
    site.health(&server, "").exits(3).prints("another disk");
    forget().ok().prints("serving");
    site.sh("cat /srv/disks/usb/file").is("kept");
    site.round_trip("vers=3", "/srv/disks/usb", "/srv/disks/usb");

    // Nothing but --forget has the folder beneath it served.
    detach(&site, "usb");
    stop(&server);
    let server = start(&disks.pod("nfs"), EXPORTS);
    site.is_refused("vers=3", "/srv/disks/usb");
    disks.nothing_lies_beneath("usb");
    forget().ok();
    site.round_trip("vers=3", "/srv/disks/usb", "/srv/disks/usb");
    site.sh("runc exec nfs nfsprep exports --forget /nowhere").exits(1).prints("/nowhere is not exported");

    // A disk that is mounted over a folder that is served, and one with no UUID.
    let writers = disks.start_writers("usb");
    disks.mount("usb");
    server.wait_for("/srv/disks/usb waits: another disk");
    let beneath = "unshare -m sh -c 'mount --bind /srv/disks /mnt/once; cat /mnt/once/usb/usb?' | wc -l";
    let written = site.sh(beneath).ok().stdout;
    site.round_trip("vers=3", "/mnt/data", "/srv/share");
    site.sh(beneath).is(&written);
    site.sh("umount /srv/disks/usb").ok();
    disks.carry_on("usb", &writers);
    writers.into_iter().for_each(Writer::stop);
    site.sh("mount -t tmpfs -o mode=777 memory /srv/disks/usb").ok();
    site.wait_until_ready(&server);
    site.round_trip("vers=3", "/srv/disks/usb", "/srv/disks/usb");
}

#[test]
fn a_container_that_does_not_follow_the_host_serves_nothing_beneath_a_disk_and_gives_the_cure() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("usb", "ext4");
    site.sh("umount /srv/disks/usb").ok();
    let pod = site.pod("nfs").volume("/srv/disks/usb", "/mnt/usb");
    let pod = pod.edit(|config| config["linux"]["rootfsPropagation"] = "rprivate".into());
    let with_mountpoint = "nfsprep serve /mnt/usb --allow 10.9.0.0/24 --options mountpoint";
    let command = format!("{SERVE} /mnt/usb");

    pod.clone().no_host_pid().run(with_mountpoint).exits(1).prints("nothing is mounted at /mnt/usb").prints("rslave");
    site.sh("echo '/lab/usb /srv/disks/usb ext4 loop,noauto' >>/etc/fstab").ok();
    let server = start(&pod, &command);
    site.health(&server, "").exits(3).prints("the host's fstab has a disk for /srv/disks/usb, which is not mounted");
    disks.mount("usb");
    site.health(&server, "").exits(3).prints("this container sees the folder beneath it").prints("HostToContainer");
    site.is_refused("vers=4.2", "/mnt/usb");
    site.both_versions_work();
    stop(&server);

    let server = start(&pod, with_mountpoint);
    site.round_trip("vers=3", "/mnt/usb", "/srv/disks/usb");
    site.sh("umount /srv/disks/usb; : >/etc/fstab").ok();
    site.health(&server, "").exits(3).prints("this container still has it mounted").prints("rslave");
    stop(&server);

    // With neither the option, nor fstab, nor the host in sight, it still remembers.
    let server = start(&pod.no_host_pid(), &command);
    site.health(&server, "").exits(3).prints("the ext4 that /mnt/usb lay on is not mounted").prints("rslave");
    site.is_refused("vers=3", "/mnt/usb");
    disks.nothing_lies_beneath("usb");
}

#[test]
fn green_means_that_the_disk_works_and_the_check_leaves_it_alone() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("ext4", "ext4");
    disks.make("xfs", "xfs");
    disks.export("/mnt/data 10.9.0.0/24(rw)\n/srv/disks/ext4 10.9.0.0/24(rw)\n/srv/disks/xfs 10.9.0.0/24(rw)\n");
    let server = start(&with_block_devices(disks.pod("nfs")), EXPORTS);

    // XFS writes to its log a few times before it is idle, and a freeze brings that about at once.
    site.sh("for fs in ext4 xfs; do fsfreeze -f /srv/disks/$fs; fsfreeze -u /srv/disks/$fs; done; sync").ok();
    site.wait_until_ready(&server);
    let requests = "awk '{ print $1, $5 }' /sys/block/loop0/stat; awk '{ print $1 }' /sys/block/loop1/stat";
    let before = site.sh(requests).ok().stdout;
    site.sh("mount -t tmpfs elsewhere /mnt/once; umount /mnt/once").ok();
    (0..5).for_each(|_| drop(site.health(&server, "").ok()));
    site.sh(requests).is(&before);

    site.sh("fsfreeze -f /srv/disks/xfs").ok();
    server.wait_for("the disk of /srv/disks/xfs is frozen");
    site.health(&server, "").exits(3).prints("fsfreeze --unfreeze /srv/disks/xfs");
    site.both_versions_work();
    site.sh("fsfreeze -u /srv/disks/xfs").ok();
    site.wait_until_ready(&server);

    for name in ["ext4", "xfs"] {
        site.client(&format!("mount -o vers=3 10.9.0.1:/srv/disks/{name} /mnt/3; echo one >/mnt/3/file")).ok();
        site.client("flock /mnt/3/lock sh -c 'echo $PPID $$ >/lab/holder; exec sleep infinity' >/dev/null 2>&1 &").ok();
        site.guest.wait_until("grep ' 07:0' /proc/locks; sync");
        site.sh(&format!("{SHUT_DOWN} /srv/disks/{name}")).ok();
        site.health(&server, "").exits(3).prints(&format!("the disk of /srv/disks/{name} does not work"));
        server.wait_for(&format!("the disk of /srv/disks/{name} has failed, so these have lost their locks"));
        site.guest.nfsprep("doctor server --nfsd-mount transient").exits(3).prints("does not work");
        site.client("(echo two >>/mnt/3/file; echo $? >/lab/done) >/dev/null 2>&1 &").ok();
        detach(&site, name);
        site.sh("[ ! -e done ]").ok();
        disks.mount(name);
        site.guest.wait_until("[ -s done ]");
        site.sh(&format!("cat done /srv/disks/{name}/file; rm done; kill $(<holder)")).is("0\none\ntwo");
        site.guest.wait_until(&on_the_client("umount /mnt/3"));
    }

    site.sh("mount -o remount,errors=remount-ro /srv/disks/ext4; echo test >/sys/fs/ext4/loop0/trigger_fs_error").ok();
    site.health(&server, "").exits(3).prints("the disk of /srv/disks/ext4 has turned read-only");
}

#[test]
fn file_handles_stay_whether_or_not_the_block_device_can_be_opened_and_whatever_is_added() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    let names = ["ext4", "xfs", "ext4b", "xfsb"];
    names.into_iter().for_each(|name| disks.make(name, name.trim_end_matches('b')));
    let export = |count: usize, more: &str| {
        let lines: String = names[..count].iter().map(|name| format!("/srv/disks/{name} 10.9.0.0/24(rw)\n")).collect();
        disks.export(&(lines + more));
    };
    let mount = |names: &[&str]| {
        let each = "mkdir /mnt/$name$v; mount -o vers=$v,noac 10.9.0.1:/srv/disks/$name /mnt/$name$v";
        site.client(&format!("for name in {}; do for v in 3 4; do {each}; done; done", names.join(" "))).ok();
    };
    let handles_work = || {
        site.client("for place in /mnt/{ext4,xfs}*; do echo $RANDOM >$place/file; done; ls /mnt/above")
            .ok()
            .prints("ext4");
        site.sh("dmesg | grep -i 'fileid changed'").exits(1);
    };
    let command = format!("{EXPORTS} --take-over");

    // Two are first served with their devices in sight, and two without.
    export(2, "");
    let first = start(&with_block_devices(disks.pod("first")), &command);
    mount(&names[..2]);
    site.client("mkdir /mnt/above; mount -o vers=4.2,noac,nosharecache 10.9.0.1:/srv/disks /mnt/above").ok();
    export(4, "");
    let second = start(&disks.pod("second"), &command);
    stop(&first);
    mount(&names[2..]);
    handles_work();
    let third = start(&with_block_devices(disks.pod("third")), &command);
    stop(&second);
    handles_work();

    stop(&third);
    export(4, "/mnt/data 10.9.0.0/24(rw)\n");
    start(&disks.pod("cold"), &command);
    handles_work();
}

#[test]
fn a_re_export_that_hangs_is_taken_out_and_one_with_long_handles_is_named() {
    let site = Site::new(Image::Debian12Extras);
    // The handles of a folder are longer than those of the top of a file system.
    site.sh("truncate -s 128M btrfs; mkfs.btrfs -q btrfs; mkdir /srv/btrfs; mount -o loop btrfs /srv/btrfs
             mkdir -m777 /srv/btrfs/share; mount --bind /srv/btrfs/share /srv/share")
        .ok();
    mount_a_remote_volume(&site);
    site.sh("mkdir -m777 /srv/local").ok();
    let pod = site.pod("nfs").volume("/srv/local", "/mnt/data").volume("/srv/remote", "/mnt/remote");
    let server = start(&pod, &format!("{SERVE} /mnt/remote"));
    site.health(&server, "").ok();
    site.sh("mkdir /srv/remote/folder").ok();
    server.wait_for("the file handles of its files are too long for NFSv3");
    site.health(&server, "").exits(3).prints("--nfs-versions 4");
    site.client("mount -o vers=4.2,noac 10.9.0.1:/mnt/remote /mnt/4; ls /mnt/4").is("folder");

    site.sh("iptables -A OUTPUT -d 10.8.0.1 -j DROP").ok();
    server.wait_for("/mnt/remote waits: /mnt/remote does not answer");
    site.round_trip("vers=3", "/mnt/data", "/srv/local");
    site.sh("iptables -F OUTPUT").ok();
    site.client("ls /mnt/4").ok().is("folder");
}
