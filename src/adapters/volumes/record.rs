//! What `provision` has made, as one file for each volume. Only a folder or a file that has a record is ever changed.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::binding::{Binding, ClaimName, VolumeState};
use super::trash_clock::{TrashClock, Uptime};
use crate::host::project_quota::Amount;
use crate::secret::Secret;

const FORMAT_OF_A_FOLDER: u32 = 1;
/// A release that knows only folders leaves such a record alone.
const FORMAT_OF_A_PRIVATE_VOLUME: u32 = 2;
const MAX_NAME_BYTES: usize = 255;
/// The default bytes per inode of `mkfs.ext4`, so that if the claims' sizes fit on such a disk, their inode limits fit
/// too.
const BYTES_PER_INODE: u64 = 16 << 10;
const MIN_INODES: u64 = 256;
/// The kernel rounds a limit to its blocks, which are at most this large.
const LARGEST_BLOCK: u64 = 64 << 10;

/// The StorageClass parameter `sizes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sizes {
    #[default]
    BestEffort,
    Enforced,
    Ignored,
}

/// What a claim and its class ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub namespace: String,
    pub claim: String,
    pub claim_uid: String,
    pub bytes: u64,
    pub sizes: Sizes,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub keep_deleted_seconds: u64,
}

impl Order {
    /// The name of its PersistentVolume.
    pub fn volume(&self) -> String {
        format!("pvc-{}", self.claim_uid)
    }

    pub fn folder(&self) -> String {
        let (namespace, volume) = (&self.namespace, self.volume());
        let room = MAX_NAME_BYTES.saturating_sub(namespace.len() + volume.len() + 2);
        format!("{namespace}-{}-{volume}", String::from_iter(self.claim.chars().take(room)))
    }

    pub fn limit(&self) -> Amount {
        match self.sizes {
            Sizes::Ignored => Amount::default(),
            _ => Amount {
                bytes: self.bytes.max(1).next_multiple_of(LARGEST_BLOCK),
                files: (self.bytes / BYTES_PER_INODE).max(MIN_INODES),
            },
        }
    }

    /// Validates the names and the size. An API server allows no other names, but they go into a path, so they are
    /// checked again here.
    pub fn ensure_valid_names_and_size(&self) -> Result<()> {
        let is_plain = |name: &str, longest: usize| {
            name.len() <= longest
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let has_plain_names =
            is_plain(&self.namespace, 63) && is_plain(&self.claim, 253) && is_plain(&self.claim_uid, 64);
        ensure!(has_plain_names && self.bytes <= i64::MAX as u64, "the claim's names or size cannot be a folder's");
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "kebab-case")]
pub enum Stage {
    /// Its PersistentVolume has not been seen yet. The time is in seconds since 1970.
    New {
        since: u64,
    },
    /// Only the release of the PersistentVolume with this UID deletes the folder. A PersistentVolume that was restored
    /// from a backup has another UID, and is released by mistake if its claim was restored too.
    Published {
        volume_uid: String,
    },
    Trashed {
        since: u64,
    },
}

/// What only a private volume has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Private {
    pub name: Secret,
    /// It is in each file handle. The file system's own UUID is another, since the kernel logs that.
    pub uuid: Secret,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversion: Option<Conversion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clone_of: Option<CloneOf>,
}

/// The volume that a new one starts as a copy of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloneOf {
    pub volume: String,
    /// It is copied only while it belongs to this claim.
    pub claim_uid: String,
    pub owner: Owner,
}

/// What a claim itself asks of its top folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub mode: Option<u32>,
}

impl Private {
    pub fn random() -> Result<Self> {
        Ok(Self { name: Secret::random()?, uuid: Secret::random()?, conversion: None, clone_of: None })
    }
}

/// Of a private volume that was a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversion {
    pub former_bytes: u64,
    /// Its folder has been removed, and its room reserved if there was any.
    pub is_finished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    #[serde(flatten)]
    pub order: Order,
    /// Of its folder. A private volume that never was one has 0.
    #[serde(default)]
    pub project: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private: Option<Private>,
    /// `None` until its PersistentVolume has been seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    /// `None` until it has been seen in the trash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trash_clock: Option<TrashClock>,
    /// Its project is being given to the files of its folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_its_project: bool,
    #[serde(flatten)]
    pub stage: Stage,
}

impl Record {
    pub fn new(order: Order, project: u32) -> Self {
        Self {
            format: FORMAT_OF_A_FOLDER,
            order,
            project,
            private: None,
            binding: None,
            trash_clock: None,
            awaits_its_project: false,
            stage: Stage::New { since: now() },
        }
    }

    /// The claim that it belongs to, or last did.
    pub fn claim(&self) -> ClaimName {
        let Order { namespace, claim, claim_uid, .. } = &self.order;
        let first = || ClaimName { namespace: namespace.clone(), name: claim.clone(), uid: claim_uid.clone() };
        self.binding.as_ref().map_or_else(first, |binding| binding.claim.clone())
    }

    /// What people see of it.
    pub fn label(&self) -> String {
        let ClaimName { namespace, name, .. } = self.claim();
        format!("{namespace}/{name}")
    }

    pub fn state(&self) -> VolumeState {
        self.binding.as_ref().map(|binding| binding.state).unwrap_or_default()
    }

    /// Whether its claim had gone when its PersistentVolume was last seen.
    pub fn was_released(&self) -> bool {
        self.binding.as_ref().is_some_and(|it| it.was_released || it.state == VolumeState::Released)
    }

    /// Of two volumes that claims of one name have had, the later has the higher.
    pub fn age_rank(&self) -> (String, u64) {
        let left_at = if let Stage::Trashed { since } = self.stage { since } else { u64::MAX };
        (self.binding.as_ref().map(|binding| binding.since.clone()).unwrap_or_default(), left_at)
    }

    /// It has no PersistentVolume yet, and has never had a client.
    pub fn is_brand_new(&self) -> bool {
        matches!(self.stage, Stage::New { .. }) && self.binding.is_none()
    }

    /// The volume that it is still to be a copy of.
    pub fn clone_of(&self) -> Option<&CloneOf> {
        self.private.as_ref()?.clone_of.as_ref().filter(|_| self.is_brand_new())
    }

    pub fn put_in_the_trash(&mut self, uptime: &Uptime) {
        (self.stage, self.trash_clock) =
            (Stage::Trashed { since: now() }, Some(TrashClock::default().advanced(uptime)));
    }

    pub fn made_private(self, private: Private) -> Self {
        Self { format: FORMAT_OF_A_PRIVATE_VOLUME, private: Some(private), ..self }
    }

    /// The last part of its PersistentVolume's path.
    pub fn mounted_name(&self) -> String {
        self.private.as_ref().map_or_else(|| self.order.folder(), |private| private.name.as_a_name())
    }

    /// Whether a PersistentVolume whose path ends in `name` means this volume, or the folder that it was.
    pub fn has_had_the_name(&self, name: &str) -> bool {
        name == self.mounted_name() || (self.conversion().is_some() && name == self.order.folder())
    }

    pub fn conversion(&self) -> Option<Conversion> {
        self.private.as_ref()?.conversion
    }

    /// Whether the disk still has a folder for it.
    pub fn awaits_conversion(&self) -> bool {
        self.private.is_none() || self.conversion().is_some_and(|conversion| !conversion.is_finished)
    }

    pub fn file_name(volume: &str) -> String {
        format!("{volume}.json")
    }

    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(bytes)?;
        let known = if json["private"].is_null() { FORMAT_OF_A_FOLDER } else { FORMAT_OF_A_PRIVATE_VOLUME };
        ensure!(json["format"] == known, "it has the format {}, which this release does not know", json["format"]);
        let is_private = !json["private"].is_null();
        // serde's error may quote a value.
        let hide =
            |error: serde_json::Error| if is_private { anyhow!("a field is missing or wrong") } else { anyhow!(error) };
        let record: Self = serde_json::from_value(json).map_err(hide)?;
        record.order.ensure_valid_names_and_size()?;
        ensure!(Self::file_name(&record.order.volume()) == file_name, "it is of another volume");
        // The limit of project 0 is the default for all others.
        ensure!(record.project != 0 || record.private.is_some(), "it has no project");
        Ok(record)
    }

    /// Whether it has been `New` for so long, or the clock has been set since.
    pub fn has_been_new_for(&self, age: Duration) -> bool {
        matches!(self.stage, Stage::New { since } if now().abs_diff(since) >= age.as_secs())
    }

    pub fn is_published(&self) -> bool {
        matches!(self.stage, Stage::Published { .. })
    }

    pub fn is_trashed(&self) -> bool {
        matches!(self.stage, Stage::Trashed { .. })
    }

    /// `None` unless it is in the trash.
    pub fn seconds_left(&self, now: &Uptime) -> Option<u64> {
        let passed = self.trash_clock.as_ref().map_or(0, |clock| clock.seconds(now));
        self.is_trashed().then(|| self.order.keep_deleted_seconds.saturating_sub(passed))
    }

    pub fn has_expired(&self, now: &Uptime) -> bool {
        self.seconds_left(now) == Some(0)
    }
}

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "pvc-11111111-2222-4333-8444-555555555555.json";
    const FROZEN: &str =
        include_str!("../../../tests/fixtures/volumes-1/pvc-11111111-2222-4333-8444-555555555555.json");

    #[test]
    fn format_1_is_read_and_written_as_it_was_frozen() {
        let record = Record::parse(FILE, FROZEN.as_bytes()).unwrap();
        assert_eq!(record.order.folder(), "shop-uploads-pvc-11111111-2222-4333-8444-555555555555");
        assert_eq!(record.order.limit(), Amount { bytes: 1 << 30, files: 65_536 });
        assert_eq!(serde_json::to_string(&record).unwrap(), FROZEN.trim_end());
        for stage in ["new", "trashed"] {
            let text = FROZEN.replace(r#""published","volume_uid":"6"#, &format!(r#""{stage}","since":1,"later":"6"#));
            let seconds_left = Record::parse(FILE, text.as_bytes()).unwrap().seconds_left(&Uptime::default());
            assert_eq!(seconds_left, (stage == "trashed").then_some(604_800));
        }
    }

    #[test]
    fn a_private_volumes_record_is_read_and_written_as_it_was_frozen_and_shows_no_secret() {
        let frozen =
            include_str!("../../../tests/fixtures/private-volumes-1/pvc-11111111-2222-4333-8444-555555555555.json");
        let record = Record::parse(FILE, frozen.as_bytes()).unwrap();
        assert_eq!(record.mounted_name(), "private-0123456789abcdef0123456789abcdef");
        assert_eq!(serde_json::to_string(&record).unwrap(), frozen.trim_end());
        assert!(!format!("{record:?}").contains("0123456789abcdef"));
        crate::fuzz::mutations(&[frozen], |text| match Record::parse(FILE, text.as_bytes()) {
            Ok(record) => assert!(record.private.is_some() && !record.mounted_name().contains('/')),
            Err(error) => assert!(!format!("{error:#}").contains("0123456789abcdef0123456789abcdef"), "{error}"),
        });
    }

    #[test]
    fn a_long_name_is_shortened_in_the_claims_part() {
        let order = Record::parse(FILE, FROZEN.as_bytes()).unwrap().order;
        let folder = Order { namespace: "n".repeat(63), claim: "c".repeat(253), ..order.clone() }.folder();
        assert_eq!(folder, format!("{}-{}-{}", "n".repeat(63), "c".repeat(150), order.volume()));
        assert_eq!(folder.len(), 255);
    }

    #[test]
    fn no_record_names_anything_but_its_own_folder() {
        for (good, bad) in [("shop", "../shop"), ("uploads", "a/b"), ("\"format\":1", "\"format\":2"), ("-555", "-556")]
        {
            assert!(Record::parse(FILE, FROZEN.replace(good, bad).as_bytes()).is_err(), "{bad}");
        }
        crate::fuzz::mutations(&[FROZEN], |text| {
            if let Ok(record) = Record::parse(FILE, text.as_bytes()) {
                let folder = record.order.folder();
                assert!(!folder.contains('/') && folder.ends_with(FILE.trim_end_matches(".json")), "{folder}");
            }
        });
    }
}
