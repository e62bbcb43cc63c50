//! Package sources that are stale, dead or behind a proxy, and disks that are full.

use xtask::lab::Image;

use super::{MIRROR, assert_installed, assert_untouched, purge, with_a_tiny_client};

/// Nothing listens there. Once an address has refused apt, it gives up on all of that address's ports.
const DEAD: &str = "deb [trusted=yes] http://127.0.0.2:8000 ./";
const FORGET_LISTS: &str = "rm -f /var/lib/apt/lists/*Packages*";

#[test]
fn lists_are_refreshed_when_needed_and_the_real_cause_is_named() {
    let guest = with_a_tiny_client(Image::Debian12);
    guest.sh("rm requests; nfsprep ensure-nfs").ok();
    guest.sh("cat requests").ok().is("/nfs-common_1.deb None");

    // Stale lists, with a dead source beside the good one.
    purge(&guest);
    guest.put("/etc/apt/sources.list", format!("{DEAD}\n{MIRROR}\n"));
    guest.sh("offer-deb nfs-common 2; nfsprep ensure-nfs").ok().prints("404");
    assert_installed(&guest, 2);

    // No network: apt's refresh only warns and exits 0, and its install then blames the package's name.
    purge(&guest);
    guest.put("/etc/apt/sources.list", DEAD);
    guest.sh(&format!("{FORGET_LISTS}; apt-get update")).ok();
    let report = guest.nfsprep("ensure-nfs --output json").exits(1).json().to_string();
    assert!(report.contains("sources cannot be reached") && report.contains("127.0.0.2:8000"), "{report}");
    assert_untouched(&guest);

    // An outage that passes.
    guest.put("/etc/apt/sources.list", MIRROR);
    guest.sh("touch outage; nfsprep ensure-nfs").ok().prints("503");
    assert_installed(&guest, 2);
}

#[test]
fn a_missing_file_and_a_full_disk_leave_the_host_untouched() {
    let guest = with_a_tiny_client(Image::Debian12);
    guest.sh("mv repo/nfs-common_1.deb .; nfsprep ensure-nfs").exits(1).prints("even after a refresh");
    guest.sh("mv nfs-common_1.deb repo/").ok();

    guest.sh("fallocate -l $(($(df -B1 --output=avail / | tail -1) - 4000000)) filler").ok();
    guest.nfsprep("ensure-nfs").exits(1).prints("the disk is full");
    guest.sh("rm filler; cd /var/cache/apt/archives; mount -t tmpfs -o size=4k none .; echo full >$PWD/filler").ok();
    guest.nfsprep("ensure-nfs").exits(1).prints("the disk is full").prints("/var/cache/apt/archives");
    guest
        .sh("umount /var/cache/apt/archives; mount --bind -o ro /usr /usr; nfsprep ensure-nfs")
        .exits(1)
        .prints("read-only");
    assert_untouched(&guest);
    guest.nfsprep("revert").ok().lacks("package nfs-common");

    // A full /run/nfsprep is no such cause.
    guest.sh("umount -l /usr; mount -t tmpfs -o size=4k none /run/nfsprep; cat /dev/zero >/run/nfsprep/full").fails();
    guest.nfsprep("ensure-nfs").ok().prints("Setting up nfs-common");
    assert_installed(&guest, 1);
    guest.sh("ls -A /var/lib/nfsprep").is("ensure-nfs.applied\nensure-nfs.json");
}

#[test]
fn only_proxy_variables_are_passed_on_and_their_credentials_stay_secret() {
    let guest = with_a_tiny_client(Image::Debian12);
    // Only the proxy can reach this source.
    guest.put("/etc/apt/sources.list", DEAD);
    guest.put(
        "/lab/postinst",
        r#"env >/lab/environment; echo "the proxy is $http_proxy"
           readlink /proc/self/fd/0 >/lab/stdin
           setpriv --reuid nobody --regid nogroup --clear-groups env -i sh -c \
             'systemctl show nfsprep-install; grep -rh . /run/nfsprep /run/systemd/transient; ps axeww' >/lab/public 2>&1"#,
    );
    let pod = guest
        .pod()
        .env("HTTP_PROXY", "http://ann:hunter2@127.0.0.1:8000")
        .env("POD_TOKEN", "private")
        .env("APT_CONFIG", "/nowhere");
    for (pod, flags) in [(pod.clone(), ""), (pod.volume("/", "/host"), "--host-root /host")] {
        // From a file, or the process list would show the test's own copy of the password.
        guest.put("/lab/pod", pod.script(&format!("nfsprep ensure-nfs {flags}")));
        guest.sh("bash pod").ok().prints("the proxy is http://***@127.0.0.1:8000").lacks("hunter2");
        assert_installed(&guest, 1);
        guest.sh("grep deb requests").ok().prints("Basic YW5uOmh1bnRlcjI=");
        guest.sh("cat environment").ok().prints("hunter2").lacks("POD_TOKEN").lacks("KUBERNETES").lacks("APT_CONFIG");
        guest.sh("cat stdin").ok().is("/dev/null");
        guest.sh("cat public").ok().prints("apt-get").lacks("hunter2");
        guest.sh("journalctl -b -o verbose; grep -rh . /run/nfsprep /var/lib/nfsprep").lacks("hunter2");
        guest.sh("dpkg --purge nfs-common; rm requests environment public /var/cache/apt/archives/*.deb").ok();
    }
}
