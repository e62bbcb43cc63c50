//! The few fields of claims, volumes and classes that `provision` reads. It caches every such object of the cluster.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::ObjectMeta;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use crate::adapters::volumes::{Binding, ClaimName, VolumeState};

/// Kubernetes sets this annotation on a claim once it has found no existing volume for it and, with
/// `WaitForFirstConsumer`, has chosen the pod's node.
const STORAGE_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The deprecated way to name a class. It still takes precedence over `storageClassName`.
const STORAGE_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Annotation on a volume: the reason of the last Event about its size limit.
pub const SIZE_LIMIT: &str = "nfsprep/size-limit";
/// Annotation on a claim: the name of the earlier claim whose volume it takes.
pub const UNDELETE: &str = "nfsprep/undelete";
/// Annotations on a claim, each with the parameter of the class that it replaces.
pub const OWNER_ANNOTATIONS: [(&str, &str); 3] =
    [("nfsprep/uid", "uid"), ("nfsprep/gid", "gid"), ("nfsprep/mode", "mode")];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: ClaimSpec,
    pub status: ClaimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub access_modes: Vec<String>,
    pub resources: Resources,
    pub storage_class_name: String,
    pub volume_name: String,
    pub volume_mode: String,
    pub volume_attributes_class_name: String,
    pub selector: Option<IgnoredAny>,
    pub data_source: Option<DataSource>,
    pub data_source_ref: Option<DataSource>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataSource {
    pub api_group: Option<String>,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Storage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimStatus {
    pub phase: String,
    pub capacity: Storage,
}

impl Claim {
    pub fn class_name(&self) -> &str {
        annotation(&self.metadata, STORAGE_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn source(&self) -> Option<&DataSource> {
        self.spec.data_source_ref.as_ref().or(self.spec.data_source.as_ref())
    }

    pub fn waits_for_a_volume(&self) -> bool {
        self.spec.volume_name.is_empty() && self.metadata.deletion_timestamp.is_none()
    }

    /// Whether `provisioner` should create this claim's volume now. The claim's owner can write its annotations, so the
    /// class must name the provisioner too.
    pub fn is_due(&self, class: &Class, provisioner: &str) -> bool {
        let has_selected_node = annotation(&self.metadata, SELECTED_NODE).is_some();
        self.waits_for_a_volume()
            && class.provisioner == provisioner
            && annotation(&self.metadata, STORAGE_PROVISIONER) == Some(provisioner)
            && (has_selected_node || class.volume_binding_mode != "WaitForFirstConsumer")
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: VolumeSpec,
    pub status: VolumeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<String>,
    pub mount_options: Vec<String>,
    pub storage_class_name: String,
    pub capacity: Storage,
    pub claim_ref: ClaimReference,
    pub nfs: Nfs,
    pub persistent_volume_reclaim_policy: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClaimReference {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Nfs {
    pub server: String,
    pub path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VolumeStatus {
    pub phase: String,
}

impl Volume {
    /// What its record keeps of it.
    pub fn binding(&self) -> Binding {
        let (spec, ClaimReference { namespace, name, uid }) = (&self.spec, self.spec.claim_ref.clone());
        let is_doomed = self.metadata.deletion_timestamp.is_some() && spec.persistent_volume_reclaim_policy == "Delete";
        Binding {
            claim: ClaimName { namespace, name, uid },
            since: self.metadata.creation_timestamp.as_ref().map(|time| time.0.to_string()).unwrap_or_default(),
            class: spec.storage_class_name.clone(),
            access_modes: spec.access_modes.clone(),
            mount_options: spec.mount_options.clone(),
            reclaim_policy: spec.persistent_volume_reclaim_policy.clone(),
            state: match self.status.phase.as_str() {
                _ if is_doomed => VolumeState::Doomed,
                "Released" => VolumeState::Released,
                _ => VolumeState::Present,
            },
            was_released: false,
        }
    }

    /// Another provisioner of the same name, such as the one that nfsprep has replaced, sets no such annotation.
    pub fn was_made_by_nfsprep(&self) -> bool {
        annotation(&self.metadata, SIZE_LIMIT).is_some()
    }

    pub fn is_bound(&self) -> bool {
        self.status.phase == "Bound"
    }

    /// A released volume whose `claimRef` has been cleared is about to be `Available` again, so it is kept.
    pub fn is_to_be_deleted(&self) -> bool {
        self.status.phase == "Released"
            && self.spec.persistent_volume_reclaim_policy == "Delete"
            && !self.spec.claim_ref.uid.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
    pub mount_options: Vec<String>,
    pub reclaim_policy: String,
    pub volume_binding_mode: String,
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    Some(metadata.annotations.as_ref()?.get(key)?)
}

fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        annotations: BTreeMap<String, String>,
    }
    let Slim { name, namespace, uid, resource_version, creation_timestamp, deletion_timestamp, mut annotations } =
        Slim::deserialize(deserializer)?;
    let needed = [STORAGE_PROVISIONER, SELECTED_NODE, STORAGE_CLASS, PROVISIONED_BY, SIZE_LIMIT, UNDELETE];
    annotations
        .retain(|key, _| needed.contains(&key.as_str()) || OWNER_ANNOTATIONS.iter().any(|(name, _)| name == key));
    let annotations = Some(annotations);
    Ok(ObjectMeta {
        name,
        namespace,
        uid,
        resource_version,
        creation_timestamp,
        deletion_timestamp,
        annotations,
        ..ObjectMeta::default()
    })
}

/// Implements the traits that give `kube` a type's API group, kind and URL path.
macro_rules! resource {
    ($type:ty, $kind:literal, $plural:literal, $group:literal, $api_version:literal, $scope:ty) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &'static str = $api_version;
            const GROUP: &'static str = $group;
            const KIND: &'static str = $kind;
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Claim, "PersistentVolumeClaim", "persistentvolumeclaims", "", "v1", NamespaceResourceScope);
resource!(Volume, "PersistentVolume", "persistentvolumes", "", "v1", ClusterResourceScope);
resource!(Class, "StorageClass", "storageclasses", "storage.k8s.io", "storage.k8s.io/v1", ClusterResourceScope);
