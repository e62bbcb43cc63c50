//! `cargo xtask soak`: breaks a guest at random under `watch`, while a client writes. This plays the kubelet:
//! it starts the containers again, and leaves every repair to nfsprep.

use std::time::{Duration, Instant};

use xtask::lab::{Guest, Image, NfsServer, State};

#[derive(Clone, Copy, Debug)]
enum Fault {
    LowerALimit,
    UnpinLockd,
    DeleteState,
    HostRpcbindTakesThePort,
    KillAgent,
    KillAgentDuringARepair,
    KillServer,
    RestartDbus,
    ReexecuteSystemd,
    Reboot,
    PowerCut,
}

const FAULTS: [Fault; 11] = [
    Fault::LowerALimit,
    Fault::UnpinLockd,
    Fault::DeleteState,
    Fault::HostRpcbindTakesThePort,
    Fault::KillAgent,
    Fault::KillAgentDuringARepair,
    Fault::KillServer,
    Fault::RestartDbus,
    Fault::ReexecuteSystemd,
    Fault::Reboot,
    Fault::PowerCut,
];

/// Asked of the guest, not of nfsprep.
const PREPARED: &str = "cd /proc/sys/fs; [ $(<inotify/max_user_instances) = 512 ]; [ $(<nfs/nlm_tcpport) = 4045 ]
    [ -d /srv/state/rpc_pipefs ]
    [ \"$(systemctl show --value -p LoadState,ActiveState rpcbind.{socket,service} | xargs)\" = 'masked inactive masked inactive' ]";
const UNMASK: &str = "systemctl unmask rpcbind.socket rpcbind.service";

struct Soak {
    guest: Guest,
    /// With `host`, every killed server leaves orphans.
    mount_mode: &'static str,
    random: fastrand::Rng,
}

pub fn run(seed: u64, length: Duration) {
    let mount_mode = if seed % 2 == 1 { "host" } else { "transient" };
    println!("seed {seed}, --nfsd-mount {mount_mode}");
    let mut soak = Soak { guest: Guest::start(Image::Debian12Nfs), mount_mode, random: fastrand::Rng::with_seed(seed) };
    soak.guest.put("/lab/soak-writer", include_str!("../guest/soak-writer"));
    soak.guest.sh("mkdir /mnt/soak; touch acknowledged; sync").ok();
    let original = State::of(&soak.guest);
    soak.start_everything();
    let (started, mut faults) = (Instant::now(), 0);
    let mut round = FAULTS;
    while started.elapsed() < length {
        // Each round has every fault once, so that no seed leaves one out.
        if faults % round.len() == 0 {
            soak.random.shuffle(&mut round);
        }
        let (fault, broken) = (round[faults % round.len()], Instant::now());
        soak.cause(fault);
        soak.wait_until_it_serves();
        faults += 1;
        println!(
            "{:5} s  {fault:?}: serving again after {} s",
            started.elapsed().as_secs(),
            broken.elapsed().as_secs()
        );
    }
    let guest = &soak.guest;
    guest.sh("systemctl stop writer").ok();
    guest.wait_until("umount /mnt/soak");
    let written = guest.sh("./soak-writer verify").ok().stdout;
    soak.kill("server");
    guest.wait_until("! pgrep -x nfsd");
    soak.kill("agent");
    guest.nfsprep("revert").ok();
    original.is_that_of(guest, "after the soak and a revert");
    println!(
        "{faults} faults, each recovered from; {} acknowledged files, none lost; revert restored the original",
        written.trim()
    );
}

impl Soak {
    fn cause(&mut self, fault: Fault) {
        let guest = &self.guest;
        match fault {
            Fault::LowerALimit => drop(guest.sh("sysctl fs.inotify.max_user_instances=64").ok()),
            Fault::UnpinLockd => drop(guest.sh("sysctl fs.nfs.nlm_tcpport=0").ok()),
            Fault::DeleteState => drop(guest.sh("rmdir /srv/state/rpc_pipefs").ok()),
            Fault::RestartDbus => drop(guest.sh("systemctl restart dbus").ok()),
            Fault::ReexecuteSystemd => drop(guest.sh("systemctl daemon-reexec").ok()),
            Fault::KillAgent => {
                self.kill("agent");
                self.start_agent();
            }
            Fault::KillAgentDuringARepair => {
                guest.sh(&format!("{UNMASK}; sleep {:.2}", 3.0 * self.random.f32())).ok();
                self.kill("agent");
                self.start_agent();
            }
            Fault::KillServer => {
                self.kill("server");
                self.start_server();
            }
            Fault::HostRpcbindTakesThePort => {
                self.kill("agent");
                self.kill("server");
                // A dying server's sockets can outlast its container.
                guest.wait_until("! ss -Hlntu 'sport = :111' | grep .");
                guest.sh(&format!("{UNMASK}; systemctl start rpcbind")).ok();
                self.start_agent();
                self.start_server();
            }
            Fault::Reboot | Fault::PowerCut => {
                if let Fault::Reboot = fault {
                    self.guest.reboot()
                } else {
                    self.guest.power_cut()
                }
                self.start_everything();
            }
        }
    }

    fn start_everything(&self) {
        self.start_agent();
        self.start_server();
        // Without locks, since a client on the server's own node would keep lockd alive through each restart.
        self.guest.sh("mount -o vers=3,nolock,hard,timeo=20 127.0.0.1:/mnt/nfsshare /mnt/soak; systemd-run -q -u writer /lab/soak-writer write").ok();
        self.wait_until_it_serves();
    }

    fn start_agent(&self) {
        let settings = format!("--interval 5s --stop-orphans --lockd-port 4045 --nfsd-mount {}", self.mount_mode);
        self.guest
            .pod()
            .name("agent")
            .volume("/srv/state", "/var/lib/nfs")
            .spawn(&format!("nfsprep watch server client {settings}"));
    }

    fn start_server(&self) {
        self.guest.running_pod("agent").wait_until(&format!("{PREPARED}; ! pgrep -x nfsd"));
        let exports = NfsServer::EXPORTS.replace("async", "sync");
        self.guest.nfs_server().exports(&exports).pod(|pod| pod.name("server")).start();
    }

    fn kill(&self, container: &str) {
        self.guest.running_pod(container).kill();
    }

    fn wait_until_it_serves(&self) {
        self.guest.running_pod("agent").wait_until(&format!("[ ! -e pods/agent/exit ]; {PREPARED}"));
        let size = self.guest.sh("stat -c %s acknowledged").ok().stdout;
        self.guest.running_pod("server").wait_until(&format!(
            "journalctl -n 9 -u writer; [ $(stat -c %s acknowledged) -gt $(({} + 200)) ]",
            size.trim()
        ));
    }
}
