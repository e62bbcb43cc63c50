//! Reports what happened to a claim or a volume, as a Kubernetes Event and in the log.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::Resource;
use serde_json::{Value, json};

use super::api::Api;
use crate::adapters::kubernetes;
use crate::adapters::volumes::Enforcement;

/// The API server deletes an Event after an hour, so one that still applies may be sent again before then.
const REPEAT_INTERVAL: Duration = Duration::from_secs(50 * 60);
const MOST_UNSENT: usize = 1000;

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
            Enforcement::None(_) => {
                Self::warning("SizeNotEnforced", format!("the size of {size} is not enforced: {shortfall}"))
            }
        }
    }
}

/// The last message and its time, by the object's UID and the reason.
type Sent = HashMap<(Option<String>, &'static str), (String, Instant)>;

#[derive(Default)]
pub struct Events {
    sent: Mutex<Sent>,
    /// Those that the API server was too busy for, or did not get.
    unsent: Mutex<VecDeque<Value>>,
}

impl Events {
    /// Skips an Event that repeats the last one with this object and reason.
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
        self.sent().insert(key, (message.clone(), Instant::now()));
        let event = kubernetes::event(reference, severity, reason, &message);
        if let Err(error) = api.create_event(&event).await {
            tracing::warn!("{name}: {error:#}");
            if kubernetes::is_passing(&error) && self.unsent().len() < MOST_UNSENT {
                self.unsent().push_back(event);
            }
        }
    }

    /// Sends what could not be sent, and forgets what may be said again.
    pub async fn catch_up(&self, api: &Api) {
        self.sent().retain(|_, (_, sent)| sent.elapsed() < REPEAT_INTERVAL);
        loop {
            let Some(event) = self.unsent().front().cloned() else { return };
            if api.create_event(&event).await.is_err_and(|error| kubernetes::is_passing(&error)) {
                return;
            }
            self.unsent().pop_front();
        }
    }

    fn sent(&self) -> MutexGuard<'_, Sent> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unsent(&self) -> MutexGuard<'_, VecDeque<Value>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
