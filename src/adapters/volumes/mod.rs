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
//! ```

mod changes;
pub mod convert;
mod disk;
mod folder;
mod folders;
mod ledger;
pub mod private;
mod quotas;
mod record;
mod records;
mod report;
mod republish;
pub mod reserve;
mod survey;

pub use self::changes::{Deletion, ObservedVolume, Volumes};
pub use self::disk::{Disk, HOME, TRASH};
pub use self::folder::Folder;
pub use self::folders::Folders;
pub use self::ledger::must_be_converted;
pub use self::quotas::Enforcement;
pub use self::record::{Order, Private, Record, Sizes, Stage};
pub use self::report::{Report, Usage};
pub use self::republish::Republishing;
pub use self::survey::{Entry, Survey};
