//! Clients of three versions hold locks on two disks, new clients keep coming, and a rival tries to take each lock.
//! Each turn does something to the server while something else is wrong with its node.

use std::time::{Duration, Instant};

use xtask::lab::{Image, Pod, RunningPod, Site, quote};

const SERVE: &str = "nfsprep serve /srv/disks/a /srv/disks/b --allow 10.9.0.0/16 --prepare --linger 120s --grace 30 \
                     --listen 0.0.0.0:12050";
/// Each is a name, a network and an NFS version.
const HOLDERS: [(&str, &str, &str); 3] =
    [("client", "10.9.0", "3"), ("v40", "10.9.1", "4.0"), ("v42", "10.9.2", "4.2")];
const RIVAL: (&str, &str, &str) = ("rival", "10.9.3", "4.2");
const VISITORS: (&str, &str) = ("visitors", "10.9.4");
const DISKS: [&str; 2] = ["a", "b"];
const DAEMONS: [&str; 5] = ["nfsdcld", "rpc.statd", "rpc.mountd", "rpcbind", "nfsprep-disks"];

#[derive(Clone, Copy, Debug)]
enum Event {
    Restart,
    Crash,
    KillADaemon,
    ColdRestart,
    RestartInTheGracePeriod,
    LateDisk,
}

const EVENTS: [Event; 6] = [
    Event::Restart,
    Event::Crash,
    Event::KillADaemon,
    Event::ColdRestart,
    Event::RestartInTheGracePeriod,
    Event::LateDisk,
];

#[derive(Clone, Copy, Debug)]
enum Condition {
    Sound,
    SlowState,
    FullState,
    FrozenState,
    BusyCpu,
}

const CONDITIONS: [Condition; 5] =
    [Condition::Sound, Condition::SlowState, Condition::FullState, Condition::FrozenState, Condition::BusyCpu];

impl Condition {
    /// It ends by itself, since a server that waits for a frozen disk cannot be made to end before that.
    fn script(self, seconds: u32) -> String {
        let table = |target: &str| {
            format!(
                "dmsetup reload state --table \"0 $(blockdev --getsz $(<state.device)) {target}\"; dmsetup resume state --noudevsync"
            )
        };
        match self {
            Self::Sound => ":".to_owned(),
            Self::SlowState => format!(
                "{}; sleep {seconds}; {}",
                table("delay $(<state.device) 0 0 $(<state.device) 0 500"),
                table("linear $(<state.device) 0")
            ),
            Self::FullState => format!("cat /dev/zero >/srv/state/filler || :; sleep {seconds}; rm /srv/state/filler"),
            Self::FrozenState => format!("fsfreeze -f /srv/state; sleep {seconds}; fsfreeze -u /srv/state"),
            Self::BusyCpu => format!("timeout {seconds} sh -c 'while :; do :; done' || :"),
        }
    }
}

struct Soak {
    site: Site,
    random: fastrand::Rng,
}

pub fn run(seed: u64, length: Duration) {
    println!("seed {seed}");
    let mut soak = Soak { site: Site::new(Image::Debian12Extras), random: fastrand::Rng::with_seed(seed) };
    soak.set_up();
    let (started, mut turns) = (Instant::now(), 0);
    let (mut events, mut conditions) = (EVENTS, CONDITIONS);
    while started.elapsed() < length {
        // Each round has every event and every condition, so that no seed leaves one out.
        if turns % events.len() == 0 {
            soak.random.shuffle(&mut events);
            soak.random.shuffle(&mut conditions);
        }
        let (event, condition) = (events[turns % events.len()], conditions[turns % conditions.len()]);
        println!("{:5} s  {event:?}, with {condition:?}", started.elapsed().as_secs());
        let (script, delay) = (condition.script(soak.random.u32(15..30)), soak.random.u32(1..6));
        soak.site.sh(&format!("rm -f condition.exit; (set +e; (set -e; {script}); echo $? >condition.exit) >condition.log 2>&1 & sleep {delay}")).ok();
        soak.cause(event);
        soak.site.guest.wait_until("[ -s condition.exit ]");
        soak.site.sh("cat condition.log; exit $(<condition.exit)").ok();
        soak.judge();
        turns += 1;
    }
    let [tries, visitors] = ["rival", "visitors"].map(|name| soak.steps_of(name));
    println!(
        "{turns} faults; the rival got no lock in {tries} tries; {visitors} new clients mounted; no thread stayed stuck"
    );
}

fn on(client: &str, script: &str) -> String {
    format!("nsenter -t $(</lab/{client}.pid) -m -n -u bash -ec {}", quote(script))
}

/// The names of the logs of all that run in the clients.
fn workloads() -> Vec<String> {
    let holders = HOLDERS.iter().flat_map(|(client, ..)| DISKS.map(|disk| format!("{client}-{disk}")));
    holders.chain([RIVAL.0, VISITORS.0].map(str::to_owned)).collect()
}

impl Soak {
    fn pod(&self) -> Pod<'_> {
        self.site.pod("nfs").following("/srv/disks")
    }

    fn server(&self) -> RunningPod<'_> {
        self.site.guest.running_pod("nfs")
    }

    fn set_up(&self) {
        let site = &self.site;
        site.guest.put("/lab/lock-user", include_str!("../../guest/lock-user"));
        site.guest.put("/lab/soak-visitors", include_str!("../../guest/soak-visitors"));
        // Before the disks, of which a client's mount namespace would keep a copy.
        for (name, network) in
            HOLDERS[1..].iter().chain([&RIVAL]).map(|(name, network, _)| (*name, *network)).chain([VISITORS])
        {
            site.sh(&format!("./add-client {name} {network} to-{name}")).ok();
        }
        site.sh("mkdir -p logs /srv/state /srv/disks; mount --bind --make-shared /srv/disks /srv/disks; modprobe -a loop dm-delay
                 for disk in a b state; do truncate -s 32M $disk; mkfs.ext4 -qm0 $disk; done
                 for disk in a b; do mkdir /srv/disks/$disk; mount -o loop $disk /srv/disks/$disk; chmod 777 /srv/disks/$disk; done
                 losetup --find --show state >state.device
                 dmsetup create state --noudevsync --table \"0 $(blockdev --getsz $(<state.device)) linear $(<state.device) 0\"
                 dmsetup mknodes; mount /dev/mapper/state /srv/state")
            .ok();
        self.start_server();

        let start = |client: &str, log: &str, command: &str| {
            site.sh(&format!("({}) >logs/{log}.steps 2>logs/{log}.errors &", on(client, command))).ok();
            site.guest.wait_until(&format!("[ -s logs/{log}.steps ] || [ -s logs/{log}.errors ]"));
        };
        for (client, network, version) in HOLDERS.into_iter().chain([RIVAL]) {
            let mount = format!("mkdir -p /mnt/$disk; mount -o vers={version} {network}.1:/srv/disks/$disk /mnt/$disk");
            site.sh(&on(client, &format!("for disk in a b; do {mount}; done"))).ok();
        }
        let mut files = Vec::new();
        for (client, disk) in HOLDERS.iter().flat_map(|(client, ..)| DISKS.map(|disk| (client, disk))) {
            files.push(format!("/mnt/{disk}/{client}"));
            start(client, &format!("{client}-{disk}"), &format!("exec /lab/lock-user busy /mnt/{disk}/{client}"));
        }
        start(RIVAL.0, RIVAL.0, &format!("exec /lab/lock-user try {}", files.join(" ")));
        start(VISITORS.0, VISITORS.0, &format!("exec /lab/soak-visitors {}.1", VISITORS.1));
        self.judge();
    }

    fn start_server(&self) {
        self.pod().spawn(SERVE).wait_for("serving NFS");
    }

    fn end_server(&self, signal: &str) {
        self.server().signal(signal);
        self.server().wait();
        self.site.sh("cat pods/nfs/stderr >>logs/server").ok();
    }

    fn restart(&self, signal: &str) {
        self.end_server(signal);
        self.start_server();
    }

    fn cause(&mut self, event: Event) {
        match event {
            Event::Restart => self.restart("TERM"),
            Event::Crash => self.restart("KILL"),
            Event::ColdRestart => self.restart("INT"),
            Event::KillADaemon => {
                let daemon = DAEMONS[self.random.usize(..DAEMONS.len())];
                self.server().wait_until(&format!("pkill -KILL -x -P $(<pods/nfs/pid) {daemon}"));
            }
            Event::RestartInTheGracePeriod => {
                let signal = ["TERM", "KILL", "INT"][self.random.usize(..3)];
                self.restart("INT");
                self.restart(signal);
            }
            Event::LateDisk => {
                let (disk, seconds) = (DISKS[self.random.usize(..DISKS.len())], self.random.u32(5..45));
                self.end_server("INT");
                self.site.guest.wait_until(&format!("umount /srv/disks/{disk}"));
                self.site.guest.wait_until(&format!("[ -z \"$(losetup -j {disk})\" ]"));
                self.start_server();
                self.site.sh(&format!("sleep {seconds}; mount -o loop {disk} /srv/disks/{disk}")).ok();
            }
        }
    }

    fn steps_of(&self, workload: &str) -> usize {
        self.site.sh(&format!("wc -l <logs/{workload}.steps")).ok().stdout.trim().parse().expect("a number")
    }

    /// Waits until every client has got on, which the rival does only after the grace period.
    fn judge(&self) {
        let evidence = "dmesg | tail -n 30; tail -n 40 logs/server pods/nfs/stderr; tail logs/*.errors";
        let any_error = "[ -n \"$(cat logs/*.errors)\" ]";
        self.site.wait_until_ready(&self.server());
        let counts =
            self.site.sh(&format!("cd logs; for name in {}; do wc -l <$name.steps; done", workloads().join(" ")));
        let counts = counts.ok().stdout;
        let each_got_on = workloads()
            .into_iter()
            .zip(counts.lines())
            .map(|(name, count)| format!("[ $(wc -l <logs/{name}.steps) -ge $(({count} + 2)) ]"));
        let all_got_on = Vec::from_iter(each_got_on).join(" && ");
        self.server()
            .wait_until(&format!("{any_error} || {{ {all_got_on}; }} || {{ wc -l logs/*.steps; {evidence}; false; }}"));
        self.site.sh(&format!("if {any_error}; then {evidence}; false; fi")).ok();
        self.site
            .sh(&format!("if grep -v ' 0$' logs/rival.steps; then echo the rival has won; {evidence}; false; fi"))
            .ok();
        self.site.guest.wait_until("[ -z \"$(pgrep -r D -x nfsd)\" ]");
    }
}
