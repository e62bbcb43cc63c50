//! The same work against `serve`, Debian's own `nfs-kernel-server` and nfs-ganesha.

use xtask::lab::{Site, on_the_client};

use super::{SERVE, pod, serving, stop};
use crate::bench::samples::{Samples, number};
use crate::bench::targets::Targets;

const TURNS: usize = 5;
const RUNS_IN_A_TURN: usize = 3;
const WORK: [(&str, &str); 3] = [
    ("writing 64 MiB", "dd if=/dev/zero of=large bs=1M count=64 conv=fsync status=none"),
    ("reading 64 MiB", "dd if=large of=/dev/null bs=1M iflag=direct status=none"),
    ("making and removing 200 small files", "for n in {1..200}; do echo text >small$n; done; rm small*"),
];
const GANESHA: &str = "NFSv4 { Graceless = true; }
EXPORT { Export_Id = 1; Path = /srv/share; Pseudo = /srv/share; Access_Type = RW; FSAL { Name = VFS; } }";
const STOP_THE_HOSTS: &str = "systemctl stop nfs-server nfs-ganesha nfsdcld rpc-statd rpcbind.socket rpcbind";

type Times = [Samples; WORK.len()];

pub fn measure(site: &Site, targets: &mut Targets) {
    site.guest.unpack("nfs-kernel-server");
    site.guest.put("/etc/ganesha/ganesha.conf", GANESHA);
    site.guest.put("/etc/exports", "/srv/share 10.9.0.0/24(rw,sync,no_subtree_check)\n");
    site.sh("touch /var/lib/nfs/{etab,rmtab}; systemctl daemon-reload").ok();
    let [mut ours, mut debians, mut ganeshas] = <[Times; 3]>::default();
    for _ in 0..TURNS {
        let server = serving(pod(site, "nfs").spawn(SERVE));
        work(site, "/mnt/data", &mut ours);
        stop(&server);
        for (unit, times) in [("nfs-server", &mut debians), ("nfs-ganesha", &mut ganeshas)] {
            site.sh(&format!("systemctl reset-failed; systemctl start {unit}")).ok();
            work(site, "/srv/share", times);
            site.sh(STOP_THE_HOSTS).ok();
        }
    }
    for (index, (title, _)) in WORK.iter().enumerate() {
        let [ours, debians, ganeshas] = [&ours, &debians, &ganeshas].map(|times| &times[index]);
        println!(
            "{title}\n  serve:             {ours}\n  nfs-kernel-server: {debians}\n  nfs-ganesha:       {ganeshas}"
        );
        targets.judge_floor("speed, of nfs-kernel-server's", debians.median() / ours.median(), 0.95);
    }
}

/// A first run is not counted.
fn work(site: &Site, path: &str, times: &mut Times) {
    site.guest.wait_until(&on_the_client(&format!("mount -o retry=0,vers=4.2 10.9.0.1:{path} /mnt/4")));
    for run in 0..=RUNS_IN_A_TURN {
        for ((_, command), samples) in WORK.iter().zip(&mut *times) {
            let now = "${EPOCHREALTIME/./}";
            let timed = on_the_client(&format!("cd /mnt/4; start={now}; {command}; echo $(({now} - start))"));
            let microseconds = number(&site.guest, &timed);
            if run > 0 {
                samples.add_seconds(microseconds / 1e6);
            }
        }
    }
    site.client("rm /mnt/4/large; umount /mnt/4").ok();
}
