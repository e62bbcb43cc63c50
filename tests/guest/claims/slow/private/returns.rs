//! Volumes come back: from the trash, from a lost cluster, and at a new address.

use super::*;

fn undeleting(earlier: &str, name: &str, size: &str) -> Value {
    annotated(claim(name, "nfsprep", size), json!({"nfsprep/undelete": earlier}))
}

fn with_a_word(nas: &PrivateNas, name: &str, class: &str, word: &str) -> String {
    let file = nas.claim_and_mount(name, class, "16Mi");
    nas.site.client(&format!("echo {word} >/mnt/{name}/word; umount /mnt/{name}")).ok();
    file
}

#[track_caller]
fn has_the_word(nas: &PrivateNas, claim: &str, word: &str) {
    nas.mount(claim);
    nas.site.client(&format!("cat /mnt/{claim}/word; umount /mnt/{claim}")).is(word);
}

#[test]
fn from_the_trash_from_a_lost_cluster_and_to_a_new_address() {
    let nas = &start(Image::Debian12Claims, FileSystem::Ext4);
    let (site, cluster) = (&nas.site, &nas.cluster);
    the_newest_deleted_volume_of_its_own_namespace_is_undeleted(nas);

    cluster.add_class("retain", json!({"reclaimPolicy": "Retain"}));
    for name in ["restored", "purged", "republished", "renamed"] {
        with_a_word(nas, name, "retain", name);
    }
    // A retained volume goes to another claim, and its record follows.
    let volume = cluster.volume_of("renamed")["metadata"]["name"].take();
    let mut heir = claim("heir", "retain", "16Mi");
    heir["spec"]["volumeName"] = volume.clone();
    cluster
        .sh(&format!("kubectl delete pvc renamed; kubectl patch pv {volume} -p '{{\"spec\": {{\"claimRef\": null}}}}'"))
        .ok();
    cluster.apply(heir);
    site.guest.wait_until("runc exec nfs nfsprep volumes /volumes | grep 'default/heir .* bound'");

    nas.stop(&["provision"]);
    cluster.sh("kubectl delete pvc --all; kubectl delete pv --all").ok();
    nas.provisioner().spawn(PrivateNas::PROVISION);
    site.guest.wait_until("[ $(runc exec nfs nfsprep volumes /volumes | grep -c orphan) = 5 ]");
    for (name, cure) in [("restored", 1), ("purged", 3)] {
        cluster.apply(claim(name, "retain", "16Mi"));
        let event =
            cluster.wait_for_event_about(name, "ProvisioningFailed").prints("an earlier claim of this name").stdout;
        match event.split('`').nth(cure).unwrap() {
            command if command.starts_with("kubectl") => cluster.sh(command).ok(),
            command => site.sh(&format!("runc exec provision {command}")).ok(),
        };
    }
    has_the_word(nas, "restored", "restored");
    nas.mount("purged");
    site.client("ls /mnt/purged; umount /mnt/purged").ok().is("");

    nas.nfsprep("volumes /volumes --republish --dry-run").ok().prints("default/heir").prints("would be made again");
    cluster.sh("kubectl get pv -o name | wc -l").is("2");
    nas.nfsprep("volumes /volumes --republish").ok().prints("default/republished");
    for (name, class, word) in
        [("republished", "retain", "republished"), ("heir", "retain", "renamed"), ("larger", "nfsprep", "second")]
    {
        cluster.apply(claim(name, class, "16Mi"));
        has_the_word(nas, name, word);
    }

    nas.stop(&["provision"]);
    site.sh("ip address add 10.9.0.7/32 dev lo").ok();
    nas.provisioner().spawn(&PrivateNas::PROVISION.replace("10.9.0.1", "10.9.0.7"));
    let cure = cluster.wait_for_event_about("heir", "VolumeBroken").stdout;
    site.sh(&format!("runc exec provision {}", cure.split('`').nth(1).unwrap())).ok();
    cluster.sh("kubectl get pv -o jsonpath={..nfs.server} | xargs -n1 | uniq -c | xargs").is("5 10.9.0.7");
    has_the_word(nas, "heir", "renamed");
    nas.nfsprep("volumes /volumes --republish").ok().prints("nothing needs to change");

    // Its record has followed it through all this, so it can still be deleted.
    let file = nas.file_of("larger");
    cluster.sh("kubectl delete pvc larger").ok();
    site.guest.wait_until(&format!("[ -e {} ]", in_the_trash(&file)));
    nothing_outlives_the_pod_and_nothing_is_damaged(nas);
}

fn the_newest_deleted_volume_of_its_own_namespace_is_undeleted(nas: &PrivateNas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    let mut former_names = Vec::new();
    let files = ["first", "second"].map(|word| {
        let file = with_a_word(nas, "twice", "nfsprep", word);
        former_names.push(cluster.wait_until_bound("twice"));
        cluster.sh("kubectl delete pvc twice").ok();
        site.guest.wait_until(&format!("[ -e {} ]", in_the_trash(&file)));
        file
    });
    nas.nfsprep("volumes /volumes --purge default/twice").exits(1).prints("several volumes");

    cluster.sh("kubectl create namespace other").ok();
    let mut stranger = undeleting("twice", "stranger", "16Mi");
    stranger["metadata"]["namespace"] = "other".into();
    cluster.apply(stranger);
    cluster.wait_until("kubectl -n other events --for pvc/stranger | grep 'no deleted or orphaned volume'");

    cluster.apply(undeleting("twice", "larger", "64Mi"));
    assert_eq!(nas.mount("larger"), files[1]);
    site.client("cat /mnt/larger/word; [ $(df -m --output=size /mnt/larger | tail -1) -ge 61 ]; umount /mnt/larger")
        .ok()
        .is("second");
    site.sh(&is_reserved(&files[1])).ok();
    site.client(&format!("mount -o vers=4.2 10.9.0.1:/{} /mnt/once", former_names[1])).fails().prints("No such file");

    nas.nfsprep("volumes /volumes --purge default/twice --dry-run").ok().prints("would be removed");
    site.sh(&format!("ls {HOME}/trash | wc -l")).is("1");
    nas.nfsprep("volumes /volumes --purge default/twice").ok();
    site.sh(&format!("ls {HOME}/trash")).ok().is("");
}
