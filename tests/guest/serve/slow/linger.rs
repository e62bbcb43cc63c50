//! `--linger`, under systemd and in a plain container. `image::slow::compose` has it under Docker.

use super::nfsdcld::{WAITING, is_mounted_and_recorded, mount_as};
use crate::serve::*;

const THREADS: &str = "pgrep -x nfsd";
const KEEPER: &str = "systemctl show -p Description nfsprep-linger";

#[test]
fn under_systemd_no_restart_is_noticed_and_a_stop_is_a_stop() {
    let site = Site::new(Image::Debian12Nfs);
    let restarts = site.start_the_unit();
    site.sh(KEEPER).ok().prints("for 1m after");
    site.hold_locks();
    let (writers, threads) = (site.start_writers(), site.sh(THREADS).ok().stdout);
    for (_, restart) in restarts.iter().cycle().take(21) {
        site.sh(&format!("{restart}\n{THREADS}")).ok().is(&threads);
    }
    site.guest.nfsprep("health").ok();
    site.both_versions_work();
    carry_on(&site, &writers);
    site.cold_starts().is("1");

    // Also where the host has nfsd mounted, as Debian's own units leave it.
    site.sh("mount -t nfsd nfsd /proc/fs/nfsd; systemctl stop nfsprep-serve").ok();
    site.nothing_is_left();

    // A restart that fails leaves the kernel serving for the time that was set, and no longer.
    site.sh("echo 'linger = \"20s\"' >>/etc/nfsprep/config.toml; systemctl start nfsprep-serve").ok();
    site.sh(KEEPER).ok().prints("for 20s after");
    carry_on(&site, &writers);
    site.sh("echo 'threads = 0' >>/etc/nfsprep/config.toml").ok();
    site.sh("systemctl restart nfsprep-serve").exits(1);
    site.sh(THREADS).ok();
    site.guest.wait_until("! systemctl -q is-active nfsprep-linger");
    site.nothing_is_left();
}

#[test]
fn a_node_that_mounts_its_own_server_shuts_down_without_a_hang() {
    let site = Site::new(Image::Debian13Nfs);
    site.start_the_unit();
    shuts_down_with_its_own_mounts(&site, "127.0.0.1");
}

/// As under Docker, which ends its containers long before the node's mounts go.
#[test]
fn a_node_that_mounts_its_lingering_server_shuts_down_cleanly() {
    let site = Site::new(Image::Debian13Nfs);
    let server = start(&site.pod("nfs"), &format!("{SERVE} --allow 127.0.0.1 --prepare --linger 10m"));
    let line =
        include_str!("../../../../docs/share.md").lines().find(|line| line.contains("x-systemd.automount")).unwrap();
    let line = line.replace("/mnt/data", "/mnt/4").replace("/srv/data", "/mnt/data");
    site.sh(&format!("echo '{line}' >>/etc/fstab; systemctl daemon-reload; systemctl start mnt-4.automount")).ok();
    site.sh("echo text >/mnt/4/file; cat /srv/share/file; dmesg -n 7
             printf '[Journal]\nForwardToConsole=yes\n' >/etc/systemd/journald.conf; systemctl restart systemd-journald")
        .ok();
    stop(&server).prints("nfsd's threads serve on");
    // A shutdown ends these before the keeper, or at the same time.
    site.sh("systemctl mask --runtime --now dbus.socket dbus.service").ok();
    let console = site.guest.shut_down();
    for sign in ["Unmounted", "no serve has come", "nfsprep-linger.service: Deactivated successfully", "Power down"] {
        assert!(console.contains(sign), "{sign} is not in {console}");
    }
    for sign in ["Unable to remove client record", "nfsprep-linger.service: Failed"] {
        assert!(!console.contains(sign), "{sign} is in {console}");
    }
}

#[test]
fn under_each_holder_an_unmount_passes_and_a_new_client_waits_to_be_recorded() {
    let site = Site::new(Image::Debian12Nfs);
    let command = format!("{SERVE} --linger 10m --grace 10");
    for (name, holder, flag) in
        [("sidecar", Some(HOLD), ""), ("hold", Some("nfsprep hold"), ""), ("keeper", None, "--prepare")]
    {
        let holder = holder.map(|holder| site.guest.pod().name(name).spawn(holder));
        holder.iter().for_each(|it| _ = it.wait_for(if name == "hold" { "holding" } else { "not held -> held" }));
        let server = start(&site.pod("nfs"), &format!("{command} {flag}"));
        site.client("mount -o vers=4.2 10.9.0.1:/mnt/data /mnt/4; ls /mnt/4").ok();
        if holder.is_none() {
            site.client("mount -o vers=3 10.9.0.1:/mnt/data /mnt/3; touch /mnt/3/lock").ok();
        }
        stop(&server).prints("nfsd's threads serve on");
        site.client("umount /mnt/4").ok();
        site.guest.wait_until(&format!("[ -z \"$({WAITING})\" ]"));
        site.sh("dmesg | grep 'Unable to remove client record'").exits(1);

        mount_as(&site, name);
        site.guest.wait_until(WAITING);
        // The kernel gives a question up after 30 s without a reader. The three share their code, so one waits for that.
        if holder.is_none() {
            site.client("flock /mnt/3/lock touch /lab/locked >/dev/null 2>&1 &").ok();
            site.sh("sleep 35; [ -e locked ]").exits(1);
        }
        site.sh("[ -e mounted ]").exits(1);
        let server = start(&site.pod("nfs"), &format!("{command} {flag}"));
        is_mounted_and_recorded(&site, name);
        if holder.is_none() {
            site.guest.wait_until("[ -e locked ]");
            site.sh("ls /srv/state/sm").is("client");
        }
        site.sh("dmesg | grep 'Unable to create client record'").exits(1);
        site.client("umount /mnt/4").ok();
        stop(&server);
        // The threads end with their last holder, so the next round gets its own.
        holder.iter().for_each(|holder| _ = stop(holder));
    }
}

#[test]
fn in_a_plain_container_it_takes_a_second_one_and_says_so() {
    let site = Site::new(Image::Debian12Nfs);
    let (pod, command) = (site.pod("nfs").no_host_pid(), format!("{SERVE} --linger 60s --grace 10"));
    let server = start(&pod, &command);
    server.log().prints("--linger has no effect").prints("--nfsd-mount hold");
    stop(&server);
    site.nothing_is_left();

    let holder = site.guest.pod().spawn(&format!("{HOLD} --linger 30s"));
    holder.wait_for("not held -> held");
    let server = start(&pod, &command);
    server.log().lacks("--linger has no effect");
    site.hold_locks();
    let (writers, threads) = (site.start_writers(), site.sh(THREADS).ok().stdout);
    let server = pod.restart("TERM", &command);
    server.wait_for(SERVING);
    carry_on(&site, &writers);

    stop(&server).prints("nfsd's threads serve on");
    site.sh(THREADS).is(&threads);
    holder.wait_for("orphaned nfsd threads: running -> stopped");
    site.sh(LISTENERS).is("");

    // SIGINT does not linger.
    let server = start(&pod, &command);
    server.signal("INT");
    server.wait().ok();
    site.sh(THREADS).exits(1);
}
