//! Programs of others judge a private volume: pjdfstest, fsx and PostgreSQL.

use xtask::lab::Lan;
use xtask::tools;

use super::*;

const PJDFSTEST_SETTINGS: &str = "[features]
posix_fallocate = {}
utime_now = {}
utimensat = {}
rename_ctime = {}
[settings]
naptime = 0.05
[dummy_auth]
entries = [['nobody', 'nogroup'], ['daemon', 'daemon']]
";
/// With these, fsx also preallocates, punches holes, and copies within the file.
const FSX_SETTINGS: &str = "[weights]
close_open = 1
fsync = 1
posix_fallocate = 1
punch_hole = 1
copy_file_range = 1
";

#[test]
fn pjdfstest_and_fsx_find_a_private_volume_as_good_as_a_folder() {
    tools::debian(&["libacl1-dev"]).unwrap();
    let nas = &start(Image::Debian12Nfs, FileSystem::Ext4);
    let site = &nas.site;
    for (name, version) in [("pjdfstest", "--version=0.2.2"), ("fsx", "--version=0.3.2")] {
        site.guest.put_file(tools::cargo_program(name, &[version]).unwrap(), &format!("/lab/{name}"));
    }
    site.guest.put("/lab/pjdfstest.toml", PJDFSTEST_SETTINGS);
    site.guest.put("/lab/fsx.toml", FSX_SETTINGS);
    let judge = || {
        site.client("/lab/fsx -f /lab/fsx.toml -N 2000 -S 1 -P /lab /mnt/judged/fsx").ok().prints("A-OK");
        let report = site.client("cd /mnt/judged; /lab/pjdfstest -c /lab/pjdfstest.toml -p /mnt/judged");
        site.client("umount /mnt/judged").ok();
        let with = |result: &str| {
            Vec::from_iter(report.stdout.lines().filter_map(|it| Some(it.strip_suffix(result)?.trim().to_owned())))
        };
        assert!(with("ok").len() > 300, "{report}");
        println!("{} passed, and these failed: {:?}", with("ok").len(), with("FAILED"));
        with("FAILED")
    };
    nas.claim_and_mount("judged", "nfsprep", "1Gi");
    let failed_on_the_volume = judge();

    nas.stop(&ALL);
    site.sh("install -d -m 777 /srv/disk/volumes/folder").ok();
    nas.pod("nfs")
        .spawn("nfsprep serve /volumes/folder --allow * --options no_root_squash --grace 10")
        .wait_for("serving NFS");
    site.client("mount -o vers=4.2 10.9.0.1:/volumes/folder /mnt/judged").ok();
    assert_eq!(failed_on_the_volume, judge());
}

#[test]
fn postgresql_loses_no_commit_over_an_update_and_a_power_cut() {
    let lan = Lan::start();
    let [mut server, mut database] = [(); 2].map(|()| Guest::start(Image::Debian12Claims));
    server.join(&lan, 1);
    database.join(&lan, 2);
    let nas = &mut PrivateNas::start(server, FileSystem::Ext4);
    nas.site.sh("sync").ok();
    nas.cluster.apply(claim("database", "nfsprep", "300Mi"));
    nas.cluster.wait_until_bound("database");
    database.sh(&nas.cluster.mount_command("database").replace("10.9.0.1", "10.7.0.1")).ok();
    database.unpack("postgresql");
    let as_its_user = |script: &str| {
        let script = format!(
            "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; export PGDATA=/mnt/database/data PGHOST=/tmp PGDATABASE=postgres; cd /tmp; {script}"
        );
        database.sh(&format!(
            "setpriv --reuid nobody --regid nogroup --clear-groups bash -ec {}",
            xtask::lab::quote(&script)
        ))
    };
    // The cluster is made on the local disk, which spares the emulator a thousand synced files.
    as_its_user("initdb --no-sync --data-checksums -D first >/dev/null; cp -r first $PGDATA; chmod 700 $PGDATA").ok();
    let start = "pg_ctl -w -t 600 -l log -o '-k /tmp -h \"\"' start";
    as_its_user(&format!(
        "{start}; pgbench -i -q; pgbench -n -c 2 -T 3000 -l --log-prefix commits >bench 2>&1 & echo $! >pid"
    ))
    .ok();
    let count =
        || as_its_user("psql -Atc 'select count(*) from pgbench_history'").ok().stdout.trim().parse::<u64>().unwrap();
    let commits_go_on = || {
        let (before, started) = (count(), std::time::Instant::now());
        while count() < before + 20 {
            assert!(started.elapsed().as_secs() < 300, "{}", as_its_user("cat bench log"));
        }
    };
    commits_go_on();

    nas.stop(&["nfs", "hold"]);
    nas.pod("hold").spawn("nfsprep hold");
    nas.serve();
    commits_go_on();

    boot_again(nas);
    nas.site.sh("ip link set eth1 up; ip address add 10.7.0.1/24 dev eth1").ok();
    nas.serve();
    commits_go_on();

    // The database then crashes too, and must find every commit on the server, with nothing left in the client's memory.
    as_its_user("kill -0 $(<pid); cat bench; kill $(<pid)").ok().lacks("error");
    let committed = count();
    as_its_user("pg_ctl -m immediate stop; grep -E 'PANIC|ERROR|could not' log | grep -v 'client' || true")
        .ok()
        .lacks("PANIC")
        .lacks("ERROR");
    database.sh("umount /mnt/database").ok();
    database.sh(&nas.cluster.mount_command("database").replace("10.9.0.1", "10.7.0.1")).ok();
    as_its_user(start).ok();
    assert!(count() >= committed);
    let sums = "select (select sum(abalance) from pgbench_accounts) = all (values ((select sum(bbalance) from pgbench_branches)), \
        ((select sum(tbalance) from pgbench_tellers)), ((select sum(delta) from pgbench_history)))";
    as_its_user(&format!("psql -Atc '{sums}'")).is("t");
    as_its_user("pg_ctl -t 600 stop; pg_checksums").ok().prints("Bad checksums:  0");
}
