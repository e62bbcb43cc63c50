//! Installing must not hurt the node.

use xtask::lab::{Guest, Image};

use super::{STATUS, assert_installed, assert_untouched, purge, with_a_tiny_client};

/// Holds the install halfway until `/lab/go` exists.
const HALFWAY: &str = "echo halfway; cat /proc/self/cgroup >/lab/cgroup; until [ -e /lab/go ]; do sleep 1; done";

#[test]
fn an_install_outlives_its_pod_and_is_joined() {
    let guest = with_a_tiny_client(Image::Debian12);
    guest.put("/lab/postinst", format!("dd if=/dev/zero of=/dev/null bs=160M count=1 || exit; {HALFWAY}"));
    let pod = guest.pod().memory_mib(128);

    let stopped = pod.spawn("nfsprep ensure-nfs");
    stopped.wait_for("halfway");
    stopped.signal("TERM");
    stopped.wait().exits(1).prints("unfinished    package nfs-common").prints("1 change unfinished");
    let deleted = pod.spawn("nfsprep ensure-nfs");
    deleted.wait_for("joining the install");
    deleted.kill();
    guest.wait_until("grep nfsprep-install.service cgroup");

    let restarted = pod.spawn("nfsprep ensure-nfs");
    restarted.wait_for("joining the install");
    restarted.signal("TERM");
    restarted.wait().exits(1).prints("signal");
    guest.nfsprep("ensure-nfs --timeout 3s").exits(1).prints("the deadline passed").prints("goes on");
    guest.nfsprep("revert --timeout 3s").exits(1).prints("the deadline passed");
    guest.nfsprep("check client").exits(3).lacks("--repair-packages");
    guest.sh("pgrep -x dpkg").ok();

    let last = pod.spawn("nfsprep ensure-nfs");
    last.wait_for("joining the install");
    guest.sh("touch go").ok();
    last.wait().ok();
    assert_installed(&guest, 1);
    guest.sh("cat installs; systemctl list-units --all --no-legend 'nfsprep*'").ok().is("configured");

    // Through --host-root there is no systemd to ask: the install is the pod's child, and the deadline spares it too.
    purge(&guest);
    guest.put("/lab/postinst", HALFWAY);
    guest.pod().name("chroot").no_host_pid().volume("/", "/host").nfsprep("ensure-nfs --host-root /host").ok();
    assert_installed(&guest, 1);
    guest.sh("cat cgroup").ok().is("0::/pods/chroot");

    purge(&guest);
    guest.put("/lab/postinst", HALFWAY);
    guest.sh("rm go; nfsprep ensure-nfs --host-root / &>first & echo $! >first.pid").ok();
    guest.wait_until("grep halfway first");
    guest.sh("kill $(<first.pid)").ok();
    guest.nfsprep("ensure-nfs --host-root / --timeout 8s").exits(1).prints("the deadline passed");
    guest.sh("pgrep -x dpkg; touch go; nfsprep ensure-nfs --host-root /").ok();
    assert_installed(&guest, 1);
    guest.sh("cat installs").ok().is("configured");
}

#[test]
fn locks_are_awaited_and_an_interrupted_dpkg_is_repaired_only_on_request() {
    let guest = with_a_tiny_client(Image::Debian12);
    guest.put(
        "/lab/updater",
        "#!/usr/bin/perl\nopen F, '>>', shift; fcntl F, 7, $l = pack 'sx30', 1 or die; open R, '>held'; sleep;",
    );
    let hold = |lock: &str| {
        let holder =
            guest.sh(&format!("rm -f held; ./updater {lock} &>updater.log & echo $!")).ok().stdout.trim().to_owned();
        guest.wait_until("[ -e held ]");
        holder
    };
    for lock in ["/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock"] {
        let holder = hold(lock);
        let inode = guest.sh(&format!("stat -c%i {lock}")).ok().stdout;
        guest
            .pod()
            .nfsprep("ensure-nfs --timeout 5s")
            .exits(1)
            .prints(lock)
            .prints("updater")
            .prints(&holder)
            .prints("nothing changed");
        guest.sh(&format!("kill {holder}; stat -c%i {lock}")).ok().is(&inode);
        assert_untouched(&guest);
    }
    let holder = hold("/var/lib/dpkg/lock");
    let waiting = guest.pod().spawn("nfsprep ensure-nfs");
    waiting.wait_for("waiting for /var/lib/dpkg/lock");
    guest.sh(&format!("kill {holder}")).ok();
    waiting.wait().ok();
    assert_installed(&guest, 1);

    purge(&guest);
    guest.sh("echo 'kill -KILL $PPID' >postinst; dpkg -i repo/nfs-common_1.deb").fails();
    guest.sh("rm postinst").ok();
    guest.nfsprep("check client").exits(3);
    guest.nfsprep("ensure-nfs").exits(1).prints("dpkg --configure -a").prints("--repair-packages");
    guest.nfsprep("ensure-nfs --repair-packages --dry-run").ok();
    guest.sh(STATUS).ok().is("half-configured 1");
    guest.nfsprep("ensure-nfs --repair-packages").ok();
    assert_installed(&guest, 1);

    purge(&guest);
    guest.put("/lab/postinst", "echo the script of the package failed; exit 1");
    guest.nfsprep("ensure-nfs").exits(1).prints("the script of the package failed").prints("1 change unfinished");
    guest.sh("cat installs").ok().is("configured");
}

#[test]
fn records_and_files_must_agree_and_nothing_else_changes() {
    let guest = with_a_tiny_client(Image::Debian13);
    guest.sh("offer-deb bystander 1; dpkg -i repo/*.deb; echo edited >/etc/nfs.conf").ok();

    // On record, with its helper gone. The source has moved on since.
    guest.sh("offer-deb bystander 2; offer-deb nfs-common 2; rm /usr/sbin/mount.nfs").ok();
    guest.nfsprep("check client").exits(3);
    guest.nfsprep("ensure-nfs").ok();
    assert_installed(&guest, 2);
    guest.sh("cat /etc/nfs.conf; dpkg-query -W -f '${source:Upstream-Version}' bystander").ok().is("edited\n1");

    // A helper that is there and does not run.
    guest.sh("echo garbage >/usr/sbin/mount.nfs").ok();
    guest.nfsprep("check client").exits(3);
    guest.nfsprep("ensure-nfs").ok();
    assert_installed(&guest, 2);

    // The helper, with no record.
    guest.sh("cp /usr/sbin/mount.nfs .; dpkg -r nfs-common; cp mount.nfs /usr/sbin/").ok();
    guest.nfsprep("check client").exits(3);
    guest.nfsprep("ensure-nfs").ok();
    assert_installed(&guest, 2);

    purge(&guest);
    guest.sh("offer-deb nfs-common 3 'Conflicts: bystander'").ok();
    guest.nfsprep("ensure-nfs").exits(1).prints("would remove another package");
    guest.sh("dpkg-query -W -f '${db:Status-Status}' bystander").ok().is("installed");
    assert_untouched(&guest);

    // Neither a pattern nor apt's suffix for "remove" is a package's name.
    for name in ["bystander-", "bystande.", "--purge"] {
        guest.nfsprep(&format!("ensure-nfs --package={name}")).fails();
        guest.sh("dpkg-query -W -f '${db:Status-Status} ${source:Upstream-Version}' bystander").ok().is("installed 1");
    }
}

#[test]
fn needrestart_restarts_nothing() {
    let guest = with_a_tiny_client(Image::Debian12Extras);
    guest.put(
        "/etc/needrestart/conf.d/lab.conf",
        "$nrconf{restart} = 'a'; $nrconf{kernelhints} = 0; $nrconf{ucodehints} = 0; $nrconf{interpscan} = 0;",
    );
    guest.put("/etc/systemd/system/kubelet.service", "[Service]\nExecStart=/usr/bin/kubelet infinity\n");
    guest
        .sh("offer-deb other-client 1; rm /sbin/mount.nfs
             cp /bin/sleep /usr/bin/kubelet; systemctl start kubelet; sleep 1; cp --remove-destination /bin/sleep /usr/bin/kubelet")
        .ok();
    let kubelet = || guest.sh("systemctl show -p MainPID kubelet").ok().stdout;
    let before = kubelet();
    guest
        .pod()
        .env("NEEDRESTART_MODE", "a")
        .nfsprep("ensure-nfs --package other-client")
        .prints("Setting up other-client");
    assert_eq!(kubelet(), before);

    // The same install by hand shows that needrestart was ready to strike.
    guest.sh("DEBIAN_FRONTEND=noninteractive apt-get install -y --reinstall other-client").ok();
    assert_ne!(kubelet(), before);
}

#[test]
fn no_rpcbind_installs_the_real_client_without_opening_port_111() {
    let guest = Guest::start(Image::Debian13);
    guest.pod().nfsprep("apply client --no-rpcbind").ok().prints("NFSv3").prints("nolock");
    guest.sh("dpkg-query -W -f '${db:Status-Status}' rpcbind; ss -Hlntu 'sport = :111'").ok().is("installed");
    guest.sh("journalctl -q -o cat -u rpcbind.socket -u rpcbind.service").ok().lacks("Listening").lacks("Started");
    guest.nfsprep("check client --no-rpcbind").ok();
}
