//! Each test builds a failure and expects doctor to name it. The guest's own tools say what is true.

mod slow;

use std::collections::BTreeSet;

use serde_json::Value;
use xtask::lab::{Guest, Image, NfsServer, Outcome, RunningPod};

const PREPARE: &str = "apply server --nfsd-mount transient --lockd-port 4045 --state-dir /srv/state";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

const FIRST_FRAGMENT_OF_EXPORTS: &str = "python3 -c 'import socket, struct
mountd = socket.create_connection((\"127.0.0.1\", 32767))
mountd.sendall(struct.pack(\">11I\", 0x80000028, 1, 0, 2, 100005, 3, 5, 0, 0, 0, 0))
print(\"the last\" if mountd.makefile(\"rb\").read(65536)[0] & 0x80 else \"not the last\")'";

pub struct Diagnosis {
    outcome: Outcome,
    report: Value,
}

#[track_caller]
pub fn doctor(guest: &Guest, arguments: &str) -> Diagnosis {
    Diagnosis::of(guest.nfsprep(&format!("doctor -o json {arguments}")))
}

#[track_caller]
fn doctor_without_root(guest: &Guest, arguments: &str) -> Diagnosis {
    Diagnosis::of(guest.sh(&format!("{AS_NOBODY} nfsprep doctor -o json {arguments}")))
}

impl Diagnosis {
    #[track_caller]
    fn of(outcome: Outcome) -> Self {
        Self { report: outcome.json(), outcome }
    }

    fn findings(&self) -> &[Value] {
        self.report["findings"].as_array().unwrap()
    }

    /// All the findings that are not ok, in order, such as `problem orphans, warning nfs-udp`. The exit code agrees.
    #[track_caller]
    pub fn finds(self, expected: &str) -> Self {
        let faults: Vec<_> = self.findings().iter().filter(|finding| finding["status"] != "ok").collect();
        let names: Vec<_> =
            faults.iter().map(|fault| format!("{} {}", text(&fault["status"]), text(&fault["id"]))).collect();
        assert_eq!(names.join(", "), expected, "{faults:#?}\n{}", self.outcome.stderr);
        let code = if expected.contains("problem") { 3 } else { i32::from(expected.contains("could-not-tell")) };
        assert_eq!(self.outcome.code, code);
        self
    }

    #[track_caller]
    fn finding(&self, id: &str) -> &Value {
        let finding = self.findings().iter().find(|finding| finding["id"] == id);
        finding.unwrap_or_else(|| panic!("no finding {id}\n{}", self.outcome))
    }

    /// The first command in that finding's cure.
    #[track_caller]
    pub fn cure(&self, id: &str) -> String {
        let finding = self.finding(id);
        let command = finding["cure"].as_str().and_then(|cure| cure.split('`').nth(1));
        command.unwrap_or_else(|| panic!("no command in {finding:#}")).to_owned()
    }

    #[track_caller]
    pub fn boot_line(&self) -> &str {
        text(&self.finding("netboot")["summary"]).strip_prefix("boot with: ").expect("a line to boot with")
    }

    /// `words` are nowhere in the findings.
    #[track_caller]
    fn never_says(self, words: &str) -> Self {
        assert!(!self.report["findings"].to_string().contains(words), "expected no {words:?}\n{}", self.outcome);
        self
    }

    /// `words` are in that finding's status, summary, evidence or cure.
    #[track_caller]
    pub fn says(self, id: &str, words: &str) -> Self {
        let finding = self.finding(id);
        assert!(finding.to_string().contains(words), "expected {words:?} in {finding:#}");
        self
    }

    #[track_caller]
    fn serves(self, versions: &[&str]) -> Self {
        assert_eq!(self.report["rpc"]["nfs_versions"], Value::from(versions), "{:#}", self.report["rpc"]["calls"]);
        self
    }

    #[track_caller]
    fn agrees_with_rpcinfo_and_showmount(self, guest: &Guest) -> Self {
        let rows =
            |script: &str| -> BTreeSet<String> { guest.sh(script).ok().stdout.lines().map(str::to_owned).collect() };
        let listed = |list: &str, row: fn(&Value) -> String| -> BTreeSet<String> {
            self.report["rpc"][list].as_array().unwrap().iter().map(row).collect()
        };
        assert_eq!(
            listed("registrations", |row| format!(
                "{} {} {} {}",
                row["program"],
                row["version"],
                text(&row["protocol"]),
                row["port"]
            )),
            rows("rpcinfo -p 127.0.0.1 | awk 'NR > 1 { print $1, $2, $3, $4 }'")
        );
        let export = |row: &Value| {
            let clients: Vec<_> = row["clients"].as_array().unwrap().iter().map(text).collect();
            format!(
                "{} {}",
                text(&row["path"]),
                if clients.is_empty() { "(everyone)".to_owned() } else { clients.join(",") }
            )
        };
        assert_eq!(listed("exports", export), rows("showmount -e 127.0.0.1 | awk 'NR > 1 { print $1, $2 }'"));
        self
    }
}

#[track_caller]
fn wait_out_grace(guest: &Guest, server: &RunningPod) {
    guest.wait_until(&format!("grep -a Y /proc/$(<{}/pid)/root/proc/fs/nfsd/v4_end_grace", server.folder));
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Folders with such long paths that their list fills more than one 64 KiB fragment.
fn long_folders(parent: &str) -> Vec<String> {
    let deep = format!("/{}", "d".repeat(230)).repeat(4);
    (0..80).map(|number| format!("{parent}{deep}/{number}")).collect()
}

#[test]
fn a_pods_server_from_unprepared_to_healthy_to_dead() {
    let guest = Guest::start(Image::Debian12Nfs);
    doctor_without_root(&guest, "server").finds("could-not-tell preflight").says("preflight", "sudo");
    doctor(&guest, "server")
        .finds(
            "problem tune-inotify, problem disable-host-rpcbind, problem load-nfsd, problem host-rpcbind, \
             problem only-portmapper, problem nfs-versions",
        )
        .says("host-rpcbind", "in rpcbind.service");
    guest.sh("systemctl is-active rpcbind; [ ! -e /sys/module/nfsd ]; [ ! -e /run/nfsprep ]").ok();

    guest.nfsprep(PREPARE).ok();
    guest.sh("mkdir -p /var/log/pods/netboot_nfs-x7k2p_0b5c-41d2 /srv/server/srv/{secure,elsewhere}").ok();
    let folders = long_folders("/srv");
    guest.put("/lab/folders", folders.join("\n"));
    guest.sh("cd /srv/server; cut -c2- /lab/folders | xargs mkdir -p").ok();
    guest.put(
        "/srv/server/etc/exports.d/long.exports",
        folders.join(" 10.1.0.0/16(no_subtree_check)\n") + " *(no_subtree_check)\n",
    );
    let exports = format!(
        "{}\n/srv/secure *(secure,fsid=1)\n/srv/elsewhere 192.0.2.1(fsid=2) 192.0.2.2(fsid=2)",
        NfsServer::EXPORTS
    );
    let _server = guest.nfs_server().exports(&exports).pod(|pod| pod.name("pod0b5c-41d2")).start();

    let on_the_node = Diagnosis::of(guest.pod().nfsprep("doctor server -o json"))
        .finds("")
        .serves(&["3"])
        .says("ports", "in the pod netboot/nfs-x7k2p")
        .says("ports", "4045  TCP and UDP by the kernel")
        .agrees_with_rpcinfo_and_showmount(&guest);
    assert_eq!(on_the_node.report["rpc"]["exports"].as_array().unwrap().len(), folders.len() + 3);
    guest.sh(FIRST_FRAGMENT_OF_EXPORTS).ok().is("not the last");
    // With NFSv4 off, the server misses nothing.
    guest.sh("rmdir /srv/state/v4recovery").ok();
    guest.nfsprep("doctor server").ok().prints("node1: no problem found").lacks("\x1b");

    // With these modules listed, a static binary that called getaddrinfo could crash.
    guest.sh("echo 'hosts: myhostname resolve files dns' >/etc/nsswitch.conf; echo 10.0.2.15 nas >>/etc/hosts").ok();
    doctor_without_root(&guest, "--server nas --export /mnt/nfsshare").finds("").says("mount-v3", "may mount");
    doctor_without_root(&guest, "--server ::1 --export /srv/secure")
        .finds("could-not-tell mount-v3")
        .says("mount-v3", "sudo");
    doctor(&guest, "--server localhost --export /srv/secure").finds("");
    guest.sh("showmount --no-headers -a 127.0.0.1").ok().is("");
    doctor(&guest, "--server node1 --export /srv/elsewhere")
        .finds("problem mount-v3")
        .says("mount-v3", "access denied")
        .says("mount-v3", "add this client's address");
    doctor(&guest, "--server 127.0.0.1 --export /").finds("problem mount-v3").says("mount-v3", "/mnt/nfsshare");

    guest.sh("kill -KILL $(pidof rpc.statd)").ok();
    doctor(&guest, "server").finds("problem dead-registration").says("dead-registration", "status is registered");

    guest.sh("mkdir /srv/share/sub /mnt/sub; mount -o vers=3,nolock 127.0.0.1:/mnt/nfsshare/sub /mnt/sub").ok();
    doctor(&guest, "--mount /mnt/sub --write").finds("");
    guest.sh("rmdir /srv/share/sub").ok();
    doctor(&guest, "--mount /mnt/sub").finds("problem mount-stale");
}
