//! The daemons that the host's own NFS server leaves behind, beside `nfsprep serve`.

mod slow {
    use xtask::lab::{Guest, Image, RunningPod, Site};

    use crate::doctor::doctor;

    const SERVE: &str = "nfsprep serve /mnt/data --allow 10.9.0.0/24 --grace 10";
    const JOB: &str = "stop-host-nfs-daemons";
    const DOCTOR: &str = "load-nfsd --nfsd-mount transient --nfs-versions keep";
    const NOT_STARTED: &str = "tracking did not start";

    fn serve<'a>(site: &'a Site, flags: &str) -> RunningPod<'a> {
        let server = site.pod("nfs").spawn(&format!("{SERVE} {flags}"));
        server.wait_for("serving NFS");
        server
    }

    fn stop(server: &RunningPod) {
        server.signal("TERM");
        server.wait().ok();
    }

    #[test]
    fn the_hosts_nfsdcld_is_named_stopped_and_brought_back() {
        let site = Site::new(Image::Debian12Nfs);
        let guest = &site.guest;
        site.sh("apt-get install -qy --no-install-recommends nfs-kernel-server; systemctl start nfs-server").ok();
        guest.nfsprep(JOB).ok().prints("nfs-server.service) is active");
        site.sh("systemctl stop nfs-server").ok();
        guest.nfsprep(JOB).ok().prints("nfs-server.service) is enabled");
        site.sh("systemctl disable --now nfs-server; systemctl is-active nfsdcld").ok();
        guest.nfsprep("apply server --nfsd-mount transient --nfs-versions keep").ok().lacks("nfsdcld");
        let pid = site.sh("pgrep -x nfsdcld").ok().stdout;
        let named = format!("nfsdcld (PID {}) in nfsdcld.service", pid.trim());

        site.pod("nfs").spawn(&format!("{SERVE} --dry-run")).wait().exits(1).prints(&named);
        site.pod("nfs").spawn(SERVE).wait().exits(1).prints(&named).prints("--prepare");
        site.sh("pgrep -x nfsd").exits(1);

        // With the host's processes out of sight, it serves.
        let server = site.pod("nfs").no_host_pid().spawn(SERVE);
        server.wait_for("serving NFS").lacks(&named);
        stop(&server);

        // So does every start after the first.
        let server = serve(&site, "");
        server.log().prints(&named).prints("--prepare");
        doctor(guest, DOCTOR)
            .says("other-daemons", &named)
            .says("other-daemons", "nfsprep apply stop-host-nfs-daemons")
            .says("client-tracking", "\"warning\"");
        stop(&server);

        let server = serve(&site, "--prepare");
        server.log().lacks("is not serve's").lacks(NOT_STARTED);
        site.sh("systemctl is-active nfsdcld").is("inactive");
        site.sh("systemctl is-enabled nfsdcld; pgrep -cx nfsdcld").is("static\n1");
        site.sh("dmesg | grep 'NFSD: Using' | tail -1").prints("Using nfsdcld");
        site.both_versions_work();
        doctor(guest, DOCTOR).says("other-daemons", "\"ok\"").says("client-tracking", "\"ok\"");
        guest.nfsprep(&format!("revert {JOB}")).exits(1).prints("nfsprep serve still runs");
        site.sh("systemctl is-active nfsdcld").is("inactive");

        stop(&server);
        guest.nfsprep("revert").ok();
        site.sh("systemctl is-active nfsdcld").is("active");
    }

    #[test]
    fn tracking_that_did_not_start_is_named_and_forgotten_at_the_next_start() {
        let site = Site::new(Image::Debian13Nfs);
        // It waits for its pipe where none will come.
        site.sh("cd /lab/root/usr/sbin; mkdir -p real ../../nowhere/nfsd; mv nfsdcld real/
                 printf '#!/bin/sh\\nexec /usr/sbin/real/nfsdcld -p /nowhere \"$@\"\\n' >nfsdcld; chmod +x nfsdcld")
            .ok();
        let server = serve(&site, "--prepare");
        site.sh("dmesg | grep 'NFSD: Using nfsdcld'").exits(1);
        server.log().prints(NOT_STARTED);
        doctor(&site.guest, DOCTOR).says("client-tracking", NOT_STARTED);
        stop(&server);

        site.sh("cd /lab/root/usr/sbin; mv real/nfsdcld .").ok();
        serve(&site, "").log().lacks(NOT_STARTED);
        doctor(&site.guest, DOCTOR).says("client-tracking", "\"ok\"");
    }

    /// The real ones need a Kerberos realm, so these have only their names and what they hold open.
    #[test]
    fn kerberos_daemons_are_named_only_where_the_kernel_would_ask_them() {
        let guest = Guest::start(Image::Debian12Nfs);
        guest
            .sh("modprobe -a nfsd auth_rpcgss; cp /bin/sleep rpc.svcgssd; ln -s /usr/bin/python3 gssproxy
                 unshare -n sh -c 'exec ./rpc.svcgssd 999 3<>/proc/net/rpc/auth.rpcsec.init/channel' >/dev/null 2>&1 &
                 ./gssproxy -c 'import socket, time
s = socket.socket(socket.AF_UNIX); s.bind(\"/run/gssproxy.sock\"); s.listen(); time.sleep(999)' >/dev/null 2>&1 &")
            .ok();
        guest.wait_until("ss -Hlx | grep gssproxy.sock");
        guest.sh("echo 1 >/proc/net/rpc/use-gss-proxy; pgrep -x rpc.svcgssd").ok();
        guest.nfsprep(JOB).ok().prints("none runs");

        guest
            .sh("touch /etc/krb5.keytab; ./rpc.svcgssd 999 >/dev/null 2>&1 3<>/proc/net/rpc/auth.rpcsec.init/channel &")
            .ok();
        guest.nfsprep(JOB).ok().prints("gssproxy (PID").prints("rpc.svcgssd (PID").prints("End that process");
        guest.sh("pgrep -cx 'gssproxy|rpc.svcgssd'").is("3");
    }

    #[test]
    fn an_idmapd_stays_for_a_client_that_needs_it_and_is_otherwise_down_after_a_reboot() {
        let mut guest = Guest::start(Image::Debian12Nfs);
        let state = "systemctl is-active nfs-idmapd";
        guest
            .sh("modprobe nfsd; echo nfsd >/etc/modules-load.d/nfsd.conf; cp /bin/sleep /tmp/nfsdcld
                 /tmp/nfsdcld 999 >/dev/null 2>&1 &
                 mkdir /etc/systemd/system/nfs-idmapd.service.d; cd /etc/systemd/system/nfs-idmapd.service.d
                 sed '/^BindsTo=/d; /^PartOf=/d' -i /lib/systemd/system/nfs-idmapd.service
                 printf '[Unit]\\nAfter=systemd-modules-load.service\\n' >order.conf
                 systemctl add-wants multi-user.target nfs-idmapd; systemctl start nfs-idmapd
                 mv /etc/request-key.d /lab/")
            .ok();
        guest.nfsprep(JOB).ok().prints("no other way to map names").lacks("nfsdcld");
        guest.sh(state).is("active");

        guest.sh("mv /lab/request-key.d /etc/").ok();
        guest.nfsprep(&format!("check {JOB}")).exits(3);
        guest.nfsprep(JOB).ok();
        guest.sh(state).is("inactive");
        guest.reboot();
        guest.sh(state).is("inactive");
        guest.nfsprep("revert").ok();
        guest.sh(state).is("active");
    }
}
