//! Every API request that `provision` makes, except its watches. `manifests/claims/access` allows these and no more.

use anyhow::{Context, Result};
use kube::api::{DeleteParams, GetParams, Patch, PostParams, Preconditions};
use kube::core::Request;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::objects::{Claim, Volume};
use crate::adapters::kubernetes::{is_conflict, is_not_found, patch_params, send};
use crate::crash;

pub struct Api(pub Client);

fn volumes() -> Request {
    Request::new(Volume::url_path(&(), None))
}

impl Api {
    /// Reads the volume from the API server, since the watch's cache may be out of date.
    pub async fn volume(&self, name: &str) -> Result<Option<Volume>> {
        self.get_volume(name).await
    }

    /// With every field.
    pub async fn whole_volume(&self, name: &str) -> Result<Option<Value>> {
        self.get_volume(name).await
    }

    async fn get_volume<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        match send(&self.0, volumes().get(name, &GetParams::default())?).await {
            Err(error) if is_not_found(&error) => Ok(None),
            reply => Ok(Some(serde_json::from_str(&reply.context("reading the volume")?)?)),
        }
    }

    /// Returns false if the volume exists already.
    pub async fn create_volume(&self, volume: &Value) -> Result<bool> {
        match self.send_write(volumes().create(&PostParams::default(), volume.to_string().into_bytes())?).await {
            Err(error) if is_conflict(&error) => Ok(false),
            reply => reply.map(|()| true).context("creating the volume"),
        }
    }

    /// Fails with a conflict if the volume has changed since `seen` was read.
    pub async fn patch_volume(&self, seen: &Volume, mut patch: Value) -> Result<()> {
        patch["metadata"]["resourceVersion"] = json!(seen.resource_version());
        let request = volumes().patch(&seen.name_any(), &patch_params(), &Patch::Merge(patch))?;
        self.send_write(request).await.context("changing the volume")
    }

    /// Removes the volume that has this UID, although it is bound.
    pub async fn remove_volume_at_once(&self, name: &str, uid: &str) -> Result<()> {
        let present = || async { anyhow::Ok(self.volume(name).await?.filter(|it| it.uid().as_deref() == Some(uid))) };
        if let Some(volume) = present().await? {
            self.delete_volume(&volume).await?;
        }
        // Only after the deletion, or Kubernetes would put its finalizer back.
        match present().await? {
            Some(volume) => self.patch_volume(&volume, json!({"metadata": {"finalizers": null}})).await,
            None => Ok(()),
        }
    }

    pub async fn delete_volume(&self, seen: &Volume) -> Result<()> {
        let preconditions = Some(Preconditions { uid: seen.uid(), resource_version: None });
        let request = volumes().delete(&seen.name_any(), &DeleteParams { preconditions, ..DeleteParams::default() })?;
        match self.send_write(request).await {
            Err(error) if is_not_found(&error) => Ok(()),
            reply => reply.context("deleting the volume"),
        }
    }

    /// Fails with a conflict if the claim has changed since `seen` was read.
    pub async fn set_capacity(&self, seen: &Claim, size: &str) -> Result<()> {
        let (metadata, status) =
            (json!({"resourceVersion": seen.resource_version()}), json!({"capacity": {"storage": size}}));
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        let claims = Request::new(Claim::url_path(&(), seen.metadata.namespace.as_deref()));
        let request = claims.patch_subresource("status", &seen.name_any(), &patch_params(), &patch)?;
        self.send_write(request).await.context("writing the claim's capacity")
    }

    pub async fn create_event(&self, event: &Value) -> Result<()> {
        // A PersistentVolume has no namespace, so its Events go to `default`.
        let namespace = event["involvedObject"]["namespace"].as_str().unwrap_or("default");
        let events = Request::new(format!("/api/v1/namespaces/{namespace}/events"));
        let request = events.create(&PostParams::default(), event.to_string().into_bytes())?;
        send(&self.0, request).await.map(drop).context("creating an Event")
    }

    async fn send_write(&self, request: hyper::Request<Vec<u8>>) -> Result<()> {
        crash::point();
        send(&self.0, request).await?;
        crash::point();
        Ok(())
    }
}
