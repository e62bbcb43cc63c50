//! Private volumes: how soon one is bound, how fast it is, and how the server's costs grow with their number.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use xtask::lab::{FileSystem, Guest, Image, PrivateNas, claim, on_the_client};

use super::agent::cpu_microseconds;
use super::samples::{Samples, number, timed};
use super::targets::Targets;

const TURNS: usize = 9;
const IDLE: Duration = Duration::from_secs(60);
/// With each, its least speed against a folder.
const WORK: [(&str, &str, f64); 3] = [
    ("writing 64 MiB", "dd if=/dev/zero of=large bs=1M count=64 conv=fsync status=none", 0.9),
    ("reading 64 MiB", "dd if=large of=/dev/null bs=1M status=none", 0.75),
    ("200 synced writes of 4 KiB", "dd if=/dev/zero of=small bs=4k count=200 oflag=dsync status=none", 0.4),
];
const GANESHA: &str = "NFS_CORE_PARAM { Protocols = 4; NFS_Port = 2050; Enable_NLM = false; Enable_RQUOTA = false; }
NFSv4 { Graceless = true; }
EXPORT { Export_Id = 1; Path = /srv/same/data; Pseudo = /same; Access_Type = RW; Squash = None; FSAL { Name = VFS; } }\n";
/// The server of folders gets a network of its own, and a link like that of the others.
const LINK: &str = "pid=$(<pods/folders/pid); ip -n client link add front type veth peer name back netns $pid
    ip -n client address add 10.7.0.2/24 dev front; ip -n client link set front up
    nsenter -n -t $pid sh -ec 'ip address add 10.7.0.1/24 dev back; ip link set back up'";

pub fn speed(binary: &Path, targets: &mut Targets) {
    let nas = &PrivateNas::prepare(Guest::with_nfsprep(Image::Debian12Extras, binary), FileSystem::Ext4);
    nas.site.sh("umount /srv/disk").ok();
    nas.site.guest.mount_a_new_disk_of("200G", FileSystem::Ext4, "/srv/disk");
    nas.start_all();
    until_bound(nas, targets);

    // On the guest's own disk, so that a folder has no loop device beneath it.
    nas.stop(&["provision", "nfs", "hold"]);
    nas.site.guest.wait_until("umount /srv/disk");
    nas.site.sh(&format!("mkdir -p -m 700 {}", PrivateNas::HOME)).ok();
    nas.start_all();
    throughput(nas, targets);
}

fn until_bound(nas: &PrivateNas, targets: &mut Targets) {
    nas.cluster.add_class("at-once", json!({"parameters": {"keepDeleted": "0"}}));
    for size in ["1Gi", "100Gi"] {
        let mut times = Samples::default();
        for _ in 0..5 {
            let started = Instant::now();
            nas.cluster.apply(claim("timed", "at-once", size));
            nas.cluster.sh("kubectl wait pvc/timed --for jsonpath={.status.phase}=Bound --timeout 2m").ok();
            times.add_seconds(started.elapsed().as_secs_f64());
            nas.cluster.sh("kubectl delete pvc timed").ok();
            nas.site.guest.wait_until(&format!("[ -z \"$(ls {}/records)\" ]", PrivateNas::HOME));
        }
        println!("from a claim of {size} to Bound: {times}");
        targets.judge("the median", times.median() / 1000.0, " s", 3.0);
    }
}

fn throughput(nas: &PrivateNas, targets: &mut Targets) {
    let site = &nas.site;
    let file = nas.claim_and_mount("private", "nfsprep", "1Gi");
    site.guest.put("/etc/ganesha/ganesha.conf", GANESHA);
    site.sh(&format!("mkdir /srv/same; mount $(losetup -nO NAME -j {file}) /srv/same; systemctl start nfs-ganesha"))
        .ok();
    site.sh("mkdir -p /srv/state; echo folders >/srv/state/server-name").ok();
    let folders = site.pod("folders").image("/lab/shipped").no_host_network();
    folders
        .spawn("nfsprep serve /mnt/data --allow * --nfs-versions 4.2 --options no_root_squash")
        .wait_for("serving NFS");
    site.sh(LINK).ok();
    site.client("mkdir /mnt/{folder,ganesha}; mount -o vers=4.2 10.7.0.1:/mnt/data /mnt/folder").ok();
    site.guest.wait_until(&on_the_client("mount -o retry=0,vers=4.2,port=2050 10.9.0.1:/same /mnt/ganesha"));
    let places = ["private", "folder", "ganesha"];
    for (title, command, against_a_folder) in WORK {
        let mut times = <[Samples; 3]>::default();
        // A first turn is not counted, and each starts with another server. No read comes from a cache.
        for turn in 0..=TURNS {
            for index in (0..places.len()).map(|step| (turn + step) % places.len()) {
                let place = places[index];
                let script = format!(
                    "mkdir -p /mnt/{place}/{place}; cd /mnt/{place}/{place}; sync; echo 1 >/proc/sys/vm/drop_caches; {}",
                    timed(command)
                );
                let seconds = number(&site.guest, &on_the_client(&script)) / 1e6;
                if turn > 0 {
                    times[index].add_seconds(seconds);
                }
            }
        }
        println!("{title}");
        places.iter().zip(&times).for_each(|(place, samples)| println!("  {place}: {samples}"));
        let [private, folder, ganesha] = times.map(|samples| samples.median());
        targets.judge_floor("speed, of a folder's", folder / private, against_a_folder);
        targets.judge_floor("speed, of nfs-ganesha's", ganesha / private, 1.0);
    }
}

pub fn growth(binary: &Path, targets: &mut Targets) {
    let nas = &PrivateNas::prepare(Guest::with_nfsprep(Image::Debian12Nfs, binary), FileSystem::Ext4);
    nas.site.sh("umount /srv/disk").ok();
    nas.site.guest.mount_a_new_disk_of("20G", FileSystem::Ext4, "/srv/disk");
    nas.start_all();
    make(nas, 0..3);
    nas.mount("c2");
    let (idle_with_3, start_with_3) = (idle_millicores(nas), cold_start(nas, "c2"));
    let making_30 = make(nas, 3..33);
    let memory_with_33 = used_mebibytes(nas);
    let making_300 = making_30 + make(nas, 33..303);
    let memory_of_each = (used_mebibytes(nas) - memory_with_33) / 270.0;
    let idle_with_300 = idle_millicores(nas);
    // The volume that would be attached last.
    let last = nas.cluster.sh("kubectl get pv -o jsonpath={.items[-1].spec.claimRef.name}").ok().stdout;
    nas.mount(&last);
    let start_with_300 = cold_start(nas, &last);

    println!("making 30 volumes takes {making_30:.1} s, and 300 take {making_300:.1} s");
    targets.judge("the second, of the first", making_300 / making_30, "x", 12.0);
    targets.judge("memory for each", memory_of_each, " MiB", 1.0);
    println!("from a cold start to a client's write: {start_with_3:.1} s with 3, and {start_with_300:.1} s with 300");
    targets.judge("the difference", start_with_300 - start_with_3, " s", 2.0);
    println!("idle CPU: {idle_with_3:.1} millicores with 3, and {idle_with_300:.1} with 300");
    targets.judge("the second, of the first", idle_with_300 / idle_with_3, "x", 2.0);
}

/// In seconds. The claims are made while `provision` is stopped, so that the time is not that of `kubectl`.
fn make(nas: &PrivateNas, numbers: std::ops::Range<usize>) -> f64 {
    let (provision, count) = (nas.site.guest.running_pod("provision"), numbers.end);
    provision.wait_for("providing");
    provision.signal("STOP");
    let items = Vec::from_iter(numbers.map(|number| claim(&format!("c{number}"), "nfsprep", "16Mi")));
    nas.cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    let started = Instant::now();
    provision.signal("CONT");
    nas.cluster.wait_until(&format!("[ $(kubectl get pv --no-headers | grep -c Bound) = {count} ]"));
    started.elapsed().as_secs_f64()
}

/// Of the whole guest, since most of it is the kernel's.
fn used_mebibytes(nas: &PrivateNas) -> f64 {
    let used = "awk '/^MemTotal/ { all = $2 } /^MemAvailable/ { print (all - $2) / 1024 }' /proc/meminfo";
    number(&nas.site.guest, &format!("sleep 10; sync; echo 3 >/proc/sys/vm/drop_caches; sleep 2; {used}"))
}

/// Of all three containers.
fn idle_millicores(nas: &PrivateNas) -> f64 {
    let guest = &nas.site.guest;
    let used = || {
        ["nfs", "hold", "provision"].map(|name| cpu_microseconds(guest, &guest.running_pod(name))).iter().sum::<f64>()
    };
    sleep(Duration::from_secs(35));
    let before = used();
    sleep(IDLE);
    (used() - before) / IDLE.as_micros() as f64 * 1e3
}

/// In seconds, as the median of three. The client connects as soon as the port is open, so its back-off is not in the figure.
fn cold_start(nas: &PrivateNas, claim: &str) -> f64 {
    let mut times = Samples::default();
    let mount = nas.cluster.mount_command(claim);
    for _ in 0..3 {
        nas.site.client("umount -a -t nfs4").ok();
        nas.stop(&["nfs"]);
        nas.site.guest.wait_until("losetup >devices; ! grep pvc- devices");
        nas.pod("nfs").spawn(PrivateNas::SERVE);
        let write = on_the_client(&format!("{mount}; echo text | dd of=/mnt/{claim}/file conv=fsync status=none"));
        let since_the_start = "$(($(date +%s%6N) - $(date -r pods/nfs/config.json +%s%6N)))";
        let script =
            format!("until grep -q 'serving NFS' pods/nfs/stderr; do sleep 0.1; done; {write}; echo {since_the_start}");
        times.add_seconds(number(&nas.site.guest, &script) / 1e6);
    }
    times.median() / 1000.0
}
