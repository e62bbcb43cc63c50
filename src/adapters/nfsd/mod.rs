//! The kernel's NFS server.

mod access;
pub mod caches;
pub mod cld;
pub mod cld_pipe;
pub mod clients;
mod control;
mod daemon;
pub mod exports;
pub mod host_server;
mod netlink;
pub mod nfs_conf;
pub mod open_files;
pub mod orphans;
pub mod other_daemons;
pub mod release;
mod roles;
pub mod statistics;
pub mod tracking;
pub mod upcalls;
mod versions;

pub use self::access::{
    Access, access, is_mounted_in_a_container, is_registered, may_have_threads, threads_of_all_networks,
};
pub use self::control::{Control, MOUNT_POINT, is_mounted_on_host, mount_on_host, unmount_from_host};
pub use self::daemon::{USUAL_STATE_DIR, is_a_child_of_serve, manages_groups, server_daemon};
pub use self::roles::{HeldMount, Role};
pub use self::versions::Versions;
