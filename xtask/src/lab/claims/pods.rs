//! Pods that use a claim, on a real kubelet.

use serde_json::{Value, json};

use crate::lab::{Cluster, Guest, Outcome, quote};

/// It has the claim at `/data`, and its node's `/lab` and Python.
pub struct ClaimPod {
    container: String,
}

impl ClaimPod {
    /// Waits until it runs `script` as `user`.
    #[track_caller]
    pub fn start(cluster: &Cluster, name: &str, node: &str, claim: &str, user: u32, script: &str) -> Self {
        Self::with_volume(cluster, name, node, json!({"persistentVolumeClaim": {"claimName": claim}}), user, script)
    }

    /// The same with any `source` of a volume.
    #[track_caller]
    pub fn with_volume(cluster: &Cluster, name: &str, node: &str, mut source: Value, user: u32, script: &str) -> Self {
        source["name"] = "data".into();
        let (mut volumes, mut mounts) = (vec![source], Vec::new());
        mounts.push(json!({"name": "data", "mountPath": "/data"}));
        for folder in ["lab", "usr", "lib", "lib64"] {
            volumes.push(json!({"name": folder, "hostPath": {"path": format!("/{folder}")}}));
            mounts.push(json!({"name": folder, "mountPath": format!("/{folder}")}));
        }
        let container = json!({
            "name": name, "image": "lab/shell:1", "command": ["/bin/sh", "-c", script], "volumeMounts": mounts,
            "securityContext": {"runAsUser": user, "runAsGroup": user},
        });
        // `hostNetwork` avoids running the CNI plugins under emulation. The kubelet mounts from the node's network
        // anyway.
        let spec = json!({
            "nodeName": node, "hostNetwork": true, "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1, "containers": [container], "volumes": volumes,
        });
        cluster.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}));
        cluster.wait_until(&format!("kubectl wait pod/{name} --for condition=Ready --timeout 20s"));
        let id = cluster.sh(&format!("kubectl get pod {name} -o jsonpath={{..containerID}}")).ok().stdout;
        Self { container: id.replace("containerd://", "") }
    }

    /// Runs `script` in it, as its user. It fails if the container has been restarted.
    #[track_caller]
    pub fn sh(&self, node: &Guest, script: &str) -> Outcome {
        node.sh(&format!(
            "runc --root /run/containerd/runc/k8s.io exec {} /bin/sh -ec {}",
            self.container,
            quote(script)
        ))
    }
}
