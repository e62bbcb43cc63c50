//! systemd with no bus or a broken one, and no systemd at all.

use xtask::lab::{Guest, Image};

use super::{assert_installed, purge, with_a_tiny_client};
use crate::node::PORT_111;

#[test]
fn a_broken_bus_is_an_error_and_no_bus_is_none() {
    let guest = Guest::start(Image::Debian12Nfs);
    let fails_with = |cause| {
        for command in ["check disable-host-rpcbind", "disable-host-rpcbind"] {
            guest.pod().nfsprep(&format!("{command} --timeout 20s")).exits(1).prints("D-Bus").prints(cause);
        }
        guest.sh(&format!("[ ! -e /etc/systemd/system/rpcbind.socket ]; {PORT_111}")).ok().prints(":111");
    };
    let reload_the_bus = "pkill -HUP -x dbus-daemon";

    guest.sh("systemctl start dbus; pkill -STOP -x dbus-daemon").ok();
    fails_with("no answer");
    guest.sh("pkill -CONT -x dbus-daemon").ok();

    let deny = r#"<busconfig><policy context="mandatory"><deny send_destination="org.freedesktop.systemd1"/></policy></busconfig>"#;
    guest.put("/etc/dbus-1/system.d/deny.conf", deny);
    guest.sh(reload_the_bus).ok();
    guest.wait_until("! busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.DBus.Peer Ping");
    fails_with("access was denied");

    // As on DietPi.
    guest.sh("systemctl mask --now dbus.socket dbus.service; rm -f /run/dbus/system_bus_socket").ok();
    for _ in 0..2 {
        guest.pod().nfsprep("disable-host-rpcbind").ok();
        guest.sh(&format!("{PORT_111}; systemctl is-enabled rpcbind.{{socket,service}}")).is("masked\nmasked");
        guest.nfsprep("revert").ok();
        guest.sh("systemctl is-active rpcbind.{socket,service}").ok().is("active\nactive");
    }
}

#[test]
fn installs_work_without_a_bus_and_without_systemd() {
    let guest = with_a_tiny_client(Image::Debian13);
    let installs_in = |cgroup| {
        guest.put("/lab/postinst", "cat /proc/self/cgroup >/lab/cgroup");
        guest.pod().name("client").nfsprep("apply server client").ok();
        assert_installed(&guest, 1);
        guest.sh("cat cgroup").ok().prints(cgroup);
        purge(&guest);
    };
    guest.sh("systemctl mask --now dbus.socket dbus.service; rm -f /run/dbus/system_bus_socket").ok();
    installs_in("nfsprep-install.service");
    guest.nfsprep("revert").ok();

    // On SIGTERM systemd runs its own file again, and so PID 1 becomes this script.
    guest.put("/lib/systemd/systemd", "#!/bin/sh\nrm -rf /run/systemd; while :; do sleep 1000 & wait; done\n");
    guest.sh("kill -TERM 1").ok();
    guest.wait_until("[ ! -e /run/systemd ]; [[ $(readlink /proc/1/exe) = */dash ]]");
    installs_in("/pods/client");
    guest.pod().name("client").nfsprep("apply client unmount-at-shutdown").ok().prints("this host runs no systemd");

    guest.sh("cp /bin/busybox httpd; ./httpd -p 127.0.0.1:111 &>/dev/null").ok();
    guest.wait_until(&format!("{PORT_111} | grep 111"));
    guest.nfsprep("disable-host-rpcbind").exits(1).prints("httpd");
    guest.sh("pgrep -x httpd").ok();
}
