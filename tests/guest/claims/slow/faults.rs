//! The disk is late, gone, frozen, read-only or full.

use super::*;

const MOUNT: &str = "mount -o loop,prjquota disk.img /srv/volumes";
const READY: &str = "curl -sS 127.0.0.1:12052/readyz";

#[test]
fn claims_wait_for_a_faulty_disk_and_nothing_is_made_beneath_it() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let restart = format!("systemctl restart {}", Nas::UNIT);
    let waits_and_then_goes_on = |name: &str, cause: &str, cure: &str| {
        cluster.apply(claim(name, "nfsprep", "1Mi"));
        stays_pending(nas, name, cause);
        site.guest.wait_until(&format!("{READY} | grep 'not ready: the disk'"));
        site.sh(cure).ok();
        format!("/srv/volumes/{}", cluster.wait_until_bound(name))
    };
    let nothing_is_beneath = format!("[ -z \"$(ls -A /srv/volumes)\" ]; {MOUNT}");

    // Before the first volume, only fstab tells.
    site.sh("echo '/lab/disk.img /srv/volumes xfs loop,prjquota,nofail 0 0' >>/etc/fstab; umount /srv/volumes").ok();
    site.guest.nfsprep("doctor --claims /srv/volumes").exits(3).prints("which is not mounted");
    let first = waits_and_then_goes_on("first", "fstab has a disk", &nothing_is_beneath);

    // A claim that is deleted meanwhile keeps its volume until its folder has gone.
    site.guest.wait_until("grep published /srv/volumes/.nfsprep/records/*");
    site.guest.wait_until(&format!("sed -i /disk.img/d /etc/fstab; umount /srv/volumes; {restart}"));
    cluster.sh("kubectl delete pvc first").ok();
    waits_and_then_goes_on("second", "had volumes and has no .nfsprep", &nothing_is_beneath);
    wait_until_deleted(nas, &first);
    site.sh(&format!("ls -d {}", in_the_trash(&first))).ok();

    site.guest.wait_until("mount -o remount,ro /srv/volumes");
    waits_and_then_goes_on("third", "is read-only", "mount -o remount,rw /srv/volumes");

    site.sh("fsfreeze --freeze /srv/volumes").ok();
    cluster.apply(claim("fourth", "nfsprep", "1Mi"));
    cluster.wait_for_event_about("fourth", "ProvisioningFailed").prints("does not answer");
    site.sh(&format!("{READY}; curl -fsS 127.0.0.1:12052/healthz; fsfreeze --unfreeze /srv/volumes"))
        .is("not ready: the disk\nok");
    cluster.wait_until_bound("fourth");

    nas.add_class("at-once", json!({"parameters": {"keepDeleted": "0"}}));
    let hog = nas.claim("hog", "at-once", "1Ti");
    site.guest.nfsprep("doctor --claims /srv/volumes").ok().prints("can fill up before its claims do");
    site.guest.wait_until("! grep '\"new\"' /srv/volumes/.nfsprep/records/*");
    site.sh(&format!(
        "for size in 1G 64M 4M 256K 16K 4K; do while fallocate -l $size {hog}/$((++n)); do :; done; done"
    ))
    .ok();
    site.guest.nfsprep("doctor --claims /srv/volumes").exits(3).prints("the disk is full");
    cluster.apply(claim("fifth", "nfsprep", "1Mi"));
    stays_pending(nas, "fifth", "the disk is full");
    site.guest.wait_until(&format!("{READY} | grep 'not ready: room on the disk'"));
    let second = format!("/srv/volumes/{}", cluster.wait_until_bound("second"));
    cluster.sh("kubectl delete pvc second").ok();
    wait_until_deleted(nas, &second);
    site.sh(&format!("ls -d {}", in_the_trash(&second))).ok();
    cluster.sh("kubectl delete pvc hog").ok();
    let fifth = format!("/srv/volumes/{}", cluster.wait_until_bound("fifth"));

    site.guest.wait_until("! grep '\"new\"' /srv/volumes/.nfsprep/records/*");
    site.sh(&format!("mv {fifth} /srv/volumes/renamed")).ok();
    cluster.wait_for_event_about("fifth", "VolumeBroken").prints("is gone");
    site.guest.nfsprep("doctor --claims /srv/volumes").exits(3).prints("lost their folder");
    cluster.sh("kubectl delete pvc fifth").ok();
    nas.wait_for_log(&format!("deleted {}, whose files were not there", volume_of(&fifth)));

    site.guest.wait_until("umount /srv/volumes");
    waits_and_then_goes_on("afresh", "`mkdir -m 700 /srv/volumes/.nfsprep`", "mkdir -m 700 /srv/volumes/.nfsprep");
}
