//! `nfsprep provision`: a folder or a private volume, and a plain `nfs:` PersistentVolume, for each Kubernetes
//! claim of its classes.
//!
//! It is independent of `serve`, and keeps no state other than the folders and the API server's objects.

mod api;
mod claims;
pub mod command;
mod config;
mod context;
mod controller;
mod endpoints;
mod events;
mod in_use;
mod mountable;
mod new_volume;
mod objects;
mod order;
mod origin;
mod quantity;
mod republish;
mod requests;
mod status;
mod tidy;
mod volumes;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::config::Config;
use self::context::Shared;
use self::endpoints::Endpoints;
pub use self::in_use::ensure_unused;
use self::status::Status;
use crate::adapters::volumes::Survey;
use crate::adapters::volumes::private::MKE2FS;
use crate::adapters::{http, kubernetes};
use crate::host::Host;
use crate::problem::{Cure, Problem};
use crate::settings::Settings;
use crate::stop::Stop;

const SURVEY_INTERVAL: Duration = Duration::from_secs(10);
const DISK_TIMEOUT: Duration = Duration::from_secs(20);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(3);

/// Every step is idempotent, so a stop does not wait for work in progress.
pub async fn run(config: Config, settings: &Settings, stop: &Stop) -> Result<()> {
    load_kube_config().await?;
    if config.is_private {
        MKE2FS.find(&Host::resident(stop)?)?;
    }
    let status = watch::Sender::new(Status::new());
    if let Some(address) = settings.listen {
        let endpoints =
            Endpoints { status: status.subscribe(), shows_each_claim: !settings.provision.no_claim_metrics };
        http::start(address, endpoints, settings.listen_may_be_shared)?;
    }
    let shared = Arc::new(Shared::new(config, status));
    tokio::select! {
        () = run_survey_loop(&shared) => {}
        () = run_controller_loop(&shared) => {}
        () = stop.requested() => {}
    }
    Ok(())
}

async fn load_kube_config() -> Result<kube::Config> {
    kube::Config::infer()
        .await
        .map_err(|error| anyhow::anyhow!("{error}"))
        .cure("Name a kubeconfig in the variable KUBECONFIG, or give the pod a service account's token.")
}

/// Each connection reads the credentials and looks up the server's name afresh.
async fn run_controller_loop(shared: &Arc<Shared>) {
    let mut last_logged = String::new();
    for attempt in 0.. {
        let control = async { controller::run(shared, kubernetes::connect(load_kube_config().await?, attempt)?).await };
        let Err(error) = control.await;
        let mut text = Problem::of(&error).to_string();
        if kubernetes::is_forbidden(&error) {
            text += ". Give its account the ClusterRole of manifests/claims/access";
        }
        if shared.status.borrow().is_connected || text != last_logged {
            tracing::warn!("{text}. No claim is made, grown or deleted meanwhile, and the volumes work on.");
        }
        last_logged = text;
        shared.status.send_modify(|status| status.is_connected = false);
        sleep(RECONNECT_INTERVAL).await;
    }
}

/// Surveys the disk periodically. While a survey hangs, it reports the timeout and starts no second one.
async fn run_survey_loop(shared: &Arc<Shared>) {
    let mut last_problem = None;
    let mut publish = |survey: Result<Survey>, is_hung: bool| {
        let problem = survey.as_ref().err().map(Problem::of);
        match &problem {
            _ if problem == last_problem => {}
            Some(problem) => tracing::warn!("{problem}"),
            None => tracing::info!("{} works again", shared.config.folder.display()),
        }
        last_problem = problem;
        shared.status.send_modify(|status| {
            (status.survey, status.is_hung, status.heartbeat) = (survey.ok().map(Arc::new), is_hung, Instant::now());
        });
    };
    loop {
        let mut survey = pin!(shared.on_a_thread_for_ever(Survey::take));
        loop {
            match timeout(DISK_TIMEOUT, &mut survey).await {
                Ok(survey) => break publish(survey, false),
                Err(_) => publish(Err(shared.disk.does_not_answer().into()), true),
            }
        }
        sleep(SURVEY_INTERVAL).await;
    }
}
