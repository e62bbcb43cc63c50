use std::time::Duration;

use super::faults;
use super::network::v3_server;
use crate::adapters::nfs_mounts::probe::Space;
use crate::adapters::nfsd::exports::{Exported, Table};
use crate::adapters::nfsd::other_daemons::{Daemon, Kind};
use crate::adapters::nfsd::release::LastUnmount;
use crate::adapters::nfsd::tracking::{Method, Tracking};
use crate::adapters::rpc::{self, Error, Program, Protocol};
use crate::doctor::checks::{CLIENT, INOTIFY, RPCBIND, SERVER, judge_job};
use crate::doctor::facts::client::{Client, HostStatd};
use crate::doctor::facts::disks::Disk;
use crate::doctor::facts::groups::Groups;
use crate::doctor::facts::inotify::{Amount, Inotify, Use};
use crate::doctor::facts::ports::{HeldPort, Owner};
use crate::doctor::facts::remotes::{MountedServer, Remote};
use crate::doctor::facts::server::{Lockd, Server, Threads};
use crate::doctor::facts::threads::{Saturation, Work};
use crate::host::process::Process;
use crate::problem::Problem;
use crate::report::finding::judge;
use crate::report::{Item, ItemStatus, Mode, Recorder};
use crate::settings::Settings;

fn process() -> Process {
    Process { pid: 77, name: "daemon".into() }
}

fn in_a_pod() -> Owner {
    Owner::Container { process: process(), pod: None }
}

fn on_the_host() -> Owner {
    Owner::Host { process: process(), unit: None }
}

fn held(port: u16, owner: Owner) -> Vec<HeldPort> {
    vec![HeldPort { port, protocol: Protocol::Tcp, owner, is_exposed: true }]
}

fn export(file_system: &str, has_fsid: bool) -> Option<anyhow::Result<Table>> {
    let export = Exported {
        fsid: has_fsid.then(|| "0".into()),
        file_system: file_system.into(),
        can_be_exported: file_system != "overlay",
        ..Exported::default()
    };
    Some(Ok(Table { exports: vec![export], unwalkable_root: Some("overlay".into()) }))
}

fn threads(versions: &str, are_abandoned: bool) -> Option<Threads> {
    Some(Threads { versions: versions.parse().ok(), are_abandoned, has_owner: false })
}

fn lockd(port: u16, pin: u16) -> Lockd {
    Lockd { ports: vec![port], pins: [pin; 2], ephemeral_ports: 32768..=60999, reserved_ports: vec![50000..=50001] }
}

fn tracking(method: Option<Method>, nfsdclds: usize, is_connected: bool) -> Work {
    Work { tracking: Tracking { method, nfsdclds, is_connected }, ..Work::default() }
}

fn server() -> Server {
    Server {
        survey: v3_server(),
        ports: vec![(Program::NFS, 2049)],
        held: held(2049, Owner::Kernel),
        threads: threads("3", false),
        daemon: Some(in_a_pod()),
        other_daemons: Vec::new(),
        nfsd_is_mounted_on_host: false,
        wanted_versions: "3".parse().ok(),
        last_unmount: LastUnmount::StopsThreads,
        lockd: lockd(4045, 4045),
        exports: export("ext4", false),
        work: tracking(Some(Method::Nfsdcld), 1, true),
        disks: Vec::new(),
        groups: None,
        serve: None,
        serve_warnings: Vec::new(),
        moves: None,
        missing_statd_folder: None,
        settings: Settings::with(&[]),
    }
}

fn moves(risks: &[&str]) -> Option<crate::doctor::facts::server::Moves> {
    let risks = risks.iter().map(|risk| crate::problem::Problem::new(*risk, "Cure it.")).collect();
    Some(crate::doctor::facts::server::Moves { sign: "keepalived runs here".to_owned(), risks })
}

fn with_v4() -> Server {
    Server { threads: threads("3,4", false), wanted_versions: None, exports: export("ext4", true), ..server() }
}

#[test]
fn each_fault_of_a_servers_node_has_its_finding() {
    let without = |programs| v3_server().unregistered(programs);
    for (facts, expected) in [
        (server(), ""),
        (Server { daemon: None, threads: threads("3", true), ..server() }, "problem orphans"),
        (Server { daemon: None, ..server() }, ""),
        (Server { survey: without(&[Program::NFS, Program::LOCKD]), ..server() }, "problem orphans"),
        // An rpcbind that restarted beside a live server has lost mountd too.
        (Server { survey: without(&[Program::NFS, Program::MOUNTD]), ..server() }, ""),
        (Server { survey: without(&[Program::LOCKD]), ..server() }, "problem lock-services"),
        (Server { nfsd_is_mounted_on_host: true, ..server() }, "warning host-nfsd-mount"),
        (Server { nfsd_is_mounted_on_host: true, daemon: Some(on_the_host()), ..server() }, ""),
        (Server { wanted_versions: "3".parse().ok(), ..with_v4() }, "problem versions-overwritten"),
        (with_v4(), ""),
        (Server { exports: export("ext4", false), ..with_v4() }, "problem nfs4-root"),
        (Server { work: Work::default(), ..with_v4() }, "warning client-tracking"),
        (Server { work: Work::default(), ..server() }, ""),
        (Server { work: Work { grace: Some(Duration::ZERO), ..Work::default() }, ..server() }, "warning grace"),
        (Server { exports: export("overlay", false), ..server() }, "problem export-file-system"),
        (Server { serve: Some(Vec::new()), ..server() }, ""),
        (Server { serve: Some(vec!["mountd is stopped".into()]), ..server() }, "problem serve"),
        (Server { moves: moves(&[]), ..server() }, ""),
        (Server { moves: moves(&["/a is a re-export"]), ..server() }, "warning failover"),
        (Server { last_unmount: LastUnmount::LeavesThreads, ..server() }, "warning host-nfsd-mount"),
        (Server { last_unmount: LastUnmount::StopsThreadsIfUpdated, ..server() }, ""),
        (Server { lockd: lockd(41234, 0), ..server() }, "warning lockd-port"),
        (Server { lockd: lockd(32768, 32768), ..server() }, "warning lockd-port"),
        (Server { lockd: lockd(50000, 50000), ..server() }, ""),
        (Server { lockd: lockd(41234, 4045), ..server() }, "warning lockd-port"),
        (
            Server { survey: v3_server().failing(Program::NFS, &[Protocol::Udp], Error::Refused), ..server() },
            "warning nfs-udp",
        ),
        (Server { exports: export("nfs4", false), ..server() }, "problem re-export"),
        (Server { exports: export("nfs", true), ..server() }, "warning re-export"),
        (Server { exports: Some(Err(anyhow::anyhow!("no answer"))), ..server() }, "could-not-tell re-export"),
        (Server { held: held(2049, in_a_pod()), ..server() }, ""),
        (Server { held: held(2049, in_a_pod()), survey: v3_server().dead(Program::NFS), ..server() }, "problem ports"),
    ] {
        let findings = judge(SERVER, &facts);
        assert_eq!(faults(&findings), expected, "{findings:#?}");
    }
}

#[test]
fn tracking_is_ok_only_if_it_started_and_nobody_else_answers() {
    let serve = |others: &[Kind]| Server {
        threads: Some(Threads { versions: "3,4".parse().ok(), are_abandoned: false, has_owner: true }),
        other_daemons: others.iter().map(|&kind| Daemon { kind, process: process(), is_in_its_unit: true }).collect(),
        ..with_v4()
    };
    for (facts, expected) in [
        (serve(&[]), ""),
        (serve(&[Kind::Nfsdcld]), "warning other-daemons, warning client-tracking"),
        (serve(&[Kind::Idmapd, Kind::Gssproxy]), "warning other-daemons"),
        (Server { work: tracking(None, 1, true), ..serve(&[]) }, ""),
        (Server { work: tracking(None, 1, false), ..serve(&[]) }, "warning client-tracking"),
        (Server { work: tracking(Some(Method::OldNfsdcld), 1, true), ..serve(&[]) }, "warning client-tracking"),
        (Server { work: tracking(Some(Method::Helper), 1, false), ..serve(&[]) }, "warning client-tracking"),
        (Server { work: tracking(Some(Method::Helper), 0, false), ..with_v4() }, ""),
        (Server { work: tracking(Some(Method::Nfsdcld), 2, true), ..with_v4() }, "warning client-tracking"),
    ] {
        let findings = judge(SERVER, &facts);
        assert_eq!(faults(&findings), expected, "{findings:#?}");
    }
}

#[test]
fn a_re_export_is_mounted_without_locks_only_over_nfs3() {
    let v4_only = v3_server().dead(Program::NFS).with_v4();
    for (survey, has_fsid, must_serve_v3) in
        [(v3_server(), true, false), (v3_server(), false, false), (v4_only, true, true)]
    {
        let findings = judge(SERVER, &Server { survey, exports: export("nfs4", has_fsid), ..server() });
        let cure = findings.into_iter().find(|finding| finding.id == "re-export").unwrap().verdict.cure.unwrap();
        assert!(cure.contains("`-o vers=3,nolock`"), "{cure}");
        assert_eq!(cure.contains("serve NFSv3 too"), must_serve_v3, "{cure}");
    }
}

#[test]
fn each_limit_that_a_server_reaches_has_its_finding() {
    const GIB: u64 = 1 << 30;
    let roomy = Space { bytes: 100 * GIB, free_bytes: 50 * GIB, inodes: 1000, free_inodes: 500, is_read_only: false };
    let on = |space| {
        let disks = [roomy, space].map(|space| Disk { export: "/srv".into(), space });
        Server { disks: disks.into(), ..server() }
    };
    let busy = |computing, waiting_for_a_disk| {
        let saturation = Some(Saturation { threads: 8, computing, waiting_for_a_disk });
        Server { work: Work { saturation, ..Work::default() }, ..server() }
    };
    let with_groups = |are_looked_up, users: &[&str]| {
        let users_over_the_limit = users.iter().map(ToString::to_string).collect();
        Server { groups: Some(Groups { are_looked_up, users_over_the_limit }), ..server() }
    };
    for (facts, expected, words) in [
        (on(roomy), "", "has room"),
        (on(Space { free_bytes: 4096, ..roomy }), "problem disk-space", "4 KiB of"),
        (on(Space { free_bytes: 0, is_read_only: true, ..roomy }), "", "has room"),
        (on(Space { free_bytes: GIB, ..roomy }), "warning disk-space", "nearly full"),
        (on(Space { bytes: 10_000 * GIB, free_bytes: 100 * GIB, ..roomy }), "", "has room"),
        (on(Space { free_inodes: 0, ..roomy }), "problem disk-space", "1000 inodes are used"),
        (on(Space { free_inodes: 9, ..roomy }), "warning disk-space", "9 of 1000 inodes"),
        (on(Space { inodes: 0, free_inodes: 0, ..roomy }), "", "has room"),
        (busy(10, 150), "warning busy-threads", "wait for a disk"),
        (busy(150, 10), "warning busy-threads", "wait for a processor"),
        (with_groups(false, &[]), "", "first 16 groups"),
        (with_groups(false, &["ann"]), "warning group-limit", "--manage-gids"),
        (with_groups(true, &["ann"]), "", "more than 16 count"),
    ] {
        let findings = judge(SERVER, &facts);
        assert_eq!(faults(&findings), expected, "{findings:#?}");
        assert!(format!("{findings:?}").contains(words), "{findings:#?}");
    }
}

#[test]
fn only_the_host_must_not_hold_port_111() {
    for (held, expected) in
        [(Vec::new(), ""), (held(111, in_a_pod()), ""), (held(111, on_the_host()), "problem host-rpcbind")]
    {
        assert_eq!(faults(&judge(RPCBIND, &held)), expected);
    }
}

/// A client with no rpcbind running, and no mount.
fn client() -> Client {
    Client {
        kernel_release: "6.1.0-40-amd64".into(),
        kernel_build: String::new(),
        has_cilium: false,
        missing_modules: Vec::new(),
        portmapper: Vec::new(),
        portmapper_answers: false,
        serves_nfs: false,
        statd: Vec::new(),
        host_statd: HostStatd::CanStart,
        settings: Settings::with(&[]),
        host_name: "node1".into(),
        has_unique_id: false,
        nfs3_mounts_with_locks: Vec::new(),
        servers: Vec::new(),
    }
}

#[test]
fn each_fault_of_a_client_has_its_finding() {
    let kernel = |release: &str| Client { kernel_release: release.into(), ..client() };
    let lacking = |names: &[&'static str]| Client {
        missing_modules: names.iter().map(|&name| (name, Problem::not_ready("absent", "Load it."))).collect(),
        ..client()
    };
    let masked = || Client { host_statd: HostStatd::Masked, ..client() };
    let locking = |client| Client { nfs3_mounts_with_locks: vec!["/mnt".into()], ..client };
    let mounting = |outcome: rpc::Result<Duration>| {
        let remote = Remote { address: [192, 0, 2, 1].into(), version: 4, protocol: Protocol::Tcp, port: None };
        Client {
            servers: vec![MountedServer { remote, mount_points: vec!["/mnt".into()], outcome, lock_fault: None }],
            ..client()
        }
    };
    for (facts, expected) in [
        (client(), ""),
        (kernel("6.5.6-1-default"), "warning kernel-faults"),
        (kernel("6.5.6"), "warning kernel-faults"),
        (kernel("5.15.0-94-generic"), "warning kernel-faults"),
        (Client { kernel_build: "#1 SMP Debian 6.5.6-1".into(), ..kernel("6.5.0-2-amd64") }, "warning kernel-faults"),
        (kernel("6.5.60"), ""),
        (Client { has_cilium: true, ..kernel("5.15.0-91-generic") }, "warning cilium"),
        (Client { has_cilium: true, ..kernel("6.12.3") }, ""),
        (kernel("5.15.0-940-generic"), ""),
        (lacking(&["nfsv3"]), "warning client-kernel"),
        (lacking(&["nfs", "nfsv3", "nfsv4"]), "problem client-kernel"),
        (masked(), "warning client-locks"),
        (Client { settings: Settings::with(&["--no-rpcbind"]), ..masked() }, ""),
        (locking(Client { settings: Settings::with(&["--no-rpcbind"]), ..masked() }), "problem client-locks"),
        (locking(client()), "problem client-locks"),
        (locking(Client { statd: held(32765, on_the_host()), ..client() }), ""),
        (locking(Client { statd: held(32765, in_a_pod()), ..masked() }), "warning client-locks"),
        (Client { portmapper: held(111, on_the_host()), ..client() }, "warning port-111-open"),
        (Client { portmapper: held(111, in_a_pod()), serves_nfs: true, ..client() }, ""),
        (mounting(Ok(Duration::ZERO)), ""),
        (Client { host_name: "raspberrypi".into(), ..client() }, ""),
        (
            Client { host_name: "localhost.localdomain".into(), ..mounting(Ok(Duration::ZERO)) },
            "warning client-identity",
        ),
        (Client { host_name: "ubuntu".into(), has_unique_id: true, ..mounting(Ok(Duration::ZERO)) }, ""),
        (mounting(Err(Error::TimedOut)), "problem mounted-servers"),
    ] {
        let findings = judge(CLIENT, &facts);
        assert_eq!(faults(&findings), expected, "{findings:#?}");
    }
}

#[test]
fn inotify_is_counted_for_each_user() {
    for (uses, expected) in [
        (&[][..], ""),
        (&[(0, 7, 70), (1000, 7, 70)], ""),
        (&[(0, 4, 1), (0, 4, 1)], "warning inotify-instances"),
        (&[(0, 10, 1), (1000, 1, 100)], "problem inotify-instances, problem inotify-watches"),
    ] {
        let used =
            |&(user, instances, watches)| Use { process: process(), user, amount: Amount { instances, watches } };
        let facts = Inotify { limits: Amount { instances: 10, watches: 100 }, uses: uses.iter().map(used).collect() };
        assert_eq!(faults(&judge(INOTIFY, &facts)), expected, "{uses:?}");
    }
}

#[test]
fn a_jobs_finding_follows_check() {
    for (item, outcome, expected, cure) in [
        (ItemStatus::Ok, Ok(()), "", None),
        (
            ItemStatus::Ok,
            Err(Problem::not_ready("/St. Ives is held", "Free it.").into()),
            "problem tune-inotify",
            Some("Free it."),
        ),
        (ItemStatus::Ok, Err(Problem::new("no answer", "Wait.").into()), "could-not-tell tune-inotify", Some("Wait.")),
        (ItemStatus::WouldChange, Ok(()), "problem tune-inotify", Some("run `nfsprep apply tune-inotify`")),
    ] {
        let recorder = Recorder::new("tune-inotify");
        recorder.item(Item::new(item, "limit", Some("1"), "2"));
        let findings = [judge_job(&recorder.finish(outcome, Mode::Check, Duration::ZERO), &Settings::with(&[]))];
        assert_eq!(faults(&findings), expected);
        assert!(cure.is_none_or(|cure| findings[0].verdict.cure.as_ref().unwrap().starts_with(cure)), "{findings:?}");
    }
}
