//! Private volumes, judged by a client and by the guest's own kernel.

mod clones;
mod conversion;
mod faults;
mod guards;
mod judges;
mod kills;
mod life;
mod monitoring;
mod nas;
mod returns;

use xtask::lab::{Guest, Image, Pod, PrivateNas, Writer, on_the_client};

use super::*;

const HOME: &str = PrivateNas::HOME;
const ALL: [&str; 3] = ["provision", "nfs", "hold"];
/// A line for each loop device that can still reach a volume's file: the file's inode.
const DEVICES: &str = "losetup -nO BACK-INO,OFFSET,BACK-FILE | awk '$2 == 0 && /pvc-/ { print $1 }'";

fn start(image: Image, file_system: FileSystem) -> PrivateNas {
    PrivateNas::start(Guest::start(image), file_system)
}

/// It gets the guest's PID namespace, since a PID 1 cannot be killed from inside its own.
fn able_to_kill_itself(pod: Pod) -> Pod {
    pod.edit(|config| config["linux"]["namespaces"].as_array_mut().unwrap().retain(|it| it["type"] != "pid"))
}

fn in_the_trash(file: &str) -> String {
    file.replace("/private/", "/trash/")
}

/// A command that succeeds if the disk has blocks for all of the file.
fn is_reserved(file: &str) -> String {
    format!("stat -c '%b * 512 >= %s' {file} | tee /dev/stderr | xargs -I. bash -c '(( . ))'")
}

/// A pod of another tenant, which holds a lock and writes all along.
struct Neighbour<'a> {
    nas: &'a PrivateNas,
    writer: Writer<'a>,
}

impl<'a> Neighbour<'a> {
    fn start(nas: &'a PrivateNas) -> Self {
        nas.claim_and_mount("neighbour", "nfsprep", "16Mi");
        nas.site.guest.put("/lab/lock-user", include_str!("../../../../../xtask/guest/lock-user"));
        nas.site.client("/lab/lock-user busy /mnt/neighbour/locked >/lab/lock.times 2>/lab/lock.errors &").ok();
        nas.site.guest.wait_until("[ -s lock.times ]");
        Self { nas, writer: Writer::start(&nas.site.guest, "/mnt/neighbour/steady", on_the_client) }
    }

    /// It has had no error, and still has its lock: the write of one who has lost that fails.
    #[track_caller]
    fn carries_on(&self) {
        let site = &self.nas.site;
        self.writer.wait_for_progress();
        site.sh("wc -l <lock.times >before").ok();
        site.guest.wait_until("[ -s lock.errors ] || [ $(wc -l <lock.times) -gt $(($(<before) + 1)) ]");
        site.sh("cat lock.errors").ok().is("");
        let count = self.writer.times().len();
        site.client(&format!("dd if=/mnt/neighbour/steady iflag=direct bs=1M status=none | head -n {count} | cmp - <(seq -f %07.0f {count})"))
            .ok();
    }
}

/// Ends the pod, and has e2fsck read every volume in full.
#[track_caller]
fn nothing_outlives_the_pod_and_nothing_is_damaged(nas: &PrivateNas) {
    nas.stop(&ALL);
    nas.site.guest.wait_until("losetup | tee /dev/stderr >devices; ! grep pvc- devices");
    nas.site
        .sh(&format!(
            "for file in $(find {HOME} -name '*.ext4'); do
               e2fsck -p -E journal_only $file || [ $? = 1 ]; e2fsck -fn $file
             done; umount /srv/disk"
        ))
        .ok();
}

/// The guest has lost power, and has only its disks.
fn boot_again(nas: &mut PrivateNas) {
    nas.site.guest.power_cut();
    nas.site.sh("mount -o loop disk.img /srv/disk; modprobe nfsd").ok();
    nas.cluster.connect_at_its_own_address(&nas.site.guest);
    nas.pod("hold").spawn("nfsprep hold");
}
