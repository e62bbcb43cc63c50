//! `nfsprep serve` and `nfsprep health`, judged by the guest's kernel and by a client in a network of its own.

mod basics;
mod beside;
mod slow;

use xtask::lab::{Guest, Image, Outcome, Pod, RunningPod, quote};

const SERVE: &str = "nfsprep serve /mnt/data --allow 10.9.0.0/24";
const TAKE_OVER: &str = "nfsprep serve /mnt/data --allow 10.9.0.0/24 --take-over";
const SERVING: &str = "serving NFS";
/// Every listener but sshd's, as `PROTOCOL PORT`. statd also has one on loopback, to call lockd from.
const LISTENERS: &str = "ss -Hlntu | awk '$5 !~ /^127|:22$/ { sub(/.*:/, \"\", $5); print $1, $5 }' | sort -u | xargs";
const EVERY_PORT: &str = "tcp 111 tcp 2049 tcp 32765 tcp 32767 tcp 4045 udp 111 udp 2049 udp 32765 udp 32767 udp 4045";

struct Site {
    guest: Guest,
}

impl Site {
    fn new(image: Image) -> Self {
        let guest = Guest::start(image);
        guest.put("/lab/set-up", include_str!("set-up"));
        guest.sh("./set-up").ok();
        Self { guest }
    }

    #[track_caller]
    fn sh(&self, script: &str) -> Outcome {
        self.guest.sh(script)
    }

    /// Debian 12's programs under an overlay, with `/srv/share` at `/mnt/data`, and a state volume.
    fn pod(&self, name: &str) -> Pod<'_> {
        self.guest
            .pod()
            .name(name)
            .image("/lab/root")
            .volume("/srv/share", "/mnt/data")
            .volume("/srv/state", "/var/lib/nfs")
    }

    #[track_caller]
    fn client(&self, script: &str) -> Outcome {
        self.sh(&on_the_client(script))
    }

    /// Mounts, writes under a lock, and finds the text in the guest's `folder`.
    #[track_caller]
    fn round_trip(&self, options: &str, path: &str, folder: &str) {
        let (source, file) = (quote(&format!("10.9.0.1:{path}")), quote(&format!("/proc/1/root{folder}/trip")));
        self.client(&format!(
            "timeout -s KILL 100 mount -t nfs -o retry=0,nosharecache,{options} {source} /mnt/once; word=$RANDOM$RANDOM
             echo $word | timeout -s KILL 200 flock /mnt/once/trip tee /mnt/once/trip; umount /mnt/once
             grep $word {file}; rm {file}"
        ))
        .ok();
    }

    #[track_caller]
    fn both_versions_work(&self) {
        self.round_trip("vers=3", "/mnt/data", "/srv/share");
        self.round_trip("vers=4.2", "/mnt/data", "/srv/share");
    }

    #[track_caller]
    fn is_refused(&self, options: &str, path: &str) {
        self.client(&format!("timeout -s KILL 100 mount -t nfs -o retry=0,{options} 10.9.0.1:{path} /mnt/once"))
            .exits(32);
    }

    /// Mounts `/mnt/data` at the client's `/mnt/3` and `/mnt/4`, and keeps a lock on each.
    #[track_caller]
    fn hold_locks(&self) {
        self.client(
            "for v in 3 4; do mount -t nfs -o vers=$v 10.9.0.1:/mnt/data /mnt/$v
               flock /mnt/$v/lock$v sh -c \"echo \\$PPID \\$\\$ >/lab/holder$v; exec sleep infinity\" >/dev/null 2>&1 &
             done",
        )
        .ok();
        self.guest.wait_until("[ -s holder3 ] && [ -s holder4 ]");
        self.locks_are_held();
    }

    /// Asks the server's kernel, once the client has used both mounts.
    #[track_caller]
    fn locks_are_held(&self) {
        self.client("for v in 3 4; do echo $RANDOM | timeout -s KILL 200 dd of=/mnt/$v/alive$v conv=fsync; done").ok();
        self.guest.wait_until(
            "cat /proc/locks; for v in 3 4; do grep -E \"(POSIX|DELEG) .*:$(stat -c %i /srv/share/lock$v) \" /proc/locks; done",
        );
        self.sh("dmesg | grep -E 'lost [0-9]+ locks|failed to reclaim'").exits(1);
    }

    /// How often nfsd's threads have started from cold.
    #[track_caller]
    fn cold_starts(&self) -> Outcome {
        self.sh("dmesg | grep -cE 'NFSD: (starting .* grace|no clients to reclaim)'")
    }

    #[track_caller]
    fn health(&self, server: &RunningPod, flags: &str) -> Outcome {
        self.sh(&format!("runc exec {} nfsprep health {flags}", server.name))
    }

    #[track_caller]
    fn wait_until_ready(&self, server: &RunningPod) {
        server.wait_until(&format!("runc exec {} nfsprep health", server.name));
    }

    /// No thread, port, export or process of a server's.
    #[track_caller]
    fn nothing_is_left(&self) {
        self.sh(LISTENERS).ok().is("");
        self.sh("pgrep -l --ns 1 --nslist net '^(nfsd|nfsdcld|rpcbind|rpc\\..*|sm-notify|nfsprep)$'").exits(1);
        self.sh("grep -v '^#' /proc/net/rpc/nfsd.export/content").is("");
    }
}

fn on_the_client(script: &str) -> String {
    format!("nsenter -t $(</lab/client.pid) -m -n -u bash -ec {}", quote(script))
}

#[track_caller]
fn start<'a>(pod: &Pod<'a>, command: &str) -> RunningPod<'a> {
    let server = pod.spawn(command);
    server.wait_for(SERVING);
    server
}

#[track_caller]
fn stop(server: &RunningPod) -> Outcome {
    server.signal("TERM");
    server.wait().ok()
}

/// A shell word for the PID of one of its daemons.
fn daemon(server: &RunningPod, name: &str) -> String {
    format!("$(pgrep -x -P $(<{}/pid) {name})", server.folder)
}
