use crate::serve::*;

/// A server in a network of its own, at 10.8.0.1, whose `/mnt/data` the guest has at `/srv/remote`.
pub fn mount_a_remote_volume(site: &Site) {
    let behind = site.guest.pod().name("behind").image("/lab/root").no_host_network();
    let behind = behind.volume("/srv/share", "/mnt/data").volume("/srv/behind", "/var/lib/nfs");
    start(&behind, "nfsprep serve /mnt/data --allow 10.8.0.2 --nfs-versions 4 --options no_root_squash");
    site.sh("pid=$(</lab/pods/behind/pid); ip link add front type veth peer name back netns $pid
             ip address add 10.8.0.2/24 dev front; ip link set front up
             nsenter -n -t $pid sh -c 'ip address add 10.8.0.1/24 dev back; ip link set back up'
             mkdir /srv/remote; mount -o vers=4.2,noac 10.8.0.1:/mnt/data /srv/remote")
        .ok();
}

#[test]
fn a_re_export_keeps_its_handles_on_another_device_and_its_slowness_kills_no_daemon() {
    let site = Site::new(Image::Debian12Nfs);
    mount_a_remote_volume(&site);
    let pod = site.guest.pod().name("nfs").image("/lab/root").volume("/srv/remote", "/mnt/data");
    let pod = pod.volume("/srv/remote/state", "/var/lib/nfs");
    pod.run(&format!("{SERVE} --options subtree_check")).exits(1).prints("is itself an NFS mount");
    let server = start(&pod, SERVE);
    server.log().prints("Its clients mount with vers=3,nolock");
    // Other nodes may have this state folder too.
    site.sh("ls /srv/share/state /srv/share/state/nodes | xargs")
        .is("/srv/share/state: nodes /srv/share/state/nodes: pod");
    site.client("mount -o vers=3,nolock,noac 10.9.0.1:/mnt/data /mnt/3; echo one >/mnt/3/file").ok();

    let device = site.sh("stat -c %d /srv/remote").ok().stdout;
    stop(&server);
    site.sh("umount /srv/remote; mount -t tmpfs spacer /mnt/4; mount -o vers=4.2,noac 10.8.0.1:/mnt/data /srv/remote")
        .ok();
    assert_ne!(site.sh("stat -c %d /srv/remote").ok().stdout, device);
    let server = start(&pod, SERVE);
    site.client("echo two >>/mnt/3/file; cat /mnt/3/file").ok().is("one\ntwo");

    // statd and nfsdcld move to a stand-in for the state folder, which hangs too.
    let daemons = "pgrep -P $(</lab/pods/nfs/pid) 'rpcbind|mountd'";
    let before = site.sh(daemons).ok().stdout;
    site.sh("iptables -A OUTPUT -d 10.8.0.1 -j DROP").ok();
    site.client("mount -o vers=3,nolock 10.9.0.1:/mnt/data/unseen /mnt/once >/dev/null 2>&1 &").ok();
    server.wait_for("mountd does not answer");
    // These checks, which each wait for mountd, take longer than a daemon may be silent.
    for _ in 0..4 {
        site.health(&server, "").exits(3).prints("/mnt/data does not answer");
    }
    site.health(&server, "--live").ok();
    site.sh("iptables -F OUTPUT").ok();
    site.wait_until_ready(&server);
    site.sh(daemons).is(&before);
}

/// A file system at `/srv/disks/NAME` for each of `names`, on loop devices in that order.
pub fn make_disks(site: &Site, names: &str) {
    site.sh(&format!(
        "mkdir /srv/disks; mount --bind --make-shared /srv/disks /srv/disks; modprobe loop
         for disk in {names}; do truncate -s 16M $disk; mke2fs -qt ext4 $disk; mkdir /srv/disks/$disk
           mount -o loop $disk /srv/disks/$disk; chmod 777 /srv/disks/$disk; done"
    ))
    .ok();
}

/// What the guest unmounts there goes in the pod too.
pub fn with_the_disks(pod: Pod) -> Pod {
    pod.following("/srv/disks")
}

/// A loop device goes once nothing at all holds its file system.
#[track_caller]
pub fn detach(site: &Site, disk: &str) {
    site.sh(&format!("umount /srv/disks/{disk}")).ok();
    site.guest.wait_until(&format!("[ -z \"$(losetup -j {disk})\" ]"));
}

#[test]
fn a_volume_can_be_detached_after_its_export_is_removed_and_after_a_stop() {
    let site = Site::new(Image::Debian12Nfs);
    site.add_another_client();
    make_disks(&site, "a b");
    site.sh("printf '/srv/disks/%s(rw)\\n' 'a other' 'b client' >/srv/exports").ok();
    let pod = with_the_disks(site.pod("nfs")).volume("/srv/exports", "/etc/exports");
    let server = start(&pod, "nfsprep serve --grace 10");
    let lock = "flock /mnt/once/lock sleep infinity >/dev/null 2>&1 &";
    site.other_client(&format!("mount -o vers=4.2 10.9.1.1:/srv/disks/a /mnt/once; {lock}")).ok();
    site.client(&format!("mount -o vers=3 10.9.0.1:/srv/disks/b /mnt/once; {lock}")).ok();
    site.guest.wait_until("[ $(grep -c ' 07:0' /proc/locks) -ge 2 ]");
    // A file system with a UUID keeps the handles that any other server would give.
    site.sh("grep /disks/b /proc/net/rpc/nfsd.export/content").ok().prints("uuid=").lacks("fsid=");

    site.sh("echo '/srv/disks/b client(rw)' >/srv/exports").ok();
    server.wait_for("the disk of /srv/disks/a is no longer served, and stays busy");
    site.wait_until_ready(&server);
    site.sh("runc exec nfs nfsprep clients --evict 10.9.1.2").ok();
    detach(&site, "a");
    site.cold_starts().is("1");
    site.guest.wait_until("grep ' 07:01:' /proc/locks");
    // So the next restart tells it too.
    site.sh("ls /srv/state/sm").is("client");

    // The client's mount keeps lockd's thread, and Linux 6.1 would then keep this lock.
    stop(&server).lacks("may keep");
    site.nothing_is_left();
    detach(&site, "b");
}
