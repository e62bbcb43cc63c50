//! A node under `watch`, while a client writes. This plays the kubelet, and starts the containers again.

use std::time::{Duration, Instant};

use xtask::lab::{Guest, Image, NfsServer, Pod, State};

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
    UpdateServer,
    UpdateServerBadly,
    ReloadExports,
    LoseTheDisk,
    RestartWithALateDisk,
}

const FAULTS: [Fault; 10] = [
    Fault::LowerALimit,
    Fault::UnpinLockd,
    Fault::HostRpcbindTakesThePort,
    Fault::KillAgent,
    Fault::KillAgentDuringARepair,
    Fault::KillServer,
    Fault::RestartDbus,
    Fault::ReexecuteSystemd,
    Fault::Reboot,
    Fault::PowerCut,
];

/// Faults only for the stand-in server, since `watch` leaves the state folder of a running `serve` alone.
const STAND_IN_FAULTS: [Fault; 1] = [Fault::DeleteState];
const SERVE_FAULTS: [Fault; 5] = [
    Fault::UpdateServer,
    Fault::UpdateServerBadly,
    Fault::ReloadExports,
    Fault::LoseTheDisk,
    Fault::RestartWithALateDisk,
];

const SERVE: &str = "nfsprep serve --take-over --exports-file /config/exports";

/// Succeeds if the node is prepared. It reads the guest's state directly, and does not ask nfsprep.
const PREPARED: &str = "cd /proc/sys/fs; [ $(<inotify/max_user_instances) = 512 ]; [ $(<nfs/nlm_tcpport) = 4045 ]
    [ -d /srv/state/rpc_pipefs ]
    [ \"$(systemctl show --value -p LoadState,ActiveState rpcbind.{socket,service} | xargs)\" = 'masked inactive masked inactive' ]";
/// Under `serve`, the share is a disk of its own, and the folder beneath it must stay empty.
const MOUNT_THE_DISK: &str = "mount -o loop /lab/disk /mnt/nfsshare";
const LIST_UNDER_MOUNT_POINT: &str = "unshare -m sh -c 'mount --bind /mnt /opt; ls -A /opt/nfsshare'";
const UNMASK: &str = "systemctl unmask rpcbind.socket rpcbind.service";

struct Soak {
    guest: Guest,
    /// With `host`, every killed server leaves orphans.
    mount_mode: String,
    /// The number in the name of the server's pod, which each update raises.
    generation: u32,
    random: fastrand::Rng,
}

pub fn run(seed: u64, mount_mode: String, length: Duration) {
    println!("seed {seed}, --nfsd-mount {mount_mode}");
    let (guest, random) = (Guest::start(Image::Debian12Nfs), fastrand::Rng::with_seed(seed));
    let mut soak = Soak { guest, mount_mode, generation: 0, random };
    soak.guest.put("/lab/config/exports", exports() + "\n");
    soak.guest.put("/lab/soak-writer", include_str!("../../guest/soak-writer"));
    soak.guest.sh("mkdir /mnt/soak; touch acknowledged; sync").ok();
    if soak.is_serve() {
        let make = "truncate -s 512M disk; mke2fs -qt ext4 disk; mkdir -m777 /mnt/nfsshare";
        soak.guest.sh(&format!("{make}; rmdir /srv/share; ln -s /mnt/nfsshare /srv/share; sync")).ok();
    }
    let original = State::of(&soak.guest);
    soak.start_everything();
    let (started, mut faults) = (Instant::now(), 0);
    let mut round = [&FAULTS[..], if soak.is_serve() { &SERVE_FAULTS } else { &STAND_IN_FAULTS }].concat();
    while started.elapsed() < length {
        // Each round has every fault once, so that no seed leaves one out.
        if faults % round.len() == 0 {
            soak.random.shuffle(&mut round);
        }
        let (fault, broken) = (round[faults % round.len()], Instant::now());
        soak.cause(fault);
        soak.wait_until_it_serves();
        if soak.is_serve() {
            soak.guest.sh(LIST_UNDER_MOUNT_POINT).ok().is("");
        }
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
    soak.end_server();
    guest.wait_until("! pgrep -x nfsd");
    soak.kill("agent");
    if soak.is_serve() {
        guest.sh("umount /mnt/nfsshare").ok();
    }
    guest.nfsprep("revert").ok();
    original.assert_matches(guest, "after the soak and a revert");
    println!(
        "{faults} faults, each recovered from; {} acknowledged files, none lost; revert restored the original",
        written.trim()
    );
}

fn exports() -> String {
    NfsServer::EXPORTS.replace("async", "sync")
}

impl Soak {
    fn is_serve(&self) -> bool {
        self.mount_mode == "hold"
    }

    fn server(&self) -> String {
        format!("server{}", self.generation)
    }

    fn pod_of_serve(&self, name: &str) -> Pod<'_> {
        let pod = self.guest.pod().name(name).image("/srv/server").volume("/usr/local/bin/nfsprep", "/nfsprep");
        pod.volume("/lab/config", "/config").following("/mnt").volume("/srv/state", "/var/lib/nfs")
    }

    /// Fails if `event` restarts the threads of `serve`.
    fn without_thread_restart(&self, event: impl FnOnce()) {
        let threads = self.guest.sh("pgrep -x nfsd").ok().stdout;
        event();
        if self.is_serve() {
            self.guest.sh("pgrep -x nfsd").is(&threads);
        }
    }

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
            Fault::KillServer => self.without_thread_restart(|| {
                self.kill(&self.server());
                self.start_server();
            }),
            Fault::UpdateServer => {
                let old = self.server();
                self.generation += 1;
                self.without_thread_restart(|| {
                    self.start_server();
                    self.guest.running_pod(&old).signal("TERM");
                    self.guest.running_pod(&old).wait().ok();
                });
            }
            Fault::UpdateServerBadly => self.without_thread_restart(|| {
                self.pod_of_serve("bad")
                    .run(&format!("{SERVE} --export-root /config"))
                    .exits(1)
                    .prints("does not exist");
            }),
            Fault::ReloadExports => {
                let folder = format!("more{}", self.random.u32(..));
                let text = format!("{}\n/mnt/nfsshare/{folder} *(ro)", exports());
                guest
                    .sh(&format!("mkdir /srv/share/{folder}; cd config; echo '{text}' >new; sync; mv new exports"))
                    .ok();
                guest.running_pod(&self.server()).wait_until(&format!("showmount -e 127.0.0.1 | grep {folder}"));
            }
            Fault::LoseTheDisk => self.without_thread_restart(|| {
                self.unplug_the_disk();
                self.guest.sh(&format!("sleep 5; {MOUNT_THE_DISK}")).ok();
            }),
            Fault::RestartWithALateDisk => {
                self.unplug_the_disk();
                self.end_server();
                self.start_server();
                self.guest.sh(&format!("sleep 5; {MOUNT_THE_DISK}")).ok();
            }
            Fault::HostRpcbindTakesThePort => {
                self.kill("agent");
                self.kill(&self.server());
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

    /// Unmounts the disk, and waits for its loop device to go, which shows that nothing holds the file system any more.
    fn unplug_the_disk(&self) {
        self.guest.wait_until("umount /mnt/nfsshare");
        self.guest.running_pod(&self.server()).wait_until("[ -z \"$(losetup -j disk)\" ]");
    }

    fn start_everything(&self) {
        if self.is_serve() {
            self.guest.sh(&format!("modprobe loop; {MOUNT_THE_DISK}")).ok();
        }
        self.start_agent();
        self.start_server();
        // Without locks, since a client on the server's own node would keep lockd alive through each restart.
        self.guest.sh("mount -o vers=3,nolock,hard,timeo=20 127.0.0.1:/mnt/nfsshare /mnt/soak; systemd-run -q -u writer /lab/soak-writer write").ok();
        self.wait_until_it_serves();
    }

    fn start_agent(&self) {
        let settings = format!("--interval 5s --stop-orphans --lockd-port 4045 --nfsd-mount {}", self.mount_mode);
        let versions = if self.is_serve() { "--nfs-versions keep" } else { "" };
        let agent = self
            .guest
            .pod()
            .name("agent")
            .volume("/srv/state", "/var/lib/nfs")
            .spawn(&format!("nfsprep watch server client {settings} {versions}"));
        if self.is_serve() {
            agent.wait_for("not held -> held");
        }
    }

    fn start_server(&self) {
        let agent = self.guest.running_pod("agent");
        if self.is_serve() {
            agent.wait_until(PREPARED);
            self.pod_of_serve(&self.server()).spawn(SERVE).wait_for("serving NFS");
        } else {
            agent.wait_until(&format!("{PREPARED}; ! pgrep -x nfsd"));
            self.guest.nfs_server().exports(&exports()).pod(|pod| pod.name(&self.server())).start();
        }
    }

    fn end_server(&self) {
        let server = self.guest.running_pod(&self.server());
        if self.is_serve() {
            server.signal("TERM");
            server.wait().ok();
        } else {
            server.kill();
        }
    }

    fn kill(&self, container: &str) {
        self.guest.running_pod(container).kill();
    }

    fn wait_until_it_serves(&self) {
        self.guest.running_pod("agent").wait_until(&format!("[ ! -e pods/agent/exit ]; {PREPARED}"));
        let size = self.guest.sh("stat -c %s acknowledged").ok().stdout;
        self.guest.running_pod(&self.server()).wait_until(&format!(
            "journalctl -n 9 -u writer; [ $(stat -c %s acknowledged) -gt $(({} + 200)) ]",
            size.trim()
        ));
    }
}
