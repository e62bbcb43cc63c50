//! What a number of threads that follows the load is worth: on a slow disk, and beside a frozen one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use xtask::lab::{Site, Writer, on_the_client};

use super::three_servers::{self, SERVERS, Server};
use crate::bench::samples::number;
use crate::bench::targets::Targets;

const TURNS: usize = 3;
/// Each read takes 500 ms, and the kernel reads nothing ahead. The file is large, so that few reads find it in memory.
const MAKE_THE_DISKS: &str = "modprobe -a loop dm-delay; mkdir /srv/{slow,frozen}
    truncate -s 400M slow; truncate -s 32M frozen; mkfs.ext4 -qb 4096 -E lazy_itable_init=0 slow; mkfs.ext4 -q frozen
    mount -o loop frozen /srv/frozen; chmod 777 /srv/frozen
    mount -o loop slow /srv/slow; dd if=/dev/zero of=/srv/slow/file bs=1M count=300 status=none; umount /srv/slow
    loop=$(losetup -f --show slow); dmsetup create --noudevsync slow --table \"0 819200 delay $loop 0 500 $loop 0 0\"
    dmsetup mknodes; blockdev --setra 0 /dev/mapper/slow; mount -o noatime /dev/mapper/slow /srv/slow";
const FORGET_THE_FILE: &str = "dd if=/srv/slow/file iflag=nocache count=0 status=none";
const OUR_THREADS: &str = "nsenter -n -t $(<pods/nfs/pid) unshare -m sh -c 'mount -t nfsd nfsd /mnt; cat /mnt/threads'";
/// How long a server is given to answer beside the frozen disk.
const TIMEOUT: Duration = Duration::from_secs(30);
const SHRINK_TIMEOUT: Duration = Duration::from_secs(300);

pub fn measure(site: &Site, targets: &mut Targets) {
    site.guest.put("/lab/random-readers", include_str!("../../../guest/random-readers"));
    site.sh(MAKE_THE_DISKS).ok();
    three_servers::start(site, &["/srv/share", "/srv/slow", "/srv/frozen"]);
    // From NFSv4.1 on, one client has only about 30 requests in flight, however many threads the server has.
    for server in &SERVERS {
        for folder in ["share", "slow", "frozen"] {
            server.mount(site, "4.0", &format!("/srv/{folder}"), &format!("/mnt/{}/{folder}", server.name));
        }
    }
    let at_the_start = our_threads(site);
    let mut slowest_return = Duration::ZERO;
    let mut wait_for_the_threads = || {
        let load_ended = Instant::now();
        while our_threads(site) != at_the_start && load_ended.elapsed() < SHRINK_TIMEOUT + TIMEOUT {
            sleep(Duration::from_secs(5));
        }
        slowest_return = slowest_return.max(load_ended.elapsed());
    };

    let [ours, debians, ganesha] = &SERVERS;
    let mut rates = [(); 4].map(|()| Vec::new());
    for _ in 0..TURNS {
        rates[0].push(read_at_random(site, ours));
        wait_for_the_threads();
        rates[1].push(read_at_random(site, debians));
        site.sh("rpc.nfsd 64").ok();
        rates[2].push(read_at_random(site, debians));
        site.sh("rpc.nfsd 8").ok();
        rates[3].push(read_at_random(site, ganesha));
    }
    println!("64 random readers on a slow disk, in reads a second, from the 6th second to the 10th");
    for (name, rates) in [ours.name, debians.name, "the same with 64 threads", ganesha.name].iter().zip(&mut rates) {
        rates.sort_by(f64::total_cmp);
        println!("  {name}: {rates:?}");
    }
    let [our_rate, stock_rate, fixed_rate, _] = rates.map(|rates| rates[TURNS / 2]);
    targets.judge_floor("of nfs-kernel-server's", our_rate / stock_rate, 4.0);
    targets.judge_floor("of that with 64 threads", our_rate / fixed_rate, 0.9);

    println!("a writer's longest pause, while 32 others wait on a frozen disk for {} s", TIMEOUT.as_secs());
    for server in [debians, ganesha] {
        println!("  {}: {:.1} s", server.name, write_beside_a_frozen_disk(site, server, "idle"));
    }
    targets.judge(ours.name, write_beside_a_frozen_disk(site, ours, "idle"), " s", 5.0);
    wait_for_the_threads();
    site.sh("nice -n 19 yes >/dev/null 2>&1 & echo $! >load").ok();
    let pause = write_beside_a_frozen_disk(site, ours, "busy");
    site.sh("kill $(<load)").ok();
    targets.judge("the same while the processor is busy", pause, " s", 5.0);
    wait_for_the_threads();
    let measure = format!("until serve had its {at_the_start} threads again, at the longest");
    targets.judge(&measure, slowest_return.as_secs() as f64, " s", SHRINK_TIMEOUT.as_secs_f64());
}

fn our_threads(site: &Site) -> f64 {
    number(&site.guest, OUR_THREADS)
}

fn read_at_random(site: &Site, server: &Server) -> f64 {
    site.sh(FORGET_THE_FILE).ok();
    number(&site.guest, &on_the_client(&format!("/lab/random-readers /mnt/{}/slow/file", server.name)))
}

fn write_beside_a_frozen_disk(site: &Site, Server { name, .. }: &Server, turn: &str) -> f64 {
    let file = format!("{turn}-{name}");
    site.client(&format!("touch /mnt/{name}/frozen/{file}{{1..32}}")).ok();
    let writer = Writer::start(&site.guest, &format!("/mnt/{name}/share/{file}"), on_the_client);
    site.sh("fsfreeze --freeze /srv/frozen").ok();
    site.client(&format!("for n in {{1..32}}; do (echo text 1<>/mnt/{name}/frozen/{file}$n) >/dev/null 2>&1 & done"))
        .ok();
    sleep(TIMEOUT);
    site.sh("fsfreeze --unfreeze /srv/frozen").ok();
    let pause = writer.longest_pause();
    writer.stop();
    site.guest.wait_until(&format!("[ $(cat /srv/frozen/{file}* | grep -c text) = 32 ]"));
    pause
}
