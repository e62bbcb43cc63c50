//! The newest kernel, on which `nfsdctl` starts the distribution's server and gives lockd its ports.

use crate::serve::*;

const LOCKDS_PORTS: &str = "rpcinfo -p 127.0.0.1 | awk '$5 == \"nlockmgr\" { print $3, $4 }' | sort -u | xargs";
const PINNED: &str = "tcp 4045 udp 4045";

/// The kernel takes ports from `nfsdctl` only together with a grace time. Debian 13's `nfsdctl` never sends either.
fn with_a_server_on_other_ports() -> Site {
    let site = Site::new(Image::DebianTesting);
    site.sh(
        "DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nfs-kernel-server >/dev/null
         sed -i 's/^\\[lockd\\]$/&\\nport=5001\\nudp-port=5002/; s/^\\[nfsd\\]$/&\\ngrace-time=90/' /etc/nfs.conf
         systemctl start rpcbind; systemctl restart nfs-server",
    )
    .ok();
    site.sh(LOCKDS_PORTS).ok().is("tcp 5001 udp 5002");
    site
}

#[test]
fn a_pin_that_nfsdctl_overrides_is_refused_and_the_cure_works() {
    let site = with_a_server_on_other_ports();
    // The kernel keeps those ports, also for a server that is started without nfsdctl.
    site.sh("systemctl stop nfs-server; sysctl -qw fs.nfs.nlm_{tcp,udp}port=4045; rpc.nfsd").ok();
    site.sh(LOCKDS_PORTS).ok().is("tcp 5001 udp 5002");
    site.sh("rpc.nfsd 0; systemctl start nfs-server").ok();

    for command in ["check", "apply"] {
        site.guest
            .nfsprep(&format!("{command} host-server --lockd-port 4045"))
            .fails()
            .prints("nfsdctl has given lockd the port 5001")
            .prints("under [lockd] in /etc/nfs.conf");
    }
    site.sh("sed -i 's/port=500[12]$/port=4045/' /etc/nfs.conf; systemctl restart nfs-server").ok();
    let threads = site.sh("pgrep -x nfsd").ok().stdout;
    site.guest.nfsprep("apply host-server --lockd-port 4045 --stop-orphans").ok();
    site.sh("pgrep -x nfsd").ok().is(threads.trim());
    site.sh(LOCKDS_PORTS).ok().is(PINNED);
}

#[test]
fn serve_has_its_own_ports_after_nfsdctl_and_keeps_locks_through_both_kinds_of_restart() {
    let site = with_a_server_on_other_ports();
    site.sh("systemctl disable --now nfs-server").ok();
    site.guest.nfsprep("apply server --nfsd-mount transient").ok();
    site.pod("first").spawn(TAKE_OVER).wait().exits(1).prints("Run `nfsprep apply stop-host-nfs-daemons`");
    site.guest.nfsprep("apply stop-host-nfs-daemons").ok();
    let first = start(&site.pod("first"), TAKE_OVER);
    site.sh(LOCKDS_PORTS).ok().is(PINNED);
    site.both_versions_work();
    site.hold_locks();
    let writers = site.start_writers();

    let cold_starts = site.cold_starts().stdout;
    let second = start(&site.pod("second"), TAKE_OVER);
    first.wait_for("handed over");
    stop(&first);
    carry_on(&site, &writers);
    site.cold_starts().is(cold_starts.trim());

    stop(&second);
    let third = start(&site.pod("third"), SERVE);
    carry_on(&site, &writers);
    site.sh(LOCKDS_PORTS).ok().is(PINNED);
    site.wait_until_ready(&third);
}
