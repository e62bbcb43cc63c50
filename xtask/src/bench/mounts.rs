//! Doctor and `watch` on a node with many mounts of 20 servers, 5 of them hung.

use xtask::lab::{Guest, Site};

use super::agent::footprint;
use super::samples::{RANDOMISATION, Samples};
use super::targets::Targets;

const HANG: &str = "iptables -A OUTPUT -m iprange --dst-range 10.8.0.100-10.8.0.104 -j DROP";
/// The heap takes several rounds to reach its size.
const WARM_UP_ROUNDS: u32 = 10;
const ROUNDS: u32 = 10;

pub fn measure(guest: Guest, targets: &mut Targets) {
    let site = Site::on(guest);
    site.serve_in_own_network(|pod| pod, "/mnt/data --allow 10.8.0.2");
    site.guest.put("/lab/bench-mounts", include_str!("../../guest/bench-mounts"));
    site.sh("systemctl start rpc-statd; printf 'address add 10.8.0.%s/24 dev back\\n' {100..119} | nsenter -n -t $(<pods/afar/pid) ip -batch -")
        .ok();
    let few = doctor(&site, 1, 200);
    targets.judge("time", few / 1000.0, " s", 30.0);
    watch(&site, targets);
    let many = doctor(&site, 201, 2000);
    targets.judge("growth for ten times the mounts", many / few, "x", 10.0);
}

fn doctor(site: &Site, first: u32, last: u32) -> f64 {
    site.sh(&format!("iptables -F OUTPUT; ./bench-mounts {first} {last}; {HANG}")).ok();
    let mut samples = Samples::default();
    for _ in 0..3 {
        samples.take(&site.guest, "{ nfsprep doctor client >report || [ $? = 3 ]; }");
        site.sh("grep -c ' is hung: ' report").is(&(last / 4).to_string());
    }
    println!("doctor client, with {last} mounts: {samples}");
    samples.median()
}

fn watch(site: &Site, targets: &mut Targets) {
    site.sh(&format!("echo 2 >{RANDOMISATION}")).ok();
    let pod = site.guest.pod().spawn("nfsprep watch client --interval 1s --listen 127.0.0.1:9420");
    let metric = |name: &str| format!("curl -s 127.0.0.1:9420/metrics | grep -F 'nfsprep_{name}'");
    // Each round adds to the requests of a mount that works.
    let after = |rounds: u32| {
        let requests = metric(r#"mount_requests_total{mount_point="/mnt/many/5","#);
        site.sh(&format!("for _ in {{1..{rounds}}}; do was=$({requests} || true); until [ \"$({requests})\" != \"$was\" ]; do sleep 2; done; done"))
            .ok();
        footprint(&site.guest, &pod)
    };
    let (early, late) = (after(WARM_UP_ROUNDS), after(ROUNDS));
    site.sh(&metric(r#"mounts{state="hung"} 50"#)).ok();
    println!("watch client, over {ROUNDS} rounds: {:.1} MiB, {} threads", late.resident_mib, late.threads);
    targets.judge("growth in memory", late.resident_mib - early.resident_mib, " MiB", 0.25);
    targets.judge("growth in threads", late.threads - early.threads, "", 0.0);
    pod.kill();
    site.sh(&format!("echo 0 >{RANDOMISATION}")).ok();
}
