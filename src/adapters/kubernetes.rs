//! The connection to an API server, and its Events. The generated types of its objects are kept out of the binary.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kube::Client;
use kube::api::PatchParams;
use kube::core::Status;
use serde_json::{Value, json};

pub use super::kubernetes_client::connect;

const REQUEST_DEADLINE: Duration = Duration::from_secs(15);
const MAX_MESSAGE_CHARS: usize = 1024;

pub async fn send(client: &Client, request: hyper::Request<Vec<u8>>) -> Result<String> {
    let reply = tokio::time::timeout(REQUEST_DEADLINE, client.request_text(request)).await;
    match reply.context("the API server did not answer")? {
        Err(kube::Error::Api(status)) => Err(Refusal(*status).into()),
        reply => Ok(reply?),
    }
}

pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("nfsprep".into()), ..PatchParams::default() }
}

/// An error status returned by the API server.
#[derive(Debug)]
pub struct Refusal(pub Status);

impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "the API server answered {}: {}", self.0.code, self.0.message)
    }
}

impl std::error::Error for Refusal {}

fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.0.code == code)
}

/// Whether the same request may well succeed later.
pub fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_none_or(|refusal| refusal.0.code == 429 || refusal.0.code >= 500)
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    has_code(error, 403)
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    has_code(error, 404)
}

pub fn is_conflict(error: &anyhow::Error) -> bool {
    has_code(error, 409)
}

/// `severity` is `Normal` or `Warning`.
pub fn event(object: Value, severity: &str, reason: &str, message: &str) -> Value {
    let now = now();
    json!({
        // Named here, so that sending it again after a lost reply makes no second Event.
        "metadata": {"name": format!("nfsprep.{:016x}", fastrand::u64(..))},
        "involvedObject": object,
        "source": {"component": "nfsprep"},
        "type": severity,
        "reason": reason,
        "message": shorten(message),
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    })
}

pub fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// Truncates a message: it can end in a package manager's output, and every watcher of the object gets a copy.
pub fn shorten(message: &str) -> String {
    crate::secret::hide_names(message).chars().take(MAX_MESSAGE_CHARS).collect()
}
