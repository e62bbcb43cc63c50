//! The kernel's NFS server.

mod control;
pub mod nfs_conf;
mod versions;

pub use self::control::{
    Access, Control, MOUNT_POINT, access, is_mounted_on_host, is_registered, mount_on_host, server_daemon,
    unmount_from_host,
};
pub use self::versions::Versions;
