//! The things on a node that nfsprep changes. Each kind is one file, which holds all of its rules, and a line in
//! [`KINDS`]. Journals store them, so their names, fields and value strings are a released format.

pub mod drop_in;
mod folder;
pub mod initiator_name;
pub mod module;
pub mod nfsd_mount;
pub mod nfsd_versions;
pub mod package;
pub mod shutdown_unit;
pub mod started_unit;
pub mod state_folder;
pub mod sysctl;
#[cfg(test)]
mod tests;
pub mod unit;
pub mod user_sysctl;
pub mod words;

use crate::engine::{Kinds, permanent, resource};

pub static KINDS: Kinds = Kinds {
    resources: &[
        resource::<drop_in::DropIn>(),
        resource::<folder::Folder>(),
        resource::<initiator_name::InitiatorName>(),
        resource::<nfsd_mount::NfsdMount>(),
        resource::<nfsd_versions::NfsdVersions>(),
        resource::<user_sysctl::UserSysctl>(),
        resource::<shutdown_unit::ShutdownUnit>(),
        resource::<started_unit::UnitStart>(),
        resource::<started_unit::UnitWant>(),
        resource::<sysctl::Sysctl>(),
        resource::<unit::UnitLink>(),
        resource::<unit::UnitMask>(),
        resource::<unit::UnitRun>(),
    ],
    permanent: &[
        permanent::<module::Module>(),
        permanent::<package::Package>(),
        permanent::<state_folder::StateFolder>(),
    ],
};
