//! A tenant who is root on a client, and has one volume, tries for another's.

use super::*;

#[test]
fn a_tenant_reaches_no_other_volume_and_no_name_is_shown() {
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext4);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let [_, victim, trashed] = ["own", "victim", "trashed"].map(|name| nas.claim_and_mount(name, "nfsprep", "16Mi"));
    let names = ["own", "victim", "trashed"].map(|claim| cluster.wait_until_bound(claim));
    site.client("for claim in own victim trashed; do touch /mnt/$claim/file-of-$claim; done").ok();
    cluster.sh("kubectl delete pvc trashed").ok();
    site.guest.wait_until(&format!("[ -e {} ]", in_the_trash(&trashed)));

    let mount = |path: &str| {
        site.client(&format!("timeout -s KILL 60 mount -t nfs -o retry=0,vers=4.2 10.9.0.1:{path} /mnt/once"))
    };
    mount("/").ok();
    site.client("ls /mnt/once").fails().prints("Permission denied");
    site.client("mkdir /mnt/once/new").fails();
    site.client("umount /mnt/once").ok();
    let volume = victim.rsplit('/').next().unwrap().trim_end_matches(".ext4");
    for path in
        [".nfsprep", "volumes", "var/lib/nfs", "default/victim", volume, &names[2], &format!("{}/../..x", names[0])]
    {
        mount(&format!("/{path}")).exits(32).prints("No such file");
    }
    for version in ["3,nolock", "4.0"] {
        site.is_refused(&format!("vers={version}"), &format!("/{}", names[0]));
    }

    site.guest.put("/lab/forge-handles", include_str!("../../../../../xtask/guest/forge-handles"));
    let facts = format!(
        "$(stat -c %Hr:%Lr $(losetup -nO NAME -j {victim})) $inode $(blkid -o value -s UUID {victim}) {}",
        volume.trim_start_matches("pvc-")
    );
    let inode = site.client("stat -c %i /mnt/victim").ok().stdout;
    let forge = |more: &str| {
        let told = site.sh(&format!("inode={inode}echo {facts} {more}")).ok().stdout;
        site.client(&format!("/lab/forge-handles 10.9.0.1 {} {told}", names[0])).ok()
    };
    // The top of its own file system is all else that it finds.
    forge("").is("data file-of-own lost+found");
    forge(&format!("$(jq -r 'select(.stage == \"trashed\").private.uuid' {HOME}/records/*)"))
        .is("data file-of-own lost+found");
    // The search does find a volume whose secret it is given.
    forge(&format!("$(jq -r .private.uuid {HOME}/records/{volume}.json)")).prints("file-of-victim");

    site.client("flock /mnt/victim/file-of-victim sh -c 'touch /lab/held; exec sleep infinity' >/dev/null 2>&1 &").ok();
    site.guest.wait_until("[ -e held ]");
    site.guest.wait_until("curl -fsS 127.0.0.1:12051/metrics | grep 'export_ready{path=\"default/victim\"} 1'");
    let shown = [
        nas.nfsprep("clients").ok().prints("default/victim/file-of-victim"),
        nas.nfsprep("clients --output json").ok(),
        nas.nfsprep("exports").ok().prints("default/own"),
        nas.nfsprep("exports --output json").ok(),
        nas.nfsprep("doctor --claims /volumes").ok(),
        site.sh("cat pods/*/std*; dmesg; losetup; curl -fsS 127.0.0.1:1205{1,2}/metrics").ok(),
        site.guest.nfsprep("doctor server"),
        site.client("nfsprep doctor --mount /mnt/trashed").exits(3).prints("/private-***"),
        site.client("nfsprep doctor --mount /mnt/trashed --output json").exits(3).prints("/private-***"),
        nas.nfsprep("volumes /volumes --output json").ok().prints("default/trashed"),
        cluster.sh("kubectl get events,pvc -A -o yaml").ok(),
    ];
    let secrets = site.sh(&format!("jq -r '.private | .name, .uuid' {HOME}/records/*")).ok().stdout;
    assert_eq!(secrets.lines().count(), 6);
    for secret in secrets.lines() {
        shown.iter().for_each(|outcome| drop(outcome.clone().lacks(secret)));
    }

    // `--allow` is a second layer.
    site.add_another_client();
    nas.pod("nfs").restart("KILL", &format!("{} --allow 10.9.0.0/24", PrivateNas::SERVE)).wait_for("adopted");
    site.other_client(&format!("timeout -s KILL 60 mount -o retry=0,vers=4.2 10.9.1.1:/{} /mnt/once", names[0]))
        .exits(32);
    nas.server().wait_for("refused 10.9.1.2");
    site.client("echo text | dd of=/mnt/own/new conv=fsync").ok();
}
