//! A guest for `serve`, with a client in a network of its own.

use super::outcome::must;
use super::{Guest, Image, Outcome, Pod, RunningPod, Writer, quote};
use crate::container::nfs_programs;
use crate::dist::AMD64;

pub struct Site {
    pub guest: Guest,
}

impl Site {
    /// Every listener but sshd's, as `PROTOCOL PORT`. statd also has one on loopback, to call lockd from.
    pub const LISTENERS: &str =
        "ss -Hlntu | awk '$5 !~ /^127|:22$/ { sub(/.*:/, \"\", $5); print $1, $5 }' | sort -u | xargs";

    pub fn new(image: Image) -> Self {
        Self::on(Guest::start(image))
    }

    pub fn on(guest: Guest) -> Self {
        guest.put("/lab/set-up-site", include_str!("../../guest/set-up-site"));
        guest.put("/lab/add-client", include_str!("../../guest/add-client"));
        guest.sh("./set-up-site").ok();
        Self { guest }
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Outcome {
        self.guest.sh(script)
    }

    /// Unpacks the server image, with this guest's nfsprep, as the root `/lab/shipped`.
    #[track_caller]
    pub fn unpack_the_server_image(&self) {
        self.guest.put_file(must(nfs_programs(AMD64)), "/lab/nfs-programs.tar");
        self.sh(
            "mkdir shipped; tar -xf nfs-programs.tar -C shipped; ln image/nfsprep shipped/; cp /etc/hosts shipped/etc/",
        )
        .ok();
    }

    /// Debian 12's programs under an overlay, with `/srv/share` at `/mnt/data`, and a state volume.
    pub fn pod(&self, name: &str) -> Pod<'_> {
        self.guest
            .pod()
            .name(name)
            .image("/lab/root")
            .volume("/srv/share", "/mnt/data")
            .volume("/srv/state", "/var/lib/nfs")
    }

    /// Starts a `serve` named `afar` in its own network namespace, at 10.8.0.1 and 10.8.0.3, so that the guest itself
    /// can be the client. The guest is 10.8.0.2, and its rpcbind is started again.
    #[track_caller]
    pub fn serve_in_own_network<'a>(
        &'a self,
        change: impl FnOnce(Pod<'a>) -> Pod<'a>,
        arguments: &str,
    ) -> RunningPod<'a> {
        self.sh("echo '10.8.0.2 node1' >>/lab/root/etc/hosts; echo '10.8.0.1 afar' >>/etc/hosts").ok();
        let server = change(self.pod("afar").no_host_network()).spawn(&format!("nfsprep serve {arguments}"));
        server.wait_for("serving NFS");
        self.sh("pid=$(<pods/afar/pid); ip link add front type veth peer name back netns $pid
                 ip address add 10.8.0.2/24 dev front; ip link set front up; systemctl start rpcbind
                 nsenter -n -t $pid sh -ec 'for n in 1 3; do ip address add 10.8.0.$n/24 dev back; done; ip link set back up'")
            .ok();
        server
    }

    #[track_caller]
    pub fn client(&self, script: &str) -> Outcome {
        self.sh(&on_the_client(script))
    }

    /// A second client, at 10.9.1.2, which reaches the server at 10.9.1.1.
    #[track_caller]
    pub fn add_another_client(&self) {
        self.sh("./add-client other 10.9.1 server1").ok();
    }

    #[track_caller]
    pub fn other_client(&self, script: &str) -> Outcome {
        self.sh(&on_the_client_named("other", script))
    }

    /// Mounts, writes under a lock, and finds the text in the guest's `folder`.
    #[track_caller]
    pub fn round_trip(&self, options: &str, path: &str, folder: &str) {
        let (source, file) = (quote(&format!("10.9.0.1:{path}")), quote(&format!("/proc/1/root{folder}/trip")));
        self.client(&format!(
            "timeout -s KILL 100 mount -t nfs -o retry=0,nosharecache,{options} {source} /mnt/once; word=$RANDOM$RANDOM
             echo $word | timeout -s KILL 200 flock /mnt/once/trip tee /mnt/once/trip; umount /mnt/once
             grep $word {file}; rm {file}"
        ))
        .ok();
    }

    #[track_caller]
    pub fn both_versions_work(&self) {
        self.round_trip("vers=3", "/mnt/data", "/srv/share");
        self.round_trip("vers=4.2", "/mnt/data", "/srv/share");
    }

    #[track_caller]
    pub fn is_refused(&self, options: &str, path: &str) -> Outcome {
        self.client(&format!("timeout -s KILL 100 mount -t nfs -o retry=0,{options} 10.9.0.1:{path} /mnt/once"))
            .exits(32)
    }

    /// Mounts `/mnt/data` at the client's `/mnt/3` and `/mnt/4`, and keeps a lock on each.
    #[track_caller]
    pub fn hold_locks(&self) {
        self.client("for v in 3 4; do mount -t nfs -o vers=$v 10.9.0.1:/mnt/data /mnt/$v; done").ok();
        self.lock_both_mounts();
    }

    #[track_caller]
    pub fn lock_both_mounts(&self) {
        self.client(
            "rm -f /lab/holder[34]; for v in 3 4; do
               flock /mnt/$v/lock$v sh -c \"echo \\$PPID \\$\\$ >/lab/holder$v; exec sleep infinity\" >/dev/null 2>&1 &
             done",
        )
        .ok();
        self.guest.wait_until("[ -s holder3 ] && [ -s holder4 ]");
        self.locks_are_held();
    }

    /// Asks the server's kernel, once the client has used both mounts.
    #[track_caller]
    pub fn locks_are_held(&self) {
        self.client("for v in 3 4; do echo $RANDOM | timeout -s KILL 200 dd of=/mnt/$v/alive$v conv=fsync; done").ok();
        // A client with a delegation keeps its lock to itself. An open for writing recalls the delegation.
        self.guest.wait_until(
            r#"cat /proc/locks; for v in 3 4; do
                 file=/srv/share/lock$v; inode=$(stat -c %i $file)
                 if grep -q "DELEG .*:$inode " /proc/locks; then timeout 20 sh -c ": >>$file"; fi
                 grep -E "^[0-9]+: POSIX .*:$inode " /proc/locks
               done"#,
        );
        self.sh("dmesg | grep -E 'lost [0-9]+ locks|failed to reclaim'").exits(1);
    }

    /// Ends the holders of the locks, and unmounts.
    #[track_caller]
    pub fn release_locks_and_unmount(&self) {
        self.sh("kill $(cat holder3 holder4)").ok();
        self.guest.wait_until(&on_the_client("for v in 3 4; do ! mountpoint -q /mnt/$v || umount /mnt/$v; done"));
    }

    /// Starts a writer on each of the client's two mounts. Their files are `steady3` and `steady4`.
    #[track_caller]
    pub fn start_writers(&self) -> [Writer<'_>; 2] {
        [3, 4].map(|version| Writer::start(&self.guest, &format!("/mnt/{version}/steady{version}"), on_the_client))
    }

    /// How often nfsd's threads have started from cold.
    #[track_caller]
    pub fn cold_starts(&self) -> Outcome {
        self.sh("dmesg | grep -cE 'NFSD: (starting .* grace|no clients to reclaim)'")
    }

    #[track_caller]
    pub fn health(&self, server: &RunningPod, flags: &str) -> Outcome {
        self.sh(&format!("runc exec {} nfsprep health {flags}", server.name))
    }

    #[track_caller]
    pub fn wait_until_ready(&self, server: &RunningPod) {
        server.wait_until(&format!("runc exec {} nfsprep health", server.name));
    }

    /// Asserts that no server has left a thread, port, export or process behind.
    #[track_caller]
    pub fn nothing_is_left(&self) {
        self.sh(Self::LISTENERS).ok().is("");
        self.sh("pgrep -l --ns 1 --nslist net '^(nfsd|nfsdcld|rpcbind|rpc\\..*|nfsprep)$'").exits(1);
        // These helpers exit by themselves once they notice that the server has ended.
        self.guest.wait_until("! pgrep -r R,S,D -x 'nfsprep-(disks|linger)'");
        self.sh("sed '/^#/d' /proc/net/rpc/nfsd.export/content").ok().is("");
    }
}

/// `script`, as one command that runs on the client.
pub fn on_the_client(script: &str) -> String {
    on_the_client_named("client", script)
}

/// The same for the client of [`Site::add_another_client`].
pub fn on_the_other_client(script: &str) -> String {
    on_the_client_named("other", script)
}

fn on_the_client_named(name: &str, script: &str) -> String {
    format!("nsenter -t $(</lab/{name}.pid) -m -n -u bash -ec {}", quote(script))
}
