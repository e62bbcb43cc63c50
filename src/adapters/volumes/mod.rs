//! The volumes that `provision` keeps in a folder. Every call here may wait for the disk.
//!
//! ```text
//! NAMESPACE-CLAIM-VOLUME/                  a volume that is a folder
//! .nfsprep/                                root's alone; its `flock` is the lock for all changes
//!   records/VOLUME.json
//!   private/VOLUME.ext4                    a private volume
//!   reports/VOLUME                         what `serve` says of that
//!   trash/NAMESPACE-CLAIM-VOLUME/          the files of a deleted volume
//!   trash/VOLUME.ext4
//!   new/                                   a volume's folder, until it has its owner and its quota
//!   reserve                                room for the records and the server's state
//!   republish/VOLUME                       a PersistentVolume that is being made again
//!   requests/                              what `nfsprep volumes` asks of `provision`
//! ```

mod binding;
mod changes;
pub mod convert;
mod disk;
mod folder;
mod folders;
mod ledger;
mod observed;
pub mod private;
mod projects;
mod quotas;
mod record;
mod records;
mod report;
mod republish;
pub mod requests;
pub mod reserve;
mod survey;
mod trash_clock;
mod walk;

use anyhow::Result;

pub use self::binding::{Binding, ClaimName, VolumeState};
pub use self::changes::{Deletion, Volumes};
pub use self::disk::{Disk, HOME, TRASH};
pub use self::folder::Folder;
use self::folders::Folders;
pub use self::ledger::must_be_converted;
pub use self::observed::ObservedVolume;
use self::private::PrivateVolumes;
pub use self::quotas::Enforcement;
pub use self::record::{CloneOf, Order, Owner, Private, Record, Sizes, Stage};
pub use self::report::{Report, Usage};
pub use self::republish::Republishing;
pub use self::survey::{Entry, Survey};
use crate::host::Host;

/// The disk, open for one task on one kind of volume.
pub fn open<'a>(host: &'a Host, disk: &'a Disk, is_private: bool) -> Result<Box<dyn Volumes + 'a>> {
    Ok(if is_private { Box::new(PrivateVolumes::open(host, disk)?) } else { Box::new(Folders::open(host, disk)?) })
}
