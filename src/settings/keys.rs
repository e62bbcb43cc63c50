//! Which settings say what a job makes of the node. They are recorded with it, and a cure repeats them.

pub fn of_job(job: &str) -> &'static [&'static str] {
    match job {
        "tune-inotify" => &["inotify-instances", "inotify-watches", "persist"],
        "disable-host-rpcbind" => &["force"],
        "load-nfsd" => &["nfs-versions", "state-dir", "nfsd-mount", "lockd-port", "persist"],
        "ensure-nfs" => &["package", "no-rpcbind"],
        "ensure-iscsi" | "longhorn-tools" => &["persist"],
        "extras" => &["extra-packages", "modules", "sysctls", "start-units", "mask-units", "force", "persist"],
        _ => &[],
    }
}
