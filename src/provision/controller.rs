//! One connection to the API server: three watches, which feed a queue of claims and a queue of volumes.
//!
//! The first watch error ends the connection, and the next connection lists everything again. So no decision uses
//! objects that are known to be out of date.

use std::convert::Infallible;
use std::fmt::Debug;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use kube::runtime::controller::{self, Action, applier};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::api::Api;
use super::context::{Context, Shared};
use super::objects::{Claim, Class, Volume};
use super::tidy::Tidier;
use super::{claims, requests, volumes};
use crate::adapters::kubernetes::Refusal;
use crate::problem::Problem;

const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const LISTING_TIMEOUT: Duration = Duration::from_secs(300);
/// The watch's timeout, which bounds how long a silently dropped connection goes unnoticed.
const WATCH_TIMEOUT_SECONDS: u32 = 60;
const LIST_PAGE_SIZE: u32 = 100;
/// Concurrent reconciles per queue, so that one large deletion does not block the others.
const CONCURRENCY: u16 = 4;

pub async fn run(shared: &Arc<Shared>, client: Client) -> Result<Infallible> {
    let ((claims, claim_writer), (volumes, volume_writer)) = (reflector::store(), reflector::store());
    let (classes, class_writer) = reflector::store();
    let api = Api(client.clone());
    let context = Arc::new(Context { shared: Arc::clone(shared), api, claims, volumes, classes });
    let ((claim_queue, queued_claims), (volume_queue, queued_volumes)) = (unbounded_channel(), unbounded_channel());

    let on_a_claim = |claim: Claim| drop(claim_queue.send(ObjectRef::from_obj(&claim)));
    let on_a_volume = |volume: Volume| {
        if let Some(seen) = shared.observed_volume(&volume) {
            let is_in_the_folder = shared.config.folder_at(&volume.spec.nfs.path).is_some();
            if volume.was_made_by_nfsprep() && volume.spec.nfs.server == shared.config.server && is_in_the_folder {
                shared.disk.expect_volumes();
            }
            match volume.metadata.deletion_timestamp.is_some() && volume.is_to_be_deleted() {
                true => shared.departed().insert(volume.name_any(), seen),
                false => shared.departed().remove(&seen.volume),
            };
            let claim = &volume.spec.claim_ref;
            claim_queue.send(ObjectRef::new(&claim.name).within(&claim.namespace)).ok();
            volume_queue.send(ObjectRef::from_obj(&volume)).ok();
        }
    };
    let on_a_class = |class: Class| {
        let waiting = context.claims.state_filter(|it| it.waits_for_a_volume() && it.class_name() == class.name_any());
        waiting.iter().for_each(|claim| drop(claim_queue.send(ObjectRef::from_obj(claim))));
    };
    let work = async {
        let listed = async {
            context.claims.wait_until_ready().await?;
            context.volumes.wait_until_ready().await?;
            context.classes.wait_until_ready().await
        };
        timeout(LISTING_TIMEOUT, listed).await.context("the API server does not answer")??;
        shared.status.send_modify(|status| status.is_connected = true);
        let config = &shared.config;
        tracing::info!("providing the claims of {} in {}", config.provisioner, config.folder.display());
        tokio::select! {
            () = reconcile_queue(queued_claims, &context.claims, claims::reconcile, &context) => {}
            () = reconcile_queue(queued_volumes, &context.volumes, volumes::reconcile, &context) => {}
            () = handle_disk_surveys(&context, &volume_queue) => {}
            () = answer_requests(&context) => {}
        }
        Err(anyhow!("a queue has ended"))
    };
    tokio::select! {
        error = watch(&client, claim_writer, on_a_claim) => Err(error),
        error = watch(&client, volume_writer, on_a_volume) => Err(error),
        error = watch(&client, class_writer, on_a_class) => Err(error),
        ended = work => ended,
    }
}

/// Keeps a store up to date, until an error.
async fn watch<K>(client: &Client, store: Writer<K>, on_a_change: impl Fn(K)) -> anyhow::Error
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().page_size(LIST_PAGE_SIZE).timeout(WATCH_TIMEOUT_SECONDS);
    let changes = watcher(kube::Api::all(client.clone()), config).reflect(store).touched_objects();
    let cause = match changes.map_ok(on_a_change).try_collect::<()>().await {
        Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error)) => match error {
            kube::Error::Api(status) => Refusal(*status).into(),
            other => other.into(),
        },
        Err(other) => other.into(),
        Ok(()) => anyhow!("the watch has ended"),
    };
    cause.context(format!("watching {}", K::plural(&())))
}

async fn reconcile_queue<K, Work>(
    mut queue: UnboundedReceiver<ObjectRef<K>>,
    store: &Store<K>,
    reconcile: fn(Arc<K>, Arc<Context>) -> Work,
    context: &Arc<Context>,
) where
    K: Resource<DynamicType = ()> + Clone + 'static,
    Work: Future<Output = Result<()>>,
{
    let results = applier(
        |object, context| {
            Box::pin(reconcile(object, context).map_ok(|()| Action::await_change()).map_err(|it| Problem::of(&it)))
        },
        |_, _, _| Action::requeue(RETRY_INTERVAL),
        Arc::clone(context),
        store.clone(),
        stream::poll_fn(move |waker| queue.poll_recv(waker)).map(Ok::<_, Infallible>),
        controller::Config::default().concurrency(CONCURRENCY),
    );
    // Results are dropped, since the reconcilers report their own failures.
    results.for_each(|_| ready(())).await;
}

/// Tidies up after each new disk survey. Requeues every volume when the disk returns or its quota enforcement changes,
/// and otherwise those that something has happened to.
async fn handle_disk_surveys(context: &Context, volume_queue: &UnboundedSender<ObjectRef<Volume>>) {
    let latest = || context.shared.status.borrow().survey.clone();
    let (mut tidier, mut last) = (Tidier::default(), latest());
    loop {
        let earlier = std::mem::replace(&mut last, latest());
        if let Some(survey) = last.as_ref().filter(|it| !earlier.as_ref().is_some_and(|old| Arc::ptr_eq(it, old))) {
            let names = match earlier.filter(|earlier| earlier.enforcement == survey.enforcement) {
                Some(earlier) => survey.worse_off_than_in(&earlier),
                None => context.volumes.state().iter().map(|volume| volume.name_any()).collect(),
            };
            names.iter().for_each(|name| drop(volume_queue.send(ObjectRef::new(name))));
            tidier.tidy(survey, context).await;
        }
        context.shared.events.catch_up(&context.api).await;
        sleep(POLL_INTERVAL).await;
    }
}

async fn answer_requests(context: &Context) {
    loop {
        let has_requests = context.shared.status.borrow().survey.as_ref().is_some_and(|survey| survey.has_requests);
        if has_requests && let Err(error) = requests::answer_all(context).await {
            tracing::warn!("cannot answer `nfsprep volumes`: {error:#}");
        }
        sleep(POLL_INTERVAL).await;
    }
}
