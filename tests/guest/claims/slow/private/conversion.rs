//! A disk that the last release has really written becomes one of private volumes.

use xtask::lab::released_binary;

use super::*;

const CONVERT: &str = "nfsprep volumes /volumes --convert";
const CLAIMS: [&str; 6] = ["varied", "outgrown", "unreserved", "retained", "trashed", "orphaned"];
const VARIED: &str = r#"mkdir -p a/b; echo text >a/file; ln a/file a/b/same; ln -s /etc/passwd link; mkfifo pipe; touch $'\xff\n'
    echo end | dd of=sparse bs=1M seek=900 status=none; chown -h 7:8 link a/file; chmod 4751 a/file; chown 5:6 .; chmod 2750 .
    python3 -c 'import os; os.setxattr("a/file", "user.small", b"1"); os.setxattr("sparse", "user.large", bytes(9000))
os.mkdir("deep"); os.chdir("deep")
for _ in range(1100): os.mkdir("a"); os.chdir("a")'
    touch -h -d '2001-02-03 04:05:06.789' link a/file a/b ."#;
/// All that a client can tell of a tree.
const DESCRIBE: &str = r#"find . -path ./deep/a/a/a -prune -o -type d -printf '%p %m %U %G %T@\n' -o -printf '%p %y %m %U %G %T@ %n %s %l\n' | sort
    find . -maxdepth 2 -type f -size -50M -exec cksum {} + | sort; [ ! -e sparse ] || { tail -c 4 sparse; [ $(stat -c %b sparse) -lt 100 ]; }
    [ ! -e a ] || python3 -c 'import os; print(os.getxattr("a/file", "user.small"), len(os.getxattr("sparse", "user.large")))'"#;

#[test]
fn folders_of_the_last_release_are_converted_whole_however_often_that_is_killed() {
    let nas = &PrivateNas::prepare(Guest::start(Image::Debian12Claims), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    let (volumes, described) = written_by_the_last_release(nas);
    let uids = || cluster.sh("kubectl get pvc -o jsonpath={..uid}").ok().stdout;
    let (claims_before, look) = (uids(), "find /srv/disk/* -maxdepth 4 -printf '%p %s %m %C@\\n' | sort | cksum");

    let before = site.sh(look).ok().stdout;
    nas.pod("nfs").run(PrivateNas::SERVE).exits(1).prints("claims.convert=true");
    nas.pod("convert").run(&format!("{CONVERT} --dry-run")).ok().prints("default/outgrown").prints("would be private");
    site.sh("fallocate -l $(($(df -m --output=avail /srv/disk | tail -1) - 30))M /srv/disk/fill").ok();
    nas.pod("convert").run(CONVERT).exits(1).prints("beside its folder").prints("Enlarge the disk");
    site.sh("rm /srv/disk/fill").ok();
    site.sh(look).ok().is(&before);

    // Each run gets a step further than the last, or finds that step done.
    let killed_at = |pod: Pod<'_>, step: u32, command: &str| {
        able_to_kill_itself(pod).env("NFSPREP_CRASH_AT", &step.to_string()).run(command)
    };
    let killed = (1..).take_while(|step| killed_at(nas.pod("convert"), *step, CONVERT).code == 137).count();
    assert!(killed > 10, "only {killed} kills");
    nas.pod("convert").run(CONVERT).ok().prints("no volume is a folder");
    site.sh(&format!(
        "ls /srv/disk/volumes; ls {HOME}/trash; {DEVICES}; xfs_quota -x -c 'report -pnN' /srv/disk | awk '$4 > 0'"
    ))
    .ok()
    .is(&format!("{}.ext4", volumes[4]));

    site.sh(&format!("debugfs -R 'ea_list data/a/file' {HOME}/private/{}.ext4", volumes[0])).prints("user.small");

    nas.pod("hold").spawn("nfsprep hold");
    nas.serve();
    let are_private =
        "paths=$(kubectl get pv -o jsonpath={..nfs.path}); [ $(echo $paths | grep -o /private- | wc -l) = 4 ]";
    for step in 1..=8 {
        killed_at(nas.provisioner(), step, PrivateNas::PROVISION).exits(137);
    }
    nas.provisioner().spawn(PrivateNas::PROVISION);
    cluster.wait_until(are_private);
    for (claim, expected) in CLAIMS.iter().zip(&described).take(3) {
        nas.mount(claim);
        site.client(&format!("cd /mnt/{claim}; {DESCRIBE}")).ok().is(expected);
    }
    assert_eq!(uids(), claims_before);
    site.client("find /mnt/varied/deep | wc -l").is("1101");
    cluster.wait_for_event_about("outgrown", "VolumeEnlarged").prints("had outgrown 1Mi, so it now has 45Mi");
    cluster.wait_until("kubectl wait pvc/outgrown --for jsonpath={.status.capacity.storage}=45Mi --timeout 20s");
    cluster.wait_for_event_about("unreserved", "RoomNotReserved");
    site.sh(&is_reserved(&nas.file_of("varied"))).ok();
    cluster
        .sh(&format!(
            "kubectl get pv {} -o jsonpath='{{.status.phase}} {{..persistentVolumeReclaimPolicy}}'",
            volumes[3]
        ))
        .is("Released Retain");
    for (index, folder) in [(3, "private"), (4, "trash"), (5, "private")] {
        site.sh(&format!("debugfs -R 'cat data/name' {HOME}/{folder}/{}.ext4 2>/dev/null", volumes[index]))
            .is(CLAIMS[index]);
    }
    site.guest.running_pod("provision").wait_for(&format!("{}.ext4\" has no volume, and is kept", volumes[5]));

    site.client("umount /mnt/varied").ok();
    cluster.sh("kubectl delete pvc varied").ok();
    site.guest.wait_until(&format!("[ -e {HOME}/trash/{}.ext4 ]; [ -z \"$(ls {HOME}/republish)\" ]", volumes[0]));
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

/// Gives the name of each claim's volume, and what is in it.
fn written_by_the_last_release(nas: &PrivateNas) -> (Vec<String>, Vec<String>) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.guest.put_file(released_binary("7c5d15a").unwrap(), "/lab/shipped/released");
    let provision = "/released provision /volumes --export / --server 10.9.0.1";
    nas.pod("provision").env("KUBECONFIG", "/kubeconfig").spawn(provision);
    cluster.add_class("loose", json!({"parameters": {"sizes": "ignored"}}));
    cluster.add_class("retain", json!({"reclaimPolicy": "Retain"}));
    let (mut volumes, mut described) = (Vec::new(), Vec::new());
    for name in CLAIMS {
        let (class, size, fill) = match name {
            "varied" => ("nfsprep", "1Gi", VARIED),
            "outgrown" => ("loose", "1Mi", "head -c 40M /dev/urandom >large"),
            "unreserved" => ("nfsprep", "100Gi", "true"),
            "trashed" => ("nfsprep", "1Mi", "true"),
            _ => ("retain", "1Mi", "true"),
        };
        cluster.apply(claim(name, class, size));
        let folder = cluster.wait_until_bound(name);
        described.push(
            site.sh(&format!("cd /srv/disk/volumes/{folder}; echo {name} >name; {fill}; {DESCRIBE}")).ok().stdout,
        );
        volumes.push(volume_of(&folder).to_owned());
    }
    site.guest.wait_until(&format!("! grep '\"new\"' {HOME}/records/*"));
    cluster.sh(&format!("kubectl delete pvc retained trashed orphaned; kubectl delete pv {}", volumes[5])).ok();
    cluster.wait_until(&format!("kubectl wait pv/{} --for delete --timeout 20s", volumes[4]));
    nas.stop(&["provision"]);
    (volumes, described)
}
