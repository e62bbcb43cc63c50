//! The image against programs that share no code with the kernel's client: libnfs, and MIT's KDC.

use xtask::lab::{Guest, Image, ctr_volume};

use super::serve_share;

#[test]
fn libnfs_writes_lists_and_reads_and_is_held_to_the_exports() {
    let guest = Guest::start(Image::Debian13Extras);
    guest.import_server_image();
    serve_share(&guest, "", "--allow 127.0.0.1");
    // Over NFSv4, libnfs 5 ignores the largest write that a server takes, and fails against Debian's own too.
    for (version, bytes) in [(3, 3_000_000), (4, 200_000)] {
        guest.sh(&format!("head -c {bytes} /dev/urandom >sent")).ok();
        let url = |host: &str, file: &str| format!("'nfs://{host}/srv/share{file}?version={version}'");
        let file = format!("/over-v{version}");
        guest.sh(&format!("nfs-cp sent {}; cmp sent /srv/share{file}", url("127.0.0.1", &file))).ok();
        guest.sh(&format!("nfs-ls {}", url("127.0.0.1", ""))).ok().prints(&format!("{bytes} over-v{version}"));
        guest.sh(&format!("nfs-cat {} | cmp sent", url("127.0.0.1", &file))).ok();
        // From the guest's other address, which is no allowed client.
        guest.sh(&format!("nfs-cat {}", url("10.0.2.15", &file))).fails();
    }
}

const KRB5_CONF: &str = "[libdefaults]
default_realm = EXAMPLE.ORG
dns_lookup_kdc = false
rdns = false
[realms]
EXAMPLE.ORG = {
  kdc = 127.0.0.1
}
";

/// The server's key goes into `/lab/server.keytab`, and the client's into the guest's own.
const START_REALM: &str = "printf '127.0.0.1 localhost\\n10.0.2.15 node1\\n' >/etc/hosts
    kdb5_util create -s -P $(od -An -N8 -tx8 /dev/urandom)
    for principal in nfs/node1 host/node1; do kadmin.local addprinc -randkey $principal; done
    kadmin.local ktadd -k /lab/server.keytab nfs/node1
    kadmin.local ktadd host/node1
    systemctl restart krb5-kdc; modprobe rpcsec_gss_krb5; systemctl restart rpc-gssd";

#[test]
fn a_kerberos_export_admits_a_client_with_a_ticket_and_no_other() {
    let guest = Guest::start(Image::Debian13Extras);
    guest.import_server_image();
    guest.put("/etc/krb5.conf", KRB5_CONF);
    guest.sh(START_REALM).ok();
    let files = [ctr_volume("/etc/krb5.conf", "/etc/krb5.conf"), ctr_volume("/lab/server.keytab", "/etc/krb5.keytab")];
    let files = files.join(" ");

    // The third-party image's variable asks for Kerberos too, although no export does.
    let asked = serve_share(&guest, &format!("--env NFS_ENABLE_KERBEROS=1 {files}"), "--allow 10.0.2.15");
    guest.sh("pgrep -x rpc.svcgssd").ok();
    asked.signal("TERM");
    asked.wait().ok();

    let server =
        serve_share(&guest, &format!("--read-only {files}"), "--allow 10.0.2.15 --options sec=krb5:krb5i:krb5p");
    guest.exec_in(&server, "nfsprep health").ok();

    let mount = |options: &str| format!("mount -t nfs -o retry=0,{options} node1:/srv/share /mnt");
    guest.sh(&mount("vers=4.2,sec=sys")).fails();
    for (version, flavour) in [("4.2", "krb5"), ("4.2", "krb5p"), ("3", "krb5i")] {
        guest.sh(&mount(&format!("vers={version},sec={flavour}"))).ok();
        guest.sh("findmnt -no OPTIONS /mnt").ok().prints(&format!("sec={flavour},"));
        guest.sh(&format!("echo sealed >/mnt/{flavour}; umount /mnt; cat /srv/share/{flavour}")).ok().is("sealed");
    }
    guest.sh("klist /tmp/krb5ccmachine_EXAMPLE.ORG").ok().prints("nfs/node1@");
    server.signal("TERM");
    server.wait().ok();

    // mountd denies the address of such a client, and the kernel then goes by its ticket.
    let by_ticket = serve_share(&guest, &format!("--read-only {files}"), "--allow gss/krb5");
    guest
        .sh(&format!(
            "{}; echo open >/mnt/by-ticket; umount /mnt; cat /srv/share/by-ticket",
            mount("vers=4.2,sec=krb5")
        ))
        .ok()
        .is("open");
    by_ticket.wait_for("can use only the exports for gss/ clients").lacks("refused");
}
