//! Identifies this pod. Under `hostNetwork` two pods share a host name. But the files that the kubelet or the runtime
//! bind-mounts into a container come from a folder that is unique to the pod, and survives container restarts.

use std::path::Path;

use anyhow::Result;

use crate::host::Host;
use crate::host::mounts::{self, MountInfo};

/// `None` on a bare host. The calling thread must still be in the caller's mount namespace.
pub fn identity(host: &Host) -> Result<Option<String>> {
    Ok(identity_from_mounts(&mounts::read(host, mounts::HOST_TABLE, |_| true)?))
}

fn identity_from_mounts(mounts: &[MountInfo]) -> Option<String> {
    let source = |file: &str| Some(&mounts.iter().rfind(|mount| mount.mount_point == Path::new(file))?.root);
    let of_a_pod = || source("/dev/termination-log")?.rsplit_once("/pods/")?.1.split('/').next();
    let of_a_container = || source("/etc/hosts").filter(|source| *source != "/etc/hosts").map(String::as_str);
    of_a_pod().or_else(of_a_container).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_known_by_its_uid_and_a_plain_container_by_its_hosts_file() {
        for (bound, expected) in [
            ("/var/lib/kubelet/pods/1f-2e/containers/nfs/9a8b /dev/termination-log", Some("1f-2e")),
            ("/var/lib/docker/containers/7c/hosts /etc/hosts", Some("/var/lib/docker/containers/7c/hosts")),
            ("/etc/hosts /etc/hosts", None),
            ("/ /", None),
        ] {
            let mount = MountInfo::from_line(&format!("2 1 8:1 {bound} rw - ext4 /dev/sda1 rw")).unwrap();
            assert_eq!(identity_from_mounts(&[mount]).as_deref(), expected);
        }
    }
}
