//! How long `apply server` takes, as a share of the shell version's time.

use xtask::lab::Guest;

use super::judge;
use super::samples::{Samples, number};

const OURS: &str = "nfsprep apply server";
const SHELL: &str = "shell-version";

const UNPREPARE: &str = "sysctl fs.inotify.max_user_instances=128 fs.inotify.max_user_watches=8192
    if [ -e /sys/module/nfsd ]; then umount /proc/fs/nfsd; modprobe -r nfsd nfs; fi
    rm -rf /var/lib/nfsprep /var/lib/nfs/{rpc_pipefs,sm,sm.bak,v4recovery,state}
    systemctl unmask --no-reload rpcbind.socket rpcbind.service; systemctl enable --now rpcbind.socket rpcbind.service; sync";

/// Gives nfsprep's median. A first turn is not counted, since the emulator translates code as it first meets it.
fn by_turns(guest: &Guest, title: &str, before_each: &str, turns: usize, at_most: f64) -> f64 {
    let (mut ours, mut shell) = (Samples::default(), Samples::default());
    for turn in 0..=turns {
        if turn == 1 {
            (ours, shell) = Default::default();
        }
        for (samples, command) in [(&mut shell, SHELL), (&mut ours, OURS)] {
            guest.sh(&format!("{before_each}; sleep 1")).ok();
            samples.take(guest, command);
        }
    }
    println!("{title}\n  shell:   {shell}\n  nfsprep: {ours}");
    judge("ratio", ours.median() / shell.median(), "", at_most);
    ours.median()
}

pub fn first_and_ready(guest: &Guest) {
    by_turns(guest, "first apply, rpcbind running", UNPREPARE, 5, 0.35);
    by_turns(guest, "apply on a ready node", "true", 7, 0.02);
    guest.sh(&format!("strace -f -y -s 256 -o trace {OURS}")).ok();
    let count = |pattern: &str| number(guest, &format!("grep -E '{pattern}' trace | grep -vc /run/nfsprep/ || true"));
    judge("reloads", count("Reload"), "", 0.0);
    judge("child processes", count("execve\\(") - 1.0, "", 0.0);
    judge(
        "writes to disk",
        count("O_WRONLY|O_RDWR|O_CREAT|sync\\(|(mkdir|rename|unlink|link)(at2?)?\\(\"?/(var|etc)"),
        "",
        0.0,
    );
}

pub fn under_load(guest: &Guest) {
    guest.put("/lab/bench-load", include_str!("../../guest/bench-load"));
    guest.sh(OURS).ok();
    let mut medians = Vec::new();
    for (title, more) in [
        ("200 processes, 200 mounts, 500 sockets", "200 200 500"),
        ("2,000 processes, 2,000 mounts, 5,000 sockets", "1800 1800 4500"),
    ] {
        guest
            .sh(&format!("./bench-load {more} >loaded 2>&1 & until [ -s loaded ]; do sleep 2; done; cat loaded"))
            .is("loaded");
        // Started after the load, the server is the last that a search through /proc meets.
        let server = guest.nfs_server().start();
        guest.sh("systemctl is-system-running --wait").ok();
        medians.push(by_turns(guest, &format!("apply beside a server pod and {title}"), "true", 3, 0.05));
        server.kill();
        guest.sh("echo 0 >/proc/fs/nfsd/threads").ok();
    }
    judge("growth for ten times the load", medians[1] / medians[0], "x", 10.0);
}
