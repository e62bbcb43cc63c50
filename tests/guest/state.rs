//! What the guest says of itself, for comparing before and after.

use xtask::lab::{Guest, Outcome, Pod};

pub const PORT_111: &str = "ss -Hlntu 'sport = :111'";
pub const RPCBIND: &str = "rpcbind.socket rpcbind.service";

/// Everything that nfsprep may change and `revert` must give back. lockd's ports count as 0 while it is not loaded.
const STATE: &str = r#"
    cd /proc/sys/fs; grep . inotify/max_user_{instances,watches}
    for port in nfs/nlm_{tcp,udp}port; do if [ -e $port ]; then echo $port $(<$port); else echo $port 0; fi; done
    grep -c ' nfsd ' /proc/1/mounts || true
    systemctl show -p Id,LoadState,ActiveState,UnitFileState rpcbind.socket rpcbind.service rpc-statd.service | xargs -n4
    find /etc \( -type f -printf '%p %m %u %s %T@\n' \) -o -printf '%p %y %l\n' | sort"#;

pub struct State(String);

impl State {
    #[track_caller]
    pub fn of(guest: &Guest) -> State {
        State(guest.sh(STATE).ok().stdout)
    }

    #[track_caller]
    pub fn is_that_of(&self, guest: &Guest, when: &str) {
        let now = State::of(guest).0;
        let only_in = |one: &str, other: &str| {
            one.lines().filter(|line| !other.lines().any(|its| its == *line)).collect::<Vec<_>>().join("\n")
        };
        assert!(
            now == self.0,
            "{when}, the host differs.\n--- it had\n{}\n--- it has\n{}",
            only_in(&self.0, &now),
            only_in(&now, &self.0)
        );
    }
}

/// A pod with the NFS server's state volume.
pub fn init_container(guest: &Guest) -> Pod<'_> {
    guest.pod().volume("/srv/state", "/var/lib/nfs")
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
