//! A volume is made, filled, grown and deleted, beside a neighbour that notices nothing.

use super::*;

const SIZE: &str = "df -m --output=size /mnt/small | tail -1";

#[test]
fn on_xfs_a_volume_holds_its_size_keeps_its_room_and_is_let_go() {
    live(&start(Image::Debian12Claims, FileSystem::Xfs));
}

#[test]
fn on_ext4_and_a_newer_kernel_it_does_the_same() {
    live(&start(Image::Debian13Nfs, FileSystem::Ext4));
}

#[test]
fn on_the_newest_kernel_it_does_the_same() {
    live(&start(Image::DebianTesting, FileSystem::Ext4));
}

fn live(nas: &PrivateNas) {
    let neighbour = Neighbour::start(nas);
    let file = nas.claim_and_mount("small", "nfsprep", "10Mi");
    root_gets_its_size_and_no_more(nas);
    it_grows_while_mounted(nas, &file);
    reserved_room_stays_reserved(nas, &file);
    what_does_not_fit_is_refused(nas);
    a_deleted_one_is_let_go_although_a_client_holds_it(nas, &file);
    neighbour.carries_on();
    nas.site.cold_starts().is("1");
    nas.nfsprep("health").ok();
    nas.nfsprep("doctor --claims /volumes").ok().prints("no problem");
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

/// Fills the volume, and checks that it has taken from 95 to 105 percent of `mebibytes`.
#[track_caller]
fn holds(nas: &PrivateNas, mebibytes: u32) {
    let fill = format!("dd if=/dev/zero of=/mnt/small/fill bs=256K count={} oflag=direct,dsync", mebibytes * 8);
    nas.site.client(&fill).fails().prints("No space left");
    let percent = format!("$(stat -c %s /mnt/small/fill) * 100 / ({mebibytes} << 20)");
    nas.site.client(&format!("(( p = {percent} )); echo $p; (( p >= 95 && p <= 105 )); rm /mnt/small/fill")).ok();
}

fn root_gets_its_size_and_no_more(nas: &PrivateNas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    cluster.wait_for_event_about("small", "SizeEnforced").prints("16Mi is enforced, and its room is reserved");
    cluster.sh("kubectl get pvc small -o jsonpath={.status.capacity.storage}").is("16Mi");
    site.client("ls -A /mnt/small; stat -c '%u %g %a' /mnt/small").ok().is("0 0 777");
    site.client(&format!("size=$({SIZE}); echo $size; (( size == 16 || size == 17 ))")).ok();
    holds(nas, 16);
}

fn it_grows_while_mounted(nas: &PrivateNas, file: &str) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.client("head -c 3M /dev/urandom | tee /lab/precious >/mnt/small/precious").ok();
    for mebibytes in [70, 1500] {
        cluster.sh(&resize("small", &format!("{mebibytes}Mi"))).ok();
        cluster.wait_until(&format!(
            "kubectl wait pvc/small --for jsonpath={{.status.capacity.storage}}={mebibytes}Mi --timeout 20s"
        ));
        site.client(&format!(
            "size=$({SIZE}); echo $size; (( size >= {mebibytes} && size * 100 <= {mebibytes} * 103 ))"
        ))
        .ok();
        site.sh(&is_reserved(file)).ok();
        if mebibytes == 70 {
            holds(nas, 70);
        }
    }
    site.client(
        "[ $(df --output=itotal /mnt/small | tail -1) -ge $((1500 * 64)) ]; cmp /lab/precious /mnt/small/precious",
    )
    .ok();
    site.guest.wait_until(&format!(r#"{METRICS} | grep -E '^nfsprep_claim_used_bytes.*claim="small".* 3[0-9]{{6}}$'"#));
}

fn reserved_room_stays_reserved(nas: &PrivateNas, file: &str) {
    let site = &nas.site;
    // With no `provision` to take the room back.
    nas.stop(&["provision"]);
    site.sh(&format!(
        "mount $(losetup -nO NAME -j {file}) /mnt/once; fstrim /mnt/once || true; umount /mnt/once; fstrim -a"
    ))
    .ok();
    site.sh(&is_reserved(file)).ok();
    nas.provisioner().spawn(PrivateNas::PROVISION).wait_for("providing");
    site.sh(&format!("sleep 12; fallocate --punch-hole -o 1400M -l 64M {file}")).ok();
    site.guest.wait_until(&is_reserved(file));
}

fn what_does_not_fit_is_refused(nas: &PrivateNas) {
    let cluster = &nas.cluster;
    cluster.add_class("unlimited", json!({"parameters": {"sizes": "ignored"}}));
    for (name, class, size, cause) in [
        ("large", "nfsprep", "3Gi", "that takes 3.11 GiB of the disk, which has 2."),
        ("huge", "nfsprep", "1Pi", "at most 15.00 TiB"),
        ("unlimited", "unlimited", "1Gi", "always has a size"),
    ] {
        cluster.apply(claim(name, class, size));
        cluster.wait_for_event_about(name, "ProvisioningFailed").prints(cause);
    }
    cluster.sh(&resize("neighbour", "3Gi")).ok();
    cluster.wait_for_event_about("neighbour", "VolumeResizeFailed").prints("left to reserve. Enlarge the disk");
    nas.site.sh(&format!("ls {HOME}/private {HOME}/records | grep -c pvc-")).is("4");
    cluster.sh(&format!("kubectl delete pvc huge unlimited; {}", resize("neighbour", "17Mi"))).ok();
}

fn a_deleted_one_is_let_go_although_a_client_holds_it(nas: &PrivateNas, file: &str) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.client(
        "dd if=/dev/zero of=/mnt/small/gone bs=1M count=40 conv=fsync; rm /mnt/small/gone
                 flock /mnt/small/held sh -c 'touch /lab/held; exec sleep infinity' >/dev/null 2>&1 &",
    )
    .ok();
    site.guest.wait_until("[ -e held ]");
    cluster.sh("kubectl delete pvc small").ok();
    let trashed = in_the_trash(file);
    site.guest.wait_until(&format!("[ -e {trashed} ]"));
    site.client("touch /mnt/small/new").fails().prints("Stale file handle");
    site.sh(&format!("{DEVICES} | grep -x $(stat -c %i {trashed})")).exits(1);
    site.sh(&format!("du -m {trashed}; [ $(du -m {trashed} | cut -f1) -le 10 ]; debugfs -R 'cat data/precious' {trashed} | cmp - precious"))
        .ok();

    // Its room goes to the claim that has waited for it.
    cluster.wait_until_bound("large");
    cluster.add_class("at-once", json!({"parameters": {"keepDeleted": "0", "uid": "5", "gid": "6", "mode": "2770"}}));
    let brief = nas.claim_and_mount("brief", "at-once", "200Mi");
    site.client("stat -c '%u %g %a' /mnt/brief; flock /mnt/brief/held sh -c 'touch /lab/again; exec sleep infinity' >/dev/null 2>&1 &")
        .is("5 6 2770");
    site.guest.wait_until("[ -e again ]; df -m --output=avail /srv/disk | tail -1 >free");
    cluster.sh("kubectl delete pvc brief").ok();
    site.guest.wait_until("[ $(df -m --output=avail /srv/disk | tail -1) -ge $(($(<free) + 200)) ]");
    site.guest.wait_until(&format!("[ -z \"$(find {HOME} -name \"$(basename {brief} .ext4)*\")\" ]"));
}

#[test]
fn a_disk_that_cannot_reserve_is_promised_no_more_than_it_has() {
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext3);
    let file = nas.claim_and_mount("first", "nfsprep", "2Gi");
    nas.site.sh(&is_reserved(&file)).fails();
    nas.site.client("echo text | dd of=/mnt/first/file conv=fsync").ok();
    nas.cluster.apply(claim("second", "nfsprep", "2Gi"));
    nas.cluster.wait_for_event_about("second", "ProvisioningFailed").prints("which has 1.");
    nas.claim_and_mount("third", "nfsprep", "1Gi");
}
