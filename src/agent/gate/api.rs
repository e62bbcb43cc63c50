//! The four requests that the gate makes. Objects are plain JSON, which keeps the generated types out of the binary.

use anyhow::{Context, Result};
use kube::api::{Patch, PostParams};
use kube::core::Request;
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::{Value, json};

use super::conditions::Condition;
use crate::adapters::kubernetes::{self, patch_params, send};

const NODES: &str = "/api/v1/nodes";
/// A Node has no namespace, so its Events go here.
const EVENTS: &str = "/api/v1/namespaces/default/events";

/// The fields of a Node that the gate reads.
#[derive(Deserialize)]
pub struct Node {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    pub status: NodeStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
}

#[derive(Default, Deserialize)]
struct Spec {
    /// Raw JSON, because removing one taint means writing all the others back unchanged.
    #[serde(default)]
    taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
pub struct NodeStatus {
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint["key"] == key)
    }
}

/// A connection for one round of requests. Each round reads the token, the CA and the server's address afresh, and
/// a node holds no connection between rounds.
pub struct Api<'a> {
    client: Client,
    node: &'a str,
}

impl<'a> Api<'a> {
    pub async fn connect(node: &'a str, attempt: usize) -> Result<Self> {
        let config = Config::incluster().context(
            "--node-name needs a pod's service account. Give the pod one, with automountServiceAccountToken: true",
        )?;
        Ok(Self { client: kubernetes::connect(config, attempt)?, node })
    }

    pub async fn node(&self) -> Result<Node> {
        self.node_from(Request::new(NODES).get_subresource("status", self.node)?).await.context("reading the Node")
    }

    /// A strategic merge patch matches conditions by type, so the Node's other conditions are kept.
    pub async fn patch_conditions(&self, conditions: Value) -> Result<Node> {
        let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
        let request = Request::new(NODES).patch_subresource("status", self.node, &patch_params(), &patch)?;
        self.node_from(request).await.context("writing the Node's conditions")
    }

    /// Taints are replaced as one list, so this fails with 409 Conflict if the Node has changed since `seen` was read.
    pub async fn remove_taint(&self, seen: &Node, key: &str) -> Result<Node> {
        let others: Vec<_> = seen.spec.taints.iter().filter(|taint| taint["key"] != key).collect();
        let version = &seen.metadata.resource_version;
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}}));
        let request = Request::new(NODES).patch(self.node, &patch_params(), &patch)?;
        self.node_from(request).await.with_context(|| format!("removing the taint {key}"))
    }

    pub async fn create_event(&self, event: &Value) -> Result<()> {
        let request = Request::new(EVENTS).create(&PostParams::default(), event.to_string().into_bytes())?;
        send(&self.client, request).await.map(drop).context("creating an Event")
    }

    async fn node_from(&self, request: hyper::Request<Vec<u8>>) -> Result<Node> {
        Ok(serde_json::from_str(&send(&self.client, request).await?)?)
    }
}
