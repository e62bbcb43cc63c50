//! The same work against `serve`, Debian's own `nfs-kernel-server` and nfs-ganesha. All three run at once and take
//! turns at each piece of work, since an emulator's speed drifts by more than they differ.

use xtask::lab::{Site, on_the_client};

use super::{pod, serving};
use crate::bench::samples::{Samples, number, timed};
use crate::bench::targets::Targets;

const TURNS: usize = 15;
const WORK: [(&str, &str); 3] = [
    ("writing 64 MiB", "dd if=/dev/zero of=large bs=1M count=64 conv=fsync status=none"),
    ("reading 64 MiB", "dd if=large of=/dev/null bs=1M iflag=direct status=none"),
    ("making and removing 200 small files", "for n in {1..200}; do echo text >small$n; done; rm small*"),
];
/// Each has a folder of its own on one disk: its name, where the client finds it, and the port.
const SERVERS: [(&str, &str, u16); 3] = [
    ("serve", "10.7.0.1:/mnt/data", 2049),
    ("nfs-kernel-server", "10.9.0.1:/srv/share", 2049),
    ("nfs-ganesha", "10.9.0.1:/srv/share", 2050),
];
const GANESHA: &str = "NFS_CORE_PARAM { Protocols = 4; NFS_Port = 2050; Enable_NLM = false; Enable_RQUOTA = false; }
NFSv4 { Graceless = true; }
EXPORT { Export_Id = 1; Path = /srv/share; Pseudo = /srv/share; Access_Type = RW; FSAL { Name = VFS; } }";
/// A network namespace has one kernel server, so `serve` gets its own, and a link like that of the others.
const LINK: &str = "pid=$(<pods/nfs/pid); ip -n client link add front type veth peer name back netns $pid
    ip -n client address add 10.7.0.2/24 dev front; ip -n client link set front up
    nsenter -n -t $pid sh -ec 'ip address add 10.7.0.1/24 dev back; ip link set back up'";

pub fn measure(site: &Site, targets: &mut Targets) {
    start_and_mount(site);
    for (title, command) in WORK {
        let mut times = <[Samples; SERVERS.len()]>::default();
        // A first turn is not counted. Each turn starts with another server, so that none always follows the same one.
        for turn in 0..=TURNS {
            for index in (0..SERVERS.len()).map(|step| (turn + step) % SERVERS.len()) {
                let seconds = time(site, SERVERS[index].0, command);
                if turn > 0 {
                    times[index].add_seconds(seconds);
                }
            }
        }
        println!("{title}");
        SERVERS.iter().zip(&times).for_each(|((name, ..), samples)| println!("  {name}: {samples}"));
        let [ours, debians, _] = times;
        targets.judge_floor("speed, of nfs-kernel-server's", debians.median() / ours.median(), 0.95);
    }
}

fn start_and_mount(site: &Site) {
    // With the node's own name, a client might take the two kernel servers for one.
    site.sh("echo serve >/srv/state/server-name").ok();
    serving(pod(site, "nfs").no_host_network().spawn("nfsprep serve /mnt/data --allow 10.7.0.0/24"));
    site.sh(LINK).ok();
    site.guest.unpack("nfs-kernel-server");
    site.guest.put("/etc/ganesha/ganesha.conf", GANESHA);
    site.guest.put("/etc/exports", "/srv/share 10.9.0.0/24(rw,sync,no_subtree_check)\n");
    site.sh("touch /var/lib/nfs/{etab,rmtab}; systemctl daemon-reload; systemctl start nfs-server nfs-ganesha").ok();
    for (name, source, port) in SERVERS {
        site.sh(&format!("install -d -m 777 /srv/share/{name} /mnt/{name}")).ok();
        let mount = format!("mount -o retry=0,vers=4.2,port={port} {source}/{name} /mnt/{name}");
        site.guest.wait_until(&on_the_client(&mount));
    }
}

fn time(site: &Site, server: &str, command: &str) -> f64 {
    number(&site.guest, &on_the_client(&format!("cd /mnt/{server}; {}", timed(command)))) / 1e6
}
