//! `nfsprep exports`, `nfsprep clients`, and what the log says of refusals and reloads.

use serde_json::Value;

use crate::serve::*;

#[track_caller]
fn ask(site: &Site, server: &RunningPod, command: &str) -> Outcome {
    site.sh(&format!("runc exec {} nfsprep {command}", server.name))
}

#[track_caller]
fn client_at(listing: &Value, address: &str) -> Value {
    let found = listing["clients"].as_array().unwrap().iter().find(|client| client["address"] == address);
    found.unwrap_or_else(|| panic!("no {address} in {listing:#}")).clone()
}

fn has_lock(files: &Value, path: &str) -> bool {
    files.as_array().unwrap().iter().any(|file| file["kind"] == "lock" && file["path"] == path)
}

#[test]
fn clients_are_listed_with_their_files_and_one_is_evicted_alone() {
    let site = Site::new(Image::Debian12Nfs);
    site.add_another_client();
    // A client takes its locks on a delegated file without telling the server.
    site.sh("sysctl fs.leases-enable=0").ok();
    let server = start(&site.pod("nfs"), "nfsprep serve /mnt/data --allow 10.9.0.0/16");
    ask(&site, &server, "clients").ok().is("no client is connected");
    site.hold_locks();
    let writers = site.start_writers();

    let client = client_at(&ask(&site, &server, "clients --output json").ok().json(), "10.9.0.2");
    assert_eq!(client["versions"], serde_json::json!(["3", "4.2"]));
    assert!(has_lock(&client["files"], "/mnt/data/lock3") && has_lock(&client["files"], "/mnt/data/lock4"), "{client}");
    assert!(client["traffic"]["received_bytes_per_second"].as_u64() > Some(0), "{client}");
    let export = &ask(&site, &server, "exports --output json").ok().json()["exports"][0];
    assert_eq!((&export["path"], &export["state"]), (&"/mnt/data".into(), &"serving".into()));
    let size: u64 = site.sh("df -B1 --output=size /srv/share | tail -1").ok().stdout.trim().parse().unwrap();
    assert_eq!(export["size_bytes"], size);
    assert!(export["written_bytes"].as_u64() > Some(0), "{export}");

    site.other_client(
        "hostname $'other\\033[2J' 2>/dev/null || printf 'other\\033[2J' >/proc/sys/kernel/hostname
         mount -o vers=4.1 10.9.1.1:/mnt/data /mnt/4; hostname other; mount -o vers=3 10.9.1.1:/mnt/data /mnt/3
         for v in 3 4; do flock /mnt/$v/dead$v sh -c \"touch /lab/dead$v; exec sleep infinity\" >/dev/null 2>&1 & done
         sleep infinity >/mnt/4/$'odd\\033[2J' 2>&1 &",
    )
    .ok();
    site.guest.wait_until("ls dead3 dead4 /srv/share/odd*");
    site.sh("ip link set server1 down").ok();
    let listing = ask(&site, &server, "clients --output json").ok().json();
    assert!(has_lock(&client_at(&listing, "10.9.1.2")["files"], "/mnt/data/dead4"), "{listing:#}");
    assert!(has_lock(&listing["unattributed_locks"], "/mnt/data/dead3"), "{listing:#}");
    let table = ask(&site, &server, "clients").ok().lacks("\u{1b}").prints("/mnt/data/odd\\u{1b}[2J");
    table.prints("the kernel does not tell whose an NFSv3 lock is");

    let take = |version| site.client(&format!("flock --nonblock /mnt/{version}/dead{version} true"));
    [3, 4].into_iter().for_each(|version| drop(take(version).exits(1)));
    ask(&site, &server, "clients --evict 10.9.7.7").fails().prints("holds nothing here");
    ask(&site, &server, "clients --evict 10.9.1.2").ok().prints("NFSv4 opens and locks and the NFSv3 locks");
    [3, 4].into_iter().for_each(|version| drop(take(version).ok()));
    carry_on(&site, &writers);
}

#[test]
fn each_refusal_is_explained_once_and_the_mount_lines_work() {
    let site = Site::new(Image::Debian12Nfs);
    site.add_another_client();
    site.sh("mkdir -m777 /srv/share/{mine,theirs,private}").ok();
    site.guest.put("/lab/root/etc/exports", "/mnt/data/mine 10.9.0.0/24(rw)\n/mnt/data/theirs 10.8.0.0/24(rw)\n");
    site.is_refused("vers=4.2", "/mnt/data/mine").prints("Connection refused");
    let server = start(&site.pod("nfs"), "nfsprep serve");
    server.wait_for("mount -t nfs");
    let line = site.sh(&format!("grep -o 'mount -t nfs .*/mine /mnt$' {}/stderr", server.folder)).ok().stdout;
    site.client(&format!("{}/once; touch /mnt/once/file; umount /mnt/once", line.trim())).ok();
    site.sh("ls /srv/share/mine").is("file");
    server.log().lacks("refused");

    let count = |text: &str| site.sh(&format!("grep -cF {} {}/stderr", quote(text), server.folder));
    // The client's words are those of the table in docs/troubleshooting.md.
    for (options, path, client_says, explanation) in [
        (
            "vers=4.2",
            "theirs",
            "No such file or directory",
            "10.9.0.2 for /mnt/data/theirs: it is not among the clients of /mnt/data/theirs",
        ),
        ("vers=3", "private", "access denied by server", "10.9.0.2 for /mnt/data/private: that path is not exported"),
        (
            "vers=4.2,noresvport",
            "mine",
            "Operation not permitted",
            "10.9.0.2 for /mnt/data/mine: it calls from a port above 1023. Add `insecure`",
        ),
    ] {
        for _ in 0..2 {
            site.is_refused(options, &format!("/mnt/data/{path}")).prints(client_says);
            server.wait_for(explanation);
        }
        count(explanation).is("1");
    }
    site.other_client("timeout -s KILL 100 mount -o retry=0,vers=4.2 10.9.1.1:/mnt/data/mine /mnt/once").exits(32);
    server.wait_for("refused 10.9.1.2 for every path").prints("Add 10.9.1.2 to the clients");

    site.client("for n in {1..45}; do mount.nfs -o retry=0,vers=3,nolock 10.9.0.1:/scan$n /mnt/once & done; wait").ok();
    server.wait_for("for the rest of this minute, none is logged");
    let logged: u32 = count("for /scan").stdout.trim().parse().unwrap();
    assert!(logged <= 40, "{logged} were logged");
}

#[test]
fn a_reload_names_the_settings_that_it_did_not_take_and_watch_shares_the_file() {
    let site = Site::new(Image::Debian12Nfs);
    let settings = "listen = '127.0.0.1:9420'\nshares = ['/mnt/data']\nallow = ['10.9.0.0/24']\n";
    site.guest.put("/etc/nfsprep/config.toml", settings);
    let with_the_file = |pod: Pod<'_>, command: &str| {
        let name = pod.volume("/etc/nfsprep", "/etc/nfsprep").spawn(command).name;
        site.guest.running_pod(&name)
    };
    let watch = with_the_file(site.guest.pod(), "nfsprep watch tune-inotify");
    watch.wait_until("curl -sf 127.0.0.1:9420/metrics");
    let server = with_the_file(site.pod("nfs"), "nfsprep serve");
    server.wait_for(SERVING).prints("is taken, so --listen waits for it");
    site.both_versions_work();
    stop(&watch);
    server.wait_until("curl -sf 127.0.0.1:9420/metrics | grep 'nfsprep_serve_ready 1'");
    let watch = with_the_file(site.guest.pod(), "nfsprep watch tune-inotify");
    watch.wait_for("is taken, so --listen waits for it");

    site.guest.put("/etc/nfsprep/config.toml", format!("{settings}threads = 3\n"));
    server.signal("HUP");
    server.wait_for("a reload does not take the setting threads").lacks("the setting listen");
    site.sh("pgrep -cx nfsd").is("8");
    stop(&watch);
}

#[test]
fn the_counters_of_exports_and_clients_never_fall() {
    let site = Site::new(Image::Debian12Nfs);
    let server = start(&site.pod("nfs"), &format!("{SERVE} --listen 127.0.0.1:9420"));
    let reaches = |series: &str, mebibytes: u64| {
        let metric = format!("curl -sf 127.0.0.1:9420/metrics | grep -F 'nfsprep_serve_{series}'");
        let (least, most) = (mebibytes << 20, (mebibytes << 20) + (1 << 19));
        server.wait_until(&format!(
            "{metric} | awk '{{ print }} $2 >= {least} && $2 < {most} {{ n++ }} END {{ exit !n }}'"
        ));
    };
    // Each mount has a connection of its own, and each reload empties the kernel's counts.
    for (round, version) in [(1, "3"), (2, "4.2"), (3, "3")] {
        site.client(&format!(
            "mount -o vers={version} 10.9.0.1:/mnt/data /mnt/once; head -c 1M /dev/zero >/mnt/once/file; umount /mnt/once"
        ))
        .ok();
        server.signal("HUP");
        server.wait_until(&format!("[ $(grep -c 'reloaded the exports' {}/stderr) = {round} ]", server.folder));
        reaches("export_written_bytes_total{path=\"/mnt/data\"}", round);
        reaches("client_received_bytes_total{client=\"10.9.0.2\"}", round);
    }
}
