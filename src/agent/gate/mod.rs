//! `--node-name`: the Node's conditions, its Events, and the start-up taint.

mod api;
mod conditions;
mod events;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;
use tokio::sync::watch::Receiver;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::api::{Api, Node};
use self::conditions::Condition;
use self::events::Events;
use crate::adapters::kubernetes::{Refusal, is_conflict, now};
use crate::engine::Job;
use crate::watch::status::{Status, obstacles};

/// How long to wait for the first pass before reporting Unknown, so that a pod restart on a ready node does not flip
/// the condition.
const FIRST_PASS_TIMEOUT: Duration = Duration::from_secs(5);
const TAINT_ATTEMPTS: usize = 5;

/// Fails if these jobs produce no Node condition.
pub fn require_a_role(jobs: &[Arc<Job>]) -> Result<()> {
    ensure!(
        !conditions::wanted(&Status::new(jobs)).is_empty(),
        "--node-name reports on a role, and these jobs make none. Watch client, server or host-server."
    );
    Ok(())
}

pub fn start(node: &str, taint: Option<String>, status: Receiver<Status>, failures: Counter) {
    tokio::spawn(Gate { name: node.to_owned(), taint, status, events: Events::default(), seen: None }.run(failures));
}

/// Takes the conditions of these jobs off the Node: after `revert`, they would go on saying that it is ready.
pub async fn remove_conditions(node: &str, jobs: &[Arc<Job>]) -> Result<()> {
    let conditions = conditions::wanted(&Status::new(jobs));
    if conditions.is_empty() {
        return Ok(());
    }
    let mut kinds: Vec<&str> = conditions.iter().map(|condition| condition.kind.as_str()).collect();
    if kinds.contains(&conditions::CLIENT) {
        kinds.push(conditions::MOUNTS);
    }
    let deletions = kinds.iter().map(|kind| json!({"type": kind, "$patch": "delete"})).collect();
    let remove = async { Api::connect(node, fastrand::usize(..64)).await?.patch_conditions(deletions).await.map(drop) };
    remove.await.with_context(|| format!("cannot remove nfsprep's conditions from the Node {node}"))
}

struct Gate {
    name: String,
    taint: Option<String>,
    status: Receiver<Status>,
    events: Events,
    /// The Node as the API server last returned it. Cleared after a failed round.
    seen: Option<Node>,
}

impl Gate {
    async fn run(mut self, failures: Counter) {
        // After a timeout too, the first round reports whatever is known by then.
        let known = |status: &Status| status.jobs.iter().all(|job| job.ready.is_some());
        drop(timeout(FIRST_PASS_TIMEOUT, self.status.wait_for(known)).await);
        let (mut failed_rounds, mut last_error) = (0, String::new());
        loop {
            let pause = match self.report(failed_rounds).await {
                Ok(()) => {
                    if failed_rounds > 0 {
                        tracing::info!("the Node {} is up to date again", self.name);
                    }
                    (failed_rounds, last_error) = (0, String::new());
                    pace::heartbeat()
                }
                Err(error) => {
                    let message = format!("{error:#}");
                    if message != last_error {
                        tracing::warn!("cannot report on the Node {}, and will try again: {message}", self.name);
                    }
                    let pause = pace::retry(failed_rounds, error.is::<Refusal>());
                    (failed_rounds, last_error, self.seen) = (failed_rounds + 1, message, None);
                    failures.inc();
                    pause
                }
            };
            let next_round = Instant::now() + pause;
            sleep(pace::MIN_PAUSE).await;
            self.events.note(&self.name, &self.status.borrow());
            // A change to report ends the wait for the next heartbeat early. A back-off always runs to its end.
            while failed_rounds > 0 || !self.has_changes_to_report() {
                match timeout_at(next_round, self.status.changed()).await {
                    Ok(Ok(())) => self.events.note(&self.name, &self.status.borrow()),
                    Ok(Err(_)) => return,
                    Err(_) => break,
                }
            }
        }
    }

    fn wanted(&self) -> Vec<Condition> {
        let status = self.status.borrow();
        let mut wanted = conditions::wanted(&status);
        wanted.extend(conditions::of_mounts(&status));
        wanted
    }

    async fn write_conditions(&self, api: &Api<'_>, node: &Node) -> Result<Node> {
        let patch = |condition: &Condition| condition.to_patch(&node.status.conditions, &now());
        api.patch_conditions(self.wanted().iter().map(patch).collect()).await
    }

    fn has_changes_to_report(&self) -> bool {
        let Some(node) = &self.seen else { return true };
        let wanted = self.wanted();
        !self.events.waiting.is_empty()
            || wanted.iter().any(|condition| !condition.is_among(&node.status.conditions))
            || self.taint_to_remove(node).is_some()
    }

    /// One round of API requests. If nothing has changed it is a single patch, whose reply also shows whether the taint
    /// was put back.
    async fn report(&mut self, attempt: u32) -> Result<()> {
        self.events.note(&self.name, &self.status.borrow());
        let name = self.name.clone();
        let api = Api::connect(&name, attempt as usize).await?;
        let node = match self.seen.take() {
            Some(node) => node,
            None => api.node().await?,
        };
        let node = self.write_conditions(&api, &node).await?;
        self.seen = Some(self.remove_startup_taint(&api, node).await?);
        while let Some(event) = self.events.waiting.front() {
            match api.create_event(event).await {
                Err(error) if is_conflict(&error) => {}
                Err(error) if !error.is::<Refusal>() => return Err(error),
                // A quota on Events, say, must not hold back the condition and the taint.
                Err(error) => tracing::warn!("dropped an Event: {error:#}"),
                Ok(()) => {}
            }
            self.events.waiting.pop_front();
        }
        Ok(())
    }

    fn taint_to_remove(&self, node: &Node) -> Option<&str> {
        self.taint.as_deref().filter(|key| node.has_taint(key) && obstacles(&self.status.borrow().jobs).is_empty())
    }

    /// Controllers edit a new Node's taints at the same moment, so a conflict is usual.
    async fn remove_startup_taint(&self, api: &Api<'_>, mut node: Node) -> Result<Node> {
        for _ in 0..TAINT_ATTEMPTS {
            let Some(key) = self.taint_to_remove(&node) else { return Ok(node) };
            match api.remove_taint(&node, key).await {
                Ok(patched) if patched.has_taint(key) => {
                    bail!("an admission webhook keeps the taint {key} on the Node")
                }
                Ok(patched) => {
                    tracing::info!("removed the taint {key} from the Node {}", self.name);
                    return Ok(patched);
                }
                Err(error) if is_conflict(&error) => node = api.node().await?,
                Err(error) => return Err(error),
            }
        }
        bail!("the Node changed during each of {TAINT_ATTEMPTS} attempts to remove the taint")
    }
}
