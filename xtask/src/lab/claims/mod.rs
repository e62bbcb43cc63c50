//! Clusters whose claims come from `provision`: on a NAS, on one node, and on two nodes between which the server moves.

mod moves;
mod nas;
mod pods;
mod private;
mod shutdown;

use serde_json::{Value, json};

pub use self::moves::{Disturbance, MovingServer, Stall};
pub use self::nas::Nas;
pub use self::pods::ClaimPod;
pub use self::private::PrivateNas;
pub use self::shutdown::SingleNode;
use super::{Cluster, Guest, Image, Lan, Outcome, binary, sh_blocks};

const MANUAL: &str = include_str!("../../../../docs/claims.md");

/// The one `sh` block of `page` that contains `word`, with the lab's address and node name filled in.
#[track_caller]
fn commands_in(page: &str, word: &str) -> String {
    let found = Vec::from_iter(sh_blocks(page).filter(|block| block.contains(word)));
    assert_eq!(found.len(), 1, "the manual has no one block with {word:?}");
    found[0].replace("192.168.1.10", "10.9.0.1").replace("NODE", "node1")
}

/// The commands of `docs/claims.md` that have `word`.
#[track_caller]
pub fn claims_manual(word: &str) -> String {
    commands_in(MANUAL, word)
}

/// The commands of `docs/claims-nas.md` that have `word`.
#[track_caller]
pub fn nas_manual(word: &str) -> String {
    commands_in(include_str!("../../../../docs/claims-nas.md"), word)
}

/// The commands of `docs/claims-upgrade.md` that have `word`.
#[track_caller]
pub fn upgrade_manual(word: &str) -> String {
    commands_in(include_str!("../../../../docs/claims-upgrade.md"), word)
}

/// The commands of `docs/claims-data.md` that have `word`.
#[track_caller]
pub fn data_manual(word: &str) -> String {
    commands_in(include_str!("../../../../docs/claims-data.md"), word)
}

/// A ReadWriteMany claim in the namespace `default`.
pub fn claim(name: &str, class: &str, size: &str) -> Value {
    let resources = json!({"requests": {"storage": size}});
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteMany"], "resources": resources},
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileSystem {
    Xfs,
    Ext4WithQuotas,
    Ext4,
    /// It cannot reserve room.
    Ext3,
}

impl Guest {
    /// Mounts an empty disk of 4 GiB. Its image is `/lab/disk.img`.
    #[track_caller]
    pub fn mount_a_new_disk(&self, file_system: FileSystem, place: &str) {
        self.mount_a_new_disk_of("4G", file_system, place);
    }

    #[track_caller]
    pub fn mount_a_new_disk_of(&self, size: &str, file_system: FileSystem, place: &str) {
        let (format, options) = match file_system {
            FileSystem::Xfs => ("mkfs.xfs -q", "loop,prjquota"),
            FileSystem::Ext4WithQuotas => ("mkfs.ext4 -q -E lazy_journal_init -O project,quota", "loop,prjquota"),
            FileSystem::Ext4 => ("mkfs.ext4 -q -E lazy_journal_init", "loop"),
            FileSystem::Ext3 => ("mkfs.ext3 -q -E lazy_journal_init -T largefile", "loop"),
        };
        self.sh(&format!(
            "rm -f disk.img; truncate -s {size} disk.img; {format} disk.img; mkdir -p {place}; mount -o {options} disk.img {place}"
        ))
        .ok();
    }
}

impl Cluster {
    /// Starts a cluster that can bind claims, and its one node, which has the first address of `lan`.
    pub fn with_one_node(lan: &Lan) -> (Self, Guest) {
        Self::with_one_node_after(lan, "true")
    }

    /// The same, where `script` runs on the node before its kubelet starts.
    pub fn with_one_node_after(lan: &Lan, script: &str) -> (Self, Guest) {
        let (cluster, mut node) = (Self::start(), Guest::without_nfsprep(Image::Debian12Claims));
        cluster.start_controllers_for_claims();
        node.join(lan, 1);
        node.sh(script).ok();
        cluster.join_with_a_pod_network(&node, 1, binary());
        (cluster, node)
    }

    /// A volume for the server's own claim. `source` has the fields of its kind.
    #[track_caller]
    pub fn provide_the_servers_disk(&self, mut source: Value) {
        source["accessModes"] = json!(["ReadWriteOnce"]);
        source["capacity"] = json!({"storage": "20Gi"});
        self.apply(
            json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": source}),
        );
    }

    /// Waits until the claim is bound, and returns the name of its volume's folder.
    #[track_caller]
    pub fn wait_until_bound(&self, claim: &str) -> String {
        self.wait_until(&format!("kubectl wait pvc/{claim} --for jsonpath={{.status.phase}}=Bound --timeout 20s"));
        let volume = format!("$(kubectl get pvc {claim} -o jsonpath={{.spec.volumeName}})");
        self.sh(&format!("basename $(kubectl get pv {volume} -o jsonpath={{.spec.nfs.path}})"))
            .ok()
            .stdout
            .trim()
            .into()
    }

    /// `fields` replace those of the shipped class.
    #[track_caller]
    pub fn add_class(&self, name: &str, fields: Value) {
        let mut class = self.objects("cat manifests/claims/class.yaml").remove(0);
        class["metadata"] = json!({"name": name});
        fields.as_object().into_iter().flatten().for_each(|(key, value)| class[key] = value.clone());
        self.apply(class);
    }

    /// The claim's PersistentVolume.
    #[track_caller]
    pub fn volume_of(&self, claim: &str) -> Value {
        self.sh(&format!("kubectl get pv $(kubectl get pvc {claim} -o jsonpath={{.spec.volumeName}}) -o json"))
            .ok()
            .json()
    }

    /// The command that mounts the claim's volume at `/mnt/CLAIM`, with what the volume says.
    #[track_caller]
    pub fn mount_command(&self, claim: &str) -> String {
        let spec = self.volume_of(claim)["spec"].take();
        let text = |value: &Value| value.as_str().expect("text").to_owned();
        let options = Vec::from_iter(spec["mountOptions"].as_array().expect("options").iter().map(text)).join(",");
        let source = format!("{}:{}", text(&spec["nfs"]["server"]), text(&spec["nfs"]["path"]));
        format!("mkdir -p /mnt/{claim}; mount -t nfs -o {options} {source} /mnt/{claim}")
    }

    /// Gives the messages of nfsprep's Events with that reason, about the claim or volume `name`.
    #[track_caller]
    pub fn wait_for_event_about(&self, name: &str, reason: &str) -> Outcome {
        let selector = format!("source=nfsprep,involvedObject.name={name},reason={reason}");
        self.wait_until(&format!("kubectl get events --field-selector {selector} -o jsonpath={{..message}} | grep ."))
    }
}
