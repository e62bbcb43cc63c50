//! The host's package manager.

mod database;
mod failure;
mod initramfs;
mod install;
mod locks;
mod managers;
mod proxy;
mod runner;
mod scratch;

pub use self::database::{Recorded, interrupted_dpkg};
pub use self::install::{DPKG_REPAIR, Installer, join_running_install};
pub use self::managers::{Manager, System};
pub use self::runner::is_under_way;
