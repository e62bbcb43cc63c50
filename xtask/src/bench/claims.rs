//! `provision` on a NAS, and the stalls of a writer when the cluster's own server crashes or moves.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use xtask::lab::{Disturbance, FileSystem, MovingServer, Nas, SingleNode, Stall, claim, on_the_client};

use super::samples::{Samples, number, timed};
use super::targets::Targets;

const TURNS: usize = 15;
/// Two rounds of the watches.
const IDLE_TIME: Duration = Duration::from_secs(130);

pub fn measure(binary: &Path, targets: &mut Targets) {
    let nas = Nas::start(binary, FileSystem::Xfs);
    let few = make_and_restart(&nas, 100);
    until_bound(&nas, targets);
    writing(&nas, targets);
    drop(nas);

    let nas = Nas::start(binary, FileSystem::Xfs);
    let many = make_and_restart(&nas, 1000);
    targets.judge("making 1,000, against 100", many.making / few.making, "x", 15.0);
    targets.judge("a restart with 1,000, against 100", many.restart / few.restart, "x", 15.0);
    targets.judge("the most memory with 1,000", many.mebibytes, " MiB", 32.0);
    let before = nas.cluster.requests_of_provision().len();
    sleep(IDLE_TIME);
    let requests = nas.cluster.requests_of_provision().split_off(before);
    let others = requests.iter().filter(|request| !request.starts_with("watch ")).count();
    println!("idle for {IDLE_TIME:?}: {} watches", requests.len() - others);
    targets.judge("other requests", others as f64, "", 0.0);
}

struct Figures {
    /// In seconds.
    making: f64,
    restart: f64,
    mebibytes: f64,
}

/// The claims are made while `provision` is stopped, so that the time is not that of `kubectl`.
fn make_and_restart(nas: &Nas, count: usize) -> Figures {
    let (guest, cluster) = (&nas.site.guest, &nas.cluster);
    let (start, stop) = (format!("systemctl start {}", Nas::UNIT), format!("systemctl stop {}", Nas::UNIT));
    let peak = || {
        let status = format!("/proc/$(systemctl show --value -p MainPID {})/status", Nas::UNIT);
        number(
            guest,
            &format!("curl -fsS 127.0.0.1:12052/metrics >metrics; awk '/VmHWM/ {{ print $2 / 1024 }}' {status}"),
        )
    };
    guest.sh(&stop).ok();
    for batch in Vec::from_iter(0..count).chunks(100) {
        let items = Vec::from_iter(batch.iter().map(|number| claim(&format!("c{number}"), "nfsprep", "1Mi")));
        cluster.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    }
    let started = Instant::now();
    guest.sh(&format!("{start}; until set -- /srv/volumes/*; [ $# = {count} ]; do sleep 1; done")).ok();
    let until_the_last_folder = started.elapsed().as_secs_f64();
    cluster.wait_until("all=$(kubectl get pvc --no-headers) && ! echo \"$all\" | grep -v Bound");
    let making = started.elapsed().as_secs_f64();
    guest.wait_until(&format!("[ $(curl -fsS 127.0.0.1:12052/metrics | grep -c ^nfsprep_claim_size) = {count} ]"));
    guest.wait_until("! grep -l '\"new\"' /srv/volumes/.nfsprep/records/*");
    let while_making = peak();

    // A restart has ended when every volume has been looked at, which shows as its limit coming back.
    let projects = "jq .project /srv/volumes/.nfsprep/records/*";
    guest.sh(&format!("{stop}; {projects} | sed 's/^/limit -p bhard=0 /' | xfs_quota -x /srv/volumes >/dev/null")).ok();
    let limited = "$(xfs_quota -x -c 'report -pnN' /srv/volumes | awk '$4 > 0' | wc -l)";
    guest.sh(&format!("echo {limited}")).is("0");
    let restart = number(guest, &timed(&format!("{start}; until [ {limited} = {count} ]; do sleep 1; done"))) / 1e6;
    let mebibytes = while_making.max(peak());
    println!("{count} claims: folders in {until_the_last_folder:.1} s, and bound in {making:.1} s");
    println!("  a restart in {restart:.1} s, at most {mebibytes:.1} MiB");
    Figures { making, restart, mebibytes }
}

fn until_bound(nas: &Nas, targets: &mut Targets) {
    let mut times = Samples::default();
    for turn in 0..TURNS {
        let (name, started) = (format!("timed{turn}"), Instant::now());
        nas.cluster.apply(claim(&name, "nfsprep", "1Mi"));
        nas.cluster.sh(&format!("kubectl wait pvc/{name} --for jsonpath={{.status.phase}}=Bound")).ok();
        times.add_seconds(started.elapsed().as_secs_f64());
    }
    println!("from a claim to Bound: {times}");
    targets.judge("the median", times.median() / 1000.0, " s", 2.0);
}

fn writing(nas: &Nas, targets: &mut Targets) {
    nas.serve();
    nas.claim("limited", "nfsprep", "1Gi");
    nas.mount("limited");
    nas.site.sh("mkdir /srv/volumes/plain").ok();
    nas.site.client("mkdir /mnt/plain; mount -t nfs -o vers=4.2 10.9.0.1:/srv/volumes/plain /mnt/plain").ok();
    let mut times = [("limited", Samples::default()), ("plain", Samples::default())];
    // A first turn is not counted, and each turn starts with the other folder.
    for turn in 0..=TURNS {
        for index in [turn % 2, 1 - turn % 2] {
            let (folder, samples) = &mut times[index];
            let write = timed(&format!("dd if=/dev/zero of=/mnt/{folder}/large bs=1M count=32 conv=fsync status=none"));
            let seconds = number(&nas.site.guest, &on_the_client(&write)) / 1e6;
            if turn > 0 {
                samples.add_seconds(seconds);
            }
        }
    }
    let [(_, limited), (_, plain)] = times;
    println!("writing 32 MiB\n  with a quota: {limited}\n  without: {plain}");
    targets.judge_floor("speed, of that without", plain.median() / limited.median(), 0.9);
}

pub fn moves(binary: &Path, targets: &mut Targets) {
    let (mut server, mut undisturbed) = (MovingServer::start(binary), 0.0);
    for disturbance in Disturbance::ALL {
        let Stall { whole, after_the_start } = server.inject_fault(disturbance);
        println!("{disturbance:?}: the writer paused for {whole:.2} s");
        match disturbance {
            Disturbance::None => undisturbed = whole,
            Disturbance::Crash => targets.judge("above undisturbed", whole - undisturbed, " s", 1.0),
            _ => targets.judge("from the new pod's start", after_the_start, " s", 30.0),
        }
    }
}

pub fn shutdown(binary: &Path, targets: &mut Targets) {
    let [without, with] = [false, true].map(|has_nfs| {
        let single = SingleNode::start(binary, "systemd");
        if has_nfs {
            single.write_to_a_claim();
        }
        single.shut_down().0
    });
    println!("a node shuts down in {without:.1} s, and in {with:.1} s while a pod writes to a claim of its own server");
    targets.judge("the difference", with - without, " s", 30.0);
}
