//! The kernel's NFS server.

mod access;
mod control;
pub mod exports;
pub mod nfs_conf;
mod versions;

pub use self::access::{
    Access, access, has_threads_in_any_network, is_mounted_in_a_container, is_registered, server_daemon,
};
pub use self::control::{Control, MOUNT_POINT, is_mounted_on_host, mount_on_host, unmount_from_host};
pub use self::versions::Versions;

/// Where nfs-utils keeps its state.
pub const USUAL_STATE_DIR: &str = "/var/lib/nfs";
