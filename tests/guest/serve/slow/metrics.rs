use crate::serve::*;

#[test]
fn they_follow_the_kernel_through_traffic_and_a_grace_period() {
    let site = Site::new(Image::Debian12Nfs);
    let command = format!("{SERVE} --listen 127.0.0.1:9420");
    let shows = |series: &str| {
        site.guest.wait_until(&format!("curl -sf 127.0.0.1:9420/metrics | grep -Ex \"nfsprep_serve_{series}\""));
    };
    let grace_has_ended = "unshare -m sh -c 'mount -t nfsd nfsd /mnt; cat /mnt/v4_end_grace'";
    let server = start(&site.pod("nfs"), &command);
    shows("clients 0");
    shows("requests_total 0");

    site.hold_locks();
    site.client("head -c 5000 /dev/zero >/mnt/3/file; dd if=/mnt/3/file of=/dev/null bs=8k iflag=direct").ok();
    shows("clients 1");
    shows("requests_total [1-9][0-9]+");
    shows("read_bytes_total $(awk '/^io [1-9]/ { print $2 }' /proc/net/rpc/nfsd)");
    shows("written_bytes_total $(awk '/^io [1-9]/ { print $3 }' /proc/net/rpc/nfsd)");

    // Grace lasts while the client cannot reclaim.
    site.sh("iptables -A INPUT -s 10.9.0.2 -p tcp --dport 2049 -j DROP").ok();
    stop(&server);
    start(&site.pod("nfs"), &command);
    shows("grace 1");
    site.sh(grace_has_ended).is("N");
    site.sh("iptables -F INPUT").ok();
    site.locks_are_held();
    shows("grace 0");
    site.sh(grace_has_ended).is("Y");
}
