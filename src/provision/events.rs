//! Reports what happened to a claim or a volume, as a Kubernetes Event and in the log.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::Resource;
use serde_json::json;

use super::api::Api;
use crate::adapters::kubernetes;
use crate::adapters::volumes::Enforcement;

/// The API server deletes an Event after an hour, so one that still applies may be sent again before then.
const REPEAT_INTERVAL: Duration = Duration::from_secs(50 * 60);

pub struct Event {
    pub reason: &'static str,
    pub message: String,
    is_a_warning: bool,
}

impl Event {
    pub fn normal(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_a_warning: false }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { reason, message, is_a_warning: true }
    }

    pub fn about_the_size(enforcement: &Enforcement, size: &str) -> Self {
        let shortfall = enforcement.shortfall().map(|problem| problem.to_string()).unwrap_or_default();
        match enforcement {
            Enforcement::Full => Self::normal("SizeEnforced", format!("the size of {size} is enforced")),
            Enforcement::Private { is_reserved: true } => {
                Self::normal("SizeEnforced", format!("the size of {size} is enforced, and its room is reserved"))
            }
            Enforcement::Private { is_reserved: false } => Self::normal(
                "SizeEnforced",
                format!(
                    "the size of {size} is enforced. No room is reserved, so the volume waits while the disk is full"
                ),
            ),
            Enforcement::Ignored => {
                Self::normal("SizeIgnored", "the volume has no limit, since its class has `sizes: ignored`".to_owned())
            }
            Enforcement::ExceptForRoot => Self::warning(
                "SizeEnforcedExceptForRoot",
                format!("the size of {size} is enforced for all users but root: {shortfall}"),
            ),
            Enforcement::NotInThisFolder(_) => {
                Self::warning("FolderHasNoQuota", format!("the size of {size} is not enforced: {shortfall}"))
            }
            Enforcement::None(_) => {
                Self::warning("SizeNotEnforced", format!("the size of {size} is not enforced: {shortfall}"))
            }
        }
    }
}

/// The last message and its time, by the object's UID and the reason.
type Sent = HashMap<(Option<String>, &'static str), (String, Instant)>;

#[derive(Default)]
pub struct Events(Mutex<Sent>);

impl Events {
    /// Skips an Event that repeats the last one with this object and reason. A failure to send is only logged.
    pub async fn send<K: Resource<DynamicType = ()>>(&self, api: &Api, object: &K, event: Event) {
        let (metadata, Event { reason, message, is_a_warning }) = (object.meta(), event);
        let key = (metadata.uid.clone(), reason);
        if self.sent().get(&key).is_some_and(|(last, _)| *last == message) {
            return;
        }
        let name = [&metadata.namespace, &metadata.name].into_iter().flatten().cloned().collect::<Vec<_>>().join("/");
        let severity = if is_a_warning {
            tracing::warn!("{name}: {message}");
            "Warning"
        } else {
            tracing::info!("{name}: {message}");
            "Normal"
        };
        let reference = json!({
            "apiVersion": K::api_version(&()), "kind": K::kind(&()),
            "namespace": metadata.namespace, "name": metadata.name, "uid": metadata.uid,
        });
        if let Err(error) = api.create_event(&kubernetes::event(reference, severity, reason, &message)).await {
            tracing::warn!("{name}: {error:#}");
            // If the API server rejected the Event, a retry would be rejected too, so it counts as sent.
            if !error.is::<kubernetes::Refusal>() {
                return;
            }
        }
        self.sent().insert(key, (message, Instant::now()));
    }

    pub fn expire_sent(&self) {
        self.sent().retain(|_, (_, sent)| sent.elapsed() < REPEAT_INTERVAL);
    }

    fn sent(&self) -> MutexGuard<'_, Sent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
