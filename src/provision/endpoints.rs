//! The HTTP endpoints of `provision --listen`. Metric names and labels are a stable interface.

use std::fmt;
use std::time::Duration;

use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use tokio::sync::watch::Receiver;

use super::status::Status;
use crate::adapters::http::Answers;
use crate::adapters::prometheus::{counter, encode, gauge, registry};
use crate::adapters::volumes::{Entry, Survey};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Endpoints {
    pub status: Receiver<Status>,
    pub shows_each_claim: bool,
}

impl Answers for Endpoints {
    fn stuck(&self) -> Option<String> {
        (self.status.borrow().heartbeat.elapsed() > HEARTBEAT_TIMEOUT).then(|| "provision".to_owned())
    }

    fn not_ready(&self) -> Option<String> {
        self.status.borrow().obstacle().map(str::to_owned)
    }

    fn metrics(&self) -> Result<String, fmt::Error> {
        let (status, mut all) = (self.status.borrow(), registry());
        let own = all.sub_registry_with_prefix("provision");
        gauge(own, "ready", "1 if a new claim would get its volume", status.obstacle().is_none().into());
        gauge(own, "orphaned_folders", "Folders that are kept and have no volume", status.orphans as i64);
        counter(own, "failures", "Tries to make, grow or delete a volume that failed or were refused", status.failures);
        if let Some(survey) = &status.survey {
            let trashed = survey.volumes.iter().filter(|entry| entry.record.is_trashed()).count() as u64;
            for (name, help, value) in [
                ("trashed_volumes", "Deleted volumes whose files are in the trash", trashed),
                ("disk_size_bytes", "The size of the volumes' disk", survey.size_bytes),
                ("disk_available_bytes", "What is free on it", survey.available_bytes),
                (
                    "disk_unpromised_bytes",
                    "What is free, and promised to no reserved volume",
                    survey.unpromised_bytes(),
                ),
                ("promised_bytes", "What the volumes may still write within their sizes", survey.promised_bytes()),
            ] {
                gauge(own, name, help, value.try_into().unwrap_or(i64::MAX));
            }
            if self.shows_each_claim {
                register_claims(all.sub_registry_with_prefix("claim"), survey);
            }
        }
        encode(&all)
    }
}

fn register_claims(registry: &mut Registry, survey: &Survey) {
    type Value = fn(&Entry) -> Option<u64>;
    let gauges: [(&str, &str, Value); 4] = [
        ("size_bytes", "The size that was claimed", |it| Some(it.record.order.bytes)),
        ("used_bytes", "What the claim's files take, where the disk counts that", |it| Some(it.used?.bytes)),
        ("max_files", "How many files the claim may have", |it| it.max_files),
        ("files", "How many it has, where the disk counts them", |it| Some(it.used?.files)),
    ];
    for (name, help, value) in gauges {
        let family = Family::<[(&str, String); 3], Gauge>::default();
        for entry in survey.volumes.iter().filter(|entry| !entry.record.is_trashed()) {
            let (claim, Some(value)) = (entry.record.claim(), value(entry)) else { continue };
            // Prometheus sets the label `namespace` to that of the scraped pod, so the claim's needs another name.
            let labels =
                [("claim_namespace", claim.namespace), ("claim", claim.name), ("volume", entry.record.order.volume())];
            family.get_or_create(&labels).set(value as i64);
        }
        registry.register(name, help, family);
    }
}
