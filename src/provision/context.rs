//! The state that the claim and volume reconcilers share.

use std::sync::Arc;

use anyhow::Result;
use kube::runtime::reflector::Store;
use kube::{Resource, ResourceExt};
use tokio::sync::watch::Sender;

use super::api::Api;
use super::config::Config;
use super::events::{Event, Events};
use super::objects::{Claim, Class, PROVISIONED_BY, Volume, annotation};
use super::status::Status;
use crate::adapters::kubernetes::is_conflict;
use crate::adapters::volumes::private::PrivateVolumes;
use crate::adapters::volumes::{Disk, Folders, ObservedVolume, Volumes};
use crate::host::Host;
use crate::problem::Problem;
use crate::stop::Stop;

/// State that survives a reconnection to the API server.
pub struct Shared {
    pub config: Config,
    pub disk: Disk,
    pub events: Events,
    pub status: Sender<Status>,
}

impl Shared {
    /// `None` unless the volume's annotation names this provisioner and its path is directly below the export. Both can
    /// be forged, so the result is untrusted.
    pub fn observed_volume(&self, volume: &Volume) -> Option<ObservedVolume> {
        annotation(&volume.metadata, PROVISIONED_BY).filter(|by| *by == self.config.provisioner)?;
        let path = &volume.spec.nfs.path;
        // A folder that has been converted may have been under any export.
        let folder = if self.config.is_private { path.rsplit('/').next() } else { self.config.folder_at(path) };
        Some(ObservedVolume {
            volume: volume.name_any(),
            volume_uid: volume.uid()?,
            folder: folder?.to_owned(),
            claim_uid: volume.spec.claim_ref.uid.clone(),
            is_bound: volume.is_bound(),
        })
    }

    /// Runs `work` on a thread, since a disk may hang.
    pub async fn on_a_thread<T: Send + 'static>(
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
        let open_and_work = move |host: &Host, disk: &Disk| match is_private {
            true => work(&PrivateVolumes::open(host, disk)?),
            false => work(&Folders::open(host, disk)?),
        };
        self.shared.on_a_thread(open_and_work).await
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
