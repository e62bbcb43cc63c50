//! A claim's life on a NAS with Debian's own server.

use std::collections::BTreeSet;

use super::*;

const AS_A_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

fn write(claim: &str, mebibytes: u32) -> String {
    format!("dd if=/dev/zero of=/mnt/{claim}/$RANDOM bs=1M count={mebibytes} conv=fsync")
}

#[test]
fn on_xfs_claims_are_made_filled_grown_refused_and_deleted() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.serve();
    cluster.sh(&claims_manual("example/claim.yaml")).ok().prints("the size of 1Gi is enforced");
    cluster.sh(&claims_manual("kubectl patch")).ok();
    let uploads = format!("/srv/volumes/{}", cluster.wait_until_bound("uploads"));
    let uid = cluster.sh("kubectl get pvc uploads -o jsonpath={.metadata.uid}").stdout;
    assert_eq!(uploads, format!("/srv/volumes/default-uploads-pvc-{uid}"));
    site.sh(&format!("stat -c '%u %g %a' {uploads}")).is("0 0 777");
    nas.mount("uploads");
    site.client("df -m --output=size /mnt/uploads | tail -1; findmnt -no OPTIONS /mnt/uploads")
        .prints("2048")
        .prints("vers=4.2");

    a_full_claim_troubles_no_other_and_is_grown(nas);
    a_class_has_its_way(nas);
    what_cannot_be_had_is_refused(nas);
    deleted_files_wait_in_the_trash(nas, &uploads);

    site.guest.nfsprep("doctor --claims /srv/volumes").ok().prints("holds each claim to its size").prints("no problem");
    site.sh("curl -fsS 127.0.0.1:12052/{healthz,readyz}").is("ok\nok");
    the_account_may_do_only_what_it_has_done(nas);
}

fn a_full_claim_troubles_no_other_and_is_grown(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.claim("small", "nfsprep", "4Mi");
    nas.mount("small");
    site.client(&write("small", 3)).ok();
    let metric = r#"^nfsprep_claim_used_bytes\{claim_namespace="default",claim="small",volume="pvc-.*"\} 3145728$"#;
    site.guest.wait_until(&format!("{METRICS} | grep -E '{metric}'"));
    site.sh(&format!("{METRICS} | grep 'size_bytes.*small' | cut -d' ' -f2")).is("4194304");
    site.client("df -m --output=size,used /mnt/small | tail -1 | xargs").is("4 3");
    site.client(&write("small", 2)).fails().prints("No space left");
    site.client(&write("uploads", 5)).ok();
    site.client("rm /mnt/small/*; touch /mnt/small/{1..300} 2>&1 | tail -1; ls /mnt/small | wc -l")
        .prints("No space left");
    site.client("[ $(ls /mnt/small | wc -l) -le 255 ]").ok();

    cluster.sh(&resize("small", "16Mi")).ok();
    cluster.wait_for_event_about("small", "VolumeResizeSuccessful");
    cluster.sh("kubectl get pv,pvc --no-headers | grep small | grep -c 16Mi").is("2");
    site.client(&format!("{}; df -m --output=size /mnt/small | tail -1", write("small", 8))).ok().is("16");
}

fn a_class_has_its_way(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    // A claim may come before its class.
    let long = "l".repeat(253);
    cluster.apply(claim(&long, "owned", "1Mi"));
    let parameters = json!({"uid": "1000", "gid": "2000", "mode": "2750", "sizes": "ignored"});
    nas.add_class("owned", json!({"parameters": parameters, "reclaimPolicy": "Retain"}));
    let kept = format!("/srv/volumes/{}", cluster.wait_until_bound(&long));
    site.sh(&format!("stat -c '%u %g %a' {kept}; basename {kept} | wc -c")).is("1000 2000 2750\n256");
    size_of(nas, &kept).is(&size_of(nas, "/srv/volumes").stdout);
    cluster.wait_for_event_about(&long, "SizeIgnored");
    cluster.sh(&format!("kubectl delete pvc {long}")).ok();

    nas.add_class("late", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    nas.add_class("another", json!({"provisioner": "example.com/another"}));
    for class in ["late", "another"] {
        let mut forged = claim(class, class, "1Mi");
        forged["metadata"]["annotations"] = json!({"volume.kubernetes.io/storage-provisioner": "nfsprep/claims"});
        cluster.apply(forged);
    }
    nas.claim("after-those", "nfsprep", "1Mi");
    site.sh("ls /srv/volumes").lacks("default-late").lacks("default-another").prints(&long[..100]);
    cluster.sh(&format!("kubectl get pv {} -o jsonpath={{.status.phase}}", volume_of(&kept))).is("Released");
    // As the scheduler does.
    cluster.sh("kubectl annotate pvc late volume.kubernetes.io/selected-node=node1").ok();
    cluster.wait_until_bound("late");
}

fn what_cannot_be_had_is_refused(nas: &Nas) {
    let cluster = &nas.cluster;
    nas.add_class("misspelt", json!({"parameters": {"size": "enforced"}}));
    nas.add_class("enforced", json!({"parameters": {"sizes": "enforced", "keepDeleted": "0"}}));
    for (name, field, value, cause) in [
        ("block", "volumeMode", json!("Block"), "no block device"),
        ("selector", "selector", json!({"matchLabels": {"a": "b"}}), "a selector"),
        ("clone", "dataSource", json!({"kind": "PersistentVolumeClaim", "name": "uploads"}), "only a private volume"),
        ("parameter", "storageClassName", json!("misspelt"), "`size: enforced`"),
    ] {
        let mut refused = claim(name, "nfsprep", "1Mi");
        refused["spec"][field] = value;
        cluster.apply(refused);
        stays_pending(nas, name, cause);
    }

    // Of the disk's 4 GiB, `uploads` has been promised 2.
    let first = nas.claim("first", "enforced", "1Gi");
    cluster.apply(claim("second", "enforced", "1Gi"));
    stays_pending(nas, "second", "no room left to promise 1.00 GiB");
    cluster.sh(&resize("first", "2Gi")).ok();
    cluster.wait_for_event_about("first", "VolumeResizeFailed").prints("no room left");
    size_of(nas, &first).is("1024");
    nas.site.sh(&format!("echo text >{first}/file")).ok();
    cluster.sh("kubectl delete pvc first").ok();
    wait_until_deleted(nas, &first);
    nas.site.sh("find /srv/volumes -name '*-first-*' -o -name file").ok().is("");
    cluster.wait_until_bound("second");
    // However often it has been tried.
    cluster.sh("kubectl get events --field-selector source=nfsprep,involvedObject.name=block -o name | wc -l").is("1");
}

fn deleted_files_wait_in_the_trash(nas: &Nas, uploads: &str) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.client("mkdir /mnt/uploads/.folder; echo precious >/mnt/uploads/.folder/file").ok();
    cluster.sh("kubectl delete pvc uploads").ok();
    wait_until_deleted(nas, uploads);
    site.client("touch /mnt/uploads/new").fails().prints("Stale file handle");

    nas.add_class("brief", json!({"parameters": {"keepDeleted": "15s"}}));
    let brief = nas.claim("brief", "brief", "1Mi");
    let project = site.sh(&format!("echo text >{brief}/file; lsattr -pd {brief} | awk '{{ print $1 }}'")).ok().stdout;
    let quotas = || site.sh("xfs_quota -x -c 'report -pn' /srv/volumes").ok();
    quotas().prints(project.trim());
    cluster.sh("kubectl delete pvc brief").ok();
    nas.wait_for_log(&format!("{} from the trash", volume_of(&brief)));
    site.sh(&format!("find /srv/volumes -name '*{}*'", volume_of(&brief))).ok().is("");
    site.guest
        .wait_until(&format!("xfs_quota -x -c 'report -pn' /srv/volumes >quotas; ! grep {} quotas", project.trim()));
    site.sh(&format!("cat {}/.folder/file", in_the_trash(uploads))).is("precious");
}

fn the_account_may_do_only_what_it_has_done(nas: &Nas) {
    let role = nas.cluster.sh("kubectl get clusterrole nfsprep-claims -o json").ok().json();
    let mut allowed = BTreeSet::new();
    for rule in role["rules"].as_array().unwrap() {
        let resource = rule["resources"][0].as_str().unwrap();
        allowed
            .extend(rule["verbs"].as_array().unwrap().iter().map(|it| format!("{} {resource}", it.as_str().unwrap())));
    }
    assert_eq!(BTreeSet::from_iter(nas.cluster.requests_of_provision()), allowed);
}

#[test]
fn on_ext4_each_event_is_true_and_its_cure_works() {
    let nas = &Nas::start(binary(), FileSystem::Ext4);
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.add_class("enforced", json!({"parameters": {"sizes": "enforced"}}));
    cluster.apply(claim("strict", "enforced", "4Mi"));
    stays_pending(nas, "strict", "the disk has no project quotas");
    let old = nas.claim("old", "nfsprep", "4Mi");
    cluster.wait_for_event_about("old", "SizeNotEnforced").prints("tune2fs -O project,quota");
    site.guest.nfsprep("doctor --claims /srv/volumes").ok().prints("warning  claims-sizes");
    site.sh(&format!("mkdir {old}/folder; ln -s /etc/fstab {old}/link; head -c 5M /dev/zero >{old}/folder/large")).ok();
    site.guest.wait_until(&format!("{METRICS} | grep 'size_bytes.*\"old\"'"));
    site.sh(METRICS).ok().lacks("used_bytes{");

    site.sh("umount /srv/volumes; tune2fs -O project,quota disk.img; mount -o loop,prjquota disk.img /srv/volumes")
        .ok();
    cluster.wait_until("kubectl events --for pvc/strict | grep 'lets root write past'");
    nas.claim("new", "nfsprep", "4Mi");
    cluster.wait_for_event_about("new", "SizeEnforcedExceptForRoot").prints("XFS");
    cluster.wait_for_event_about("old", "SizeEnforcedExceptForRoot");

    nas.serve();
    for name in ["new", "old"] {
        nas.mount(name);
        site.client(&format!("{AS_A_USER} {}", write(name, 5))).fails().prints("Disk quota exceeded");
        site.client(&write(name, 5)).ok();
    }
    stays_pending(nas, "strict", "root_squash");
    cluster.sh("kubectl delete pvc old").ok();
    wait_until_deleted(nas, &old);
    site.sh(&format!("stat -c %s {}/folder/large", in_the_trash(&old))).is("5242880");
}
