//! A running guest, as tests see it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tempfile::NamedTempFile;

use super::machine::{Machine, NetworkCard, TRANSFER_DISK_BYTES};
use super::outcome::must;
use super::{Image, Lan, Outcome, binary, quote};
use crate::command::Run;

const SCRIPT_DEADLINE: Duration = Duration::from_secs(600);
pub(super) const WAIT_DEADLINE: Duration = Duration::from_secs(240);
const EVIDENCE_DEADLINE: Duration = Duration::from_secs(60);
const SSH_FAILED: i32 = 255;

/// Turns ASLR off. QEMU caches translated code by address, so with random addresses it translates each program again at
/// every start. This makes short programs several times faster.
const DISABLE_ASLR: &str = "echo 0 >/proc/sys/kernel/randomize_va_space; mkdir -p /usr/lib/sysctl.d
    echo kernel.randomize_va_space=0 >/usr/lib/sysctl.d/99-lab.conf";

const SCRIPTS: [(&str, &str); 2] = [
    ("shell-version", include_str!("../../guest/shell-version")),
    ("nfs-round-trip", include_str!("../../guest/nfs-round-trip")),
];

/// A booted machine named `node1`, at 10.0.2.15 with no route out. Dropping it discards it.
pub struct Guest {
    image: Image,
    machine: Machine,
    parcel: Mutex<()>,
}

impl Guest {
    /// A guest with this checkout's nfsprep at `/usr/local/bin/nfsprep`, and in the pods' image.
    #[track_caller]
    pub fn start(image: Image) -> Guest {
        assert!(image != Image::Arm64, "the tests' nfsprep is built for x86_64: use `Guest::without_nfsprep`");
        Guest::with_nfsprep(image, binary())
    }

    /// Like `start`, with another build.
    #[track_caller]
    pub fn with_nfsprep(image: Image, binary: &Path) -> Guest {
        let guest = Guest::without_nfsprep(image);
        guest.put_file(binary, "/usr/local/bin/nfsprep");
        guest.sh("mkdir /lab/image; ln /usr/local/bin/nfsprep /lab/image/; sync").ok();
        guest
    }

    #[track_caller]
    pub fn without_nfsprep(image: Image) -> Guest {
        let machine = must(image.build().and_then(|snapshot| Machine::restore(image.architecture(), &snapshot)));
        let guest = Guest { image, machine, parcel: Mutex::default() };
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs_f64();
        let scripts = SCRIPTS.map(|(name, text)| format!("printf %s {} >{name}", quote(text))).join("\n");
        let names = SCRIPTS.map(|(name, _)| name).join(" ");
        guest
            .sh(&format!("{DISABLE_ASLR}; date -s @{now}; mkdir -p /usr/local/bin; cd $_\n{scripts}\nchmod +x {names}"))
            .ok();
        guest
    }

    /// Boots the kernel of `image` with Debian's own initramfs, as `host` of `lan`, from the root that `nfsroot=` names.
    /// That must be a copy of a guest of `image`. With no disk, it cannot be given files.
    #[track_caller]
    pub fn diskless(image: Image, lan: &Lan, host: u8, nfsroot: &str) -> Guest {
        let network = format!("ip={}:::255.255.255.0::eth1:off net.ifnames=0", Lan::address(host));
        let parameters = format!("root=/dev/nfs nfsroot={nfsroot} rw {network} norandmaps");
        let machine = Machine::diskless(&must(image.build()), &must(image.initramfs()), &card(lan, host), &parameters);
        Guest { image, machine: must(machine), parcel: Mutex::default() }
    }

    /// Makes it `host` of `lan`, on `eth1` and with the name `nodeHOST`, until it reboots.
    #[track_caller]
    pub fn join(&mut self, lan: &Lan, host: u8) {
        must(self.machine.plug_in(&card(lan, host)));
        self.take_its_address(host);
    }

    /// For a guest that has joined a [`Lan`], and has booted since.
    #[track_caller]
    pub fn take_its_address(&self, host: u8) {
        self.wait_until("ip link set eth1 up");
        self.sh(&format!("ip address add {}/24 dev eth1; hostname node{host}", Lan::address(host))).ok();
    }

    /// Goes back to the state of a new guest from `start`.
    #[track_caller]
    pub fn reset(&mut self) {
        *self = Guest::start(self.image);
    }

    /// Runs `script` with bash and `set -e`, as root, in `/lab`. What it starts in the background must redirect its
    /// output, or the script does not end.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.sh_within(SCRIPT_DEADLINE, script)
    }

    #[track_caller]
    pub fn sh_within(&self, deadline: Duration, script: &str) -> Outcome {
        let (outcome, ended) = must(self.try_sh(deadline, script));
        assert!(ended, "no end after {deadline:?}\n{outcome}--- console\n{}", self.machine.emulator.console());
        outcome
    }

    /// What `script` prints, for the report of a test that has failed. It does not panic, even if the guest is off.
    pub fn evidence(&self, script: &str) -> String {
        match self.try_sh(EVIDENCE_DEADLINE, &format!("set +e; {script}")) {
            Ok((outcome, _)) => outcome.stdout + &outcome.stderr,
            Err(error) => format!("{error:#}"),
        }
    }

    fn try_sh(&self, deadline: Duration, script: &str) -> Result<(Outcome, bool)> {
        // Files, not pipes: the SSH control master keeps them open, so reading a pipe would block past the deadline.
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        let mut ssh = self.command(script).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn()?;
        let started = Instant::now();
        while ssh.try_wait()?.is_none() && started.elapsed() < deadline {
            sleep(Duration::from_millis(10));
        }
        ssh.kill()?;
        let code = ssh.wait()?.code();
        if code == Some(SSH_FAILED) {
            self.machine.emulator.ensure_running()?;
        }
        let text = |file| fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (stdout, stderr) = (text(stdout)?, text(stderr)?);
        Ok((Outcome { script: script.into(), code: code.unwrap_or(-1), stdout, stderr }, code.is_some()))
    }

    /// The `ssh` command that `sh` runs, for a caller that wants the streams.
    pub fn command(&self, script: &str) -> Command {
        let mut ssh = self.machine.ssh();
        // The closing `exit` keeps bash from replacing itself, so a death by signal reads as 128 + the signal.
        ssh.arg(format!("cd /lab; set -e; {script}\nexit"));
        ssh
    }

    /// A line of an Ansible inventory.
    pub fn inventory(&self) -> String {
        let (port, key) = self.machine.login();
        format!(
            "node1 ansible_host=127.0.0.1 ansible_port={port} ansible_user=root ansible_ssh_private_key_file={} \
             ansible_python_interpreter=/usr/bin/python3 ansible_ssh_transfer_method=piped ansible_pipelining=true \
             ansible_ssh_common_args='-F none -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null'",
            key.display()
        )
    }

    /// Runs nfsprep straight on the host. `arguments` are shell words.
    #[track_caller]
    pub fn nfsprep(&self, arguments: &str) -> Outcome {
        self.sh(&format!("nfsprep {arguments}"))
    }

    /// Repeats `condition` until it succeeds, and fails at once if the guest ends. To wait for something that a
    /// container does, use [`RunningPod::wait_until`](super::RunningPod::wait_until).
    #[track_caller]
    pub fn wait_until(&self, condition: &str) -> Outcome {
        let outcome = Outcome::repeat(WAIT_DEADLINE, || self.sh(condition), |_| false);
        assert!(outcome.code == 0, "still false after {WAIT_DEADLINE:?}\n{outcome}");
        outcome
    }

    /// Writes a file, and the folders above it. It is executable if it starts with `#!`.
    #[track_caller]
    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        let contents = contents.as_ref();
        self.transfer(contents, path, if contents.starts_with(b"#!") { "755" } else { "644" });
    }

    /// Copies a file of any size in, as an executable.
    #[track_caller]
    pub fn put_file(&self, source: impl AsRef<Path>, path: &str) {
        let source = source.as_ref();
        let file = File::open(source).unwrap_or_else(|error| panic!("opening {}: {error}", source.display()));
        self.transfer(file, path, "755");
    }

    #[track_caller]
    fn transfer(&self, mut contents: impl Read, path: &str, mode: &str) {
        let _guard = self.parcel.lock().unwrap_or_else(PoisonError::into_inner);
        let mut parcel = must(File::options().write(true).open(self.machine.path("parcel")));
        let bytes = must(io::copy(&mut contents, &mut parcel));
        assert!(bytes <= TRANSFER_DISK_BYTES, "{path} is larger than {TRANSFER_DISK_BYTES} bytes");
        // Direct I/O bypasses the guest's page cache, which may hold the previous transfer, but reads whole blocks.
        let blocks = bytes.div_ceil(1 << 20);
        let path = quote(path);
        self.sh(&format!(
            "dd if=/dev/vdb iflag=direct bs=1M count={blocks} of=/lab/.parcel status=none
             truncate -s {bytes} /lab/.parcel; install -D -m {mode} /dev/null {path}; chmod {mode} /lab/.parcel
             mv /lab/.parcel {path}"
        ))
        .ok();
    }

    /// Makes this machine's `127.0.0.1:port` the guest's `127.0.0.1:guest_port`, until the guest reboots.
    #[track_caller]
    pub fn tunnel_from_guest(&self, guest_port: u16, port: u16) {
        let forward = format!("127.0.0.1:{guest_port}:127.0.0.1:{port}");
        must(self.machine.ssh().args(["-O", "forward", "-R", &forward]).stdin(Stdio::null()).read());
    }

    /// Syncs the disk and boots again, up to the end of systemd's start-up. No unit is stopped on the way down.
    #[track_caller]
    pub fn reboot(&mut self) {
        self.sh("sync -f /").ok();
        self.power_cut();
    }

    /// Has systemd stop every unit and power off. Gives what it printed on the way.
    #[track_caller]
    pub fn shut_down(&self) -> String {
        // That signal has systemd print its status on the console.
        self.sh("kill -RTMIN+20 1; systemd-run -q --on-active=1 --timer-property=AccuracySec=1s systemctl poweroff")
            .ok();
        let started = Instant::now();
        while self.machine.emulator.ensure_running().is_ok() {
            assert!(started.elapsed() < WAIT_DEADLINE, "it does not end\n{}", self.machine.emulator.console());
            sleep(Duration::from_millis(500));
        }
        String::from_utf8_lossy(&must(fs::read(self.machine.path("console")))).into_owned()
    }

    /// The same, but it then boots again, and takes scripts after [`Self::reconnect`].
    #[track_caller]
    pub fn shut_down_to_reboot(&self) -> String {
        self.sh("kill -RTMIN+20 1; systemd-run -q --on-active=1 --timer-property=AccuracySec=1s systemctl reboot").ok();
        let started = Instant::now();
        loop {
            let console = String::from_utf8_lossy(&must(fs::read(self.machine.path("console")))).into_owned();
            if console.contains("reboot: Restarting system") {
                return console;
            }
            assert!(started.elapsed() < WAIT_DEADLINE, "it does not end\n{console}");
            sleep(Duration::from_millis(200));
        }
    }

    /// Boots again without what the guest had not yet written to its disk.
    #[track_caller]
    pub fn power_cut(&mut self) {
        must(self.machine.power_cycle());
        self.wait_for_the_boot();
    }

    /// It loses what it had not yet written to its disk, and stays off.
    #[track_caller]
    pub fn power_off(&mut self) {
        must(self.machine.power_off());
    }

    /// It boots, and takes scripts after [`Self::reconnect`].
    #[track_caller]
    pub fn power_on(&mut self) {
        must(self.machine.power_on());
    }

    /// For a guest that boots again, as after it has reset itself.
    #[track_caller]
    pub fn reconnect(&mut self) {
        must(self.machine.reconnect());
        self.wait_for_the_boot();
    }

    #[track_caller]
    fn wait_for_the_boot(&self) {
        // Start-up may end "degraded", which is for the test to judge.
        self.wait_until("[[ $(systemctl is-system-running --wait) =~ running|degraded ]]");
    }
}

fn card(lan: &Lan, host: u8) -> NetworkCard {
    NetworkCard { hub: lan.socket(), hardware_address: Lan::hardware_address(host) }
}
