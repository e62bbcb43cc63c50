//! Questions that many tests ask of the node.

use xtask::lab::{Guest, Outcome, Pod};

pub const PORT_111: &str = "ss -Hlntu 'sport = :111'";
pub const RPCBIND: &str = "rpcbind.socket rpcbind.service";

/// The units of [`start_dependents`] that stop with rpcbind.
pub const DEPENDENTS: &str = "needs.service part.service bound.service";

/// Starts a unit that requires rpcbind, one that is bound to that one, one that is part of rpcbind's socket, and
/// `bystander.service`, which only wants rpcbind.
#[track_caller]
pub fn start_dependents(guest: &Guest) {
    let units = "needs:Requires=rpcbind.service bound:BindsTo=needs.service part:PartOf=rpcbind.socket \
                 bystander:Wants=rpcbind.service";
    guest
        .sh(&format!(
            r"for unit in {units}; do
                printf '[Unit]\n%s\n[Service]\nExecStart=/bin/sleep infinity\n' ${{unit#*:}} >/etc/systemd/system/${{unit%:*}}.service
              done
              systemctl start {DEPENDENTS} bystander"
        ))
        .ok();
}

/// A pod with the NFS server's state volume.
pub fn init_container(guest: &Guest) -> Pod<'_> {
    guest.pod().volume("/srv/state", "/var/lib/nfs")
}

/// Runs Python in the background, and waits until it has come to the end of `statements`. It then stays for `seconds`.
/// Its PID is in the file `holder`, and what it prints in `held`.
#[track_caller]
pub fn hold(guest: &Guest, statements: &str, seconds: u32) {
    let script =
        format!("from socket import *\nimport time\n{statements}\nprint('held', flush=True); time.sleep({seconds})");
    guest.put("/lab/hold.py", script);
    guest.sh("rm -f held; python3 hold.py >held 2>&1 & echo $! >holder").ok();
    guest.wait_until("cat held; grep -qx held held");
}

/// Reads a file of nfsd's through a mount of the guest's own, which is safe while no server runs or one has its own.
#[track_caller]
pub fn nfsd_file(guest: &Guest, name: &str) -> Outcome {
    guest.sh(&format!("unshare -m sh -c 'mount -t nfsd nfsd /mnt; cat /mnt/{name}'")).ok()
}

/// How often systemd has reloaded since boot.
#[track_caller]
pub fn reloads(guest: &Guest) -> usize {
    guest
        .sh("journalctl --sync; journalctl -b _PID=1 -o cat")
        .ok()
        .stdout
        .lines()
        .filter(|line| *line == "Reloading." || *line == "Reloading...")
        .count()
}

#[track_caller]
pub fn assert_server_role_is_in_force(guest: &Guest) {
    guest.sh("cd /proc/sys/fs/inotify; cat max_user_instances max_user_watches").is("512\n524288");
    guest
        .sh(&format!("systemctl show --value -p LoadState,ActiveState {RPCBIND} | xargs"))
        .is("masked inactive masked inactive");
    guest.sh("find /etc/systemd/system -mindepth 2 -name 'rpcbind*'").ok().is("");
    guest.sh(PORT_111).ok().is("");
    guest.sh("ls -d /sys/module/{nfsd,nfs,lockd}").ok();
    nfsd_file(guest, "versions").is("+3 -4 -4.0 -4.1 -4.2");
}

/// Puts a new `Debian12Nfs` guest, whose `max_user_watches` is 15360, into the state that the frozen journals describe.
pub fn as_format_1_left_it(guest: &Guest) {
    // The node is put into the recorded state by hand, so that nothing of this release's `apply` takes part.
    guest.sh("shell-version; sysctl fs.nfs.nlm_tcpport=4045 fs.nfs.nlm_udpport=4045").ok();
    let boot_id = guest.sh("cat /proc/sys/kernel/random/boot_id").stdout.trim().to_owned();
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/journal-1")).unwrap().map(Result::unwrap)
    {
        let mut journal: serde_json::Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
        for entry in journal["entries"].as_array_mut().unwrap() {
            if let Some(recorded) = entry.get_mut("boot_id") {
                *recorded = boot_id.as_str().into();
            }
            if entry["setting"]["kind"] == "drop-in" {
                guest.put(entry["setting"]["path"].as_str().unwrap(), entry["after"].as_str().unwrap());
            }
        }
        guest.put(&format!("/var/lib/nfsprep/{}", file.file_name().display()), journal.to_string());
    }
    // The shell also disables the SysV script, which nfsprep never touches.
    guest.sh("for link in /etc/rcS.d/K*rpcbind; do mv $link ${link/K/S}; done").ok();
}
