//! The four requests that the gate makes. Objects are plain JSON, which keeps the generated types out of the binary.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{Request, Status};
use kube::{Client, Config};
use serde::Deserialize;
use serde_json::{Value, json};

use super::conditions::Condition;
use crate::adapters::resolver;

const NODES: &str = "/api/v1/nodes";
/// A Node has no namespace, so its Events go here.
const EVENTS: &str = "/api/v1/namespaces/default/events";
const REQUEST_DEADLINE: Duration = Duration::from_secs(15);

/// The little that the gate reads of a Node.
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
    /// Kept whole, since the others' taints are written back.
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
    /// Where the server's name has several addresses, successive `attempt`s take them in turn.
    pub async fn connect(node: &'a str, attempt: usize) -> Result<Self> {
        let mut config = Config::incluster().context(
            "--node-name needs a pod's service account. Give the pod one, with automountServiceAccountToken: true",
        )?;
        config.default_retry = false;
        let host = config.cluster_url.host().context("KUBERNETES_SERVICE_HOST is empty")?.to_owned();
        if host.trim_matches(['[', ']']).parse::<IpAddr>().is_err() {
            // Given a name, the client would call getaddrinfo, which a static binary must not.
            let addresses = resolver::resolve(&host).await?;
            let address = addresses.iter().cycle().nth(attempt).with_context(|| format!("{host} has no address"))?;
            let port = config.cluster_url.port_u16().unwrap_or(443);
            config.cluster_url = format!("https://{}", SocketAddr::new(*address, port)).parse()?;
            config.tls_server_name = Some(host);
        }
        Ok(Self { client: Client::try_from(config)?, node })
    }

    pub async fn node(&self) -> Result<Node> {
        self.node_from(Request::new(NODES).get_subresource("status", self.node)?).await.context("reading the Node")
    }

    /// A strategic merge goes by each condition's type, and so leaves the others alone.
    pub async fn patch_conditions(&self, conditions: Value) -> Result<Node> {
        let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
        let request = Request::new(NODES).patch_subresource("status", self.node, &patch_params(), &patch)?;
        self.node_from(request).await.context("writing the Node's conditions")
    }

    /// Taints are replaced as one list, so this fails with a conflict if the Node is no longer as `seen`.
    pub async fn remove_taint(&self, seen: &Node, key: &str) -> Result<Node> {
        let others: Vec<_> = seen.spec.taints.iter().filter(|taint| taint["key"] != key).collect();
        let version = &seen.metadata.resource_version;
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "spec": {"taints": others}}));
        let request = Request::new(NODES).patch(self.node, &patch_params(), &patch)?;
        self.node_from(request).await.with_context(|| format!("removing the taint {key}"))
    }

    pub async fn create_event(&self, event: &Value) -> Result<()> {
        let request = Request::new(EVENTS).create(&PostParams::default(), event.to_string().into_bytes())?;
        self.send(request).await.map(drop).context("creating an Event")
    }

    async fn node_from(&self, request: hyper::Request<Vec<u8>>) -> Result<Node> {
        Ok(serde_json::from_str(&self.send(request).await?)?)
    }

    async fn send(&self, request: hyper::Request<Vec<u8>>) -> Result<String> {
        let reply = tokio::time::timeout(REQUEST_DEADLINE, self.client.request_text(request)).await;
        match reply.context("the API server did not answer")? {
            Err(kube::Error::Api(status)) => Err(Refusal(*status).into()),
            reply => Ok(reply?),
        }
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("nfsprep".into()), ..PatchParams::default() }
}

/// The API server's answer, where it gave one and that was no.
#[derive(Debug)]
pub struct Refusal(pub Status);

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the API server answered {}: {}", self.0.code, self.0.message)
    }
}

impl std::error::Error for Refusal {}

pub fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.0.code == 409)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.0.code == 403)
}
