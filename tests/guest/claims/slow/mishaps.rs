//! What people and machines do to folders, their PersistentVolumes and their NAS.

use super::*;

const CONFIG: &str = "/etc/nfsprep/config.toml";

fn restart() -> String {
    format!("systemctl restart {}", Nas::UNIT)
}

#[test]
fn each_mishap_is_named_and_its_cure_works() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    nas.serve();
    another_provisioners_folders_are_left_and_named(nas);
    sizes_are_read_and_limits_are_named(nas);
    manage_gids_is_named(nas);
    a_copied_folder_gets_its_quota(nas);
    volumes_that_go_before_their_claims_reach_the_trash(nas);
    a_deleted_folder_outlasts_a_wrong_clock_and_is_undeleted(nas);
    a_wrong_path_goes_into_no_volume_and_a_new_one_is_republished(nas);
}

fn another_provisioners_folders_are_left_and_named(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.sh("mkdir /srv/volumes/shop-old-pvc-1; touch /srv/volumes/shop-old-pvc-1/file").ok();
    cluster.apply(json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": "pvc-1", "annotations": {"pv.kubernetes.io/provisioned-by": "nfsprep/claims"}},
        "spec": {
            "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Mi"}, "storageClassName": "subdir",
            "nfs": {"server": "10.9.0.1", "path": "/srv/volumes/shop-old-pvc-1"},
        },
    }));
    nas.claim("first", "nfsprep", "1Mi");
    nas.wait_for_log("\"shop-old-pvc-1\" has no record, and is left alone");
    cluster.sh("kubectl get events --field-selector source=nfsprep -o jsonpath={..reason}").is("SizeEnforced");
}

fn sizes_are_read_and_limits_are_named(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    for (name, size, mebibytes) in
        [("decimal", "1.125G", "1073"), ("signed", "+1Gi", "1024"), ("power", "1.5e8", "144")]
    {
        size_of(nas, &nas.claim(name, "nfsprep", size)).is(mebibytes);
    }
    nas.claim("slip", "nfsprep", "100m");
    cluster.wait_for_event_about("slip", "SizeTooSmall").prints("100Mi");

    for (name, fill, named) in
        [("many", "touch {1..300}", "256 files"), ("large", "head -c 2M /dev/zero >file", "1.00 MiB")]
    {
        let folder = nas.claim(name, "nfsprep", "1Mi");
        nas.mount(name);
        site.sh(&format!("cd {folder}; {fill}")).fails();
        site.guest
            .nfsprep("doctor --claims /srv/volumes")
            .exits(3)
            .prints(&format!("default/{name} has"))
            .prints(named);
        site.client(&format!("nfsprep doctor --mount /mnt/{name} --write"))
            .exits(3)
            .prints(&format!("the claim default-{name}"))
            .prints(named)
            .lacks("disk is full");
        site.sh(&format!("rm {folder}/*")).ok();
    }
}

fn manage_gids_is_named(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    cluster.apply(annotated(claim("team", "nfsprep", "1Mi"), json!({"nfsprep/gid": "2000", "nfsprep/mode": "0770"})));
    cluster.wait_until_bound("team");
    nas.mount("team");
    let write = "setpriv --reuid 1000 --regid 1000 --groups 2000 touch /mnt/team/file";
    site.client(write).fails().prints("Permission denied");
    site.guest.nfsprep("doctor --claims /srv/volumes").prints("warning  claims-groups").prints("manage-gids=n");
    site.sh("sed -i s/manage-gids=y/manage-gids=n/ /etc/nfs.conf; systemctl restart nfs-server").ok();
    nas.serve();
    site.client("umount /mnt/team; echo 3 >/proc/sys/vm/drop_caches").ok();
    nas.mount("team");
    site.client(write).ok();
    site.guest.nfsprep("doctor --claims /srv/volumes").lacks("warning  claims-groups");
}

fn a_copied_folder_gets_its_quota(nas: &Nas) {
    let site = &nas.site;
    let folder = nas.claim("copied", "nfsprep", "4Mi");
    site.guest.wait_until(&format!("grep published /srv/volumes/.nfsprep/records/{}.json", volume_of(&folder)));
    let copy = format!(
        "cp -a {folder} /srv/volumes/copy; mv {folder} /srv/volumes/aside-$RANDOM; mv /srv/volumes/copy {folder}"
    );
    site.sh(&format!(
        "cd {folder}; mkdir inner; head -c 3M /dev/zero >inner/file; ln -s nowhere link; mkfifo pipe; cd /
                      systemctl stop {}; {copy}; rm -r /srv/volumes/aside-*",
        Nas::UNIT
    ))
    .ok();
    site.guest
        .nfsprep("doctor --claims /srv/volumes")
        .exits(3)
        .prints("not under their quotas")
        .prints("default/copied");
    site.sh(&restart()).ok();
    nas.wait_for_log("had no quota, and has it again");
    // With another project than its folder's, a name could not be moved.
    let holds = format!("cd {folder}; python3 -c 'import os\nfor name in \"link\", \"pipe\": os.rename(name, \"inner/\" + name); os.rename(\"inner/\" + name, name)'
         head -c 2M /dev/zero >more 2>/lab/error || true; rm -f more; grep 'No space left' /lab/error; [ $(readlink link) = nowhere ]");
    site.sh(&holds).ok();
    site.sh(&format!("{copy}; rm -r /srv/volumes/aside-*")).ok();
    site.guest.wait_until(&holds);
}

fn volumes_that_go_before_their_claims_reach_the_trash(nas: &Nas) {
    let folders = Vec::from_iter((1..=12).map(|number| nas.claim(&format!("hasty{number}"), "nfsprep", "1Mi")));
    let script = folders
        .iter()
        .zip(1..)
        .map(|(folder, number)| format!("kubectl delete --wait=false pv/{} pvc/hasty{number}\n", volume_of(folder)));
    nas.cluster.sh(&String::from_iter(script)).ok();
    nas.site.guest.wait_until(
        "[ $(ls /srv/volumes/.nfsprep/trash | grep -c hasty) = 12 ]; [ -z \"$(ls /srv/volumes | grep hasty)\" ]",
    );
}

fn a_deleted_folder_outlasts_a_wrong_clock_and_is_undeleted(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    cluster.sh(&claims_manual("example/claim.yaml")).ok();
    let folder = format!("/srv/volumes/{}", cluster.wait_until_bound("uploads"));
    site.sh(&format!("cd {folder}; echo kept >file; touch fixed; chattr +i fixed; chown 5:6 .; chmod 750 .")).ok();
    cluster.sh("kubectl delete pvc uploads").ok();
    let cure = cluster.wait_for_event_about(volume_of(&folder), "VolumeFailedDelete").prints("immutable").stdout;
    site.sh(cure.split('`').nth(1).unwrap()).ok();
    wait_until_deleted(nas, &folder);

    // As if it had been deleted while the clock was years behind. A volume that is really due shows that the trash was tidied.
    site.sh(&format!(
        "sed -i -E 's/\"since\":[0-9]+/\"since\":1000/' /srv/volumes/.nfsprep/records/{}.json",
        volume_of(&folder)
    ))
    .ok();
    nas.add_class("brief", json!({"parameters": {"keepDeleted": "1s"}}));
    let brief = nas.claim("brief", "brief", "1Mi");
    cluster.sh("kubectl delete pvc brief").ok();
    nas.wait_for_log(&format!("{} from the trash", volume_of(&brief)));
    site.guest.nfsprep("volumes /srv/volumes").ok().prints("default/uploads").prints("trash, for");

    cluster.sh(&data_manual("undelete=uploads")).ok();
    nas.mount("uploads");
    site.client(
        "cat /mnt/uploads/file; stat -c '%u %g %a' /mnt/uploads; df -m --output=size /mnt/uploads | tail -1 | xargs",
    )
    .is("kept\n5 6 750\n1024");
    site.guest
        .nfsprep("volumes /srv/volumes --purge default/uploads")
        .exits(1)
        .prints("neither in the trash nor an orphan");
    site.guest.nfsprep("volumes /srv/volumes --purge default/hasty1").ok();
    site.sh("ls /srv/volumes/.nfsprep/trash").lacks("hasty1-").prints("hasty2-");
}

fn a_wrong_path_goes_into_no_volume_and_a_new_one_is_republished(nas: &Nas) {
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.client("umount /mnt/{uploads,team,many,large}").ok();
    let export = |line: &str| drop(site.sh(&format!("echo '{line}' >/etc/exports; exportfs -ra; {}", restart())).ok());
    let fails_with = |cause: &str| cluster.wait_until(&format!("kubectl events --for pvc/late | grep -F -- '{cause}'"));
    export("/srv/share *(rw,no_subtree_check)");
    cluster.apply(claim("late", "nfsprep", "1Mi"));
    fails_with("does not export /srv/volumes");
    site.sh(&format!("sed -i s/10.9.0.1/nfs.storage.svc.cluster.local/ {CONFIG}; {}", restart())).ok();
    fails_with("nodes cannot look up");
    site.sh(&format!("sed -i s/nfs.storage.svc.cluster.local/10.9.0.1/ {CONFIG}")).ok();
    export("/srv/volumes 10.9.0.0/24(rw,no_root_squash,no_subtree_check,fsid=0)");
    fails_with("--export /`");
    cluster.sh("kubectl get pvc late -o jsonpath={.status.phase}").is("Pending");

    site.sh(&format!("echo 'export = \"/\"' >>{CONFIG}; {}", restart())).ok();
    cluster.wait_until_bound("late");
    cluster.sh(&resize("uploads", "2Gi")).ok();
    cluster.wait_for_event_about("uploads", "VolumeResizeSuccessful");
    let first = format!("/srv/volumes/{}", cluster.wait_until_bound("first"));
    cluster.sh("kubectl delete pvc first").ok();
    wait_until_deleted(nas, &first);
    let cure = cluster
        .wait_until(
            "kubectl events --for pvc/uploads | grep 'from 10.9.0.1:/srv/volumes/.*republish' | tail -1 | grep .",
        )
        .stdout;
    site.sh(cure.split('`').nth(1).unwrap()).ok().prints("default/uploads");
    cluster.wait_until_bound("uploads");
    nas.mount("uploads");
    site.client("cat /mnt/uploads/file").is("kept");
}

#[test]
fn the_api_server_is_reached_as_kubectl_would_and_a_refused_event_is_sent_again() {
    let nas = &Nas::start(binary(), FileSystem::Xfs);
    let (site, cluster) = (&nas.site, &nas.cluster);
    site.guest.put("/lab/front-end", include_str!("../../../../xtask/guest/api-front-end"));
    let port = cluster.url().rsplit(':').next().unwrap().to_owned();
    site.sh(&format!(
        "systemctl stop {}; echo 127.0.0.1 api.test >>/etc/hosts; systemd-run -q -d ./front-end {port}",
        Nas::UNIT
    ))
    .ok();
    site.guest.wait_until("ss -Hltn 'sport = :8080' | grep .");
    // Only the proxy can look that name up.
    let behind_the_proxy = "https://behind.test\\n      tls-server-name: 127.0.0.1";
    for (name, server, variables) in [
        ("plain", "http://api.test:8080".to_owned(), "A=b"),
        ("proxy-url", format!("{behind_the_proxy}\\n      proxy-url: http://127.0.0.1:8080"), "A=b"),
        ("variable", behind_the_proxy.to_owned(), "HTTPS_PROXY=http://127.0.0.1:8080"),
        (
            "no-proxy",
            format!("https://api.test:{port}\\n      tls-server-name: 127.0.0.1"),
            "HTTPS_PROXY=http://127.0.0.1:9 -E NO_PROXY=.test",
        ),
    ] {
        site.sh(&format!(
            "sed 's|server: .*|server: {server}|' nas.kubeconfig >{name}.kubeconfig
             systemd-run -q -u {name} -E KUBECONFIG=/lab/{name}.kubeconfig -E {variables} nfsprep provision /srv/volumes"
        ))
        .ok();
        nas.claim(name, "nfsprep", "1Mi");
        cluster.wait_for_event_about(name, "SizeEnforced");
        site.sh(&format!("systemctl stop {name}")).ok();
    }
    site.sh("journalctl -o cat -u plain").prints("answered 429");
}
