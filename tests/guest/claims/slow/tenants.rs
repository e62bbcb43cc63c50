//! What tenants leave in their folders, forged volumes, and a restored cluster.

use super::*;

/// It claims to be of `provision`, and Kubernetes releases it at once.
fn released_volume(name: &str, path: &str) -> Value {
    let reference = json!({"namespace": "default", "name": "none", "uid": name.trim_start_matches("pvc-")});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": "nfsprep/claims"}},
        "spec": {
            "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Mi"}, "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": "nfsprep", "claimRef": reference, "nfs": {"server": "10.9.0.1", "path": path},
        },
    })
}

#[test]
fn nothing_outside_a_released_volumes_own_folder_is_touched() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.add_class("at-once", json!({"parameters": {"keepDeleted": "0"}}));
    let victim = nas.claim("victim", "at-once", "1Mi");
    site.sh(&format!(
        "mkdir /srv/outside /srv/volumes/by-hand; echo kept | tee {{{victim},/srv/outside,/srv/volumes/by-hand}}/file"
    ))
    .ok();
    let look =
        || site.sh(&format!("find {victim} /srv/outside /srv/volumes/by-hand -printf '%p %m %u %s %C@\\n'")).ok();
    let before = look().stdout;

    links_and_depth_stay_within_their_folder(nas, &victim);
    a_volume_that_is_saved_halfway_to_the_trash_is_whole_again(nas);

    for (name, path) in [
        ("neighbour", victim.as_str()),
        ("by-hand", "/srv/volumes/by-hand"),
        ("home", "/srv/volumes/.nfsprep"),
        ("top", "/srv/volumes"),
        ("dots", "/srv/volumes/by-hand/../../outside"),
        ("outside", "/srv/outside"),
    ] {
        cluster.apply(released_volume(name, path));
    }
    for name in ["neighbour", "by-hand", "home"] {
        cluster.wait_for_event_about(name, "VolumeFailedDelete").prints("leaves it alone");
    }
    let mut thief = claim("thief", "nfsprep", "1Gi");
    thief["spec"]["volumeName"] = volume_of(&victim).into();
    cluster.apply(thief);

    // Whoever has the export's top can put a link where a folder will be, or where one was.
    let swapped = nas.claim("swapped", "nfsprep", "1Mi");
    site.sh(&format!("systemctl stop {}; rmdir {swapped}; ln -s /srv/outside {swapped}", Nas::UNIT)).ok();
    cluster.apply(claim("planted", "nfsprep", "1Mi"));
    let uid = cluster.sh("kubectl get pvc planted -o jsonpath={.metadata.uid}").stdout;
    site.sh(&format!("ln -s /srv/outside /srv/volumes/default-planted-pvc-{uid}; systemctl start {}", Nas::UNIT)).ok();
    cluster.wait_for_event_about("planted", "ProvisioningFailed").prints("Move it away");
    cluster.sh("kubectl delete pvc swapped").ok();
    cluster.wait_for_event_about(volume_of(&swapped), "VolumeFailedDelete").prints("leaves it alone");
    site.sh(&format!("rm {swapped} /srv/volumes/default-planted-*")).ok();
    wait_until_deleted(nas, &swapped);
    cluster.wait_until_bound("planted");

    cluster.sh("kubectl get pv neighbour by-hand home top dots outside --no-headers | grep -c Released").is("6");
    size_of(nas, &victim).is("1");
    look().is(&before);
    a_restored_cluster_loses_nothing(nas, &victim);
}

fn links_and_depth_stay_within_their_folder(nas: &Nas, victim: &str) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    for class in ["at-once", "nfsprep"] {
        let folder = nas.claim(class, class, "1Gi");
        site.sh(&format!(
            "cd {folder}; ln -s /srv/outside /srv/outside/file {victim} .; touch $'\\xff\\n' ./--help; mkfifo pipe
             mkdir mounted; mount --bind /srv/outside mounted
             python3 -c 'import os\nfor _ in range(3000): os.mkdir(\"a\", 0); os.chdir(\"a\")'; chmod 0 ."
        ))
        .ok();
        cluster.sh(&format!("kubectl delete pvc {class}")).ok();
        cluster.wait_for_event_about(volume_of(&folder), "VolumeFailedDelete").prints("busy");
        site.sh(&format!("umount {folder}/mounted")).ok();
        wait_until_deleted(nas, &folder);
    }
}

fn a_volume_that_is_saved_halfway_to_the_trash_is_whole_again(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    nas.add_class("brief", json!({"parameters": {"keepDeleted": "1s"}}));
    let folder = nas.claim("saved", "brief", "1Mi");
    let volume = volume_of(&folder);
    site.sh(&format!("cd {folder}; touch {{1..5}}; mkdir busy; mount --bind /srv/outside busy")).ok();
    cluster.sh("kubectl delete pvc saved").ok();
    cluster.wait_for_event_about(volume, "VolumeFailedDelete");
    site.sh(&format!("ls {}", in_the_trash(&folder))).prints("1");
    let save = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain", "claimRef": null}});
    cluster.sh(&format!("kubectl patch pv {volume} -p '{save}'")).ok();
    let mut again = claim("saved", "brief", "1Mi");
    again["spec"]["volumeName"] = volume.into();
    cluster.apply(again);
    site.guest.wait_until(&format!("grep published /srv/volumes/.nfsprep/records/{volume}.json"));
    cluster.sh(&format!("kubectl delete pvc saved; kubectl delete pv {volume}")).ok();
    nas.wait_for_log(&format!("{volume}\" has no volume, and is kept"));
    site.sh(&format!("umount {folder}/busy; ls {folder} | xargs; rm -r {folder}")).is("1 2 3 4 5 busy");
    site.guest.wait_until(&format!("[ ! -e /srv/volumes/.nfsprep/records/{volume}.json ]"));
}

fn a_restored_cluster_loses_nothing(nas: &Nas, folder: &str) {
    let (site, cluster, volume) = (&nas.site, &nas.cluster, volume_of(folder));
    site.sh(&format!("systemctl stop {}", Nas::UNIT)).ok();
    cluster.sh(&format!("kubectl delete pvc victim thief; kubectl delete pv {volume}")).ok();
    site.sh(&format!("systemctl start {}", Nas::UNIT)).ok();
    nas.wait_for_log(&format!("{volume}\" has no volume, and is kept"));
    site.sh(METRICS).prints("nfsprep_provision_orphaned_folders 1");

    // The backup has the old claim's UID, so Kubernetes takes the volume for released.
    cluster.apply(released_volume(volume, folder));
    cluster.wait_for_event_about(volume, "VolumeFailedDelete").prints("remove the volume's claimRef");
    cluster.sh(&format!("kubectl patch pv {volume} -p '{{\"spec\": {{\"claimRef\": null}}}}'")).ok();
    let mut restored = claim("victim", "nfsprep", "1Mi");
    restored["spec"]["volumeName"] = volume.into();
    cluster.apply(restored);
    cluster.wait_until_bound("victim");
    cluster.sh(&resize("victim", "2Mi")).ok();
    cluster.wait_for_event_about("victim", "VolumeResizeSuccessful");
    site.sh(&format!("cat {folder}/file; df -m --output=size {folder} | tail -1 | xargs")).is("kept\n2");
    cluster.sh("kubectl delete pvc victim").ok();
    wait_until_deleted(nas, folder);
}
