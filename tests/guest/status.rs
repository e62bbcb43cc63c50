//! A node that remembers: `status`, and `check` and `doctor` with no name.

use serde_json::json;
use xtask::lab::{Guest, Image};

use crate::doctor::doctor;

#[test]
fn each_job_is_remembered_with_its_own_settings() {
    let guest = Guest::start(Image::Debian12Nfs);
    guest.nfsprep("status").ok().prints("nothing has been applied");
    guest.nfsprep("check").exits(2).prints("name a job");
    guest.sh("setpriv --reuid 1000 nfsprep status").exits(1).prints("needs root");

    guest.pod().nfsprep("tune-inotify --inotify-instances 600 --persist").ok();
    let load = "load-nfsd --nfsd-mount transient --nfs-versions 3,4";
    guest.pod().volume("/srv/state", "/var/lib/nfs").nfsprep(load).ok();
    guest.nfsprep("apply client").ok().prints("nothing changed");
    let stamps = "stat -c '%n %i %z' /var/lib/nfsprep/{,*}";
    let before = guest.sh(stamps).ok().stdout;
    guest.nfsprep("apply tune-inotify client --inotify-instances 600 --persist --timeout 5m").ok();
    guest.nfsprep("check").ok().prints("load-nfsd").prints("90-nfsprep.conf").lacks("modules-load.d");
    guest.nfsprep("check tune-inotify").ok().prints("inotify-instances is 512 here, and was 600");
    let status = guest.nfsprep("status -o json").ok().json();
    guest.sh(stamps).is(&before);
    let inotify = &status["jobs"][0];
    assert_eq!(
        inotify["applied"]["settings"],
        json!({"inotify-instances": 600, "inotify-watches": 524288, "persist": true})
    );
    assert_eq!([&inotify["applied"]["version"], &status["version"]], [env!("CARGO_PKG_VERSION"); 2]);
    guest.sh(&format!("[ $(($(date +%s) - $(date +%s -d {}))) -lt 900 ]", inotify["applied"]["time"])).ok();
    assert_eq!(
        (&status["jobs"][2]["job"], &inotify["watched"], &status["serve"]),
        (&json!("ensure-nfs"), &json!(false), &json!(null))
    );

    guest.sh("sysctl fs.inotify.max_user_instances=550").ok();
    guest.nfsprep("status").exits(3).prints("no: fs.inotify.max_user_instances: 550 -> 600").prints("revert sets");
    let diagnosis = doctor(&guest, "").says("load-nfsd", "\"ok\"");
    guest.sh(&format!("{}; sysctl -n fs.inotify.max_user_instances", diagnosis.cure("tune-inotify"))).prints("\n600");

    let report = guest.nfsprep("check client -o json --lockd-port 7").ok().json();
    assert_eq!((&report["settings"]["lockd-port"], &report["version"]), (&json!(7), &status["version"]));
    assert!(report["time"].as_str() >= status["time"].as_str(), "{report}");

    let watch = guest.pod().spawn("nfsprep watch client");
    watch.wait_for("already present");
    guest.sh("systemctl stop rpcbind.socket rpcbind").ok();
    let server =
        guest.pod().image("/srv/server").volume("/usr/local/bin/nfsprep", "/nfsprep").volume("/srv/share", "/mnt");
    let server = server.spawn("nfsprep serve /mnt --allow 127.0.0.1");
    server.wait_for("serving NFS");
    guest.nfsprep("status").ok().prints("watch         runs").prints("serve runs, and is ready");
    watch.kill();
    server.kill();
    guest.wait_until("! pgrep -x nfsd");
    guest.nfsprep("revert").ok();
    guest.nfsprep("status").ok().prints("nothing has been applied");
}
