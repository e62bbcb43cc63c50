//! The state that the claim and volume reconcilers share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Resource, ResourceExt};
use tokio::sync::watch::Sender;

use super::api::Api;
use super::config::Config;
use super::events::{Event, Events};
use super::mountable::Answers;
use super::objects::{Claim, Class, PROVISIONED_BY, Volume, annotation};
use super::status::Status;
use crate::adapters::kubernetes::is_conflict;
use crate::adapters::volumes::{self, ClaimName, Disk, ObservedVolume, Volumes};
use crate::host::Host;
use crate::problem::Problem;
use crate::stop::Stop;

/// State that survives a reconnection to the API server.
pub struct Shared {
    pub config: Config,
    pub disk: Disk,
    pub events: Events,
    pub status: Sender<Status>,
    pub answers_of_the_server: Answers,
    departed: Mutex<HashMap<String, ObservedVolume>>,
}

impl Shared {
    pub fn new(config: Config, status: Sender<Status>) -> Self {
        let (disk, events, answers_of_the_server) =
            (Disk::new(config.folder.clone()), Events::default(), Answers::default());
        Self { config, disk, events, status, answers_of_the_server, departed: Mutex::default() }
    }

    /// The volumes that were deleted before their claims, by name. Each vanishes as soon as it is released, so there may be
    /// no time to reconcile it.
    pub fn departed(&self) -> MutexGuard<'_, HashMap<String, ObservedVolume>> {
        self.departed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` unless the volume's annotation names this provisioner. That can be forged, so the result is untrusted. Its path
    /// may be under an export of earlier days.
    pub fn observed_volume(&self, volume: &Volume) -> Option<ObservedVolume> {
        annotation(&volume.metadata, PROVISIONED_BY).filter(|by| *by == self.config.provisioner)?;
        Some(ObservedVolume {
            volume: volume.name_any(),
            volume_uid: volume.uid()?,
            folder: std::path::Path::new(&volume.spec.nfs.path).file_name()?.to_str()?.to_owned(),
            binding: volume.binding(),
            is_bound: volume.is_bound(),
        })
    }

    /// Runs `work` on a thread, and gives it up when the survey finds the disk hung. None is begun meanwhile.
    pub async fn on_a_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Host, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut status = self.status.subscribe();
        tokio::select! {
            biased;
            _ = status.wait_for(|status| status.is_hung) => bail!(self.disk.does_not_answer()),
            result = self.on_a_thread_for_ever(work) => result,
        }
    }

    pub async fn on_a_thread_for_ever<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Host, &Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&Host::resident(&Stop::never())?, &shared.disk)).await?
    }
}

/// State for one connection to the API server. It is used once the watches have finished their initial listing.
pub struct Context {
    pub shared: Arc<Shared>,
    pub api: Api,
    pub claims: Store<Claim>,
    pub volumes: Store<Volume>,
    pub classes: Store<Class>,
}

impl Context {
    pub async fn with_volumes<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Volumes) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let is_private = self.shared.config.is_private;
        self.shared.on_a_thread(move |host, disk| work(&*volumes::open(host, disk, is_private)?)).await
    }

    /// The claim of that name, if it has that UID too.
    pub fn claim(&self, wanted: &ClaimName) -> Option<Arc<Claim>> {
        let claim = self.claims.get(&ObjectRef::new(&wanted.name).within(&wanted.namespace));
        claim.filter(|claim| claim.metadata.uid.as_ref() == Some(&wanted.uid))
    }

    pub fn has_claim(&self, wanted: &ClaimName) -> bool {
        self.claim(wanted).is_some()
    }

    /// Whether there is a PersistentVolume of that name.
    pub fn has_volume(&self, name: &str) -> bool {
        self.volumes.get(&ObjectRef::new(name)).is_some()
    }

    pub async fn send_event<K: Resource<DynamicType = ()>>(&self, object: &K, event: Event) {
        self.shared.events.send(&self.api, object, event).await;
    }

    /// Returns `result`. A failure is also counted, and sent as a warning Event on `object`.
    pub async fn report<K: Resource<DynamicType = ()>>(
        &self,
        object: &K,
        reason: &'static str,
        result: Result<()>,
    ) -> Result<()> {
        // After a conflict, the watch brings the object's newer version.
        if let Some(error) = result.as_ref().err().filter(|error| !is_conflict(error)) {
            self.shared.status.send_modify(|status| status.failures += 1);
            self.send_event(object, Event::warning(reason, Problem::of(error).to_string())).await;
        }
        result
    }
}
