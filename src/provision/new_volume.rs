//! The PersistentVolume that is made for a record.

use serde_json::{Value, json};

use super::config::Config;
use super::objects::PROVISIONED_BY;
use crate::adapters::volumes::Record;

pub struct NewVolume<'a> {
    pub record: &'a Record,
    /// Without it, any claim of the record's namespace and name is bound to the volume.
    pub claim_uid: Option<String>,
    pub size: &'a str,
    pub class: &'a str,
    pub access_modes: &'a [String],
    pub reclaim_policy: &'a str,
    pub mount_options: &'a [String],
}

impl NewVolume<'_> {
    pub fn to_json(&self, config: &Config) -> Value {
        let claim = self.record.claim();
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": self.record.order.volume(), "annotations": {PROVISIONED_BY: config.provisioner}},
            "spec": {
                "accessModes": self.access_modes,
                "capacity": {"storage": self.size},
                "claimRef": {
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": claim.namespace, "name": claim.name, "uid": self.claim_uid,
                },
                "storageClassName": self.class,
                "persistentVolumeReclaimPolicy": self.reclaim_policy,
                "mountOptions": self.mount_options,
                "nfs": {"server": config.server, "path": config.path_of(&self.record.mounted_name())},
            },
        })
    }
}
